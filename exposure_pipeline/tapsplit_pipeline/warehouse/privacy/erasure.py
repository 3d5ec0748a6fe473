"""Stores tombstones, and deletes the rows that they claim. The caller holds the maintenance lock."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import pyarrow as pa
from duckdb import DuckDBPyConnection
from pyarrow import parquet

from tapsplit_pipeline.warehouse.files import SPILL_PREFIX, workspace
from tapsplit_pipeline.warehouse.integrity.damage import usable_manifest
from tapsplit_pipeline.warehouse.maintenance import Maintenance
from tapsplit_pipeline.warehouse.manifest import Manifest
from tapsplit_pipeline.warehouse.privacy.row_ids import RowIds, unit_kind
from tapsplit_pipeline.warehouse.privacy.tombstones import SCHEMA, is_claimed, kinds_of, without_unsound
from tapsplit_pipeline.warehouse.publisher import Clock, DamageFound, naming_damage, publishing
from tapsplit_pipeline.warehouse.sql import literal, read_parquet
from tapsplit_pipeline.warehouse.stored import STORED, read_files
from tapsplit_pipeline.warehouse.transaction import utc
from tapsplit_protocol.folder import DataFolder

Progress = Callable[[int, int], None]
T = TypeVar("T")

ACTIVITY = [table for table, stored in STORED.items() if stored.holds_activity]


def on_sound_files(folder: DataFolder, clock: Clock, work: Callable[[DuckDBPyConnection, Manifest], T]) -> T:
    """Gives `work` a manifest without damaged files, and calls it again if it comes upon another."""
    while True:
        manifest, damaged = usable_manifest(folder)
        try:
            with naming_damage(folder, clock), workspace(folder, memory_limit="1GB") as database:
                return work(database, manifest)
        except DamageFound:
            if usable_manifest(folder)[1].keys() <= damaged.keys():
                raise


def add_tombstones(folder: DataFolder, clock: Clock, tombstones: pa.Table) -> None:
    """From here on the publisher drops the rows that they claim."""

    def add(database: DuckDBPyConnection, manifest: Manifest) -> None:
        database.register("given", tombstones)
        new = database.sql(f"FROM given EXCEPT FROM {_stored(folder, manifest)}").to_arrow_table()
        if len(new):
            with publishing(folder, clock) as transaction:
                transaction.append("forgotten", new)

    on_sound_files(folder, clock, add)


def unlogged_tombstones(folder: DataFolder, clock: Clock, logged: pa.Table) -> pa.Table:
    """The table's tombstones that the log lacks, because it was lost or the first release had none."""

    def find(database: DuckDBPyConnection, manifest: Manifest) -> pa.Table:
        database.register("logged", logged)
        database.execute(f"CREATE TEMP TABLE unlogged AS FROM {_stored(folder, manifest)} EXCEPT FROM logged")
        return database.sql(f"FROM {without_unsound(database, 'unlogged')} ORDER BY ALL").to_arrow_table()

    return on_sound_files(folder, clock, find).cast(SCHEMA)


def erase_rows(
    folder: DataFolder,
    clock: Clock,
    tombstones: pa.Table,
    *,
    dry_run: bool = False,
    on_progress: Progress = lambda done, total: None,
) -> Counter[str]:
    """Returns the number of rows erased from each stored table. Replaced files stay until the next sweep."""
    maintenance, erased = Maintenance(folder, clock), Counter[str]()

    def erase(database: DuckDBPyConnection, manifest: Manifest) -> None:
        files = [(table, file) for table in ACTIVITY for file in manifest.files.get(table, ())]
        if dry_run:
            erased.clear()
        with claim_conditions(database, folder, manifest, tombstones, clock) as conditions:
            for done, (table, file) in enumerate(files):
                on_progress(done, len(files))
                claimed = f"FROM {read_files(folder, table, [file])} AS r WHERE {conditions[table]}"
                if dry_run:
                    erased[table] += database.execute(f"SELECT count(*) {claimed}").fetchall()[0][0]
                elif database.execute(f"SELECT 1 {claimed} LIMIT 1").fetchall():
                    erased[table] += maintenance.filter(table, file, f"NOT {conditions[table]}")

    on_sound_files(folder, clock, erase)
    return erased


def undefined_experiments(folder: DataFolder, clock: Clock, tombstones: pa.Table) -> list[str]:
    """The experiments with imported rows that have an erased id's value, and may be of another kind of id."""

    def find(database: DuckDBPyConnection, manifest: Manifest) -> list[str]:
        database.register("given", tombstones)
        kind, found = unit_kind(database, folder, manifest), set[str]()
        for table in ("assignments", "exposures"):
            ids, source = RowIds(table, kind), read_files(folder, table, manifest.files.get(table, ()))
            rows = database.execute(
                f"""SELECT DISTINCT experiment FROM (
                    FROM {source} AS r WHERE {ids.of_undefined_experiment}
                    AND r.unit_key IN (SELECT id_key FROM given WHERE until IS NOT NULL)
                ) AS r WHERE NOT {is_claimed(ids, "given", kinds_of(database, "given"))}"""
            ).fetchall()
            found |= {experiment for (experiment,) in rows}
        return sorted(found)

    return on_sound_files(folder, clock, find)


def _stored(folder: DataFolder, manifest: Manifest) -> str:
    return read_files(folder, "forgotten", manifest.files.get("forgotten", ()))


@contextmanager
def claim_conditions(
    database: DuckDBPyConnection, folder: DataFolder, manifest: Manifest, tombstones: pa.Table, clock: Clock
) -> Iterator[dict[str, str]]:
    """For each table, a condition on its rows `r` that any connection can run."""
    with TemporaryDirectory(dir=folder.parquet, prefix=SPILL_PREFIX) as scratch:
        parquet.write_table(tombstones, path := Path(scratch, "tombstones.parquet"))
        source = read_parquet([path], STORED["forgotten"].columns)
        kinds, kind, conditions = kinds_of(database, source), unit_kind(database, folder, manifest), {}
        for table in ACTIVITY:
            ids = RowIds(table, kind)
            # A stored row that is dated in the future is not from the person's return.
            time = f"if({ids.time} > TIMESTAMP {literal(utc(clock()))}, TIMESTAMP '-infinity', {ids.time})"
            conditions[table] = is_claimed(ids, source, kinds, time)
        yield conditions
