"""Writes Parquet files, which nobody reads until a manifest lists them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import duckdb

from tapsplit_pipeline.warehouse.manifest import DataFile
from tapsplit_pipeline.warehouse.sql import literal
from tapsplit_pipeline.warehouse.stored import STORED
from tapsplit_protocol.disk import sync
from tapsplit_protocol.folder import DataFolder

# What can go wrong with a write through no fault of the rows, such as a full disk.
STORAGE_ERRORS = (OSError, duckdb.IOException, duckdb.OutOfMemoryException, duckdb.TransactionException)
SPILL_PREFIX = "spill-"

GROUP_ROWS = 122_880
_GROUP_WEIGHT = 48 << 20
_VECTOR_ROWS = 2048


def unique_name(prefix: str, suffix: str = "") -> str:
    return f"{prefix}{uuid4().hex[-15:]}{suffix}"


@contextmanager
def workspace(folder: DataFolder, **config: str | int) -> Iterator[duckdb.DuckDBPyConnection]:
    """A DuckDB of bounded memory, which spills beside the files that it writes."""
    with duckdb.connect(
        config={
            "memory_limit": "320MB",
            "temp_directory": str(folder.parquet / unique_name(SPILL_PREFIX)),
            "enable_external_file_cache": False,
            "autoinstall_known_extensions": False,
            **config,
        }
    ) as database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield database


def copy_to_parquet(
    database: duckdb.DuckDBPyConnection, query: str, path: Path, row_weight: float = 1
) -> tuple[int, int, datetime | None]:
    """Returns the file's rows, its bytes and its earliest time."""
    group_rows = max(_VECTOR_ROWS, min(GROUP_ROWS, int(_GROUP_WEIGHT / row_weight)))
    options = (
        f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE {group_rows}, "
        "WRITE_BLOOM_FILTER false, RETURN_STATS"
    )
    try:
        [written] = database.execute(f"COPY ({query}) TO {literal(path)} ({options})").fetchall()
        sync(path)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    _, rows, size, _, columns, *_ = written
    earliest = columns.get('"time"', {}).get("min")
    return rows, size, earliest and datetime.fromisoformat(earliest)


def write_rows(
    database: duckdb.DuckDBPyConnection,
    folder: DataFolder,
    table: str,
    query: str,
    row_weight: float,
    *,
    sort: bool = True,
    is_slice: bool = False,
) -> list[DataFile]:
    """No rows make no file."""
    path = folder.parquet / unique_name(f"{table}-", ".parquet")
    ordered = f"SELECT * FROM ({query}) ORDER BY {STORED[table].order}" if sort else query
    try:
        rows, size, earliest = copy_to_parquet(database, ordered, path, row_weight)
    except duckdb.OutOfMemoryException:
        # DuckDB cannot spill a run of the widest rows allowed. The caller has bounded their total weight.
        database.execute("SET memory_limit = '2GB'")
        rows, size, earliest = copy_to_parquet(database, query, path, row_weight)
    if not rows:
        path.unlink()
        return []
    return [DataFile(path.name, rows, size, round(rows * row_weight), earliest, is_slice)]
