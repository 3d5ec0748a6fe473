"""Immutable Parquet files, the manifest that lists them, and the tables that analysts see."""
