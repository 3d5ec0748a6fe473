"""Writes a DuckDB file that holds only views, each naming its Parquet files."""

from pathlib import Path

from duckdb import DuckDBPyConnection

from tapsplit_pipeline.warehouse.manifest import Manifest
from tapsplit_pipeline.warehouse.sql import literal, read_parquet
from tapsplit_pipeline.warehouse.stored import STORED
from tapsplit_pipeline.warehouse.views import view_queries

SCHEMA = "files"


def empty_file(table: str) -> str:
    return f"{table}-empty.parquet"


def listed_files(manifest: Manifest, parquet: Path) -> dict[str, list[Path]]:
    """Each stored table's files. A table without rows has one that gives just its columns."""
    names = {table: [file.name for file in manifest.files.get(table, ())] for table in STORED}
    return {table: [parquet / name for name in names[table] or [empty_file(table)]] for table in STORED}


def write_catalog(database: DuckDBPyConnection, path: Path, manifest: Manifest, parquet: Path) -> None:
    """`parquet` is the folder as the views are to spell it."""
    views = {
        f"{SCHEMA}.{table}": f"SELECT * FROM {read_parquet(paths)}"
        for table, paths in listed_files(manifest, parquet).items()
    } | view_queries(manifest, f"{SCHEMA}.")
    for leftover in (path, path.with_name(f"{path.name}.wal")):
        leftover.unlink(missing_ok=True)
    database.execute(
        f"""ATTACH {literal(path)} AS draft (BLOCK_SIZE 16384); USE draft; BEGIN; CREATE SCHEMA {SCHEMA};
        {"".join(f"CREATE VIEW {name} WITH (DEFER_BINDING) AS {query};" for name, query in views.items())}
        COMMIT; CHECKPOINT; USE memory; DETACH draft"""
    )
