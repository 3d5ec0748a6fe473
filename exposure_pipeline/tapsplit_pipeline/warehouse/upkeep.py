"""Keeps the warehouse's files few and current: compaction, retention, and deleting what was replaced."""

import math
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from tapsplit_pipeline.warehouse.catalog import empty_file
from tapsplit_pipeline.warehouse.files import SPILL_PREFIX, workspace, write_rows
from tapsplit_pipeline.warehouse.manifest import DataFile, read_manifest
from tapsplit_pipeline.warehouse.publisher import (
    Clock,
    catalog_is_behind,
    publish_settings,
    publishing,
    publishing_lock,
    retention_cutoff,
    upkeep_lock,
)
from tapsplit_pipeline.warehouse.sql import literal, read_files
from tapsplit_pipeline.warehouse.stored import STORED
from tapsplit_protocol.folder import DataFolder

# How long a reader's snapshot lasts.
GRACE_SECONDS = 3600

# A file with this many rows, or this weight, is never merged again.
_FULL_ROWS = 1_000_000
_FULL_WEIGHT = 256 << 20
_FILES_PER_MERGE = 8
_TIERS = 4
_MOST_FILES_MERGED = 256
_SWEEP_SECONDS = 60


def _fullness(file: DataFile) -> float:
    return max(file.rows / _FULL_ROWS, file.weight / _FULL_WEIGHT)


def next_merge(files: Sequence[DataFile]) -> list[DataFile]:
    """Only files of like size are merged, so that a row is rewritten a few times at most."""
    tiers = defaultdict[int, list[DataFile]](list)
    for file in files:
        if (fullness := _fullness(file)) < 1:
            tiers[min(_TIERS - 1, int(-math.log(fullness, _FILES_PER_MERGE)))].append(file)
    for _, tier in sorted(tiers.items(), reverse=True):
        if len(tier) >= _FILES_PER_MERGE:
            chosen: list[DataFile] = []
            while tier and len(chosen) < _MOST_FILES_MERGED and sum(map(_fullness, chosen)) < 1:
                chosen.append(tier.pop(0))
            return chosen
    return []


def _files_before(folder: DataFolder, cutoff: datetime) -> list[tuple[str, DataFile]]:
    return [
        (table, file)
        for table, files in read_manifest(folder).files.items()
        for file in files
        if file.earliest and file.earliest < cutoff
    ]


def rows_before(folder: DataFolder, cutoff: datetime) -> int:
    """How many rows retention would delete."""
    with workspace(folder) as database:
        is_old = f"time < TIMESTAMP {literal(cutoff)}"
        return sum(
            database.sql(f"SELECT count(*) FROM {read_files(folder, [file])} WHERE {is_old}").fetchall()[0][0]
            for _, file in _files_before(folder, cutoff)
        )


class Upkeep:
    """Rewrites files while the publisher carries on, and takes its lock only to swap them in."""

    def __init__(
        self, folder: DataFolder, clock: Clock, is_stopping: Callable[[], bool] = lambda: False
    ) -> None:
        self._folder, self._clock, self._is_stopping = folder, clock, is_stopping
        self._database: duckdb.DuckDBPyConnection | None = None
        self._swept_at = -math.inf

    def run_once(self, *, wait: bool = True) -> None:
        with suppress(BlockingIOError), upkeep_lock(self._folder, wait=wait):
            # Deleting comes first, since on a full disk nothing else can succeed.
            if abs(self._clock() - self._swept_at) >= _SWEEP_SECONDS:
                self.sweep(GRACE_SECONDS)
            if catalog_is_behind(self._folder):
                publish_settings(self._folder, self._clock)
            self._expire()
            while not self._is_stopping() and self._merge_some():
                pass

    def interrupt(self) -> None:
        """From another thread, makes a rewrite under way raise `duckdb.InterruptException`."""
        with suppress(duckdb.ConnectionException):
            if database := self._database:
                database.interrupt()

    def rewrite(self, table: str, files: Sequence[DataFile], keeping: str | None = None) -> int:
        """Replaces files by one with the rows `r` that meet a condition, and returns how many did not.

        The caller holds the upkeep lock.
        """
        rows = sum(file.rows for file in files)
        query = f"SELECT * FROM {read_files(self._folder, files)} AS r WHERE {keeping or 'true'}"
        # One thread leaves a core for the events that are arriving.
        with workspace(self._folder, threads=1) as self._database:
            row_weight = sum(file.weight for file in files) / rows
            written = write_rows(self._database, self._folder, table, query, row_weight)
        with publishing(self._folder, self._clock, same_answers=keeping is None) as change:
            change.replace(table, files, written)
        return rows - sum(file.rows for file in written)

    def sweep(self, grace: float | None) -> None:
        """Deletes what no manifest has listed for `grace` seconds, or with None all that is unlisted.

        The caller holds the upkeep lock.
        """
        self._swept_at = self._clock()
        with publishing_lock(self._folder):
            manifest = read_manifest(self._folder)
            listed = manifest.data_files() | manifest.key_files() | set(map(empty_file, STORED))
            unlisted = [path for path in self._folder.parquet.iterdir() if path.name not in listed]
        for path in unlisted:
            with suppress(FileNotFoundError):
                self._delete_if_spent(path, grace)

    def _delete_if_spent(self, path: Path, grace: float | None) -> None:
        if path.name.startswith(SPILL_PREFIX):
            shutil.rmtree(path)
        elif path.suffix == ".keys" or (
            path.suffix == ".parquet" and (grace is None or path.stat().st_mtime < self._swept_at - grace)
        ):
            path.unlink()

    def _merge_some(self) -> bool:
        """At most one merge for each table, so that a busy one cannot starve the rest."""
        merges = {table: next_merge(files) for table, files in read_manifest(self._folder).files.items()}
        for table, files in merges.items():
            if files:
                self.rewrite(table, files)
        return any(merges.values())

    def _expire(self) -> None:
        cutoff = retention_cutoff(self._folder.settings(), self._clock())
        if cutoff is None:
            return
        old = _files_before(self._folder, cutoff)
        if not old:
            return
        for table, file in old:
            self.rewrite(table, [file], f"r.time >= TIMESTAMP {literal(cutoff)}")
        with publishing(self._folder, self._clock) as change:
            change.manifest.expired_before = max(cutoff, change.manifest.expired_before or cutoff)
            change.manifest.seen = [
                file
                for file in change.manifest.seen
                if file.written_at >= cutoff.replace(tzinfo=UTC).timestamp()
            ]
