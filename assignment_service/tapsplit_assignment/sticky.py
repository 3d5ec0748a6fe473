"""Remembers the variant that each unit first got in a sticky experiment.

A record never changes, so each server keeps its own copy of those it has seen. With Redis, the first
record to arrive there wins. Units are stored as hashes of their ids.
"""

import logging
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec

from tapsplit_assignment.evaluation.bucketing import text_hash
from tapsplit_assignment.evaluation.evaluator import Offers
from tapsplit_assignment.serving.snapshot import stored_snapshot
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
# Rows go in and out as one JSON text, since Python hands over the GIL for each row.
_RECALL = """SELECT json_group_array(json_array(scope, unit, variant)) FROM variants
             WHERE scope IN (SELECT value FROM json_each(?)) AND unit IN (SELECT value FROM json_each(?))"""
_RECORD = """INSERT OR IGNORE INTO variants
             SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
             FROM json_each(?)"""

# A scope, a unit, and the variant that it gets unless it has one.
Offer = tuple[str, int, str | None]

log = logging.getLogger(__name__)


class SharedVariants(Protocol):
    def settle(self, offers: Sequence[Offer]) -> list[str | None]:
        """The variant that stands for each. None where none does, or the shared store cannot be reached."""


class Lookup:
    """One fetch's offers, and by scope the variants that its units are so far known to have."""

    def __init__(self, offers: Offers) -> None:
        self.offers = offers
        self.variants: dict[str, str] = {}
        self.unsettled: list[Offer] = []
        for unit_id, own in offers.items():
            unit = unit_key(unit_id)
            self.unsettled += [(scope, unit, offer) for scope, offer in own.items()]


class Unsettled(Exception):
    def __init__(self, lookup: Lookup) -> None:
        self.lookup = lookup


@dataclass(frozen=True)
class Settled:
    """A memory that never waits. It holds a look-up that is done, and raises for any other offers."""

    lookup: Lookup | None = None

    def settle(self, offers: Offers) -> dict[str, str]:
        if self.lookup is None or self.lookup.offers != offers:
            raise Unsettled(Lookup(offers))
        return self.lookup.variants


class StickyAssignments:
    def __init__(self, folder: DataFolder, shared: SharedVariants | None = None) -> None:
        self._path, self._shared = folder.root / STICKY_FILE, shared
        # Apart, so that no look-up waits behind a write that waits for the file's lock.
        self._reads, self._writes = _Connection(self._path), _Connection(self._path)
        self._failing: set[_Connection] = set()

    def settle(self, offers: Offers, *, record: bool = True) -> dict[str, str]:
        """Where nothing can be recalled, the offers stand, and are recorded at a later fetch."""
        lookup = Lookup(offers)
        self.recall([lookup])
        if lookup.unsettled:
            self.complete([lookup], record=record)
        return lookup.variants

    def recall(self, lookups: Sequence[Lookup]) -> None:
        """Settles all that needs no more than this server has stored."""
        stored = self._stored([offer for lookup in lookups for offer in lookup.unsettled])
        for lookup in lookups:
            asked, lookup.unsettled = lookup.unsettled, []
            for scope, unit, offer in asked:
                if variant := stored.get((scope, unit)):
                    lookup.variants[scope] = variant
                elif offer or self._shared:
                    lookup.unsettled.append((scope, unit, offer))

    def complete(self, lookups: Sequence[Lookup], *, record: bool = True) -> None:
        """Settles the rest. This may wait for Redis, and for the file's lock."""
        asked = [
            (scope, unit, offer if record else None)
            for lookup in lookups
            for scope, unit, offer in lookup.unsettled
        ]
        variants = self._shared.settle(asked) if self._shared else [offer for _, _, offer in asked]
        fresh = [
            (scope, unit, variant)
            for (scope, unit, _), variant in zip(asked, variants, strict=True)
            if variant
        ]
        found = {(scope, unit): variant for scope, unit, variant in fresh}
        if fresh and record:
            self._attempt(self._writes, _RECORD, fresh)
            # Another worker may have been first.
            found |= self._stored(fresh)
        for lookup in lookups:
            lookup.variants |= {
                scope: found[scope, unit] for scope, unit, _ in lookup.unsettled if (scope, unit) in found
            }
            lookup.unsettled = []

    def read_only(self) -> "_ReadOnly":
        return _ReadOnly(self)

    def drop(self, scope: str) -> None:
        """In small steps, so that fetches get their turn."""
        step = """DELETE FROM variants WHERE scope = ?1
                  AND unit IN (SELECT unit FROM variants WHERE scope = ?1 LIMIT ?2) RETURNING 1"""
        while self._writes.run(step, [scope, _CHUNK]):
            pass

    def records(self, scope: str) -> Iterator[list[tuple[int, str]]]:
        query = "SELECT unit, variant FROM variants WHERE scope = ? AND unit > ? ORDER BY unit LIMIT ?"
        last = -1
        while chunk := self._reads.run(query, [scope, last, _CHUNK]):
            yield chunk
            last = chunk[-1][0]

    def is_done(self, task: str) -> bool:
        return bool(self._reads.run("SELECT 1 FROM done WHERE task = ?", [task]))

    def mark_done(self, task: str) -> None:
        self._writes.run("INSERT OR IGNORE INTO done VALUES (?)", [task])

    def scopes(self) -> list[str]:
        return [scope for (scope,) in self._reads.run("SELECT DISTINCT scope FROM variants", [])]

    def forget(self, scope: str, units: list[int]) -> None:
        statement = "DELETE FROM variants WHERE scope = ? AND unit IN (SELECT value FROM json_each(?))"
        self._writes.run(statement, [scope, msgspec.json.encode(units).decode()])
        self._writes.run("PRAGMA wal_checkpoint(TRUNCATE)", [])

    def close(self) -> None:
        self._reads.close()
        self._writes.close()

    def _stored(self, offers: Sequence[Offer]) -> dict[tuple[str, int], str]:
        scopes, units = {offer[0] for offer in offers}, {offer[1] for offer in offers}
        found = self._attempt(self._reads, _RECALL, scopes, units)
        rows = msgspec.json.decode(found[0][0]) if found else ()
        return {(scope, unit): variant for scope, unit, variant in rows}

    def _attempt(self, connection: "_Connection", statement: str, *as_json: object) -> list[Any]:
        """A fetch must be answered all the same, so a failure is logged once and gives no rows."""
        try:
            rows = connection.run(statement, [msgspec.json.encode(value).decode() for value in as_json])
        except (sqlite3.Error, OSError) as error:
            if not self._failing:
                log.error("Sticky assignments cannot be kept in %s: %s", self._path, error)
            self._failing.add(connection)
            return []
        self._failing.discard(connection)
        return rows


class _Connection:
    def __init__(self, path: Path) -> None:
        self._path, self._turn = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def run(self, statement: str, values: list[Any]) -> list[Any]:
        with self._turn:
            self._connection = self._connection or self._connect()
            return self._connection.execute(statement, values).fetchall()

    def close(self) -> None:
        with self._turn:
            if self._connection:
                self._connection.close()
            self._connection = None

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

    def settle(self, offers: Offers) -> dict[str, str]:
        return self.assignments.settle(offers, record=False)


def forget_units(folder: DataFolder, units: Iterable[tuple[str, int]]) -> None:
    """Erases the sticky variants of these units, each a kind of id and a `unit_key`, on every server."""
    if not folder.definitions.exists():
        return
    store, erased = DefinitionStore(folder.definitions), list(units)
    kinds = stored_snapshot(store).sticky_kinds()
    with closing(StickyAssignments(folder)) as assignments:
        for scope in assignments.scopes():
            assignments.forget(scope, [unit for kind, unit in erased if kinds.get(scope, kind) == kind])
    if kinds and not store.replica_file.exists():
        with store.writing() as writing:
            now = store.clock()
            writing.connection.execute("DELETE FROM erasures WHERE time < ?", [now - _ERASURE_SECONDS])
            writing.connection.executemany(
                "INSERT INTO erasures (unit, time) VALUES (?, ?)",
                [(unit, now) for kind, unit in erased if kind in kinds.values()],
            )


def stored_variants(folder: DataFolder, kind: str, unit_id: str) -> list[dict[str, Any]]:
    """The experiment, run and variant of each sticky record that this folder holds for the unit."""
    if not (folder.root / STICKY_FILE).exists():
        return []
    kinds = stored_snapshot(DefinitionStore(folder.definitions)).sticky_kinds()
    with closing(StickyAssignments(folder)) as assignments:
        offers: Offers = {unit_id: {scope: None for scope in kinds if kinds[scope] == kind}}
        found = assignments.settle(offers, record=False)
    named = ((*scope.split(":")[1:3], variant) for scope, variant in found.items())
    return [{"experiment": key, "run": int(run), "variant": variant} for key, run, variant in named]


def unit_key(unit_id: str) -> int:
    """63 bits, which SQLite holds as a positive integer."""
    return text_hash(unit_id) >> 1
