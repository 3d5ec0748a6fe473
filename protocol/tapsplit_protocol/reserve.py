"""Keeps some disk space back, so that a store on a full disk can still pause an experiment and free space."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

RESERVE_FILE = ".reserve"
MIN_RESERVE_BYTES = 2 << 20
_FIRST_RELEASE_BYTES = 256 << 10

_Result = TypeVar("_Result")


def fill_reserve(root: Path, size: int = MIN_RESERVE_BYTES) -> None:
    """Grows the reserve to `size`, unless that would take more than half of the free space."""
    with suppress(OSError), (root / RESERVE_FILE).open("ab") as file:
        missing = size - file.tell()
        if 0 < missing <= shutil.disk_usage(root).free // 2:
            # Random bytes, since a file system that compresses would store zeros in no space.
            for start in range(0, missing, MIN_RESERVE_BYTES):
                file.write(os.urandom(min(MIN_RESERVE_BYTES, missing - start)))


def with_reserve(root: Path, write: Callable[[], _Result]) -> _Result:
    """Calls `write` again, with more of the reserve released, for as long as it fails for want of space.

    The reserve goes in growing steps, because other writers take whatever is freed.
    """
    step = _FIRST_RELEASE_BYTES
    while True:
        try:
            return write()
        except Exception as error:
            if not (is_disk_full(error) and _release(root / RESERVE_FILE, step)):
                raise
        step *= 2


def is_disk_full(error: BaseException | None) -> bool:
    """Python, SQLite and DuckDB each have their own error for it, and ours may wrap any of them."""
    signs = ("No space left on device", "quota exceeded", "database or disk is full", "disk I/O error")
    return error is not None and (any(sign in str(error) for sign in signs) or is_disk_full(error.__cause__))


def _release(reserve: Path, size: int) -> bool:
    try:
        held = reserve.stat().st_size
        os.truncate(reserve, max(0, held - size))
    except OSError:
        return False
    return held > 0
