"""Pieces of SQL that several modules share."""

import glob
from collections.abc import Iterable
from pathlib import Path

from tapsplit_protocol.tables import Columns

# Keys are never negative.
KEY_BITS = 63


def literal(value: object) -> str:
    quoted = "'" + str(value).replace("'", "''") + "'"
    # A NUL would end the statement.
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in quoted else quoted


def key_of(text: str) -> str:
    """An id's key. It comes from MD5 because DuckDB's own `hash` changes between versions."""
    return f"CAST(md5_number({text}) >> {128 - KEY_BITS} AS BIGINT)"


def read_parquet(paths: Iterable[Path], columns: Columns) -> str:
    """A relation with exactly these columns. They go by name, and are null in a file that lacks them."""
    # DuckDB would take brackets in a folder's name for a pattern, and `a=b` for a column.
    listed = ", ".join(literal(glob.escape(str(path))) for path in paths)
    if not listed:
        nulls = ", ".join(f'CAST(NULL AS {kind}) AS "{name}"' for name, kind in columns.items())
        return f"(SELECT {nulls} LIMIT 0)"
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}" for name, kind in columns.items()
    )
    return f"read_parquet([{listed}], schema = MAP {{{schema}}}, hive_partitioning = false)"
