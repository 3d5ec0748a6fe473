"""Opens sticky.sqlite, in a journal mode that is safe on its file system."""

import logging
import re
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tapsplit_protocol.disk import locked
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.migrations import Format, NewerFormat, migrate_sqlite, sqlite_format

STICKY_FILE = "sticky.sqlite"
_LOCK_WAIT_SECONDS = 2
_ERRORS = sqlite3.Error, OSError, NewerFormat
_MOUNTS = Path("/proc/self/mounts")
_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs|cifs|smb|9p|virtiofs|fuse|ceph|lustre|gfs|ocfs|gpfs|beegfs|afs|vboxsf"
)
_REMOTE_WAL = (
    "it is on a network file system, and another process may hold it in WAL mode, which is unsafe across "
    "machines. Run this on the machine of the server that uses it"
)

_FORMAT_1 = [
    """CREATE TABLE IF NOT EXISTS variants (
           scope TEXT NOT NULL, unit INTEGER NOT NULL, variant TEXT NOT NULL, PRIMARY KEY (scope, unit)
       ) WITHOUT ROWID""",
    # Maintenance that one worker has done for all.
    "CREATE TABLE IF NOT EXISTS done (task TEXT PRIMARY KEY)",
]
_FORMAT_2 = [
    # `ScopeState` explains the columns.
    """CREATE TABLE scopes (
           scope TEXT PRIMARY KEY, is_complete INTEGER NOT NULL, writer TEXT NOT NULL,
           version INTEGER NOT NULL, erasure_sum INTEGER NOT NULL DEFAULT 0,
           scan_cursor TEXT NOT NULL DEFAULT '0', scanned_size INTEGER NOT NULL DEFAULT 0
       )""",
    # The id is random, and the units are a JSON array of their hashes as text.
    """CREATE TABLE erasures (
           scope TEXT NOT NULL, id INTEGER NOT NULL, units TEXT NOT NULL, PRIMARY KEY (scope, id)
       )""",
    # Records that were made while Redis could not be used.
    "CREATE TABLE unshared (scope TEXT, unit INTEGER, PRIMARY KEY (scope, unit)) WITHOUT ROWID",
]

log = logging.getLogger(__name__)


def _track_losses_and_erasures(connection: sqlite3.Connection) -> sqlite3.Connection:
    for statement in (*_FORMAT_1, *_FORMAT_2):
        connection.execute(statement)
    return connection


FORMAT = Format([_track_losses_and_erasures])


class StickyUnavailable(TapsplitError):
    """The file is locked, damaged or on a full disk."""


class _Damaged(sqlite3.DatabaseError):
    """Damage that SQLite itself raises no error for."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


@dataclass
class FileHealth:
    """Shared by the connections to one file."""

    failing: set["StickyConnection"] = field(default_factory=set)
    # This lasts until the file is replaced, since reads of other pages still succeed.
    is_damaged: bool = False


class StickyConnection:
    """Threads take turns on it. It is opened when first used."""

    def __init__(self, path: Path, health: FileHealth) -> None:
        self._path, self._health, self._turn = path, health, threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._inode: int | None = None

    def run(self, statement: str, values: Sequence[object]) -> tuple[list[Any], int]:
        """One statement's rows, and how many it changed. Fetches call this, as it is quicker than `use`."""
        with self._turn:
            try:
                self._connection = self._connection or self._connect()
                cursor = self._connection.execute(statement, values)
                rows = cursor.fetchall()
            except _ERRORS as error:
                raise self._failed(error) from error
            self._health.failing.discard(self)
            return rows, cursor.rowcount

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        """Commits a transaction that the block began. A failure is logged when it begins."""
        with self._turn:
            try:
                self._connection = self._connection or self._connect()
                with self._connection:
                    yield self._connection
            except _ERRORS as error:
                raise self._failed(error) from error
            self._health.failing.discard(self)

    def close_if_replaced(self) -> None:
        """An open connection would go on using a file that has been deleted."""
        if self._inode is not None and self._inode != _inode(self._path):
            self.close()
            self._inode, self._health.is_damaged = None, False
            self._health.failing.discard(self)

    def close(self) -> None:
        with self._turn:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _failed(self, error: Exception) -> StickyUnavailable:
        failure, is_damage = _explain(self._path, error), _is_damage(error)
        if not (self._health.is_damaged or (self._health.failing and not is_damage)):
            log.error("%s", failure)
        self._health.failing.add(self)
        self._health.is_damaged |= is_damage
        return failure

    def _connect(self) -> sqlite3.Connection:
        # Of two workers that set the journal mode at once, SQLite would fail one without waiting.
        with locked(self._path.with_suffix(".lock")):
            if not self._path.exists() or not self._path.stat().st_size:
                # These belong to the file that was lost, which another worker may still have open.
                for suffix in ("-wal", "-shm"):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                self._path.touch(mode=0o600)
            self._inode = _inode(self._path)
            connection = sqlite3.connect(
                self._path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                _prepare(connection, self._path)
            except BaseException:
                connection.close()
                raise
        return connection


def check_integrity(path: Path) -> None:
    """Reads the whole file, in whatever format and journal mode it has. Raises `StickyUnavailable`."""
    try:
        if Path(f"{path}-wal").exists() and not _is_local(path):
            raise sqlite3.OperationalError(_REMOTE_WAL)
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as connection:
            _check_header(connection, path)
            if (found := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise _Damaged(" ".join(found.split()))
    except sqlite3.Error as error:
        raise _explain(path, error) from error


def _check_header(connection: sqlite3.Connection, path: Path) -> None:
    FORMAT.refuse_newer(sqlite_format(connection), path)
    # SQLite notices that whole pages are missing, but reads the rest of a partial one as zeros.
    if path.stat().st_size % connection.execute("PRAGMA page_size").fetchone()[0]:
        raise _Damaged("it has been cut short")


def _is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _explain(path: Path, error: Exception) -> StickyUnavailable:
    if _is_damage(error):
        return StickyUnavailable(f"{path} is damaged ({error}). Restore it from a backup, or delete it.")
    return StickyUnavailable(f"Sticky assignments cannot be kept in {path}: {str(error).rstrip('.')}.")


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    if _is_local(path):
        _check_header(connection, path)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
    else:
        # WAL's shared memory is not shared between machines. Under an exclusive lock SQLite leaves WAL mode
        # without using it, and fails if another process has the file open in that mode.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        try:
            connection.executescript("PRAGMA journal_mode = DELETE; PRAGMA locking_mode = NORMAL;")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise sqlite3.OperationalError(_REMOTE_WAL) from error
        _check_header(connection, path)
    connection.execute("PRAGMA secure_delete = ON")
    migrate_sqlite(connection, FORMAT, path)


def _is_local(path: Path) -> bool:
    """False too on a system that does not say."""
    try:
        mounts = [line.split()[1:3] for line in _MOUNTS.read_text(errors="surrogateescape").splitlines()]
    except OSError:
        return False
    types = {
        Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), at)): kind for at, kind in mounts
    }
    nearest = next((types[parent] for parent in path.resolve().parents if parent in types), "")
    return not _NETWORK_FILE_SYSTEMS.match(nearest)


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None
