"""Notes every statement that an engine runs, as a script that DuckDB can run again."""

from collections.abc import Sequence

import pyarrow as pa

from tapsplit_analysis.warehouse.engines import Engine
from tapsplit_analysis.warehouse.sql import literal


class RecordingEngine:
    def __init__(self, engine: Engine) -> None:
        self.name, self.is_distributed = engine.name, engine.is_distributed
        self.cheap_slices, self.stored, self.losses = engine.cheap_slices, engine.stored, engine.losses
        self.statements: list[str] = []
        self._engine = engine

    def fetch(self, query: str) -> pa.Table:
        self.statements.append(query)
        return self._engine.fetch(query)

    def fetch_all(self, queries: Sequence[str], at_once: int) -> pa.Table:
        self.statements += queries
        return self._engine.fetch_all(queries, at_once)

    def keep(self, name: str, query: str) -> None:
        self.statements.append(f"CREATE OR REPLACE TEMPORARY TABLE {name} AS {query}")
        self._engine.keep(name, query)

    def define(self, name: str, query: str) -> None:
        self.statements.append(f"CREATE OR REPLACE TEMPORARY VIEW {name} AS {query}")
        self._engine.define(name, query)

    def upload(self, name: str, rows: pa.Table) -> None:
        """Only for tables of text."""
        columns = ", ".join(
            f"unnest([{', '.join(map(_text, values))}]) AS {column}"
            for column, values in rows.to_pydict().items()
        )
        self.statements.append(f"CREATE OR REPLACE TEMPORARY TABLE {name} AS SELECT {columns}")
        self._engine.upload(name, rows)


def _text(value: str) -> str:
    return literal(value) if value.isprintable() else f"decode(unhex('{value.encode().hex()}'))"
