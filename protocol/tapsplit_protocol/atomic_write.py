"""Replaces a file in one step, so that readers see all of the old one or all of the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Gives a draft that only its owner can read. It takes the place of `path` unless the block raises."""
    with NamedTemporaryFile(dir=path.parent, prefix=".", suffix=".draft", delete=False) as draft:
        try:
            yield draft
            draft.flush()
            Path(draft.name).replace(path)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def write_durably(path: Path, content: bytes) -> None:
    """Not even a power cut leaves the file half written."""
    with replacing(path) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
