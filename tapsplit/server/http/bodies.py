"""Checks and unpacks a request's body, never holding more of it than a limit."""

import zlib

from tapsplit.server.http.http_errors import HttpError
from tapsplit_protocol.problems import body_too_large

_GZIP = 16 + zlib.MAX_WBITS


def unpacked(body: bytes, encoding: str | None, limit: int) -> bytes:
    """The limit holds for the body as sent, and again after gunzip."""
    if len(body) > limit:
        raise too_large(limit)
    if not encoding or encoding.lower() == "identity":
        return body
    if encoding.lower() != "gzip":
        raise HttpError(415, "Content-Encoding must be gzip, or be left out.", ("Accept-Encoding", "gzip"))
    unpacker = zlib.decompressobj(_GZIP)
    try:
        plain = unpacker.decompress(body, limit + 1)
    except zlib.error:
        plain = b""
    if len(plain) > limit:
        raise too_large(limit, " after gunzip")
    if not unpacker.eof or unpacker.unused_data:
        raise HttpError(400, "Content-Encoding says gzip, but the body is not one whole gzip stream.")
    return plain


def too_large(limit: int, when: str = "") -> HttpError:
    return HttpError(413, body_too_large(limit, when))
