"""Loads rows in bulk, from Arrow."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

import pyarrow as pa
from duckdb import DuckDBPyConnection

from tapsplit_pipeline.warehouse.files import workspace
from tapsplit_pipeline.warehouse.publisher import Arrivals, Clock, Tally, publishing, upkeep_lock, utc
from tapsplit_pipeline.warehouse.seen import hash_ids
from tapsplit_pipeline.warehouse.sql import literal
from tapsplit_protocol.errors import UnknownName
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.tables import KEY_COLUMNS, TABLES, Columns

_KEYS = {"unit_key", *KEY_COLUMNS.values()}
LOADABLE: dict[str, Columns] = {
    table: {name: kind for name, kind in TABLES[table].items() if name not in _KEYS}
    for table in ("assignments", "exposures", "events")
}

_CHUNK_ROWS = 1 << 20
_CHUNK_WEIGHT = 256 << 20


def split_column(table: str, name: str) -> tuple[str, str]:
    """A name is a column's, or like `properties.sku` that of a member of a JSON column."""
    column, dot, member = name.partition(".")
    kind = LOADABLE[table].get(column)
    if kind is None or (dot and not (member and kind == "JSON")):
        members = [f"{each}.NAME" for each, kind in LOADABLE[table].items() if kind == "JSON"]
        raise UnknownName("column", name, [*LOADABLE[table], *members], table)
    return column, member


def load(
    folder: DataFolder,
    table: str,
    rows: pa.Table | Iterable[pa.RecordBatch],
    clock: Clock = time.time,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Tally:
    """Adds the rows that the store lacks. All are read before the first is stored.

    A row is known by its `event_id`. One without is known by its values and by how many identical rows
    came before it, so that loading a file again adds nothing while repeats within the file all count.
    """
    if table not in LOADABLE:
        raise UnknownName("table to import into", table, LOADABLE)
    tally = Tally()
    # The lock keeps the sweeper off the rows that spill to disk.
    with upkeep_lock(folder), workspace(folder, memory_limit="1GB") as database:
        total, weight, given = _gather(database, table, [rows] if isinstance(rows, pa.Table) else rows)
        if not total:
            return tally
        query = _identified(database, table, given, clock())
        step = max(1, min(_CHUNK_ROWS, _CHUNK_WEIGHT * total // weight))
        for start in range(0, total, step):
            on_progress(start, total)
            chunk = database.sql(query, params=[start, start + step]).to_arrow_table()
            hashes = hash_ids(chunk["event_id"].to_numpy())
            with publishing(folder, clock) as change:
                change.add(table, Arrivals(chunk, hashes, chunk["time"].to_numpy()), tally)
        on_progress(total, total)
    return tally


def _gather(
    database: DuckDBPyConnection, table: str, batches: Iterable[pa.Table | pa.RecordBatch]
) -> tuple[int, int, list[str]]:
    """Fills the table `incoming`. Returns its rows, its weight and the columns that were given."""
    kinds = LOADABLE[table] | {"event_id": "VARCHAR"}
    database.execute(f"CREATE TABLE incoming ({', '.join(f'{name} {kinds[name]}' for name in kinds)})")
    total = weight = 0
    given: set[str] = set()
    for batch in batches:
        columns = _gathered_columns(table, batch.schema.names)
        given |= columns.keys()
        # By position, since DuckDB takes names that differ only in case for one.
        database.register("batch", pa.table(batch.columns, [f"c{n}" for n in range(batch.num_columns)]))
        database.execute(
            f"INSERT INTO incoming ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM batch"
        )
        total += len(batch)
        weight += batch.nbytes
    return total, weight, sorted(given)


def _gathered_columns(table: str, names: list[str]) -> Columns:
    columns: Columns = {}
    members = defaultdict[str, list[str]](list)
    for position, name in enumerate(names):
        if name not in _KEYS:
            column, member = split_column(table, name)
            if member:
                members[column].append(f"{literal(member)}, c{position}")
            else:
                columns[column] = f"c{position}"
    for column, pairs in members.items():
        # A patch leaves out its null members.
        whole = f"coalesce({columns.get(column, 'NULL')}, '{{}}')"
        columns[column] = f"json_merge_patch({whole}, json_object({', '.join(pairs)}))"
    return columns


def _identified(database: DuckDBPyConnection, table: str, given: Collection[str], now: float) -> str:
    """A query for a range of the incoming rows, each with an event id."""
    # Absent and empty columns must hash alike, and the same in every release.
    cells = ", ".join(
        f"'{name}=' || length({name}::VARCHAR) || ':' || {name}::VARCHAR"
        for name in given
        if name != "event_id"
    )
    digest = f"md5(concat({cells}))"
    database.execute(
        f"""CREATE TABLE repeats AS
        SELECT rowid AS place, row_number() OVER (PARTITION BY unhex({digest}) ORDER BY rowid) AS copy
        FROM incoming WHERE event_id IS NULL QUALIFY copy > 1"""
    )
    columns = {name: name for name in given} | {
        "event_id": f"coalesce(event_id, {digest} || coalesce('-' || copy, ''))"
    }
    if "received_at" in LOADABLE[table]:
        columns["received_at"] = f"coalesce(received_at, TIMESTAMP {literal(utc(now))})"
    if table == "events":
        columns |= _id_columns(given)
    return f"""SELECT {", ".join(f'{value} AS "{name}"' for name, value in columns.items())}
        FROM incoming LEFT JOIN repeats ON incoming.rowid = place
        WHERE incoming.rowid >= $1 AND incoming.rowid < $2"""


def _id_columns(given: Collection[str]) -> Columns:
    """Makes the ids that have a column of their own agree with those in `ids`."""
    named = [name for name in KEY_COLUMNS if name in given]
    pairs = ", ".join(f"""'"{name}":' || to_json({name})""" for name in named) or "NULL"
    own = f"'{{' || concat_ws(',', {pairs}) || '}}'"
    if "ids" not in given:
        return {"ids": own}
    return {
        **{name: f"coalesce(incoming.{name}, incoming.ids ->> '{name}')" for name in KEY_COLUMNS},
        "ids": f"json_merge_patch(coalesce(incoming.ids, '{{}}'), {own})",
    }
