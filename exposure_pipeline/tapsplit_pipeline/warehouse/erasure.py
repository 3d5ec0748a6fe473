"""Erases one person from the warehouse, and keeps their past from coming back."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from duckdb import DuckDBPyConnection
from msgspec import Struct

from tapsplit_pipeline.warehouse.files import workspace
from tapsplit_pipeline.warehouse.forgotten import is_forgotten
from tapsplit_pipeline.warehouse.manifest import DataFile, Manifest, read_manifest
from tapsplit_pipeline.warehouse.publisher import Clock, publishing, upkeep_lock, utc
from tapsplit_pipeline.warehouse.sql import key_of, literal, read_files
from tapsplit_pipeline.warehouse.stored import STORED
from tapsplit_pipeline.warehouse.upkeep import Upkeep
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.wire import DEFAULT_UNIT

# An id's name and its value.
NamedId = tuple[str, str]


class Erasure(Struct):
    # Rows erased from each stored table.
    rows: dict[str, int]
    # Other ids of the same person, such as their devices.
    linked: list[NamedId]
    # Users who were seen on a named device. They may be other people, so their other rows stay.
    other_users: list[str]


def erase(
    folder: DataFolder,
    ids: Mapping[str, str],
    clock: Clock,
    *,
    dry_run: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Erasure:
    named = set(ids.items())
    with upkeep_lock(folder), workspace(folder) as database:
        beside = _ids_beside(database, folder, read_manifest(folder), named) - named
        linked = {found for found in beside if found[0] != DEFAULT_UNIT}
        if not dry_run:
            # From here on the publisher drops their past, so the files listed next are all that hold it.
            with publishing(folder, clock) as change:
                marks = _marks(named, linked, utc(clock()))
                change.append("forgotten", database.sql(f"FROM {marks}").to_arrow_table())
        marks = _marks(named, linked, datetime.max)
        holders = list(_holders(database, folder, marks, [value for _, value in named | linked]))
        upkeep, erased = Upkeep(folder, clock), dict.fromkeys(_activity(), 0)
        for done, (table, file, condition, rows) in enumerate(holders):
            on_progress(done, len(holders))
            erased[table] += rows if dry_run else upkeep.rewrite(table, [file], f"NOT ({condition})")
        if not dry_run:
            upkeep.sweep(grace=None)
    return Erasure(erased, sorted(linked), sorted(value for _, value in beside - linked))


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


def _ids_beside(
    database: DuckDBPyConnection, folder: DataFolder, manifest: Manifest, named: set[NamedId]
) -> set[NamedId]:
    marks, found = _marks(named, (), datetime.max), set[NamedId]()
    for table, files in manifest.files.items():
        if files and "other_ids" in STORED[table].columns:
            for user_id, device_id, others in database.execute(
                f"""SELECT DISTINCT user_id, device_id, other_ids FROM {read_files(folder, files)} AS r
                WHERE {is_forgotten(database, table, marks)}"""
            ).fetchall():
                found |= {("user_id", user_id), ("device_id", device_id), *(others or {}).items()}
    return {(name, value) for name, value in found if value}


def _holders(
    database: DuckDBPyConnection, folder: DataFolder, marks: str, values: list[str]
) -> Iterable[tuple[str, DataFile, str, int]]:
    """Each file with rows to erase, the condition that finds them, and their number."""
    manifest = read_manifest(folder)
    for table in _activity():
        condition = is_forgotten(database, table, marks)
        if table == "rejects":
            # What could not be decoded has no ids, only bytes that may spell them.
            listed = ", ".join(map(literal, values))
            condition += f""" OR r.user_id IS NULL AND r.device_id IS NULL
                AND list_bool_or([contains(r.payload, id) FOR id IN [{listed}]])"""
        for file in manifest.files.get(table, ()):
            query = f"SELECT count(*) FROM {read_files(folder, [file])} AS r WHERE {condition}"
            if rows := database.execute(query).fetchall()[0][0]:
                yield table, file, condition, rows
