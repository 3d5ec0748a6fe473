"""Sends no more of a reply than the caller needs."""

import zlib
from functools import lru_cache

from isal import isal_zlib
from werkzeug.http import parse_accept_header

from tapsplit.server.http.calls import Header
from tapsplit.server.http.http_errors import JSON, Reply
from tapsplit_protocol.wire import GZIP_FROM_BYTES

_VARY = ("Vary", "Accept-Encoding")
_GZIP = 16 + zlib.MAX_WBITS
# Up to here, the quickest level leaves a reply within a packet or two.
_SMALL_BYTES = 8192


def cacheable(header: Header, body: bytes, etag: str) -> Reply:
    # This also finds the tag in a list, or after a proxy has made it weak.
    if etag in (header("if-none-match") or ""):
        return 304, [("ETag", etag), _VARY], b""
    headers = [JSON, ("ETag", etag), _VARY]
    if len(body) >= GZIP_FROM_BYTES and _takes_gzip(header("accept-encoding")):
        headers.append(("Content-Encoding", "gzip"))
        # zlib takes twice as long, and longer than the assignment itself.
        body = isal_zlib.compress(body, 0 if len(body) <= _SMALL_BYTES else 1, _GZIP)
    return 200, headers, body


@lru_cache(maxsize=64)
def _takes_gzip(accept_encoding: str | None) -> bool:
    return parse_accept_header(accept_encoding)["gzip"] > 0
