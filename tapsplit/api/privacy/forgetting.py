"""Erases people from every part of a store."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import msgspec

from tapsplit.api.privacy.people import People, find_people, named_ids
from tapsplit.api.privacy.replay import Applied, Replay, scrub_definitions
from tapsplit.api.warehouse import catch_up, consume_log, publish_definitions
from tapsplit_pipeline.erasure_log import ErasureLog, missing_log
from tapsplit_pipeline.log.file_source import segments
from tapsplit_pipeline.log.journal import recover_journals
from tapsplit_pipeline.log.spool_erasure import copy_to_log
from tapsplit_pipeline.warehouse.integrity.damage import usable_manifest
from tapsplit_pipeline.warehouse.privacy.erasure import ACTIVITY, Progress, erase_rows, undefined_experiments
from tapsplit_pipeline.warehouse.privacy.identity import Unfollowed
from tapsplit_pipeline.warehouse.privacy.set_aside_erasure import unreadable_files
from tapsplit_pipeline.warehouse.publisher import Clock, maintenance_lock
from tapsplit_pipeline.warehouse.transaction import utc
from tapsplit_protocol.disk import is_locked
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import LogUnavailable

if TYPE_CHECKING:
    from tapsplit_pipeline.log.kafka.settings import KafkaSettings

_LOG_WAIT_SECONDS = 120
_SPOOL_WAIT_SECONDS = 10
_CONSUMER_WAIT_SECONDS = 15

_Ids = Sequence[Mapping[str, str]]


class Erasure(msgspec.Struct, kw_only=True):
    # Rows erased from each stored table.
    rows: dict[str, int]
    # The kinds and values of the ids that were followed.
    linked: list[tuple[str, str]]
    not_followed: list[Unfollowed]
    other_users: list[str]
    # Experiments whose imported rows were kept, since nothing says what kind of id their unit is.
    undefined_experiments: list[str]
    removed_from: list[str]
    # Definitions that have an id in a parameter's value, which is for their owners to change.
    still_named_in: list[str]
    # Damaged files that had been set aside, from which one person could not be taken out.
    deleted_files: list[str]
    # The ids of each person of whom no row was found.
    not_found: list[dict[str, str]]
    in_kafka: bool = False
    warnings: list[str] = []
    # Each place that may still hold the people, or bring them back. Empty if the erasure is complete.
    unfinished: list[str] = []


def forget(
    folder: DataFolder,
    people: _Ids,
    *,
    follow: Collection[str] = (),
    kafka: "KafkaSettings | None" = None,
    dry_run: bool = False,
    clock: Clock = time.time,
    on_progress: Progress = lambda done, total: None,
) -> Erasure:
    """Erases people, each given by their ids. Once that is recorded, any later command finishes it."""
    named = named_ids(people)
    if dry_run:
        return _preview(folder, people, follow, clock, on_progress)
    with maintenance_lock(folder):
        replay, until = Replay(folder, clock), utc(clock())
        has_earlier_work = replay.has_work
        unfinished = _store_logs(folder, clock)
        replay.adopt_unlisted_files()
        found = find_people(folder, clock, named, until, follow)
        replay.record(found.tombstones)
        applied = replay.apply(() if has_earlier_work else found.files, on_progress)
        done = _outcome(folder, clock, people, found, applied)
    done.unfinished += unfinished
    _check_copies(folder, replay.log, done)
    _record_in_kafka(folder, kafka, done)
    return done


def _preview(
    folder: DataFolder, people: _Ids, follow: Collection[str], clock: Clock, on_progress: Progress
) -> Erasure:
    catch_up(folder, clock)
    with maintenance_lock(folder):
        found, applied = find_people(folder, clock, named_ids(people), utc(clock()), follow), Applied()
        applied.rows = erase_rows(folder, clock, found.tombstones, dry_run=True, on_progress=on_progress)
        applied.deleted_files = unreadable_files(folder)
        applied.definitions = scrub_definitions(folder, clock, found.tombstones, [], dry_run=True)
        done = _outcome(folder, clock, people, found, applied)
    done.warnings = [
        f"The file {name} {problem}, so its rows are not counted."
        for name, problem in usable_manifest(folder)[1].items()
    ]
    return done


def _outcome(folder: DataFolder, clock: Clock, people: _Ids, found: People, applied: Applied) -> Erasure:
    return Erasure(
        rows={table: applied.rows[table] for table in ACTIVITY},
        linked=found.followed,
        not_followed=found.unfollowed,
        other_users=[each.value for each in found.unfollowed if each.reason == "user"],
        undefined_experiments=undefined_experiments(folder, clock, found.tombstones),
        removed_from=applied.definitions.changed,
        still_named_in=applied.definitions.in_parameters,
        deleted_files=list(map(str, applied.deleted_files)),
        not_found=[dict(ids) for ids in people if found.found.isdisjoint(ids.items())],
        unfinished=applied.unfinished,
    )


def _store_logs(folder: DataFolder, clock: Clock) -> list[str]:
    """Moves the logs' records into the warehouse, where their links can be seen. Returns any failure."""
    # Damaged definitions are reported when it is their turn.
    with suppress(TapsplitError):
        publish_definitions(folder, clock)
    recover_journals(folder.spool)
    spooled = segments(folder.spool)
    is_closed = _wait_for(lambda: not any(map(is_locked, spooled)), _SPOOL_WAIT_SECONDS)
    copy_to_log(folder)
    waiting = set(segments(folder.log))

    def is_stored() -> bool:
        consume_log(folder, clock)
        return waiting.isdisjoint(segments(folder.log))

    if _wait_for(is_stored, _LOG_WAIT_SECONDS) and is_closed:
        return []
    return [
        "The event log still holds records from before the erasure. They will be dropped when the consumer "
        "reaches them, and `tapsplit status` shows its lag."
    ]


def _check_copies(folder: DataFolder, log: ErasureLog, done: Erasure) -> None:
    done.warnings += log.warnings
    done.warnings += [
        f"This store comes from a backup, so the erasure is also in {path}. The original's other backups "
        "will apply it when they are restored. If this was only a trial, delete that file."
        for path in log.paths.of_backups
        if path not in log.failures
    ]
    if problem := missing_log(folder):
        (done.unfinished if log.paths.chosen else done.warnings).append(problem)
    elif log.paths.chosen in log.failures:
        done.unfinished.append(
            f"The erasure log {log.paths.chosen} cannot be written ({log.failures[log.paths.chosen]}), "
            "so a restore would undo this erasure. Mend that, and run this again."
        )
    elif not log.paths.chosen and log.paths.beside in log.failures:
        done.warnings.append(
            f"{log.paths.beside} cannot be written ({log.failures[log.paths.beside]}), so a backup that "
            "replaces this folder would undo the erasure. Name a place for the erasure log with "
            "`tapsplit settings --erasure-log FILE`."
        )


def _record_in_kafka(folder: DataFolder, kafka: "KafkaSettings | None", done: Erasure) -> None:
    signs = [path for path in (folder.erasures_sent, folder.kafka_group) if path.exists()]
    if not (kafka or signs):
        return
    from tapsplit_pipeline.log.kafka.erasures import ErasureTopic, is_in_kafka

    if kafka:
        try:
            with closing(ErasureTopic(folder, kafka)) as topic:
                topic.exchange()
        except LogUnavailable as error:
            done.unfinished.append(
                f"The erasure is not in Kafka yet. {error} The next consumer will send it."
            )
        else:
            done.in_kafka = True
    elif _wait_for(lambda: is_in_kafka(folder), _CONSUMER_WAIT_SECONDS):
        done.in_kafka = True
    else:
        done.unfinished.append(
            "The erasure is not in Kafka yet, since no consumer has sent it. Start one, or run this "
            f"again with --kafka. If this store no longer uses Kafka, delete {' and '.join(map(str, signs))}."
        )


def _wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
