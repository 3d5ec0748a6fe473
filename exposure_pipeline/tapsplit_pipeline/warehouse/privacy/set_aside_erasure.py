"""Erases people from the damaged files that were set aside. The caller holds the maintenance lock."""

from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from tapsplit_pipeline.warehouse.files import count_decoded_rows, table_of
from tapsplit_pipeline.warehouse.manifest import Manifest
from tapsplit_pipeline.warehouse.privacy.erasure import ACTIVITY, claim_conditions, on_sound_files
from tapsplit_pipeline.warehouse.publisher import Clock
from tapsplit_pipeline.warehouse.sql import literal, read_parquet
from tapsplit_pipeline.warehouse.stored import STORED
from tapsplit_protocol.disk import sync
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.reserve import is_disk_full


def unreadable_files(folder: DataFolder) -> list[Path]:
    """Those that may hold ids, and from which one person cannot be taken out."""
    return [
        path
        for path in _files_with_ids(folder)
        if table_of(path) not in ACTIVITY or count_decoded_rows(path) is None
    ]


def erase_set_aside(folder: DataFolder, clock: Clock, tombstones: pa.Table) -> list[Path]:
    """Filters the files that can be read, and returns the others."""

    def erase(database: DuckDBPyConnection, manifest: Manifest) -> list[Path]:
        with claim_conditions(database, folder, manifest, tombstones, clock) as conditions:
            return [path for path in paths if path in unreadable or not _filter(database, path, conditions)]

    paths, unreadable = _files_with_ids(folder), unreadable_files(folder)
    return on_sound_files(folder, clock, erase) if paths else []


def _files_with_ids(folder: DataFolder) -> list[Path]:
    # The table `experiments` has a copy of each description.
    return [
        path
        for path in sorted(folder.set_aside.rglob("*"))
        if (table_of(path) in (*ACTIVITY, "experiments") or path.name.startswith(folder.definitions.name))
        and path.is_file()
    ]


def _filter(database: DuckDBPyConnection, path: Path, conditions: dict[str, str]) -> bool:
    table = str(table_of(path))
    rows, temporary = (
        f"{read_parquet([path], STORED[table].columns)} AS r",
        path.with_name(f".{path.name}.draft"),
    )
    try:
        if database.execute(f"SELECT 1 FROM {rows} WHERE {conditions[table]} LIMIT 1").fetchall():
            kept = f"FROM {rows} WHERE NOT {conditions[table]}"
            options = "FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false"
            database.execute(f"COPY ({kept}) TO {literal(temporary)} ({options})")
            sync(temporary)
            temporary.replace(path)
    except (duckdb.Error, UnicodeDecodeError) as error:
        if is_disk_full(error):
            raise
        return False
    finally:
        temporary.unlink(missing_ok=True)
    return True
