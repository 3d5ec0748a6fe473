"""Copies a store, even while it runs, and records what a restored copy lacks."""

import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from tapsplit_pipeline.erasure_log import link_backup
from tapsplit_pipeline.partial_backups import partial_backup
from tapsplit_pipeline.warehouse.integrity.damage import REMEDY, damaged_files
from tapsplit_pipeline.warehouse.integrity.verification import OnProgress, check_files
from tapsplit_pipeline.warehouse.manifest import manifest_copy_path, read_manifest, write_manifest
from tapsplit_pipeline.warehouse.publisher import (
    Clock,
    maintenance_lock,
    publish_settings,
    publishing,
    publishing_lock,
)
from tapsplit_pipeline.warehouse.transaction import utc
from tapsplit_protocol.disk import sync
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.losses import Loss

# What belongs to running processes: locks, SQLite's working files, the server's state, and how far the log
# was read. The copy reads its own log from the start.
_LEFT_OUT = shutil.ignore_patterns("*.lock", "*-wal", "*-shm", "*[-.]journal", "offsets.json*", "run", ".*")


class BackupFailed(TapsplitError):
    def __init__(self, problems: list[str], remedy: str = REMEDY) -> None:
        super().__init__(" ".join(["No backup was made.", *problems, remedy]))


def back_up(
    folder: DataFolder,
    target: Path,
    clock: Clock,
    on_progress: OnProgress = lambda done, total: None,
    finish: Callable[[DataFolder], None] = lambda copy: None,
) -> DataFolder:
    """The copy is a store that holds every event acknowledged before the call.

    It appears only once its files have been read back and `finish` has returned.
    """
    target = Path(os.path.expanduser(target)).resolve()  # noqa: PTH111
    if target.is_relative_to(folder.root):
        raise TapsplitError(f"{target} is inside the store. Name a folder outside {folder.root}.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise TapsplitError(f"{target} already exists. Name a new or empty folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    began = clock() if folder.is_served() else None
    with ExitStack() as undo:
        with maintenance_lock(folder):
            copy = DataFolder(undo.enter_context(partial_backup(folder, target.parent)) / "store")
            copy.root.mkdir(mode=0o700)
            # The order matters. A segment that vanishes meanwhile is in the warehouse, which comes next,
            # and the definitions come last so that they know every revision in the data.
            for path in _worth_copying(folder.root):
                if path.is_dir() and path not in (folder.parquet, folder.cache, folder.set_aside):
                    _copy_live(path, copy.root)
            _copy_warehouse(folder, copy, began, on_progress)
        for path in _worth_copying(folder.root):
            if path.is_file() and path not in (folder.catalog, manifest_copy_path(folder)):
                _copy_live(path, copy.root)
        link_backup(folder, copy)
        _sync_all(copy)
        _refuse_damage(check_files(copy, read_manifest(copy), on_progress))
        publish_settings(copy, clock)
        finish(copy)
        _sync_all(copy)
        copy.root.replace(target)
    sync(target.parent)
    return DataFolder(target)


def record_restore(folder: DataFolder, clock: Clock, *, is_replayed: bool) -> None:
    """The original went on acknowledging events after the backup, and only Kafka can replay those."""
    with publishing(folder, clock) as transaction:
        backed_up_at, transaction.manifest.backed_up_at = transaction.manifest.backed_up_at, None
        if backed_up_at is not None and not is_replayed:
            first, last = utc(backed_up_at), utc(max(backed_up_at, transaction.now))
            message = (
                f"The store was restored from a backup, and lacks what arrived from "
                f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC."
            )
            transaction.record_loss(
                Loss(cause="damage", message=message, days=((first.date(), last.date()),))
            )


def _copy_warehouse(
    folder: DataFolder, copy: DataFolder, began: float | None, on_progress: OnProgress
) -> None:
    copy.parquet.mkdir(mode=0o700)
    with ExitStack() as opened:
        with publishing_lock(folder):
            manifest = read_manifest(folder)
            _refuse_damage(damaged_files(folder, manifest))
            # The next change may delete these at once, but an open file can still be read.
            paths = (folder.parquet / name for name in manifest.key_files())
            keys = {path.name: opened.enter_context(path.open("rb")) for path in paths if path.exists()}
        for name, file in keys.items():
            with (copy.parquet / name).open("wb") as written:
                shutil.copyfileobj(file, written)
    names = manifest.data_files()
    for done, name in enumerate(names):
        on_progress(done, len(names))
        shutil.copyfile(folder.parquet / name, copy.parquet / name)
    manifest.backed_up_at = manifest.backed_up_at or began
    write_manifest(copy, manifest)


def _refuse_damage(problems: dict[str, str]) -> None:
    if problems:
        raise BackupFailed([f"The file {name} {problem}." for name, problem in problems.items()])


def _sync_all(copy: DataFolder) -> None:
    for path in (*copy.root.rglob("*"), copy.root):
        sync(path)


def _worth_copying(folder: Path) -> list[Path]:
    names = sorted(path.name for path in folder.iterdir())
    left_out = _LEFT_OUT(folder, names)
    return [folder / name for name in names if name not in left_out]


def _copy_live(source: Path, into: Path) -> None:
    """Copies a file or folder that may be growing, or be deleted meanwhile."""
    target = into / source.name
    if source.is_dir():
        target.mkdir(mode=0o700)
        for path in _worth_copying(source):
            _copy_live(path, target)
    elif source.suffix == ".sqlite":
        try:
            with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copied:
                live.backup(copied)
        except sqlite3.DatabaseError as error:
            raise BackupFailed([f"The file {source.name} cannot be copied: {error}."]) from error
        shutil.copymode(source, target)
    else:
        with suppress(FileNotFoundError):
            shutil.copy(source, target)
