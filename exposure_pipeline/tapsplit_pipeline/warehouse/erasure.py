"""Erases one person from the warehouse, and keeps their past from coming back."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from duckdb import DuckDBPyConnection
from msgspec import Struct

from tapsplit_pipeline.warehouse.change import utc
from tapsplit_pipeline.warehouse.files import workspace
from tapsplit_pipeline.warehouse.forgotten import is_forgotten
from tapsplit_pipeline.warehouse.manifest import DataFile, read_manifest
from tapsplit_pipeline.warehouse.publisher import Clock, publishing, upkeep_lock
from tapsplit_pipeline.warehouse.sql import key_of, literal
from tapsplit_pipeline.warehouse.stored import STORED, read_files
from tapsplit_pipeline.warehouse.upkeep import Upkeep
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.wire import DEFAULT_UNIT

# An id's name and its value.
NamedId = tuple[str, str]


class Person(Struct, frozen=True):
    named: set[NamedId]
    # Other ids that were seen beside those, such as their devices.
    linked: set[NamedId]
    # Users who were seen beside them. They may be other people, so their other rows stay.
    other_users: set[str]

    def values(self) -> list[str]:
        return sorted(value for _, value in self.named | self.linked)


def find_person(folder: DataFolder, ids: Mapping[str, str]) -> Person:
    named, seen = set(ids.items()), set[NamedId]()
    marks = _marks(named, (), datetime.max)
    with upkeep_lock(folder), workspace(folder) as database:
        for table, files in read_manifest(folder).files.items():
            if files and (id_map := STORED[table].id_map):
                for user_id, device_id, others in database.execute(
                    f"""SELECT DISTINCT user_id, device_id, {id_map}
                    FROM {read_files(folder, table, files)} AS r
                    WHERE {is_forgotten(database, table, marks)}"""
                ).fetchall():
                    seen |= {("user_id", user_id), ("device_id", device_id), *(others or {}).items()}
    beside = {(name, value) for name, value in seen - named if value}
    linked = {(name, value) for name, value in beside if name != DEFAULT_UNIT}
    return Person(named, linked, {value for _, value in beside - linked})


def erase(
    folder: DataFolder,
    person: Person,
    clock: Clock,
    *,
    dry_run: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, int]:
    """Returns the number of rows erased from each stored table."""
    with upkeep_lock(folder), workspace(folder) as database:
        if not dry_run:
            # From here on the publisher drops their past, so the files listed next are all that hold it.
            with publishing(folder, clock) as change:
                marks = _marks(person.named, person.linked, utc(clock()))
                change.append("forgotten", database.sql(f"FROM {marks}").to_arrow_table())
        holders = list(_holders(database, folder, person))
        upkeep, erased = Upkeep(folder, clock), dict.fromkeys(_activity(), 0)
        for done, (table, file, condition, rows) in enumerate(holders):
            on_progress(done, len(holders))
            erased[table] += rows if dry_run else upkeep.filter(table, file, f"NOT ({condition})")
        if not dry_run:
            upkeep.sweep(grace=None)
    return erased


def _activity() -> list[str]:
    return [table for table, stored in STORED.items() if stored.holds_activity]


def _marks(named: Iterable[NamedId], linked: Iterable[NamedId], until: datetime) -> str:
    """A relation like the table `forgotten`."""
    rows = ", ".join(
        f"({literal(name)}, {literal(value)}, {is_linked})"
        for is_linked, some in ((False, named), (True, linked))
        for name, value in some
    )
    return f"""(SELECT id_name, {key_of("id")} AS id_key, linked, TIMESTAMP {literal(until)} AS until
        FROM (VALUES {rows}) AS given(id_name, id, linked))"""


def _holders(
    database: DuckDBPyConnection, folder: DataFolder, person: Person
) -> Iterable[tuple[str, DataFile, str, int]]:
    """Each file with rows to erase, the condition that finds them, and their number."""
    manifest, marks = read_manifest(folder), _marks(person.named, person.linked, datetime.max)
    for table in _activity():
        condition = is_forgotten(database, table, marks)
        if table == "rejects":
            # What could not be decoded has no ids, only bytes that may spell them.
            spellings = {spelled for value in person.values() for spelled in (value, json.dumps(value)[1:-1])}
            listed = ", ".join(map(literal, spellings))
            condition += f""" OR r.user_id IS NULL AND r.device_id IS NULL
                AND list_bool_or([contains(r.payload, id) FOR id IN [{listed}]])"""
        for file in manifest.files.get(table, ()):
            query = f"SELECT count(*) FROM {read_files(folder, table, [file])} AS r WHERE {condition}"
            if rows := database.execute(query).fetchall()[0][0]:
                yield table, file, condition, rows
