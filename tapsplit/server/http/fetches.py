"""`POST /v1/assignments`."""

from functools import lru_cache

import msgspec
from werkzeug.http import parse_accept_header

from tapsplit.server.http.bodies import unpacked
from tapsplit.server.http.calls import Call
from tapsplit.server.http.rate_limits import WaitFor
from tapsplit.server.http.refusals import JSON, Refusal, no_key, too_fast
from tapsplit.server.parts import Services
from tapsplit_assignment.web.compression import gzipped
from tapsplit_protocol.limits import MAX_FETCH_BYTES
from tapsplit_protocol.undecodable import UNDECODABLE, explain_request
from tapsplit_protocol.wire import GZIP_FROM_BYTES, AssignmentRequest, main_id

_VARY = ("Vary", "Accept-Encoding")
_decode = msgspec.json.Decoder(AssignmentRequest).decode


class FetchRoute:
    path = "/v1/assignments"
    most_bytes = MAX_FETCH_BYTES

    def __init__(self, parts: Services, wait_for: WaitFor) -> None:
        self.counter = parts.monitor.routes["assignments"]
        self._assignments, self._threads, self._wait_for = parts.assignments, parts.threads, wait_for

    def admit(self, call: Call) -> None:
        if not self._assignments.is_client(call.header("authorization") or ""):
            raise no_key()

    def answer(self, call: Call, body: bytes) -> None:
        body = unpacked(body, call.header("content-encoding"), MAX_FETCH_BYTES)
        try:
            request = _decode(body)
        except UNDECODABLE as error:
            raise Refusal(400, f"The request is not valid: {explain_request(error, body)}") from None
        if wait := self._wait_for(main_id(request.ids)):
            raise too_fast(wait)
        if not self._assignments.ready:
            # An empty answer would take the phone out of every experiment.
            raise Refusal(503, "This replica has no experiments yet. Try again later.", ("Retry-After", "1"))
        if self._assignments.asks_redis:
            self._threads.run(self._reply, call, request)
        else:
            self._reply(call, request)

    def _reply(self, call: Call, request: AssignmentRequest) -> None:
        try:
            body, etag = self._assignments.fetch(request)
        except Exception as error:
            return call.fail(error)
        # This also finds the tag in a list, or after a proxy has made it weak.
        if etag in (call.header("if-none-match") or ""):
            return call.finish((304, [("ETag", etag), _VARY], b""))
        headers = [JSON, ("ETag", etag), _VARY]
        if len(body) >= GZIP_FROM_BYTES and _takes_gzip(call.header("accept-encoding")):
            headers.append(("Content-Encoding", "gzip"))
            body = gzipped(body)
        return call.finish((200, headers, body))


@lru_cache(maxsize=64)
def _takes_gzip(accept_encoding: str | None) -> bool:
    return parse_accept_header(accept_encoding)["gzip"] > 0
