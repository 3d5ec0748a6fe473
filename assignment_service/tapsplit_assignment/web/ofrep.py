"""The OpenFeature Remote Evaluation Protocol. Each parameter is a flag."""

import gzip
import math
import uuid
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec
from flask import Blueprint, Response, abort, request
from werkzeug.exceptions import HTTPException, TooManyRequests

from tapsplit_assignment.evaluation.evaluator import Chosen, Evaluator, Placement
from tapsplit_assignment.history import utc
from tapsplit_assignment.service import AssignmentService, Live, etag
from tapsplit_assignment.web.errors import http_error, json_reply
from tapsplit_protocol import limits
from tapsplit_protocol.records import BatchRecord
from tapsplit_protocol.undecodable import UNDECODABLE, explain, explain_request
from tapsplit_protocol.wire import DEFAULT_UNIT, GZIP_FROM_BYTES, AssignmentRequest, EventBatch, Exposure

_REASONS = {
    "assigned": "SPLIT",
    "sticky": "SPLIT",
    "override": "TARGETING_MATCH",
    "rollout": "TARGETING_MATCH",
}
_TARGETING_KEY = "targetingKey"

Flag = dict[str, Any]


class _Request(msgspec.Struct):
    context: dict[str, Any] = {}


def ofrep_blueprint(service: AssignmentService, wait_for: Callable[[str], float] | None = None) -> Blueprint:
    ofrep = Blueprint("ofrep", __name__, url_prefix="/ofrep/v1/evaluate")
    ofrep.register_error_handler(HTTPException, http_error)

    @ofrep.before_request
    def authorise() -> None:
        # A browser's preflight carries no key, and gets no data.
        if request.method == "OPTIONS":
            return
        authorization = (
            request.headers.get("Authorization") or f"Bearer {request.headers.get('X-API-Key', '')}"
        )
        if not service.is_client(authorization):
            abort(401, "Send a client key as `Authorization: Bearer <key>` or as `X-API-Key`.")
        if not service.ready:
            abort(503, "This replica has no definitions yet.")
        request.max_content_length = limits.MAX_FETCH_BYTES

    def read_request() -> AssignmentRequest:
        targeting_key, asked = _read_context(service.live(service.clock()).evaluator)
        if wait_for and (seconds := wait_for(targeting_key)):
            raise TooManyRequests("This unit asks too often.", retry_after=math.ceil(seconds))
        return asked

    @ofrep.post("/flags")
    def evaluate_all() -> Response:
        live, chosen = service.assign(read_request())
        given = {name: flag for name, (flag, _) in _given_flags(live.evaluator, chosen).items()}
        flags = {
            name: _default_flag(name, live.evaluator) for name in live.evaluator.public_parameters
        } | given
        return _cacheable(json_reply({"flags": list(flags.values())}))

    @ofrep.post("/flags/<path:key>")
    def evaluate_one(key: str) -> Response:
        asked = read_request()
        live, chosen = service.assign(asked)
        if found := _given_flags(live.evaluator, chosen, key).get(key):
            service.sink.note(_exposure(live, found[1], asked, service.clock()))
            return json_reply(found[0])
        if key not in live.evaluator.public_parameters:
            _fail("FLAG_NOT_FOUND", "No experiment has this parameter.", 404)
        return json_reply(_default_flag(key, live.evaluator))

    return ofrep


def _read_context(evaluator: Evaluator) -> tuple[str, AssignmentRequest]:
    """`targetingKey` stands in for every kind of id that the context does not name."""
    try:
        context = msgspec.json.decode(request.get_data(), type=_Request).context
    except msgspec.ValidationError as error:
        _fail("INVALID_CONTEXT", explain(error))
    except UNDECODABLE as error:
        _fail("PARSE_ERROR", explain(error))
    targeting_key = context.pop(_TARGETING_KEY, None)
    if targeting_key in (None, ""):
        _fail("TARGETING_KEY_MISSING", "Set the context's targetingKey to the unit's id.")
    if not isinstance(targeting_key, str):
        _fail("INVALID_CONTEXT", "The context's targetingKey must be text.")
    ids = {unit: context.pop(unit, targeting_key) for unit in dict.fromkeys([DEFAULT_UNIT, *evaluator.units])}
    # Rules read single values only.
    attributes = {name: value for name, value in context.items() if not isinstance(value, dict | list)}
    body = msgspec.json.encode({"ids": ids, "attributes": attributes})
    try:
        asked = msgspec.json.decode(body, type=AssignmentRequest)
    except UNDECODABLE as error:
        _fail("INVALID_CONTEXT", explain_request(error, body))
    if len(body) > limits.MAX_CONTEXT_BYTES:
        _fail(
            "INVALID_CONTEXT", f"The context is over {limits.MAX_CONTEXT_BYTES} bytes. Send fewer attributes."
        )
    return targeting_key, asked


def _given_flags(
    evaluator: Evaluator, chosen: Chosen, only: str | None = None
) -> dict[str, tuple[Flag, Placement]]:
    served, flags = evaluator.served(chosen), {}
    for placement in served.values():
        for name, value in evaluator.parameters_of(placement, served).items():
            if only in (None, name):
                flag = {
                    "key": name,
                    "reason": _REASONS[placement.way],
                    "variant": evaluator.variant_key(placement),
                    "metadata": {
                        "experiment": evaluator.entries[placement.entry].key,
                        "reason": placement.way,
                    },
                }
                # A flag with no value tells the provider to use the default in the code.
                flags[name] = (flag if value is None else flag | {"value": value}), placement
    return flags


def _default_flag(name: str, evaluator: Evaluator) -> Flag:
    """Says no more of why, as that would reveal rules. The Python provider fails without a `variant`."""
    reason, ours = (
        ("STATIC", "not_enrolled") if evaluator.public_parameters[name] else ("DISABLED", "not_running")
    )
    return {"key": name, "reason": reason, "variant": "", "metadata": {"reason": ours}}


def _exposure(live: Live, placement: Placement, asked: AssignmentRequest, now: float) -> BatchRecord:
    experiment = live.evaluator.entries[placement.entry].experiment
    exposure = Exposure(
        id=uuid.uuid4().hex,
        time=utc(now),
        experiment=experiment.key,
        variant=live.evaluator.variant_key(placement),
        revision=live.snapshot.revision,
        unit=experiment.unit,
    )
    batch = EventBatch(ids=asked.ids, attributes=asked.attributes, events=[exposure])
    return BatchRecord(now, msgspec.json.encode(batch))


def _cacheable(reply: Response) -> Response:
    body = reply.get_data()
    tag = etag(body)
    if request.if_none_match.contains_weak(tag.strip('"')):
        reply = Response(status=304)
    elif len(body) >= GZIP_FROM_BYTES and request.accept_encodings["gzip"]:
        reply.set_data(gzip.compress(body, compresslevel=1))
        reply.content_encoding = "gzip"
    reply.headers["ETag"] = tag
    reply.vary.add("Accept-Encoding")
    return reply


def _fail(code: str, details: str, status: int = 400) -> NoReturn:
    abort(json_reply({**(request.view_args or {}), "errorCode": code, "errorDetails": details}, status))
