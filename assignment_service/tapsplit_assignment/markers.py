"""Marker files, which show that a folder has had definitions and whether its database is the original.

Each write makes a new, empty marker, and the database records its name, inode and ctime. No tool can copy a
ctime, so the record matches only in the folder where that write was made, and only until the next write.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def markers(root: Path) -> list[Path]:
    return list(root.glob("store-*.marker"))


def is_present(root: Path, fingerprint: str) -> bool:
    try:
        return _fingerprint(root / fingerprint.split()[0]) == fingerprint
    except FileNotFoundError:
        return False


@contextmanager
def new_marker(root: Path) -> Iterator[str]:
    """Gives a fingerprint for the block to commit. The caller holds the database's write lock.

    The earlier markers stay until the block has ended, so a write that fails is not mistaken for a copy.
    """
    earlier, marker = markers(root), root / f"store-{secrets.token_hex(8)}.marker"
    marker.touch(mode=0o600, exist_ok=False)
    obsolete = [marker]
    try:
        yield _fingerprint(marker)
        obsolete = earlier
    finally:
        for path in obsolete:
            with suppress(OSError):
                path.unlink()


def _fingerprint(marker: Path) -> str:
    status = marker.stat()
    return f"{marker.name} {status.st_ino} {status.st_ctime_ns}"
