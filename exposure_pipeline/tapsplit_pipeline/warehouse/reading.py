"""Gives readers the warehouse as it stands at one moment."""

import glob
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

import duckdb

from tapsplit_pipeline.warehouse.catalog import create_views, listed_files, temporary_catalog
from tapsplit_pipeline.warehouse.files import unique_name
from tapsplit_pipeline.warehouse.manifest import Manifest, read_manifest
from tapsplit_pipeline.warehouse.sql import literal
from tapsplit_pipeline.warehouse.stored import STORED
from tapsplit_pipeline.warehouse.views import view_queries
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.tables import Columns

_STORED_PREFIX = "stored_"


def connect(folder: DataFolder, *, confined: bool = False) -> duckdb.DuckDBPyConnection:
    """A read-only snapshot, good for an hour. If `confined`, it can reach no file but its tables' own.

    It opens a catalog of its own with absolute paths. The store's has relative ones, which DuckDB looks up
    in the working directory first, and then on a search path that cannot hold a comma.
    """
    manifest = _current_manifest(folder)
    with duckdb.connect() as writer, temporary_catalog(writer, manifest, folder.parquet) as catalog:
        connection = _open(catalog, read_only=True)
    if confined:
        paths = [str(path) for paths in listed_files(manifest, folder.parquet).values() for path in paths]
        allowed = ", ".join(map(literal, {*paths, *map(glob.escape, paths)}))
        connection.execute(
            f"""SET allowed_paths = [{allowed}]; SET enable_external_access = false;
            SET enable_progress_bar = false; SET lock_configuration = true"""
        )
    return connection


def connect_in_memory(folder: DataFolder) -> duckdb.DuckDBPyConnection:
    """The same snapshot for our own queries. It opens in half the time, but its views can be dropped."""
    views = create_views(_current_manifest(folder), folder.parquet)
    connection = _open(":memory:", read_only=False)
    connection.execute(views)
    return connection


def _open(database: Path | str, *, read_only: bool) -> duckdb.DuckDBPyConnection:
    spill = Path(gettempdir(), unique_name("tapsplit-spill-"))
    connection = duckdb.connect(database, read_only=read_only, config={"temp_directory": str(spill)})
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL parquet_metadata_cache = true")
    return connection


@dataclass(frozen=True)
class Snapshot:
    """What another engine needs to see the same tables."""

    # Each stored table's columns, and its Parquet files with the characters of a glob pattern escaped.
    files: dict[str, tuple[Columns, list[str]]]
    # Queries over those, in DuckDB's dialect and in dependency order.
    views: dict[str, str]


def snapshot(folder: DataFolder) -> Snapshot:
    manifest = _current_manifest(folder)
    files = {
        f"{_STORED_PREFIX}{table}": (STORED[table].columns, [glob.escape(str(path)) for path in paths])
        for table, paths in listed_files(manifest, folder.parquet).items()
    }
    return Snapshot(files, view_queries(manifest, _STORED_PREFIX))


def _current_manifest(folder: DataFolder) -> Manifest:
    manifest = read_manifest(folder)
    if not folder.catalog.exists() or manifest.time_zone != folder.settings().time_zone:
        # Imported here, since most readers never need numpy or Arrow.
        from tapsplit_pipeline.warehouse.publisher import publish_settings

        publish_settings(folder, time.time)
        return read_manifest(folder)
    return manifest
