"""Keeps track of backups under way, so that one that was killed leaves no copy of anyone's rows."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from tapsplit_protocol.disk import is_locked, locked
from tapsplit_protocol.folder import DataFolder

_PREFIX = ".tapsplit-partial-backup-"
_LOCK = "lock"


@contextmanager
def partial_backup(folder: DataFolder, parent: Path) -> Iterator[Path]:
    """A hidden folder in `parent`, which goes when the block ends. The caller holds the maintenance lock."""
    remove_partial_backups(folder)
    with ExitStack() as undo:
        scratch = Path(mkdtemp(dir=parent, prefix=_PREFIX))
        # A link needs no space, so a store on a full disk can have one.
        link = folder.parquet / scratch.name
        with suppress(OSError):
            link.symlink_to(scratch)
            undo.callback(link.unlink, missing_ok=True)
        undo.enter_context(locked(scratch / _LOCK))
        undo.callback(shutil.rmtree, scratch)
        yield scratch


def remove_partial_backups(folder: DataFolder) -> None:
    """The caller holds the maintenance lock."""
    for link in folder.parquet.glob(f"{_PREFIX}*"):
        # A copy of the store may have made a folder of the link.
        scratch = link.readlink() if link.is_symlink() else link
        # It may be on a drive that is not mounted now, and is then tried again later.
        if (
            scratch.name == link.name
            and os.access(scratch.parent, os.W_OK)
            and not is_locked(scratch / _LOCK)
        ):
            with suppress(FileNotFoundError):
                shutil.rmtree(scratch)
            link.unlink(missing_ok=True)
