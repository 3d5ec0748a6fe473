"""Deletes the files that are no longer needed."""

import shutil
from contextlib import suppress

from tapsplit_pipeline.partial_backups import remove_partial_backups
from tapsplit_pipeline.warehouse import retired
from tapsplit_pipeline.warehouse.files import PARTIAL_SUFFIX, SPILL_PREFIX
from tapsplit_pipeline.warehouse.integrity.damage import damaged_files
from tapsplit_pipeline.warehouse.integrity.recovery import adopt
from tapsplit_pipeline.warehouse.manifest import read_manifest
from tapsplit_pipeline.warehouse.publisher import Clock, publishing, publishing_lock
from tapsplit_protocol.folder import DataFolder

# How long a reader's snapshot lasts.
GRACE_SECONDS = 3600


def sweep(folder: DataFolder, clock: Clock, grace: float | None) -> None:
    """Deletes what was replaced `grace` seconds ago, or with None all of it. Needs the maintenance lock."""
    remove_partial_backups(folder)
    with publishing_lock(folder):
        manifest = read_manifest(folder)
        unlisted = retired.unlisted_files(folder, manifest)
        _delete_leftovers(folder, manifest.key_files())
    # Replaced files may be the last copy of a damaged file's rows, so they wait for the repair.
    if grace is not None and manifest.data_files() & damaged_files(folder, manifest).keys():
        return
    times = {path: retired.retired_at(folder, path.name) for path in unlisted}
    for path, time in times.items():
        if time is not None and (grace is None or time < clock() - grace):
            retired.delete(folder, path.name)
    # A killed writer leaves such files, and so does a manifest that is older than the files around it.
    if unknown := [path for path, time in times.items() if time is None]:
        with publishing(folder, clock) as transaction:
            adopt(transaction, [path for path in unknown if retired.retired_at(folder, path.name) is None])
        for path in unknown if grace is None else ():
            if path.name not in transaction.manifest.data_files() and retired.retired_at(folder, path.name):
                retired.delete(folder, path.name)


def _delete_leftovers(folder: DataFolder, key_files: set[str]) -> None:
    """The caller holds both locks, so their writers are gone."""
    for path in folder.parquet.iterdir():
        with suppress(FileNotFoundError):
            if path.name.startswith(SPILL_PREFIX):
                shutil.rmtree(path)
            elif path.suffix == PARTIAL_SUFFIX or (path.suffix == ".keys" and path.name not in key_files):
                path.unlink()
