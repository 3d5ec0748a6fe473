"""Brings what an earlier release stored up to the current format. Every stored format goes through here."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from tapsplit_protocol.errors import TapsplitError

Stored = TypeVar("Stored")


class NewerFormat(TapsplitError):
    """A later release wrote it, so this one must not touch it."""


@dataclass(frozen=True)
class Format(Generic[Stored]):
    """The first migration takes format 1 to 2, and so on. A released migration is never edited.

    Migrations work on something that others cannot see yet, such as a transaction or a decoded document.
    The caller then commits that in one step, so a kill leaves either the old format or the new one.
    """

    migrations: Sequence[Callable[[Stored], Stored]] = ()

    @property
    def current(self) -> int:
        return len(self.migrations) + 1

    def refuse_newer(self, found: int, name: object) -> None:
        if found > self.current:
            raise NewerFormat(
                f"{name} has format {found}, and this release reads up to {self.current}. "
                "Upgrade Tapsplit. Nothing was changed."
            )

    def migrate(self, stored: Stored, found: int, name: object) -> Stored:
        self.refuse_newer(found, name)
        for migration in self.migrations[max(found, 1) - 1 :]:
            stored = migration(stored)
        return stored


def sqlite_format(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def migrate_sqlite(connection: sqlite3.Connection, format: Format[sqlite3.Connection], name: object) -> None:
    """Migrates a database in the caller's write transaction, or else in one of its own.

    The connection must have `isolation_level=None`. A migration must not use `executescript`, which commits.
    """
    found = sqlite_format(connection)
    format.refuse_newer(found, name)
    if max(found, 1) == format.current:
        return
    if connection.in_transaction:
        format.migrate(connection, found, name)
        connection.execute(f"PRAGMA user_version = {format.current}")
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        # Another process may have migrated it while this one waited for the lock.
        migrate_sqlite(connection, format, name)
