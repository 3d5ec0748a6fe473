"""Opens the SQLite file that holds definitions, their history and keys, and refuses one that is lost."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tapsplit_assignment import copies
from tapsplit_assignment.markers import markers, new_marker
from tapsplit_assignment.tables import FORMAT, create_tables, has_tables
from tapsplit_protocol.disk import require_locks
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.migrations import NewerFormat, migrate_sqlite, sqlite_format
from tapsplit_protocol.reserve import is_disk_full
from tapsplit_protocol.seen_revisions import seen_revisions

# A replica keeps its last snapshot in this file, beside its own empty store.
REPLICA_FILE = "replica.json"
# A server's first start writes these, once it has stored their keys.
KEY_FILES = ("client-key", "admin-token")
_LOCK_WAIT_SECONDS = 60
_RESTORE = (
    "Nothing was changed. Put the file back, or restore it from a backup. If there is none, "
    "`tapsplit apply FILE --start-over` begins again from a file of definitions."
)


class DefinitionsUnavailable(TapsplitError):
    """The file is locked, missing, damaged or on a full disk."""


class DefinitionsDamaged(DefinitionsUnavailable):
    """What the file held is lost, so trying again will not help."""

    def __init__(self, path: Path, cause: str) -> None:
        self.path, self.cause = path, cause
        super().__init__(path, cause)

    def __str__(self) -> str:
        return f"{self.path} {self.cause}. {_RESTORE}"


@contextmanager
def transaction(
    path: Path, *, write: bool = False, clock: Callable[[], float] = time.time
) -> Iterator[sqlite3.Connection]:
    """A connection of its own, so that threads and processes share nothing. Writers take turns."""
    require_locks()
    try:
        with _writing(path, clock) if write else _reading(path) as connection:
            yield connection
    except sqlite3.DatabaseError as error:
        raise _explain(path, error) from error


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Creates and migrates nothing. Reads use only the tables that every format has."""
    with _existing(path) as connection:
        if connection:
            yield connection
            return
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as empty:
        create_tables(empty, path)
        # A random id would look like a change at each read.
        empty.execute("UPDATE store SET id = ''")
        yield empty


@contextmanager
def _writing(path: Path, clock: Callable[[], float]) -> Iterator[sqlite3.Connection]:
    with _existing(path) as found:
        is_new, is_current = found is None, found and sqlite_format(found) == FORMAT.current
    if not is_current and (folder := DataFolder(path.parent)).settings_file.exists():
        folder.upgrade()
    if not path.exists():
        path.touch(mode=0o600)
    with closing(_connect(path)) as connection:
        # Erased ids must not linger in free pages.
        connection.execute("PRAGMA secure_delete = ON")
        # Committed before any marker is made, so that a creation that was killed is not taken for a loss.
        if is_new:
            create_tables(connection, path)
        connection.execute("BEGIN IMMEDIATE")
        untouched = connection.total_changes
        is_copy = sqlite_format(connection) <= 1 and copies.is_format_1_copy(connection, path, clock())
        migrate_sqlite(connection, FORMAT, path)
        if is_copy or copies.is_unnoticed_copy(connection, path):
            copies.record_copy(connection, clock())
        yield connection
        if is_new or connection.total_changes > untouched:
            with new_marker(path.parent) as fingerprint:
                connection.execute("UPDATE origin SET marker = ?", [fingerprint])
                connection.execute("UPDATE store SET serial = serial + 1")
                connection.execute("COMMIT")


@contextmanager
def _existing(path: Path) -> Iterator[sqlite3.Connection | None]:
    """A read transaction on a file that is whole, or None in a store that has never had definitions."""
    # The evidence is looked for before the second look, since another process may be creating the store.
    for is_second_look in (False, True):
        evidence = is_second_look and _evidence_of_definitions(path.parent)
        if exists := path.exists():
            with closing(_connect(path)) as connection:
                connection.execute("BEGIN")
                is_created = has_tables(connection)
                _check(connection, path)
                if is_created and not connection.execute("SELECT 1 FROM store").fetchone():
                    raise DefinitionsDamaged(path, "is damaged (the store's id is gone)")
                if is_created:
                    yield connection
                    return
    if evidence:
        raise DefinitionsDamaged(path, f"is {'empty' if exists else 'missing'}, yet {evidence}")
    yield None


def _connect(path: Path) -> sqlite3.Connection:
    # This mode never creates the file. It can undo a write that was killed, and opens a read-only file too.
    address = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(address, uri=True, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)


def _check(connection: sqlite3.Connection, path: Path) -> None:
    try:
        FORMAT.refuse_newer(sqlite_format(connection), path)
    except NewerFormat as error:
        raise DefinitionsUnavailable(str(error)) from error
    # SQLite notices that whole pages are missing, but reads the rest of a partial one as zeros.
    if path.stat().st_size % connection.execute("PRAGMA page_size").fetchone()[0]:
        raise DefinitionsDamaged(path, "has been cut short")


def _evidence_of_definitions(root: Path) -> str | None:
    if (root / REPLICA_FILE).exists():
        return None
    if found := markers(root):
        return f"{found[0].name} shows that this store has had definitions or keys"
    # Stores of format 1 have no marker.
    if revision := seen_revisions(DataFolder(root)).definitions_revision:
        return f"the warehouse has revision {revision} of this store's definitions"
    for file in (root / name for name in KEY_FILES):
        if file.is_file() and file.stat().st_size:
            return f"{file.name} shows that this store has had keys"
    return None


def _explain(path: Path, error: sqlite3.DatabaseError) -> DefinitionsUnavailable:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if is_disk_full(error):
        remedy = "Check the disk, and free some space on it."
    elif code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
        remedy = "Close the program that holds it, and try again."
    elif code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
        remedy = "Check the permissions of the file and its folder, and whether its disk is read-only."
    else:
        return DefinitionsDamaged(path, f"is damaged ({error})")
    return DefinitionsUnavailable(f"{path} could not be used: {error}. {remedy}")
