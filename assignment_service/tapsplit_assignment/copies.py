"""Keeps a copied or restored store from using a number that its original has used since the copy was made."""

import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path

from tapsplit_assignment.markers import is_present, markers

# The seconds since then fit the protocol's 31 bits until 2094.
_EPOCH = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
MAX_REVISION = 2**31 - 1
# How far a number jumps when the clock is too wrong to go by.
_FALLBACK_JUMP = 100_000
# A write records the time at which it began, and changes the file a little later.
_WRITE_SECONDS = 2


def is_unnoticed_copy(connection: sqlite3.Connection, path: Path) -> bool:
    """Whether the database was put here by something other than its last write."""
    (fingerprint,) = connection.execute("SELECT marker FROM origin").fetchone()
    return fingerprint is not None and not is_present(path.parent, fingerprint)


def is_format_1_copy(connection: sqlite3.Connection, path: Path, now: float) -> bool:
    """Format 1 has no marker, so this goes by the traces that copying leaves. Ask before migrating."""
    (last_write,) = connection.execute(
        """SELECT max(time) FROM (
               SELECT time FROM revisions UNION ALL SELECT time FROM erasures
               UNION ALL SELECT created_at FROM keys UNION ALL SELECT revoked_at FROM keys
           )"""
    ).fetchone()
    # Creating each table adds one to this, and SQLite's backup API starts it again.
    (schema_version,) = connection.execute("PRAGMA schema_version").fetchone()
    changed_since = last_write is not None and last_write + _WRITE_SECONDS < path.stat().st_ctime <= now
    return schema_version == 1 or changed_since or bool(markers(path.parent))


def record_copy(connection: sqlite3.Connection, now: float) -> None:
    """Moves the counters that replicas remember past the original's. The next revision is left to jump."""
    floor = int((now - _EPOCH) * 1000)
    connection.execute("UPDATE origin SET is_copy = 1")
    connection.execute("UPDATE store SET serial = max(serial, ?)", [floor])
    if not connection.execute(
        "UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = 'erasures'", [floor]
    ).rowcount:
        connection.execute("INSERT INTO sqlite_sequence VALUES ('erasures', ?)", [max(floor, 0)])


def number_after_jump(highest_known: int, now: float) -> int:
    by_clock = int(now - _EPOCH) + 1
    return by_clock if highest_known < by_clock < MAX_REVISION else highest_known + _FALLBACK_JUMP


def wait_for_clock(number: int, now: float) -> None:
    """Waits up to a second, so that no number is ahead of the clock, which the next restore counts from."""
    if 0 < (ahead := number - (now - _EPOCH)) <= 1:
        time.sleep(ahead)
