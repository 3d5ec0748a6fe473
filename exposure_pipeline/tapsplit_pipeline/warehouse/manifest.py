"""The one record of which files make up the warehouse. Replacing it is what publishes a change."""

from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from tapsplit_protocol.disk import sync
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.losses import Loss


class DataFile(Struct, frozen=True, omit_defaults=True):
    name: str
    rows: int
    bytes: int
    # Size in memory, which decides how many files can be merged at once.
    weight: int
    earliest: datetime | None = None
    # It holds one range of unit keys, and is never merged again.
    is_slice: bool = False


class KeyFile(Struct, frozen=True):
    name: str
    keys: int
    written_at: float


class Manifest(Struct, kw_only=True):
    # Changes whenever a query could give another answer.
    data_version: str = ""
    published_at: float | None = None
    last_received_at: float | None = None
    files: dict[str, list[DataFile]] = {}
    seen: list[KeyFile] = []
    indexed_revisions: set[int] = set()
    definitions_revision: int = 0
    # Until an experiment is restarted, the views need not look up runs.
    has_restarts: bool = False
    # The zone that the catalog counts days in.
    time_zone: str = "UTC"
    # Retention has deleted every row that was stored with an earlier time.
    expired_before: datetime | None = None
    # For each of Kafka's partitions, the offset of the first message that is not stored.
    offsets: dict[str, int] = {}
    losses: list[Loss] = []
    # Running totals, which erasure and retention leave alone.
    added: dict[str, int] = {}
    duplicates: int = 0
    sdk_dropped: dict[str, int] = {}

    def data_files(self) -> set[str]:
        return {file.name for files in self.files.values() for file in files}

    def key_files(self) -> set[str]:
        return {file.name for file in self.seen}


def manifest_path(folder: DataFolder) -> Path:
    return folder.parquet / "manifest.json"


def read_manifest(folder: DataFolder) -> Manifest:
    path = manifest_path(folder)
    try:
        return msgspec.json.decode(path.read_bytes(), type=Manifest)
    except FileNotFoundError:
        # The catalog is only ever put in place after a manifest.
        if not folder.catalog.exists():
            return Manifest()
        if path.exists():
            return read_manifest(folder)
        problem = "is missing"
    except msgspec.DecodeError as error:
        problem = f"is damaged ({error})"
    raise TapsplitError(f"{path} {problem}. Restore the store from a backup. Nothing was changed.")


def write_manifest(folder: DataFolder, manifest: Manifest) -> None:
    """The caller holds the publisher's lock."""
    draft = manifest_path(folder).with_suffix(".draft")
    draft.write_bytes(msgspec.json.encode(manifest))
    sync(draft)
    sync(folder.parquet)
    draft.replace(manifest_path(folder))
    sync(folder.parquet)
