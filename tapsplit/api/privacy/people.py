"""Resolves the ids in a request to the people whom erasure and export both mean."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
from duckdb import DuckDBPyConnection

from tapsplit_pipeline.warehouse.manifest import Manifest
from tapsplit_pipeline.warehouse.privacy.erasure import on_sound_files
from tapsplit_pipeline.warehouse.privacy.identity import Linker, NamedId, Unfollowed
from tapsplit_pipeline.warehouse.publisher import Clock
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.id_kinds import PLACEHOLDERS, USER_ID


@dataclass(frozen=True)
class People:
    # They claim the people's rows, whether or not they are then stored.
    tombstones: pa.Table
    followed: list[tuple[str, str]]
    unfollowed: list[Unfollowed]
    # The kinds and values of their ids that rows carry.
    found: set[tuple[str, str]]
    # The files that were searched.
    files: set[str]


def named_ids(people: Sequence[Mapping[str, str]]) -> list[NamedId]:
    if not (people and all(ids and all(ids.values()) for ids in people)):
        raise TapsplitError("Name the person, as in `--id user_id=u1`.")
    named = [NamedId(kind, value, USER_ID in ids) for ids in people for kind, value in ids.items()]
    for each in named:
        if each.value in PLACEHOLDERS:
            raise TapsplitError(
                f"{each.kind}={each.value} is a placeholder that apps send when they have no id, so it does "
                "not name one person. Give another of their ids, such as their device's."
            )
        if not (each.kind + each.value).isascii():
            _refuse_broken_text(each)
    return named


def find_people(
    folder: DataFolder, clock: Clock, named: Collection[NamedId], until: datetime, follow: Collection[str]
) -> People:
    """The caller holds the maintenance lock."""

    def find(database: DuckDBPyConnection, manifest: Manifest) -> People:
        linker = Linker(database, folder, manifest, follow)
        linker.start_from_names(named, until)
        linker.follow()
        return People(
            linker.tombstones(), linker.followed(), linker.unfollowed(), linker.found(), manifest.data_files()
        )

    return on_sound_files(folder, clock, find)


def _refuse_broken_text(named: NamedId) -> None:
    try:
        (named.kind + named.value).encode()
    except UnicodeEncodeError:
        raise TapsplitError(f"The id {named.kind}={named.value} is not UTF-8 text.") from None
