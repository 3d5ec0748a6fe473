"""Locks and durable writes, for files that several processes share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tapsplit_protocol.errors import TapsplitError

try:
    import fcntl
except ImportError:
    _HAS_LOCKS = False
else:
    _HAS_LOCKS = True


class UnsupportedSystem(TapsplitError):
    """A store's processes take turns through `flock`, which Windows lacks."""

    def __str__(self) -> str:
        return (
            "A Tapsplit store needs Linux or macOS, since it relies on file locks that Windows lacks. "
            "Run this in WSL or a container. `analyze`, the commands that take --url and the SDK work here."
        )


def require_locks() -> None:
    if not _HAS_LOCKS:
        raise UnsupportedSystem


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's list of names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def lock(file: IO[bytes], *, wait: bool = True, shared: bool = False) -> None:
    """Lock the file until it is closed. Raises `BlockingIOError` if it is taken and `wait` is false."""
    require_locks()
    fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))


def try_lock(file: IO[bytes]) -> bool:
    """Lock the file until it is closed, unless someone else holds it."""
    try:
        lock(file, wait=False)
    except BlockingIOError:
        return False
    return True


def is_locked(path: Path) -> bool:
    try:
        with path.open("r+b") as file:
            return not try_lock(file)
    except FileNotFoundError:
        return False


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Exclude other processes and threads. The system lets go if the holder dies.

    Raises `BlockingIOError` if the lock is taken and `wait` is false.
    """
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with path.open("ab") as file:
        lock(file, wait=wait)
        yield
