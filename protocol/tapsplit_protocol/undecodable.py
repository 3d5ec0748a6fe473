"""Says why a client's JSON could not be decoded, and names the field."""

from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from tapsplit_protocol import limits
from tapsplit_protocol.wire import Id, Scalar

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_MAX_REASON_LENGTH = 300


class _Context(Struct):
    ids: dict[str, Raw] = {}
    attributes: dict[str, Raw] = {}


def explain(error: Exception) -> str:
    """Why decoding failed. msgspec may quote the input, so the length is bounded."""
    if isinstance(error, RecursionError):
        return f"It is nested more than {limits.MAX_NESTING} deep."
    if isinstance(error, UnicodeDecodeError):
        return "It holds text that is not whole UTF-8."
    return f"{str(error)[:_MAX_REASON_LENGTH]}."


def explain_request(error: Exception, body: bytes) -> str:
    """For a body with ids and attributes. msgspec's own message says `$.attributes[...]`, and not which."""
    with suppress(*UNDECODABLE):
        context = msgspec.json.decode(body, type=_Context)
        for field, values, kind in (("ids", context.ids, Id), ("attributes", context.attributes, Scalar)):
            for name, value in values.items():
                try:
                    msgspec.json.decode(value, type=kind)
                except UNDECODABLE as fault:
                    return f"`{field}.{name[: limits.MAX_NAME_LENGTH]}`: {explain(fault)}"
    return explain(error)
