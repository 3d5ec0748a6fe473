"""Queued events on disk, in a SQLite file that several processes may share."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tapsplit_sdk.events.rows import DropReason, DropReport, Kind, Row

# The format is in the name, so an app that is rolled back never meets a queue that it cannot read.
FILE_NAME = "queue-1.sqlite"
DISK_FAULTS = (sqlite3.Error, OSError)

_BUSY_SECONDS = 0.25
# With WAL and NORMAL, a commit survives a killed process without waiting for the disk.
# secure_delete keeps what was sent or withdrawn from lingering in free pages.
_SET_UP = """
PRAGMA page_size = 1024;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY, kind TEXT NOT NULL, context BLOB NOT NULL, event BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS drops (
    kind TEXT NOT NULL, reason TEXT NOT NULL, events INTEGER NOT NULL, PRIMARY KEY (kind, reason)
) WITHOUT ROWID;
"""


class SqliteRows:
    """Opens its file on demand. Any method may raise one of `DISK_FAULTS`."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / FILE_NAME
        self._connection: sqlite3.Connection | None = None

    def add(self, row: Row) -> None:
        self._database().execute("INSERT INTO events (kind, context, event) VALUES (?, ?, ?)", row[:3])

    def oldest(self, limit: int, kind: Kind | None = None) -> list[Row]:
        query = "SELECT kind, context, event, number FROM events WHERE kind = coalesce(?, kind)"
        found = self._database().execute(f"{query} ORDER BY number LIMIT ?", (kind, limit))
        return list(map(Row._make, found))

    def load(self) -> tuple[int, int]:
        query = "SELECT count(*), total(length(context) + length(event)) FROM events"
        rows, size = self._database().execute(query).fetchone()
        return rows, int(size)

    def remove(self, rows: Sequence[Row], reason: DropReason | None = None) -> None:
        # Another process may have sent a row meanwhile, and its number may have gone to a new event.
        delete = "DELETE FROM events WHERE number = ? AND event = ?"
        with self._transaction() as database:
            for kind in {row.kind for row in rows}:
                keys = [(row.number, row.event) for row in rows if row.kind == kind]
                if (removed := database.executemany(delete, keys).rowcount) and reason:
                    self.count_drops(kind, reason, removed)

    def count_drops(self, kind: Kind, reason: DropReason, events: int) -> None:
        self._database().execute(
            "INSERT INTO drops VALUES (?, ?, ?)"
            " ON CONFLICT (kind, reason) DO UPDATE SET events = events + excluded.events",
            (kind, reason, events),
        )

    def report_drops(self, report: DropReport) -> None:
        with self._transaction() as database:
            for drop in database.execute("SELECT kind, reason, events FROM drops").fetchall():
                self.add(report(*drop))
                database.execute("DELETE FROM drops")

    def clear(self) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM events")
            database.execute("DELETE FROM drops")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(sqlite3.Error):
                connection.close()

    def recover(self, fault: Exception) -> bool:
        """If the fault is a damaged file, set it aside so that the next call starts a new one."""
        code = getattr(fault, "sqlite_errorcode", 0) & 0xFF
        if damaged := code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            self.close()
            for suffix in ("-shm", "-wal", ""):
                with suppress(OSError):
                    Path(f"{self.file}{suffix}").replace(f"{self.file}.damaged{suffix}")
        return damaged

    def _database(self) -> sqlite3.Connection:
        if self._connection is None:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Opening the file if it exists would release the locks that this process holds on it.
            with suppress(FileExistsError):
                self.file.touch(mode=0o600, exist_ok=False)
            connection = sqlite3.connect(
                self.file, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                connection.executescript(_SET_UP)
            except sqlite3.Error:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            yield database
