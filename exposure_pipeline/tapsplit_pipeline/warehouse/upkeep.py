"""Keeps the warehouse's files few and current: compaction, retention, and deleting what was replaced."""

import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from tapsplit_pipeline.warehouse.compaction import next_merge, next_slicing, slices
from tapsplit_pipeline.warehouse.files import SPILL_PREFIX, workspace, write_rows
from tapsplit_pipeline.warehouse.manifest import DataFile, read_manifest
from tapsplit_pipeline.warehouse.publisher import (
    Clock,
    catalog_is_behind,
    discard,
    publish_settings,
    publishing,
    publishing_lock,
    retention_cutoff,
    upkeep_lock,
)
from tapsplit_pipeline.warehouse.sql import literal
from tapsplit_pipeline.warehouse.stored import read_files
from tapsplit_protocol.folder import DataFolder

# How long a reader's snapshot lasts.
GRACE_SECONDS = 3600

_SWEEP_SECONDS = 60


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
            database.sql(
                f"SELECT count(*) FROM {read_files(folder, table, [file])} WHERE {is_old}"
            ).fetchall()[0][0]
            for table, file in _files_before(folder, cutoff)
        )


class Upkeep:
    """Rewrites files while the publisher carries on, and takes its lock only to swap them in."""

    def __init__(self, folder: DataFolder, clock: Clock) -> None:
        # Set from the consumer's thread, while it works off a backlog.
        self.is_busy = False
        self._folder, self._clock, self._is_stopping = folder, clock, False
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
            while not self._is_stopping and self._merge_some():
                pass

    def stop(self) -> None:
        """From another thread. A rewrite under way raises `duckdb.InterruptException`."""
        self._is_stopping = True
        with suppress(duckdb.ConnectionException):
            if database := self._database:
                database.interrupt()

    def filter(self, table: str, file: DataFile, keeping: str) -> int:
        """Keeps a file's rows `r` that meet a condition, and returns how many did not.

        The caller holds the upkeep lock.
        """
        query = f"SELECT * FROM {read_files(self._folder, table, [file])} AS r WHERE {keeping}"
        return file.rows - self._rewrite(table, [file], [query], are_slices=file.is_slice)

    def sweep(self, grace: float | None) -> None:
        """Deletes what no manifest has listed for `grace` seconds, or with None all that is unlisted.

        The caller holds the upkeep lock.
        """
        self._swept_at = self._clock()
        with publishing_lock(self._folder):
            manifest = read_manifest(self._folder)
            listed = manifest.data_files() | manifest.key_files()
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

    def _rewrite(
        self, table: str, old: Sequence[DataFile], queries: Sequence[str], *, are_slices: bool
    ) -> int:
        """Replaces files by one for each query, and returns the rows that those have."""
        rows, new = sum(file.rows for file in old), list[DataFile]()
        row_weight = sum(file.weight for file in old) / rows
        try:
            # One thread leaves a core for the events that are arriving.
            with workspace(self._folder, threads=1) as self._database:
                for query in queries:
                    new += write_rows(
                        self._database, self._folder, table, query, row_weight, is_slice=are_slices
                    )
            kept = sum(file.rows for file in new)
            with publishing(self._folder, self._clock, same_answers=kept == rows) as change:
                change.replace(table, old, new)
        except BaseException:
            # On a full disk, the consumer needs the room more.
            discard(self._folder, {file.name for file in new})
            raise
        return kept

    def _merge_some(self) -> bool:
        """At most one merge for each table, so that a busy one cannot starve the rest."""
        merged = False
        for table, files in read_manifest(self._folder).files.items():
            if old := next_merge(files, is_busy=self.is_busy):
                self._rewrite(table, old, [f"FROM {read_files(self._folder, table, old)}"], are_slices=False)
            elif not self.is_busy and (old := next_slicing(table, files)):
                self._rewrite(
                    table, old, slices(read_files(self._folder, table, old), len(old)), are_slices=True
                )
            merged |= bool(old)
        return merged

    def _expire(self) -> None:
        cutoff = retention_cutoff(self._folder.settings(), self._clock())
        if cutoff is None:
            return
        old = _files_before(self._folder, cutoff)
        if not old:
            return
        for table, file in old:
            self.filter(table, file, f"r.time >= TIMESTAMP {literal(cutoff)}")
        with publishing(self._folder, self._clock) as change:
            change.manifest.expired_before = max(cutoff, change.manifest.expired_before or cutoff)
            change.manifest.seen = [
                file
                for file in change.manifest.seen
                if file.written_at >= cutoff.replace(tzinfo=UTC).timestamp()
            ]
