"""Keeps the links that dropped rows reveal, such as a device that only a late row shows with its user."""

import logging
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection
from pyarrow import parquet

from tapsplit_pipeline.warehouse.files import unique_name
from tapsplit_pipeline.warehouse.privacy.identity import id_rows
from tapsplit_pipeline.warehouse.privacy.row_ids import RowIds
from tapsplit_pipeline.warehouse.privacy.tombstones import sticky_keys
from tapsplit_protocol.atomic_write import write_durably
from tapsplit_protocol.folder import DataFolder

_log = logging.getLogger(__name__)


def save_late_links(
    database: DuckDBPyConnection, folder: DataFolder, ids: RowIds, rows: str, until: str
) -> None:
    """Saves hashes of the ids of the rows `r` that are no later than `until`, for the next replay."""
    claimed = f"(SELECT r.*, {until} AS claimed_until FROM {rows} AS r)"
    dropped = id_rows(ids, claimed, f"{ids.time} <= r.claimed_until", "r.claimed_until")
    found = database.sql(
        f"FROM ({dropped}) QUALIFY count(*) OVER (PARTITION BY combination) > 1"
    ).to_arrow_table()
    if len(found):
        hashed = found.drop_columns("value").append_column("sticky_key", sticky_keys(found["value"]))
        content = pa.BufferOutputStream()
        parquet.write_table(hashed, content)
        folder.late_links.mkdir(mode=0o700, exist_ok=True)
        write_durably(folder.late_links / unique_name("", ".links"), content.getvalue().to_pybytes())


def read_late_links(folder: DataFolder) -> dict[Path, pa.Table]:
    found = {}
    for path in folder.late_links.glob("*.links"):
        try:
            found[path] = parquet.ParquetFile(pa.BufferReader(path.read_bytes())).read()
        except (pa.ArrowException, OSError) as error:
            _log.error("%s is damaged, so some links of erased people's late rows are lost: %s", path, error)
            path.unlink()
    return found
