"""The warehouse, from Python."""

import os

from duckdb import DuckDBPyConnection

from tapsplit_pipeline.warehouse import reading
from tapsplit_protocol.folder import DataFolder


def connect(data: str | os.PathLike[str] | None = None) -> DuckDBPyConnection:
    """A read-only DuckDB connection to the store's tables as they are now. It is good for an hour."""
    return reading.connect(DataFolder.open(data))
