"""The SQLite file that holds definitions, their history and keys."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tapsplit_protocol.errors import TapsplitError

FORMAT = 1
_LOCK_WAIT_SECONDS = 60

_SCHEMA = f"""
BEGIN IMMEDIATE;
-- One row. `serial` goes up with every change to definitions or keys.
CREATE TABLE IF NOT EXISTS store (id TEXT NOT NULL, serial INTEGER NOT NULL);
INSERT INTO store SELECT lower(hex(randomblob(8))), 0 WHERE NOT EXISTS (SELECT * FROM store);
CREATE TABLE IF NOT EXISTS revisions (
    number INTEGER PRIMARY KEY, time REAL NOT NULL, author TEXT NOT NULL, message TEXT NOT NULL,
    from_file INTEGER NOT NULL, changes BLOB NOT NULL
);
-- A definition as a revision left it, in JSON. A null body means that it was deleted.
CREATE TABLE IF NOT EXISTS versions (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL, revision INTEGER NOT NULL, body BLOB,
    UNIQUE (kind, key, revision)
);
CREATE TABLE IF NOT EXISTS runs (
    key TEXT NOT NULL, run INTEGER NOT NULL, history BLOB NOT NULL, PRIMARY KEY (key, run)
);
CREATE TABLE IF NOT EXISTS keys (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, role TEXT NOT NULL, hint TEXT NOT NULL, digest TEXT NOT NULL,
    created_at REAL NOT NULL, expires_at REAL, revoked_at REAL
);
-- Hashes of units that every server is to drop from its sticky assignments.
CREATE TABLE IF NOT EXISTS erasures (id INTEGER PRIMARY KEY AUTOINCREMENT, unit INTEGER, time REAL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class StoreUnavailable(TapsplitError):
    """The file is locked, damaged or on a full disk."""


@contextmanager
def transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """A connection of its own, so that threads and processes share nothing. Writers take turns."""
    try:
        if not path.exists():
            path.touch(mode=0o600)
        with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)) as connection:
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise StoreUnavailable(
                    f"{path} has format {found}, and this release reads up to {FORMAT}. Upgrade Tapsplit."
                )
            if found == 0:
                connection.executescript(_SCHEMA)
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            if connection.total_changes and write:
                connection.execute("UPDATE store SET serial = serial + 1")
            connection.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        raise StoreUnavailable(
            f"{path} could not be used: {error}. Check its disk and permissions, or restore it from a backup."
        ) from error
