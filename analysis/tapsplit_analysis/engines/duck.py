"""Runs queries in DuckDB."""

import pyarrow as pa
from duckdb import DuckDBPyConnection


class DuckEngine:
    name = "duckdb"
    is_distributed = False

    def __init__(self, connection: DuckDBPyConnection) -> None:
        self._connection = connection
        # DuckDB guesses that a filter leaves few events, and would then hash the events and not the units.
        connection.execute("SET disabled_optimizers = 'build_side_probe_side'")
        connection.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")

    def fetch(self, query: str) -> pa.Table:
        return self._connection.sql(query).to_arrow_table()

    def keep(self, name: str, query: str) -> None:
        self._connection.execute(f"CREATE OR REPLACE TEMPORARY TABLE {name} AS {query}")

    def upload(self, name: str, rows: pa.Table) -> None:
        self._connection.register(name, rows)
