"""Exports one person's data, for an access request."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tapsplit.api.privacy.people import People, find_people, named_ids
from tapsplit.api.privacy.replay import scrub_definitions
from tapsplit.api.warehouse import up_to_date
from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_assignment.serving.snapshot import stored_snapshot
from tapsplit_assignment.sticky import stored_variants
from tapsplit_assignment.sticky.scopes import scopes_of
from tapsplit_pipeline.warehouse.integrity.damage import usable_manifest
from tapsplit_pipeline.warehouse.privacy.identity import Unfollowed
from tapsplit_pipeline.warehouse.privacy.personal_rows import personal_rows
from tapsplit_pipeline.warehouse.publisher import Clock, maintenance_lock
from tapsplit_pipeline.warehouse.transaction import utc
from tapsplit_protocol.atomic_write import write_durably
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder


@dataclass(frozen=True)
class Export:
    """What the operator is told. The file does not list the ids that were not followed."""

    file: str
    rows: dict[str, int]
    linked: list[tuple[str, str]]
    not_followed: list[Unfollowed]
    warnings: list[str]


def export_person(
    folder: DataFolder,
    ids: Mapping[str, str],
    output: Path,
    *,
    follow: Collection[str] = (),
    clock: Clock = time.time,
) -> Export:
    """Writes a JSON file that only its owner can read."""
    named, output = named_ids([ids]), DataFolder.at(output).root
    if output.is_relative_to(folder.root):
        raise TapsplitError(f"{output} is inside the store. Name a file outside {folder.root}.")
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise TapsplitError(f"{output} cannot be written. Name a file in a folder that exists.")
    up_to_date(folder.root)
    with maintenance_lock(folder):
        found = find_people(folder, clock, named, now := utc(clock()), follow)
        tables = personal_rows(folder, clock, found.tombstones)
        definitions = scrub_definitions(folder, clock, found.tombstones, [], dry_run=True).changed
    damaged = usable_manifest(folder)[1]
    own = _own_ids(ids, found)
    sticky = _sticky_variants(folder, own)
    document = {
        "exported_at": f"{now:%Y-%m-%dT%H:%M:%SZ}",
        "is_complete": not damaged,
        "ids": [{"kind": kind, "value": value} for kind, value in own],
        **tables,
        "sticky_variants": sticky,
        "named_in_definitions": definitions,
    }
    write_durably(output, msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    return Export(
        str(output),
        {name: len(rows) for name, rows in tables.items()} | {"sticky_variants": len(sticky)},
        found.followed,
        found.unfollowed,
        [f"The file {name} {problem}, so rows may be missing." for name, problem in damaged.items()],
    )


def _own_ids(ids: Mapping[str, str], found: People) -> list[tuple[str, str]]:
    shared = {(each.kind, each.value) for each in found.unfollowed}
    return [each for each in (*ids.items(), *found.followed) if each not in shared]


def _sticky_variants(folder: DataFolder, ids: list[tuple[str, str]]) -> list[dict[str, Any]]:
    kinds = {
        scope.kind for scope in scopes_of(stored_snapshot(DefinitionRepository(folder.definitions))).values()
    }
    return [
        {"kind": kind, "unit_id": value} | variant
        for kind, value in ids
        if kind in kinds
        for variant in stored_variants(folder, kind, value)
    ]
