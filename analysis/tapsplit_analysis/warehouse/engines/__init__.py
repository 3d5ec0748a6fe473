"""What runs the queries: DuckDB in this process, or a Spark cluster."""

from collections.abc import Sequence
from typing import Protocol

import pyarrow as pa

from tapsplit_protocol.losses import Loss


class Engine(Protocol):
    """Sees the warehouse's tables at one moment. Queries are in DuckDB's dialect."""

    name: str
    # Whether it divides a large job up by itself.
    is_distributed: bool
    # In how many ranges of unit keys the events can be read, at little more cost than all together.
    cheap_slices: int
    # The prefix of the stored tables that the warehouse's views read.
    stored: str
    # The rows that its tables lack.
    losses: Sequence[Loss]

    def fetch(self, query: str) -> pa.Table: ...

    def fetch_all(self, queries: Sequence[str], at_once: int) -> pa.Table:
        """Their rows, end to end. There is memory for `at_once` of them to run together."""

    def keep(self, name: str, query: str) -> None:
        """Compute a temporary table once, replacing any of that name."""

    def define(self, name: str, query: str) -> None:
        """Name a query, which runs wherever the name is used."""

    def upload(self, name: str, rows: pa.Table) -> None:
        """Make a temporary table. Values that came from phones reach a query in this way alone."""
