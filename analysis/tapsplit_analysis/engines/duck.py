"""Runs queries in DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from duckdb import DuckDBPyConnection, IOException, OutOfMemoryException

from tapsplit_protocol.errors import TapsplitError


class DuckEngine:
    name = "duckdb"
    is_distributed = False

    def __init__(self, connection: DuckDBPyConnection) -> None:
        self._connection = connection
        # DuckDB guesses that a filter leaves few events, and would then hash the events and not the units.
        # Its filter ahead of a join costs more than it saves, since a unit's events lie together.
        connection.execute("SET disabled_optimizers = 'build_side_probe_side, join_filter_pushdown'")
        connection.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")
        # The system caches the files already, and a second copy would grow with the events.
        connection.execute("SET enable_external_file_cache = false")

    def fetch(self, query: str) -> pa.Table:
        with _explaining_shortages():
            return self._connection.sql(query).to_arrow_table()

    def keep(self, name: str, query: str) -> None:
        with _explaining_shortages():
            self._connection.execute(f"CREATE OR REPLACE TEMPORARY TABLE {name} AS {query}")

    def define(self, name: str, query: str) -> None:
        self._connection.execute(f"CREATE OR REPLACE TEMPORARY VIEW {name} AS {query}")

    def upload(self, name: str, rows: pa.Table) -> None:
        self._connection.register(name, rows)


@contextmanager
def _explaining_shortages() -> Iterator[None]:
    try:
        yield
    except (OutOfMemoryException, IOException) as error:
        raise TapsplitError(
            "DuckDB ran out of memory, or could not use the disk. Free some of either, ask for less detail, "
            f"or use --engine spark. {str(error).splitlines()[0]}"
        ) from error
