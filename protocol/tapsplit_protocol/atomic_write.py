"""Replaces a file in one step, so that readers see all of the old one or all of the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Gives a temporary file that only its owner can read. It replaces `path` unless the block raises."""
    with NamedTemporaryFile(dir=path.parent, prefix=".", suffix=".draft", delete=False) as temporary:
        try:
            yield temporary
            temporary.flush()
            Path(temporary.name).replace(path)
        finally:
            Path(temporary.name).unlink(missing_ok=True)


def write_durably(path: Path, content: bytes) -> None:
    """Not even a power cut leaves the file half written."""
    with replacing(path) as temporary:
        temporary.write(content)
        temporary.flush()
        os.fsync(temporary.fileno())
