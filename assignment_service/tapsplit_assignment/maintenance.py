"""Prepares a store's definitions for a server, checks them, and replaces them when they are lost."""

import logging
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from msgspec.structs import replace

from tapsplit_assignment.changes import Conflict, Outcome
from tapsplit_assignment.copies import record_copy
from tapsplit_assignment.database import KEY_FILES, DefinitionsDamaged, DefinitionsUnavailable
from tapsplit_assignment.markers import new_marker
from tapsplit_assignment.repository import DefinitionRepository, ReadTransaction, WriteTransaction, decode
from tapsplit_protocol.disk import sync
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.reserve import fill_reserve

_MAX_PROBLEMS = 20

log = logging.getLogger(__name__)


def prepare_definitions(folder: DataFolder, clock: Callable[[], float] = time.time) -> None:
    """Creates or migrates the file, fills the disk reserve, and warns if the store is a restored copy.

    A server calls it once, before it takes its own lock. Lost definitions raise `DefinitionsDamaged`.
    """
    repository = DefinitionRepository(folder.definitions, clock)
    if repository.replica_file.exists():
        fill_reserve(folder.root)
        return

    def warn_if_copy(writing: WriteTransaction) -> None:
        if writing.is_copy() and writing.revision():
            log.warning("This store is a copy or was restored from a backup. %s", writing.lost_changes())

    # A file that cannot be read is refused before anything is written to it.
    repository.current()
    try:
        repository.write(warn_if_copy)
    except (DefinitionsUnavailable, OSError) as error:
        log.warning("The definitions can be served, but not changed: %s", error)


def verify_definitions(folder: DataFolder) -> list[str]:
    """A sentence for each problem with the file, of any format. It changes nothing."""
    try:
        with DefinitionRepository(folder.definitions).reading() as reading:
            causes = _damage(reading)
    except DefinitionsUnavailable as error:
        return [str(error)]
    return [str(DefinitionsDamaged(folder.definitions, f"is damaged ({cause})")) for cause in causes]


def _damage(reading: ReadTransaction) -> list[str]:
    execute = reading.connection.execute
    if (found := execute(f"PRAGMA integrity_check({_MAX_PROBLEMS})").fetchall()) != [("ok",)]:
        return [" ".join(text.split()) for (text,) in found]
    stored = execute(
        """SELECT kind, body FROM versions WHERE body IS NOT NULL
           UNION ALL SELECT 'runs', history FROM runs UNION ALL SELECT 'changes', changes FROM revisions"""
    )
    for kind, body in stored:
        decode(kind, body)
    current = reading.definitions()
    causes = [
        f"run {each.run or 1} of {key!r} has no history"
        for key, each in (current.by_key("experiments") | current.by_key("holdouts")).items()
        if (each.run or 1) not in reading.histories(key)
    ]
    unrecorded = execute("SELECT revision FROM versions EXCEPT SELECT number FROM revisions")
    causes += [f"the record of revision {number} is gone" for (number,) in unrecorded]
    return causes[:_MAX_PROBLEMS]


def start_over(folder: DataFolder, apply: Callable[[DefinitionRepository], Outcome]) -> Outcome:
    """Replaces lost definitions with those that `apply` stores. A server never sees them empty."""
    try:
        with DefinitionRepository(folder.definitions).reading() as reading:
            is_lost = bool(_damage(reading))
    except DefinitionsDamaged:
        is_lost = True
    if not is_lost:
        raise Conflict("This store's definitions are not lost or damaged. Leave out --start-over.")
    with TemporaryDirectory(dir=folder.root, prefix=".start-over-") as scratch:
        fresh = DefinitionRepository(Path(scratch, folder.definitions.name))
        with fresh.writing() as writing:
            record_copy(writing.connection, fresh.clock())
        if not (outcome := apply(fresh)).applied:
            return outcome
        folder.upgrade()
        kept_in = _set_aside(folder)
        with new_marker(folder.root) as fingerprint:
            with closing(sqlite3.connect(fresh.path, isolation_level=None)) as connection:
                connection.execute("UPDATE origin SET marker = ?", [fingerprint])
            fresh.path.replace(folder.definitions)
            sync(folder.root)
    note = (
        f"The revision number jumps to {outcome.revision}, since phones and the event log hold earlier ones. "
        "The history, the phases of experiments and the stored keys were lost with the old file. To keep "
        f"serving installed apps, set TAPSPLIT_CLIENT_KEY to their key. What was left is in {kept_in}."
    )
    return replace(outcome, notes=[note])


def _set_aside(folder: DataFolder) -> Path:
    folder.set_aside.mkdir(mode=0o700, exist_ok=True)
    target = Path(mkdtemp(dir=folder.set_aside, prefix="definitions-"))
    # These are copied, so that a kill leaves the store still known to be damaged.
    for path in (folder.definitions, *(folder.root / name for name in KEY_FILES)):
        if path.exists():
            shutil.copy(path, target)
    # SQLite would play the old file's journal back into the new one.
    if (journal := Path(f"{folder.definitions}-journal")).exists():
        journal.replace(target / journal.name)
    return target
