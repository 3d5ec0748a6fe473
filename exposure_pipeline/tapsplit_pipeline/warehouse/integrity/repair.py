"""Rebuilds what can be derived, sets damaged files aside, and records the rows that are lost."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tapsplit_pipeline.warehouse.dedup_index import KeySet, write_keys
from tapsplit_pipeline.warehouse.files import table_of, unique_name
from tapsplit_pipeline.warehouse.indexes import add_indexes, recount_indexes
from tapsplit_pipeline.warehouse.integrity.damage import content_problems, lost_rows
from tapsplit_pipeline.warehouse.integrity.recovery import adopt, rebuild_index
from tapsplit_pipeline.warehouse.integrity.verification import OnProgress, check_files, files_in_catalog
from tapsplit_pipeline.warehouse.manifest import (
    Manifest,
    ManifestUnreadable,
    decode_manifest,
    manifest_copy_path,
    manifest_path,
    read_manifest,
)
from tapsplit_pipeline.warehouse.migrations import WAREHOUSE_FORMAT
from tapsplit_pipeline.warehouse.publisher import (
    Clock,
    maintenance_lock,
    mark_catalog_behind,
    publishing,
    publishing_despite,
)
from tapsplit_pipeline.warehouse.retired import retired_at, unlisted_files
from tapsplit_pipeline.warehouse.stored import STORED, read_files
from tapsplit_pipeline.warehouse.transaction import Transaction
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.losses import ALL_DAYS, Loss, as_runs
from tapsplit_protocol.records import IndexRecord

# An offset that asks consumers for all that Kafka still holds.
REPLAY = -1


class Repairs(Struct):
    # Which of "manifest", "catalog" and "id index".
    rebuilt: list[str] = []
    set_aside: list[str] = []
    # By table, the rows that came back from files that the manifest did not list.
    recovered: dict[str, int] = {}
    replays_kafka: bool = False


def repair_warehouse(
    folder: DataFolder,
    clock: Clock,
    index_of: Callable[[int], IndexRecord | None],
    on_progress: OnProgress = lambda done, total: None,
) -> Repairs:
    """`index_of` gives a revision's index from the definitions. A repair that is killed can be run again."""
    done = Repairs()
    with maintenance_lock(folder):
        named, substitute = files_in_catalog(folder), None
        try:
            manifest = read_manifest(folder)
        except ManifestUnreadable:
            manifest = substitute = _substitute_manifest(folder)
            done.rebuilt.append("manifest")
            if manifest_path(folder).exists():
                _set_aside(folder, manifest_path(folder), done)
        if named is None and (manifest.published_at or substitute):
            done.rebuilt.append("catalog")
        problems = check_files(folder, manifest, on_progress)
        is_unlisted = substitute is not None and substitute.published_at is None
        if problems or is_unlisted:
            done.rebuilt.append("id index")
        mark_catalog_behind(folder)
        with publishing_despite(folder, clock, problems, substitute) as transaction:
            earlier, old_keys = list(transaction.manifest.losses), transaction.index.sets()
            tables = _drop_damaged_files(transaction, done)
            lacking = tables | {loss.table for loss in transaction.manifest.losses if loss.table}
            _take_back(transaction, set(STORED) if is_unlisted else lacking, done)
            if is_unlisted:
                _record_files_gone(transaction, {*(named or ()), *done.set_aside})
            if is_unlisted or "indexes" in tables:
                _restore_indexes(transaction, index_of)
            if new := {loss.message for loss in transaction.manifest.losses} - {
                loss.message for loss in earlier
            }:
                _keep_lost_keys(transaction, old_keys, new)
                done.replays_kafka = bool(transaction.manifest.offsets)
                transaction.manifest.offsets = dict.fromkeys(transaction.manifest.offsets, REPLAY)
    return done


def accept_losses(folder: DataFolder, clock: Clock) -> None:
    """Lets reports give verdicts without the rows. What retention deleted is not included."""
    with publishing(folder, clock) as transaction:
        manifest = transaction.manifest
        manifest.losses = [replace(loss, is_accepted=True) for loss in manifest.losses]


def _substitute_manifest(folder: DataFolder) -> Manifest:
    with suppress(OSError, ValueError):
        return decode_manifest(manifest_copy_path(folder).read_bytes())
    # Whether retention has deleted rows is not known, so reports must assume that it has.
    return Manifest(format=WAREHOUSE_FORMAT.current, has_expired_arrivals=True)


def _drop_damaged_files(transaction: Transaction, done: Repairs) -> set[str]:
    """Records their rows as lost, and returns their tables."""
    folder, manifest, tables = transaction.folder, transaction.manifest, set()
    if transaction.damaged:
        rebuild_index(transaction)
    for table, files in manifest.files.items():
        if not (damaged := [file for file in files if file.name in transaction.damaged]):
            continue
        tables.add(table)
        # One that has been put right since it was found stays, and is taken back like any unlisted file.
        for name in content_problems(folder, damaged):
            if (folder.parquet / name).exists():
                _set_aside(folder, folder.parquet / name, done)
        transaction.replace(table, damaged, [])
        if table == "experiments":
            manifest.definitions_revision = 0
        elif STORED[table].holds_activity:
            message = " ".join(f"The file {file.name} {transaction.damaged[file.name]}." for file in damaged)
            transaction.record_loss(lost_rows(manifest, table, damaged, message))
    transaction.damaged.clear()
    manifest.damaged.clear()
    return tables


def _take_back(transaction: Transaction, damaged_tables: set[str], done: Repairs) -> None:
    """The files that compaction replaced in the last hour may still have a damaged table's rows."""
    unlisted = unlisted_files(transaction.folder, transaction.manifest)
    unknown = {path for path in unlisted if retired_at(transaction.folder, path.name) is None}
    sources = [path for path in unlisted if path in unknown or table_of(path) in damaged_tables]
    recovered, unreadable = adopt(transaction, sources)
    done.recovered = {table: rows for table, rows in recovered.items() if STORED[table].holds_activity}
    for path in unknown.intersection(unreadable):
        _set_aside(transaction.folder, path, done)


def _restore_indexes(transaction: Transaction, index_of: Callable[[int], IndexRecord | None]) -> None:
    """A fetch means nothing without the index of its revision."""
    recount_indexes(transaction)
    fetches = read_files(transaction.folder, "fetches", transaction.manifest.files.get("fetches", ()))
    used = transaction.database.execute(
        f"""SELECT revision, count(*), list(DISTINCT CAST(time AS DATE)) FROM {fetches}
        WHERE outcomes <> '' GROUP BY revision"""
    ).fetchall()
    for revision, rows, days in used:
        if revision in transaction.manifest.indexed_revisions:
            continue
        if index := index_of(revision):
            add_indexes(transaction, [index])
        else:
            message = f"The index of revision {revision} was lost, so its fetches cannot be read."
            transaction.record_loss(Loss(cause="damage", message=message, days=as_runs(days), rows=rows))


def _keep_lost_keys(transaction: Transaction, old_keys: list[KeySet], messages: set[str]) -> None:
    """By these keys, the lost rows are recognised if they arrive again."""
    losses = transaction.manifest.losses
    if old_keys and any(loss.message in messages for loss in losses):
        lost = [keys.without(transaction.index.sets()) for keys in old_keys]
        name = write_keys(transaction.folder.parquet, "lost-", lost, transaction.now).name
        losses[:] = [replace(loss, keys=name) if loss.message in messages else loss for loss in losses]


def _record_files_gone(transaction: Transaction, named: set[str]) -> None:
    """With no list of files, only the catalog and the unreadable files show that rows are missing."""
    for name in sorted(named):
        table = table_of(path := transaction.folder.parquet / name)
        if table and STORED[table].holds_activity and not path.exists():
            message = f"The file {name} was lost along with the manifest, so its days are not known."
            transaction.record_loss(Loss(cause="damage", message=message, days=ALL_DAYS, table=table))


def _set_aside(folder: DataFolder, path: Path, done: Repairs) -> None:
    folder.set_aside.mkdir(mode=0o700, exist_ok=True)
    target = folder.set_aside / path.name
    path.replace(target.with_stem(unique_name(f"{path.stem}-")) if target.exists() else target)
    done.set_aside.append(path.name)
