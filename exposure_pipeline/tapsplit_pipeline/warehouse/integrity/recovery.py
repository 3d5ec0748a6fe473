"""Rebuilds the id index from the rows, and takes back rows from files that the manifest does not list."""

from collections import Counter
from collections.abc import Iterable
from datetime import date
from pathlib import Path

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from tapsplit_pipeline.warehouse.files import describe_file
from tapsplit_pipeline.warehouse.indexes import recount_indexes
from tapsplit_pipeline.warehouse.integrity.damage import after_recovery, content_problems
from tapsplit_pipeline.warehouse.manifest import DataFile
from tapsplit_pipeline.warehouse.privacy.forgotten import without_erased
from tapsplit_pipeline.warehouse.stored import STORED, read_files
from tapsplit_pipeline.warehouse.transaction import ArrivalCounts, Arrivals, Transaction
from tapsplit_protocol.reserve import is_disk_full

UNDECODABLE = "cannot be decoded"


def rebuild_index(change: Transaction) -> None:
    """Damaged files are left out of it, and so stay out of queries until a repair has read them."""
    manifest = change.manifest
    for name in manifest.key_files():
        change.damaged.pop(name, None)
    change.index.clear()
    for table, files in change.usable.files.items():
        for file in files if STORED[table].holds_activity else ():
            if problems := content_problems(change.folder, [file]):
                change.damaged |= problems
            elif (rows := _read(change, table, file)) is None:
                change.damaged[file.name] = UNDECODABLE
            else:
                change.index.add(change.indexed_keys(Arrivals.of(table, rows)))
    manifest.damaged = dict(change.damaged)


def adopt(change: Transaction, paths: Iterable[Path]) -> tuple[Counter[str], list[Path]]:
    """Stores the rows of these files that are not stored, erased or expired, and retires the files.

    Returns the number of rows that each table gained, and the files that cannot be read.
    """
    gained, unreadable, files = Counter[str](), [], []
    for path in paths:
        table = path.name.partition("-")[0]
        try:
            files.append((table, describe_file(change.database, table, path, weight=1)))
        except duckdb.Error:
            unreadable.append(path)
    # Erasures must be known first. A merged file then comes before its parts, which add nothing to it.
    for table, file in sorted(files, key=lambda found: (STORED[found[0]].holds_activity, -found[1].rows)):
        if (rows := _read(change, table, file)) is None:
            unreadable.append(change.folder.parquet / file.name)
            continue
        before = set(change.manifest.files.get(table, ()))
        if file.rows and STORED[table].holds_activity:
            _adopt_activity(change, table, file, rows)
        # The definitions give `experiments` whole, so an older file adds nothing.
        elif file.rows and table != "experiments":
            _adopt_distinct(change, table, file)
        added = [each for each in change.manifest.files.get(table, ()) if each not in before]
        gained[table] += sum(each.rows for each in added)
        if file.name not in {each.name for each in added}:
            change.redundant.add(file.name)
    if gained["indexes"]:
        recount_indexes(change)
    return +gained, unreadable


def _adopt_activity(change: Transaction, table: str, file: DataFile, rows: pa.Table) -> None:
    is_new, keys = change.find_new(Arrivals.of(table, rows), ArrivalCounts())
    if not is_new.any():
        return
    change.index.add(keys[is_new])
    kept = without_erased(
        change.database,
        change.folder,
        change.usable,
        table,
        f"FROM {read_files(change.folder, table, [file])}",
    )
    if is_new.all() and change.database.sql(f"SELECT count(*) FROM ({kept})").fetchall() == [(file.rows,)]:
        added = [replace(file, weight=rows.nbytes)]
        change.adopted.add(file.name)
        change.replace(table, [], added)
    else:
        added = change.append(table, rows.filter(is_new))
    recovered = sum((Counter(each.rows_by_day()) for each in added), Counter[date]())
    change.manifest.losses = [
        remaining
        for loss in change.manifest.losses
        for remaining in (after_recovery(loss, recovered) if loss.table == table else [loss])
    ]


def _adopt_distinct(change: Transaction, table: str, file: DataFile) -> None:
    found, stored = (
        read_files(change.folder, table, files) for files in ([file], change.usable.files.get(table, ()))
    )
    if len(rows := change.database.sql(f"FROM {found} EXCEPT FROM {stored}").to_arrow_table()):
        change.append(table, rows)


def _read(change: Transaction, table: str, file: DataFile) -> pa.Table | None:
    try:
        return change.read(table, file)
    except (duckdb.Error, OSError) as error:
        if isinstance(error, duckdb.InterruptException) or is_disk_full(error):
            raise
        return None
