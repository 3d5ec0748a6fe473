"""Pieces of SQL that several modules share."""

import glob
from collections.abc import Iterable
from pathlib import Path

from tapsplit_pipeline.warehouse.manifest import DataFile
from tapsplit_protocol.folder import DataFolder

# Keys are never negative.
KEY_BITS = 63


def literal(value: object) -> str:
    quoted = "'" + str(value).replace("'", "''") + "'"
    # A NUL would end the statement.
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in quoted else quoted


def key_of(text: str) -> str:
    """An id's key. It comes from MD5 because DuckDB's own `hash` changes between versions."""
    return f"CAST(md5_number({text}) >> {128 - KEY_BITS} AS BIGINT)"


def read_parquet(paths: Iterable[Path]) -> str:
    # DuckDB would take brackets in a folder's name for a pattern, and `a=b` for a column.
    listed = ", ".join(literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{listed}], hive_partitioning = false)"


def read_files(folder: DataFolder, files: Iterable[DataFile]) -> str:
    return read_parquet(folder.parquet / file.name for file in files)
