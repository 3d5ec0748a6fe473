"""Decodes the body of a fetch, and names the field that is wrong."""

from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from tapsplit.server.http.refusals import Refusal
from tapsplit_pipeline.batches import UNDECODABLE, explain
from tapsplit_protocol.limits import MAX_NAME_LENGTH
from tapsplit_protocol.wire import AssignmentRequest, Id, Scalar

_decode = msgspec.json.Decoder(AssignmentRequest).decode


class _Undecoded(Struct):
    ids: dict[str, Raw] = {}
    attributes: dict[str, Raw] = {}


def decode_fetch(body: bytes) -> AssignmentRequest:
    try:
        return _decode(body)
    except UNDECODABLE as error:
        raise Refusal(400, f"The request is not valid: {_bad_value(body) or explain(error)}") from None


def _bad_value(body: bytes) -> str | None:
    """msgspec's own message says `$.attributes[...]`, and not which one."""
    with suppress(*UNDECODABLE):
        request = msgspec.json.decode(body, type=_Undecoded)
        for field, values, kind in (("ids", request.ids, Id), ("attributes", request.attributes, Scalar)):
            for name, value in values.items():
                try:
                    msgspec.json.decode(value, type=kind)
                except UNDECODABLE as error:
                    return f"`{field}.{name[:MAX_NAME_LENGTH]}`: {explain(error)}"
    return None
