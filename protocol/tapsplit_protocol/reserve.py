"""Keeps some disk space back, so that a store on a full disk can still pause an experiment and free space."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

RESERVE_FILE = ".reserve"
MIN_RESERVE_BYTES = 2 << 20
_FIRST_RELEASE_BYTES = 128 << 10

_Result = TypeVar("_Result")


def fill_reserve(root: Path, size: int = MIN_RESERVE_BYTES) -> None:
    """Grows the reserve to `size`, or else to the minimum, unless that takes over half of the free space."""
    with suppress(OSError):
        for wanted in (size, min(size, MIN_RESERVE_BYTES)):
            if (missing := wanted - _held(root)) <= 0 or missing <= shutil.disk_usage(root).free // 2:
                _grow(root, wanted)
                return


def with_reserve(root: Path, write: Callable[[], _Result], *, keep: int = 0) -> _Result:
    """Calls `write` again, with more of the reserve released, for as long as it fails for want of space.

    The reserve goes in growing steps, and what `write` leaves is taken back at once, because other writers
    take whatever is free. The last `keep` bytes are not released.
    """
    step, size_before = _FIRST_RELEASE_BYTES, 0
    try:
        while True:
            try:
                return write()
            except Exception as error:
                size_before = size_before or _held(root)
                if not (is_disk_full(error) and _release(root, step, keep)):
                    raise
            step *= 2
    finally:
        _grow(root, size_before)


@contextmanager
def room_for_small_write(root: Path) -> Iterator[None]:
    """Lends some of the reserve beforehand if the disk is full, for a write that cannot be called again."""
    size_before = 0
    with suppress(OSError):
        if shutil.disk_usage(root).free < 2 * _FIRST_RELEASE_BYTES:
            size_before = _held(root)
            _release(root, 2 * _FIRST_RELEASE_BYTES, 0)
    try:
        yield
    finally:
        _grow(root, size_before)


def is_disk_full(error: BaseException | None) -> bool:
    """Python, SQLite and DuckDB each have their own error for it, and ours may wrap any of them."""
    signs = ("No space left on device", "quota exceeded", "database or disk is full", "disk I/O error")
    return error is not None and (any(sign in str(error) for sign in signs) or is_disk_full(error.__cause__))


def _held(root: Path) -> int:
    try:
        return (root / RESERVE_FILE).stat().st_size
    except OSError:
        return 0


def _grow(root: Path, size: int) -> None:
    """Takes as much as the disk will give, up to `size`."""
    if _held(root) < size:
        with suppress(OSError), (root / RESERVE_FILE).open("ab", buffering=0) as file:
            # Random bytes, since a file system that compresses would store zeros in no space.
            while (missing := size - _held(root)) > 0:
                file.write(os.urandom(min(_FIRST_RELEASE_BYTES, missing)))


def _release(root: Path, size: int, keep: int) -> bool:
    if (held := _held(root)) <= keep:
        return False
    try:
        os.truncate(root / RESERVE_FILE, max(keep, held - size))
    except OSError:
        return False
    return True
