"""The one reader for every table that a user brings."""

from tapsplit.files.options import Kind, ReadOptions
from tapsplit.files.table import InputTable, open_table

__all__ = ["InputTable", "Kind", "ReadOptions", "open_table"]
