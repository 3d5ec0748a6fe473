"""The header that gives a Kafka message's format. A message without it has format 1."""

from collections.abc import Iterable
from typing import Any

from tapsplit_protocol.migrations import Format

_FORMAT: Format[bytes] = Format()
_HEADER = "tapsplit-format"
_MAX_DIGITS = 9

HEADERS = [(_HEADER, str(_FORMAT.current).encode())]


def refuse_newer(messages: Iterable[Any]) -> None:
    """Raises `NewerFormat`. A header that is no number is ignored, or it would block its partition."""
    for message in messages:
        for name, value in message.headers or ():
            if name == _HEADER and value and value.isdigit() and len(value) <= _MAX_DIGITS:
                _FORMAT.refuse_newer(int(value), f"A message in the Kafka topic {message.topic}")
