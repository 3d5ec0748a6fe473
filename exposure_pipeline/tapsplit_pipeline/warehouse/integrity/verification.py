"""Checks every file of the warehouse and the embedded log against what was recorded of it."""

import re
from collections.abc import Callable
from itertools import count

import duckdb

from tapsplit_pipeline.log.file_source import damaged_segments, lost_segments
from tapsplit_pipeline.warehouse.integrity.damage import content_problems, damaged_files, listed_files
from tapsplit_pipeline.warehouse.manifest import Manifest, ManifestUnreadable, manifest_path, read_manifest
from tapsplit_protocol.folder import DataFolder

OnProgress = Callable[[int, int], None]

_FILE_NAME = re.compile(r"[a-z]+-[0-9a-f]{15}\.parquet")


def check_files(folder: DataFolder, manifest: Manifest, on_progress: OnProgress) -> dict[str, str]:
    """The problem of each listed file that has one."""
    problems, done = damaged_files(folder, manifest), count()
    files = [file for file in listed_files(manifest) if file.name not in problems]
    return problems | content_problems(folder, files, lambda _: on_progress(next(done), len(files)))


def check_the_rest(folder: DataFolder) -> dict[str, str]:
    """The problems of the manifest, the catalog and the log, by their paths within the store."""
    problems = {
        f"{folder.log.name}/{path.name}": "has bytes that do not match their checksum"
        for path in damaged_segments(folder.log)
    } | {f"{folder.log.name}/{path.name}": "is missing or cut short" for path in lost_segments(folder.log)}
    try:
        is_published = read_manifest(folder).published_at is not None
    except ManifestUnreadable as error:
        problems[str(manifest_path(folder).relative_to(folder.root))] = error.problem
        is_published = True
    if is_published and files_in_catalog(folder) is None:
        problems[folder.catalog.name] = "cannot be opened" if folder.catalog.exists() else "is missing"
    return problems


def files_in_catalog(folder: DataFolder) -> set[str] | None:
    """The files that the catalog's views name. None means that it cannot be opened."""
    try:
        with duckdb.connect(folder.catalog, read_only=True) as catalog:
            views = catalog.execute("SELECT sql FROM duckdb_views() WHERE NOT internal").fetchall()
    except duckdb.Error as error:
        # A client that has it open for writing keeps others out, which is no damage.
        return set() if "lock" in str(error).partition('"')[0] else None
    return {name for (query,) in views for name in _FILE_NAME.findall(query)} if views else None
