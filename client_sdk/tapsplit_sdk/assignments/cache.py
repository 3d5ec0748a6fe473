"""The latest reply and the known kills, kept for the next launch."""

from typing import Literal

import msgspec

from tapsplit_protocol.wire import AssignmentReply
from tapsplit_sdk.assignments.kills import Kills
from tapsplit_sdk.assignments.values import Enrolment, enrolments
from tapsplit_sdk.context import JSON_FAULTS, Context
from tapsplit_sdk.diagnostics import Diagnostics
from tapsplit_sdk.storage import MemoryStorage

FILE_NAME = "assignments.json"


class Snapshot(msgspec.Struct, frozen=True):
    context: Context
    reply: AssignmentReply
    etag: str | None
    fetched_at: float

    def enrolments_for(self, context: Context) -> list[Enrolment]:
        """An assignment holds only for the id that it was made for, on the versions that were targeted."""
        if not self.context.same_versions(context):
            return []
        return enrolments(self.reply, context.ids.keys() - context.changed_units(self.context))


class Cache(msgspec.Struct, frozen=True):
    format: Literal[1]
    snapshot: Snapshot | None = None
    kills: Kills = {}


class _OnlyKills(msgspec.Struct):
    kills: Kills


_decoder = msgspec.json.Decoder(Cache)
_kills_decoder = msgspec.json.Decoder(_OnlyKills)


def load(storage: MemoryStorage, diagnostics: Diagnostics) -> Cache:
    if (stored := storage.read(FILE_NAME)) is not None:
        try:
            return _decoder.decode(stored)
        except JSON_FAULTS as error:
            diagnostics.report("storage", f"{FILE_NAME} is unreadable ({error}). The next fetch replaces it.")
    return Cache(1)


def stored_kills(storage: MemoryStorage) -> Kills:
    try:
        return _kills_decoder.decode(storage.read(FILE_NAME) or b"").kills
    except JSON_FAULTS:
        return {}


def save(storage: MemoryStorage, snapshot: Snapshot | None, kills: Kills) -> None:
    storage.write(FILE_NAME, msgspec.json.encode(Cache(1, snapshot, kills)))
