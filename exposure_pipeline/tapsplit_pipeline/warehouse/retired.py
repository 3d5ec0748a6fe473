"""Marks the files that a change has replaced. Only those are ever deleted unread.

Any other file that the manifest does not list may hold rows that no listed one has.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from tapsplit_pipeline.warehouse.files import table_of
from tapsplit_pipeline.warehouse.manifest import Manifest
from tapsplit_protocol.folder import DataFolder


def retire(folder: DataFolder, names: Iterable[str], now: float) -> None:
    """A mark is an empty file, so it needs no space and is copied along with the store."""
    for name in names:
        if (folder.parquet / name).exists():
            _mark(folder, name).touch()
            os.utime(_mark(folder, name), (now, now))


def retired_at(folder: DataFolder, name: str) -> float | None:
    try:
        return _mark(folder, name).stat().st_mtime
    except FileNotFoundError:
        return None


def delete(folder: DataFolder, name: str) -> None:
    (folder.parquet / name).unlink(missing_ok=True)
    _mark(folder, name).unlink(missing_ok=True)


def unlisted_files(folder: DataFolder, manifest: Manifest) -> list[Path]:
    """The caller holds both locks, so that none of them is about to be listed."""
    listed = manifest.data_files()
    return [path for path in folder.parquet.iterdir() if path.name not in listed and table_of(path)]


def _mark(folder: DataFolder, name: str) -> Path:
    return folder.parquet / f"retired-{name.removesuffix('.parquet')}"
