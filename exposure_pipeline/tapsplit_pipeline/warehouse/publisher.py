"""Changes the warehouse: one writer at a time, and all of a change or none of it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection
from msgspec import Struct
from numpy.typing import NDArray

from tapsplit_pipeline.warehouse.catalog import write_shared_catalog
from tapsplit_pipeline.warehouse.files import GROUP_ROWS, unique_name, workspace, write_rows
from tapsplit_pipeline.warehouse.forgotten import without_erased
from tapsplit_pipeline.warehouse.manifest import DataFile, KeyFile, read_manifest, write_manifest
from tapsplit_pipeline.warehouse.seen import Hashes, KeySet, first_copies, hash_ids, write_union
from tapsplit_pipeline.warehouse.stored import conformed
from tapsplit_protocol.disk import locked
from tapsplit_protocol.folder import DataFolder, Settings

Clock = Callable[[], float]

_FEW_KEYS = 1 << 16
_MOST_KEYS_IN_A_FILE = 1 << 24


@dataclass(frozen=True)
class Arrivals:
    """Rows for one stored table, with what tells each from a repeat."""

    rows: pa.Table
    hashes: Hashes
    # Uncorrected, since a retry's correction may differ from the first attempt's.
    device_times: NDArray[np.datetime64]
    is_slice: bool = False


class Tally(Struct):
    """What became of the rows that arrived."""

    added: int = 0
    known: int = 0
    expired: int = 0
    forgotten: int = 0


def utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)


def retention_cutoff(settings: Settings, now: float) -> datetime | None:
    """It moves once a day, so that a file is rewritten at most that often."""
    days = settings.retention_days
    if days is None:
        return None
    return datetime.combine(utc(now).date() - timedelta(days), datetime.min.time())


def publishing_lock(folder: DataFolder) -> AbstractContextManager[None]:
    return locked(folder.parquet / "publish.lock")


def upkeep_lock(folder: DataFolder, *, wait: bool = True) -> AbstractContextManager[None]:
    """Held to replace or delete data files, or to rely on their staying. Take it before the other."""
    return locked(folder.parquet / "upkeep.lock", wait=wait)


def _row_weight(rows: pa.Table) -> float:
    """A row's bytes with its dictionary-encoded cells spelled out."""
    weight: int = rows.nbytes
    for chunk in (chunk for column in rows.columns for chunk in column.chunks):
        if pa.types.is_dictionary(chunk.type):
            lengths = pc.binary_length(chunk.dictionary.cast(pa.binary()))
            weight += pc.sum(lengths.take(chunk.indices), min_count=0).as_py()
    return 1 + weight / len(rows)


class Change:
    def __init__(self, folder: DataFolder, database: DuckDBPyConnection, now: float) -> None:
        self.manifest = read_manifest(folder)
        self._folder, self._database, self._now = folder, database, now
        self._keys: list[KeySet] = []

    def add(self, table: str, arrivals: Arrivals, tally: Tally) -> pa.Table:
        """Stores the rows that are new, within retention and of nobody erased. Returns the new ones."""
        rows, hashes, device_times = arrivals.rows, arrivals.hashes, arrivals.device_times
        times = rows["time"].to_numpy()
        if cutoff := retention_cutoff(self._folder.settings(), self._now):
            is_kept = times >= np.datetime64(cutoff)
            tally.expired += int((~is_kept).sum())
            rows = rows.filter(is_kept)
            hashes, device_times, times = hashes[is_kept], device_times[is_kept], times[is_kept]
        if not len(rows):
            return rows

        hashes = hashes ^ hash_ids([table])
        if expired_before := self.manifest.expired_before:
            # These rows were deleted. Keys left from then must not stop them from being imported again.
            hashes[times < np.datetime64(expired_before)] ^= hash_ids([expired_before.isoformat()])
        known = (KeySet.read(self._folder.parquet / file.name) for file in self.manifest.seen)
        is_first, keys = first_copies(hashes, device_times, known)
        if not is_first.all():
            tally.known += int((~is_first).sum())
            rows = rows.filter(is_first)
        if len(rows):
            self._keys.append(keys)
            added = self.append(table, rows, is_slice=arrivals.is_slice)
            tally.added += added
            tally.forgotten += len(rows) - added
            self.manifest.added[table] = self.manifest.added.get(table, 0) + added
        return rows

    def append(self, table: str, rows: pa.Table, *, is_slice: bool = False) -> int:
        """Stores rows without looking for repeats, and returns how many were not of an erased person."""
        self._database.register("arrived", rows)
        query = f"SELECT {conformed(table, rows.column_names)} FROM arrived"
        query = without_erased(self._database, self._folder, self.manifest, table, query)
        # Readers can skip only whole row groups, so a file of one gains nothing from order.
        written = write_rows(
            self._database,
            self._folder,
            table,
            query,
            _row_weight(rows),
            sort=len(rows) > GROUP_ROWS,
            is_slice=is_slice,
        )
        self.replace(table, [], written)
        return sum(file.rows for file in written)

    def overwrite(self, table: str, query: str) -> None:
        self.manifest.files[table] = write_rows(self._database, self._folder, table, query, row_weight=1)

    def replace(self, table: str, old: Iterable[DataFile], new: Iterable[DataFile]) -> None:
        old = set(old)
        kept = [file for file in self.manifest.files.get(table, ()) if file not in old]
        self.manifest.files[table] = [*kept, *new]

    def write_keys(self) -> None:
        """Each key file is kept at least twice the size of the next, so that there are few to search."""
        if not self._keys:
            return
        seen, count = self.manifest.seen, sum(len(keys.hashes) for keys in self._keys)
        while seen and seen[-1].keys < min(max(2 * count, _FEW_KEYS), _MOST_KEYS_IN_A_FILE - count):
            count += seen[-1].keys
            self._keys.append(KeySet.read(self._folder.parquet / seen.pop().name))
        seen.append(KeyFile(unique_name("seen-", ".keys"), count, self._now))
        write_union(self._folder.parquet / seen[-1].name, self._keys)


@contextmanager
def publishing(folder: DataFolder, clock: Clock, *, same_answers: bool = False) -> Iterator[Change]:
    """Readers see the change when the block ends. `same_answers` says that it only rearranges rows."""
    with publishing_lock(folder), workspace(folder) as database:
        now = clock()
        before, change = read_manifest(folder), Change(folder, database, now)
        after, draft = change.manifest, _catalog_draft(folder)
        try:
            yield change
            change.write_keys()
            after.time_zone = folder.settings().time_zone
            if after == before and not catalog_is_behind(folder):
                return
            same_rows = same_answers or after.data_files() == before.data_files()
            if not same_rows or after.time_zone != before.time_zone:
                after.data_version = unique_name("")
            after.published_at = now
            # A draft that outlives its writer tells the next one that the catalog is behind.
            write_shared_catalog(database, draft, after, folder)
            for name in before.data_files() - after.data_files():
                # Readers get their hour from now.
                os.utime(folder.parquet / name, (now, now))
            write_manifest(folder, after)
        except BaseException:
            discard(folder, after.data_files() | after.key_files())
            raise
        # A client that opened the catalog for writing may have left a log, which would not fit the new one.
        Path(f"{folder.catalog}.wal").unlink(missing_ok=True)
        draft.replace(folder.catalog)
        discard(folder, before.key_files() - after.key_files())


def publish_settings(folder: DataFolder, clock: Clock) -> None:
    """Brings the catalog into line with the manifest and the store's time zone, or makes the first one."""
    with publishing(folder, clock):
        pass


def _catalog_draft(folder: DataFolder) -> Path:
    return folder.parquet / "catalog.draft"


def catalog_is_behind(folder: DataFolder) -> bool:
    return not folder.catalog.exists() or _catalog_draft(folder).exists()


def discard(folder: DataFolder, names: set[str]) -> None:
    """Deletes those of the files that the manifest does not list."""
    listed = read_manifest(folder)
    for name in names - listed.data_files() - listed.key_files():
        (folder.parquet / name).unlink(missing_ok=True)
