"""Stores each revision's index, which says what the outcomes of its fetches mean."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from tapsplit_pipeline.warehouse.stored import read_files
from tapsplit_pipeline.warehouse.transaction import Transaction
from tapsplit_protocol.records import FIRST_VARIANT_CODE, IndexEntry, IndexRecord


def add_indexes(transaction: Transaction, indexes: Iterable[IndexRecord]) -> None:
    """A disk that was rolled back uses a revision's number again. The second index is kept under its key."""
    manifest, new = transaction.manifest, list[tuple[IndexRecord, int | None]]()
    for index in indexes:
        if index.revision not in manifest.indexed_revisions:
            manifest.indexed_revisions.add(index.revision)
            new.append((index, None))
        elif (index.revision, index.key) not in manifest.reused_revisions:
            earlier = [other.entries for other, _ in new if other.revision == index.revision]
            if index.entries != (earlier[0] if earlier else _first_entries(transaction, index.revision)):
                manifest.reused_revisions.append((index.revision, index.key))
                new.append((index, index.key))
    manifest.has_restarts |= any(entry.run > 1 for index, _ in new for entry in index.entries)
    if any(index.entries for index, _ in new):
        transaction.append("indexes", _rows(new))


def recount_indexes(transaction: Transaction) -> None:
    """Sets what the manifest says of the indexes from the table itself."""
    manifest = transaction.manifest
    found = transaction.database.sql(
        f"SELECT revision, index_key, max(run) FROM {_stored(transaction)} GROUP BY ALL"
    )
    stored = found.fetchall()
    manifest.indexed_revisions = {revision for revision, key, _ in stored if key is None}
    manifest.reused_revisions = sorted((revision, key) for revision, key, _ in stored if key is not None)
    manifest.has_restarts |= any(run > 1 for *_, run in stored)


def _stored(transaction: Transaction) -> str:
    return read_files(transaction.folder, "indexes", transaction.usable.files.get("indexes", ()))


def _first_entries(transaction: Transaction, revision: int) -> list[IndexEntry]:
    rows = transaction.database.execute(
        f"""SELECT experiment, run, unit, map_values(variants) FROM {_stored(transaction)}
        WHERE revision = {revision} AND index_key IS NULL ORDER BY place"""
    ).fetchall()
    return [IndexEntry(experiment, run, unit, tuple(variants)) for experiment, run, unit, variants in rows]


def _rows(indexes: Sequence[tuple[IndexRecord, int | None]]) -> pa.Table:
    rows = [
        (index.revision, key, place, entry.experiment, entry.run, entry.unit, entry.variants)
        for index, key in indexes
        for place, entry in enumerate(index.entries, 1)
    ]
    *plain, variants = zip(*rows, strict=True)
    coded = [list(enumerate(keys, FIRST_VARIANT_CODE)) for keys in variants]
    return pa.table(
        [*map(pa.array, plain), pa.array(coded, pa.map_(pa.int32(), pa.string()))],
        names=["revision", "index_key", "place", "experiment", "run", "unit", "variants"],
    )
