"""The two routes that phones call."""

from functools import lru_cache
from threading import BoundedSemaphore
from wsgiref.types import WSGIEnvironment

import msgspec
from isal import isal_zlib
from werkzeug.http import parse_accept_header

from tapsplit.server.http.bodies import GZIP, read_body
from tapsplit.server.http.rate_limits import RateLimits
from tapsplit.server.http.refusals import Refusal, Reply, log_unavailable, too_fast
from tapsplit.server.http.threads import THREADS_FOR_EVENTS
from tapsplit.server.parts import Services
from tapsplit_pipeline.batches import InvalidBatch
from tapsplit_protocol.limits import MAX_BATCH_BYTES, MAX_FETCH_BYTES
from tapsplit_protocol.records import LogUnavailable
from tapsplit_protocol.undecodable import UNDECODABLE, explain_request
from tapsplit_protocol.wire import GZIP_FROM_BYTES, AssignmentRequest, main_id

_JSON = ("Content-Type", "application/json")
_VARY = ("Vary", "Accept-Encoding")
_decode_fetch = msgspec.json.Decoder(AssignmentRequest).decode


class ClientRoutes:
    def __init__(self, parts: Services, rates: RateLimits) -> None:
        self.is_client = parts.assignments.is_client
        self._fetch, self._collect = parts.assignments.fetch, parts.collector.collect
        self._assignments, self._monitor = parts.assignments, parts.monitor
        self._wait_for_fetch, self._wait_for_events = rates
        self._event_threads = BoundedSemaphore(THREADS_FOR_EVENTS)

    def assignments(self, environ: WSGIEnvironment) -> Reply:
        body = read_body(environ, MAX_FETCH_BYTES)
        try:
            request = _decode_fetch(body)
        except UNDECODABLE as error:
            raise Refusal(400, f"The request is not valid: {explain_request(error, body)}") from None
        if wait := self._wait_for_fetch(main_id(request.ids)):
            raise too_fast(wait)
        if not self._assignments.ready:
            # An empty answer would take the phone out of every experiment.
            raise Refusal(503, "This replica has no experiments yet. Try again later.", ("Retry-After", "1"))
        body, etag = self._fetch(request)
        # This also finds the tag in a list, or after a proxy has made it weak.
        if etag in environ.get("HTTP_IF_NONE_MATCH", ""):
            return 304, [("ETag", etag), _VARY], b""
        headers = [_JSON, ("ETag", etag), _VARY]
        if len(body) >= GZIP_FROM_BYTES and takes_gzip(environ.get("HTTP_ACCEPT_ENCODING", "")):
            headers.append(("Content-Encoding", "gzip"))
            # zlib takes twice as long, and longer than the assignment itself.
            body = isal_zlib.compress(body, 1, GZIP)
        return 200, headers, body

    def events(self, environ: WSGIEnvironment) -> Reply:
        # However slow the disk or the broker, some threads are left for fetches.
        if not self._event_threads.acquire(blocking=False):
            raise log_unavailable()
        try:
            receipt = self._collect(read_body(environ, MAX_BATCH_BYTES), self._admit)
        except InvalidBatch as error:
            raise Refusal(413 if error.too_large else 400, str(error)) from None
        except LogUnavailable:
            raise log_unavailable() from None
        finally:
            self._event_threads.release()
        self._monitor.count_events(receipt.accepted, len(receipt.rejected))
        return 202, [_JSON], msgspec.json.encode(receipt)

    def _admit(self, unit_id: str, events: int) -> None:
        if wait := self._wait_for_events(unit_id, events or 1):
            raise too_fast(wait)


@lru_cache(maxsize=64)
def takes_gzip(accept_encoding: str) -> bool:
    return parse_accept_header(accept_encoding)["gzip"] > 0
