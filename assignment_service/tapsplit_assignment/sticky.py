"""Remembers the variant that each unit first got in a sticky experiment.

A record never changes, so each server keeps its own copy of those it has seen. With Redis, the first
record to arrive there wins. Units are stored as hashes of their ids.
"""

import logging
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

from tapsplit_assignment.evaluation.bucketing import text_hash
from tapsplit_assignment.store import DefinitionStore
from tapsplit_protocol.folder import DataFolder

STICKY_FILE = "sticky.sqlite"
_LOCK_WAIT_SECONDS = 2
_CHUNK = 2000
# How long a replica may be away and still hear of an erasure.
_ERASURE_SECONDS = 30 * 86_400
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS variants (
    scope TEXT NOT NULL, unit INTEGER NOT NULL, variant TEXT NOT NULL, PRIMARY KEY (scope, unit)
) WITHOUT ROWID;
-- Upkeep that one worker has done for all.
CREATE TABLE IF NOT EXISTS done (task TEXT PRIMARY KEY);
"""

log = logging.getLogger(__name__)


class SharedVariants(Protocol):
    def settle(self, unit: int, offers: dict[str, str | None]) -> dict[str, str]:
        """Empty while the shared store cannot be reached."""


class StickyAssignments:
    def __init__(self, folder: DataFolder, shared: SharedVariants | None = None) -> None:
        self._path, self._shared = folder.root / STICKY_FILE, shared
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._failing = False

    def settle(self, unit_id: str, offers: dict[str, str | None], *, record: bool = True) -> dict[str, str]:
        """If nothing can be recalled, the offers stand, and are recorded at a later fetch."""
        unit = _unit_key(unit_id)
        try:
            known = self._recall(unit, offers)
            unknown = {
                scope: offer if record else None for scope, offer in offers.items() if scope not in known
            }
            if unknown and self._shared:
                fresh = self._shared.settle(unit, unknown)
            else:
                fresh = {scope: offer for scope, offer in unknown.items() if offer is not None}
            if fresh and record:
                rows = ", ".join(["(?, ?, ?)"] * len(fresh))
                values = [value for scope, variant in fresh.items() for value in (scope, unit, variant)]
                self._run(f"INSERT OR IGNORE INTO variants VALUES {rows}", values)
                # Another worker may have been first.
                fresh = self._recall(unit, fresh)
        except (sqlite3.Error, OSError) as error:
            if not self._failing:
                log.error("Sticky assignments cannot be kept in %s: %s", self._path, error)
            self._failing = True
            return {}
        self._failing = False
        return known | fresh

    def read_only(self) -> "_ReadOnly":
        return _ReadOnly(self)

    def drop(self, scope: str) -> None:
        """In small steps, so that fetches get their turn."""
        step = """DELETE FROM variants WHERE scope = ?1
                  AND unit IN (SELECT unit FROM variants WHERE scope = ?1 LIMIT ?2) RETURNING 1"""
        while self._run(step, [scope, _CHUNK]):
            pass

    def records(self, scope: str) -> Iterator[list[tuple[int, str]]]:
        query = "SELECT unit, variant FROM variants WHERE scope = ? AND unit > ? ORDER BY unit LIMIT ?"
        last = -1
        while chunk := self._run(query, [scope, last, _CHUNK]):
            yield chunk
            last = chunk[-1][0]

    def is_done(self, task: str) -> bool:
        return bool(self._run("SELECT 1 FROM done WHERE task = ?", [task]))

    def mark_done(self, task: str) -> None:
        self._run("INSERT OR IGNORE INTO done VALUES (?)", [task])

    def forget(self, units: Iterable[int]) -> None:
        if self._path.exists():
            scopes = self._run("SELECT DISTINCT scope FROM variants", [])
            for unit in units:
                for (scope,) in scopes:
                    self._run("DELETE FROM variants WHERE scope = ? AND unit = ?", [scope, unit])
            self._run("PRAGMA wal_checkpoint(TRUNCATE)", [])

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _recall(self, unit: int, scopes: Iterable[str]) -> dict[str, str]:
        names = list(scopes)
        query = (
            f"SELECT scope, variant FROM variants WHERE unit = ? AND scope IN ({','.join('?' * len(names))})"
        )
        return dict(self._run(query, [unit, *names]))

    def _run(self, statement: str, values: list[Any]) -> list[Any]:
        with self._lock:
            if self._connection is None:
                self._connection = self._connect()
            return self._connection.execute(statement, values).fetchall()

    def _connect(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.touch(mode=0o600)
        connection = sqlite3.connect(
            self._path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript(_SCHEMA)
        except sqlite3.OperationalError:
            # Of two workers that turn WAL on at once, SQLite fails one without waiting.
            connection.executescript(_SCHEMA)
        return connection


@dataclass(frozen=True)
class _ReadOnly:
    assignments: StickyAssignments

    def settle(self, unit_id: str, offers: dict[str, str | None]) -> dict[str, str]:
        return self.assignments.settle(unit_id, offers, record=False)


def forget_units(folder: DataFolder, unit_ids: Iterable[str]) -> None:
    """Erase them here, and have every server that follows this store erase them too."""
    units = [_unit_key(unit_id) for unit_id in unit_ids]
    with closing(StickyAssignments(folder)) as assignments:
        assignments.forget(units)
    store = DefinitionStore(folder.definitions)
    if folder.definitions.exists() and any(experiment.sticky for experiment in store.current().experiments):
        with store.writing() as writing:
            now = store.clock()
            writing.connection.execute("DELETE FROM erasures WHERE time < ?", [now - _ERASURE_SECONDS])
            writing.connection.executemany(
                "INSERT INTO erasures (unit, time) VALUES (?, ?)", [(unit, now) for unit in units]
            )


def _unit_key(unit_id: str) -> int:
    """63 bits, which SQLite holds as a positive integer."""
    return text_hash(unit_id) >> 1
