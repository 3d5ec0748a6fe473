"""Says whether a store has erasures to apply. Every reader asks, so this reads no log and no table."""

from contextlib import suppress

from tapsplit_pipeline.erasure_log import LogPaths, ReplayPosition
from tapsplit_pipeline.warehouse.manifest import Manifest, read_manifest
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder

# A restored file's serial number is lower at first, and at its first write jumps by more than this.
_SERIAL_JUMP = 1000


def has_unapplied_erasures(folder: DataFolder) -> bool:
    manifest, sizes = read_manifest(folder), LogPaths(folder).sizes()
    if (position := manifest.erasures) is None:
        # The first release's tombstones are taken into the log once something else has upgraded the store.
        return any(sizes.values()) or (manifest.format > 1 and bool(manifest.files.get("forgotten")))
    return (
        sizes != position.log_sizes
        or is_warehouse_changed(folder, manifest, position)
        or are_definitions_restored(folder, position)
    )


def is_warehouse_changed(folder: DataFolder, manifest: Manifest, position: ReplayPosition) -> bool:
    """Whether tombstones were lost, or a file that could not be read has been put back or moved."""
    return count_tombstones(folder, manifest) != position.tombstones or any(
        file_state(folder, name) != state for name, state in position.skipped.items()
    )


def are_definitions_restored(folder: DataFolder, position: ReplayPosition) -> bool:
    now, then = definitions_stamp(folder), position.definitions
    return now is not None and (then is None or now[0] != then[0] or not 0 <= now[1] - then[1] < _SERIAL_JUMP)


def count_tombstones(folder: DataFolder, manifest: Manifest) -> int:
    return sum(
        file.rows
        for file in manifest.files.get("forgotten", ())
        if file.name not in manifest.damaged and (file_state(folder, file.name) or [0])[0] == file.bytes
    )


def file_state(folder: DataFolder, name: str) -> tuple[int, int] | None:
    try:
        status = (folder.parquet / name).stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def definitions_stamp(folder: DataFolder) -> tuple[str, int] | None:
    if folder.definitions.exists():
        from tapsplit_assignment.repository import DefinitionRepository

        with suppress(TapsplitError), DefinitionRepository(folder.definitions).reading() as reading:
            return reading.stamp()
    return None
