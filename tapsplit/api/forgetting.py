"""Erases a person from every part of a store."""

import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from tapsplit.api.warehouse import consume_log
from tapsplit_assignment.sticky import forget_units, unit_key
from tapsplit_assignment.store import DefinitionStore
from tapsplit_pipeline.log.file_source import segments
from tapsplit_pipeline.warehouse.erasure import NamedId, erase, find_person
from tapsplit_pipeline.warehouse.publisher import Clock
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder

_LOG_WAIT_SECONDS = 120


class Erasure(msgspec.Struct):
    # Rows erased from each stored table.
    rows: dict[str, int]
    linked: list[NamedId]
    other_users: list[str]
    # Definitions are for their owners to edit.
    still_named_in: list[str]


def forget(
    folder: DataFolder,
    ids: Mapping[str, str],
    *,
    dry_run: bool = False,
    clock: Clock = time.time,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Erasure:
    """Erases the person who has these ids. If it is cut short, running it again finishes the job."""
    if not ids or not all(ids.values()):
        raise TapsplitError("Name the person to erase, as in `tapsplit forget --id user_id=u1`.")
    if dry_run:
        consume_log(folder, clock)
    else:
        _empty_log(folder, clock)
    person = find_person(folder, ids)
    if not dry_run:
        # First, because once the rows are gone nothing tells which ids were linked.
        forget_units(folder, [(kind, unit_key(value)) for kind, value in person.named | person.linked])
    rows = erase(folder, person, clock, dry_run=dry_run, on_progress=on_progress)
    if not dry_run:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder.cache)
    return Erasure(rows, sorted(person.linked), sorted(person.other_users), _definitions_naming(folder, ids))


def _definitions_naming(folder: DataFolder, ids: Mapping[str, str]) -> list[str]:
    if not folder.definitions.exists():
        return []
    spellings = [msgspec.json.encode(value) for value in ids.values()]
    current = DefinitionStore(folder.definitions).current()
    rules: dict[str, object] = {each.key: each.targeting for each in current.audiences}
    rules |= {each.key: each.targeting for each in current.holdouts}
    rules |= {each.key: [each.targeting, each.overrides] for each in current.experiments}
    rules |= {each.key: each.where for each in current.exclusions}
    return [
        key for key, parts in rules.items() if any(map(msgspec.json.encode(parts).__contains__, spellings))
    ]


def _empty_log(folder: DataFolder, clock: Clock) -> None:
    """Waits until all that the log holds now is in the warehouse, and its segments are deleted."""
    waiting = set(segments(folder.log))
    deadline = time.monotonic() + _LOG_WAIT_SECONDS
    while True:
        consume_log(folder, clock)
        if waiting.isdisjoint(segments(folder.log)):
            return
        if time.monotonic() > deadline:
            raise TapsplitError(
                "The consumer is behind, so the event log may still hold this person's events. "
                "Nothing was erased. Try again when `tapsplit status` shows no lag."
            )
        time.sleep(0.2)
