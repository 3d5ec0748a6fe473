"""Tombstones are rows of the table `forgotten`. This says which stored rows they claim."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import mmh3
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from tapsplit_pipeline.batches import ids_as_text
from tapsplit_pipeline.erasure_log import Records, decode_record, encode_records
from tapsplit_pipeline.warehouse.privacy.row_ids import RowIds, is_placeholder
from tapsplit_pipeline.warehouse.sql import literal
from tapsplit_protocol.id_kinds import DEVICE_ID, PLACEHOLDERS, USER_ID, id_key, is_personal
from tapsplit_protocol.records import FetchRecord

SCHEMA = pa.schema(
    {
        "id_name": pa.string(),
        "id_key": pa.int64(),
        "linked": pa.bool_(),
        "until": pa.timestamp("us"),
        "on_device": pa.int64(),
        "sticky_key": pa.int64(),
    }
)
_IN_THE_LOG = SCHEMA.set(SCHEMA.get_field_index("until"), pa.field("until", pa.int64()))

# Each kind of id that some tombstones have, with whether they are linked.
Kinds = list[tuple[str, bool]]


def sticky_keys(values: pa.ChunkedArray) -> pa.Array:
    """The hashes under which the assignment service remembers these ids' variants."""
    texts = values.to_pylist()
    keys = [None if t is None else mmh3.mmh3_x64_128_utupledigest(t.encode())[0] >> 1 for t in texts]
    return pa.array(keys, pa.int64())


def to_records(tombstones: pa.Table) -> Records:
    """Named ids come last, so an append that is cut short never erases the rows that show the links."""
    ordered = tombstones.sort_by([("linked", "descending")])
    return encode_records(ordered.select(SCHEMA.names).cast(_IN_THE_LOG).to_pydict())


def from_records(payloads: Iterable[bytes]) -> pa.Table:
    tables = [pa.table(decode_record(payload), _IN_THE_LOG) for payload in payloads]
    return pa.concat_tables([_IN_THE_LOG.empty_table(), *tables]).cast(SCHEMA).combine_chunks()


def unshared(tombstones: pa.Table) -> pa.Table:
    """Those whose id is one person's alone, so that it can leave definitions and sticky variants too."""
    is_shared = tombstones["until"].is_null()
    shared = tombstones.filter(is_shared).select(["id_name", "id_key"])
    return tombstones.filter(pc.invert(is_shared)).join(shared, ["id_name", "id_key"], join_type="left anti")


def claims_fetch(tombstones: pa.Table) -> Callable[[FetchRecord], bool]:
    """The rule of `is_claimed`, for a record that is not stored yet."""
    by_id = defaultdict[tuple[str, int], list[tuple[bool, int, int | None]]](list)
    columns = tombstones.filter(tombstones["until"].is_valid()).cast(_IN_THE_LOG).to_pydict()
    for kind, key, linked, until, on_device, _ in zip(*columns.values(), strict=True):
        by_id[kind, key].append((linked, until, on_device))

    def claims(fetch: FetchRecord) -> bool:
        texts = ids_as_text(fetch.ids)
        keys = {kind: id_key(text) for kind, text in texts.items() if text not in PLACEHOLDERS}
        return any(
            fetch.time * 1e6 <= until
            and not (linked and (USER_ID in keys or on_device not in (None, keys.get(DEVICE_ID, on_device))))
            for name in keys.items()
            for linked, until, on_device in by_id.get(name, ())
        )

    return claims


def kinds_of(database: DuckDBPyConnection, tombstones: str) -> Kinds:
    query = f"SELECT DISTINCT id_name, linked FROM {tombstones} WHERE until IS NOT NULL ORDER BY ALL"
    return database.execute(query).fetchall()


def without_unsound(database: DuckDBPyConnection, tombstones: str) -> str:
    """The first release followed every id, such as a city or a placeholder. Those tombstones are left out."""
    released = database.execute(f"SELECT DISTINCT id_name FROM {tombstones} WHERE sticky_key IS NULL")
    if not (kinds := [kind for (kind,) in released.fetchall()]):
        return tombstones
    personal = ", ".join(literal(kind) for kind in kinds if is_personal(kind))
    return f"""(FROM {tombstones} WHERE sticky_key IS NOT NULL OR until IS NULL OR
        NOT {is_placeholder("id_key")} AND (NOT linked OR list_contains([{personal}]::VARCHAR[], id_name)))"""


def claimed_until(ids: RowIds, tombstones: str, kinds: Kinds) -> str:
    """SQL for the latest `until` among the tombstones that bear on a row `r`. It is null if none does."""
    return f"greatest({', '.join([*_latest(ids, tombstones, kinds), 'CAST(NULL AS TIMESTAMP)'])})"


def is_claimed(ids: RowIds, tombstones: str, kinds: Kinds, time: str | None = None) -> str:
    return f"coalesce({time or ids.time} <= {claimed_until(ids, tombstones, kinds)}, false)"


def _latest(ids: RowIds, tombstones: str, kinds: Kinds) -> Iterator[str]:
    for kind, linked in kinds:
        key, device = ids.key(kind), "NULL"
        if linked:
            key, device = (f"CASE WHEN {ids.user} IS NULL THEN {each} END" for each in (key, ids.device))
        carried = [f"SELECT {key} AS id_key, {device} AS device_key"]
        if ids.table == "rejects":
            spelled = ids.spelled(kind)
            if linked:
                users = f"[id FOR id IN {ids.spelled(USER_ID)} IF NOT {is_placeholder('id')}]"
                spelled = f"CASE WHEN len({users}) = 0 THEN {spelled} ELSE [] END"
            carried.append(f"SELECT unnest({spelled}) AS id_key, NULL AS device_key")
        # The keys get a relation of their own. In a condition, DuckDB may compare each with every tombstone.
        for own in carried:
            yield f"""(SELECT max(f.until) FROM ({own}) AS own JOIN {tombstones} AS f USING (id_key)
                WHERE f.id_name = {literal(kind)} AND f.linked = {linked}
                AND coalesce(f.on_device = own.device_key, true))"""
