"""Logs to standard error: a JSON object a line, or plain lines on a terminal."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.records import LogUnavailable
from tapsplit_protocol.text import printable

_OUR_PACKAGES = ("tapsplit", "tapsplit_assignment", "tapsplit_pipeline")
# The text of any other error may quote a request, and so an id or a key.
_SAFE_TO_QUOTE = (OSError, LogUnavailable, TapsplitError, ImportError)


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        message, failure = record.getMessage(), _failure(record)
        if self._as_json:
            line = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            problem = {"problem": name} if (name := getattr(record, "problem", None)) else {}
            return msgspec.json.encode(
                {**line, "pid": record.process, "message": message, **problem, **failure}
            ).decode()
        lines = [f"{time.astimezone():%X} {record.levelname.lower()}: {message}"]
        if failure:
            lines += [f"  {each}" for each in (*failure["stack"], failure["error"])]
        return "\n".join(map(printable, lines))


def _failure(record: logging.LogRecord) -> dict[str, Any]:
    if not (error := record.exc_info and record.exc_info[1]):
        return {}
    frames = traceback.extract_tb(error.__traceback__)
    return {
        "error": type(error).__name__ + (f": {error}" if isinstance(error, _SAFE_TO_QUOTE) else ""),
        "stack": [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames],
    }


def log_config() -> dict[str, Any]:
    """For `logging.config.dictConfig`, which granian calls in each of its processes."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"lines": {"()": Formatter, "as_json": not sys.stderr.isatty()}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "lines"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            **{name: {"level": "INFO"} for name in _OUR_PACKAGES},
            # kafka-python logs every retry, and some records. We log each outage once.
            "kafka": {"level": "CRITICAL"},
        },
    }
