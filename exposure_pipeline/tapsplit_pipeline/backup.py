"""Copies a store, even while it runs."""

import shutil
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tapsplit_pipeline.disk import sync
from tapsplit_pipeline.warehouse.manifest import read_manifest, write_manifest
from tapsplit_pipeline.warehouse.publisher import Clock, publish_settings, publishing_lock, upkeep_lock
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder

# Locks, SQLite's working files, and how far the log was read: the copy reads its own from the start.
_LEFT_OUT = shutil.ignore_patterns("*.lock", "*-wal", "*-shm", "*-journal", "offsets.json*", ".*")


def back_up(
    folder: DataFolder,
    target: Path,
    clock: Clock,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> DataFolder:
    """The copy is a store that holds every event acknowledged before the call. It appears only when whole."""
    target = target.expanduser().resolve()
    if target.is_relative_to(folder.root):
        raise TapsplitError(f"{target} is inside the store. Name a folder outside {folder.root}.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise TapsplitError(f"{target} already exists. Name a new or empty folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=f".{target.name}-") as scratch:
        copy = DataFolder(Path(scratch, "store"))
        copy.root.mkdir(mode=0o700)
        with upkeep_lock(folder):
            # The order matters. A segment that vanishes meanwhile is in the warehouse, which comes next,
            # and the definitions come last so that they know every revision in the data.
            for path in folder.root.iterdir():
                if path.is_dir() and path not in (folder.parquet, folder.cache):
                    _copy_live(path, copy.root / path.name)
            _copy_warehouse(folder, copy, on_progress)
        _copy_live(folder.root, copy.root, only_files=True, without=folder.catalog)
        publish_settings(copy, clock)
        for path in (*copy.root.rglob("*"), copy.root):
            sync(path)
        copy.root.replace(target)
    sync(target.parent)
    return DataFolder(target)


def _copy_warehouse(folder: DataFolder, copy: DataFolder, on_progress: Callable[[int, int], None]) -> None:
    copy.parquet.mkdir(mode=0o700)
    with ExitStack() as opened:
        with publishing_lock(folder):
            manifest = read_manifest(folder)
            # The next change may delete these at once, but an open file can still be read.
            keys = {
                name: opened.enter_context((folder.parquet / name).open("rb"))
                for name in manifest.key_files()
            }
        for name, file in keys.items():
            with (copy.parquet / name).open("wb") as written:
                shutil.copyfileobj(file, written)
    names = manifest.data_files()
    for done, name in enumerate(names):
        on_progress(done, len(names))
        shutil.copyfile(folder.parquet / name, copy.parquet / name)
    write_manifest(copy, manifest)


def _copy_live(source: Path, target: Path, *, only_files: bool = False, without: Path | None = None) -> None:
    """Copies files that may be growing, or be deleted meanwhile."""
    target.mkdir(mode=0o700, exist_ok=True)
    paths = sorted(source.iterdir())
    left_out = _LEFT_OUT(source, [path.name for path in paths])
    for path in paths:
        if path.name in left_out or path == without:
            continue
        if path.is_dir():
            if not only_files:
                _copy_live(path, target / path.name)
        elif path.suffix == ".sqlite":
            with (
                closing(sqlite3.connect(path)) as live,
                closing(sqlite3.connect(target / path.name)) as copied,
            ):
                live.backup(copied)
            shutil.copymode(path, target / path.name)
        else:
            with suppress(FileNotFoundError):
                shutil.copy(path, target / path.name)
