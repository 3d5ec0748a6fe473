"""The state of the pipeline, cheap enough to read for every scrape or page."""

from msgspec import Struct

from tapsplit_pipeline.log.file_source import backlog_bytes
from tapsplit_pipeline.warehouse.integrity.damage import damaged_files, losses
from tapsplit_pipeline.warehouse.manifest import read_manifest
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.losses import Loss

_COUNTED = ("fetches", "assignments", "exposures", "events", "rejects")


class Statistics(Struct, frozen=True):
    # Rows stored now, and rows ever added. `assignments` counts only imported ones.
    rows: dict[str, int]
    added: dict[str, int]
    duplicates: int
    # Events that SDKs say they gave up, by type.
    sdk_dropped: dict[str, int]
    files: int
    bytes: int
    # What the embedded log holds that the warehouse does not.
    backlog_bytes: int
    published_at: float | None
    last_received_at: float | None
    version: str
    reads_kafka: bool
    # Each file's problem, such as "is missing".
    damaged_files: dict[str, str]
    # Those of retention are left out, since they were asked for.
    losses: list[Loss]


def statistics(folder: DataFolder) -> Statistics:
    manifest = read_manifest(folder)
    files = [file for files in manifest.files.values() for file in files]
    return Statistics(
        rows={table: sum(file.rows for file in manifest.files.get(table, ())) for table in _COUNTED},
        added={table: manifest.added.get(table, 0) for table in _COUNTED},
        duplicates=manifest.duplicates,
        sdk_dropped=manifest.sdk_dropped,
        files=len(files),
        bytes=sum(file.bytes for file in files),
        backlog_bytes=backlog_bytes(folder.log),
        published_at=manifest.published_at,
        last_received_at=manifest.last_received_at,
        version=manifest.data_version,
        reads_kafka=bool(manifest.furthest_offsets),
        damaged_files=(damaged := damaged_files(folder, manifest)),
        # With no damage, the manifest has them all, and the files need no second look.
        losses=[loss for loss in losses(folder, manifest) if loss.cause != "retention"]
        if damaged
        else manifest.losses,
    )


def data_version(folder: DataFolder) -> str:
    """Changes whenever a query could give another answer, and not on compaction."""
    return read_manifest(folder).data_version
