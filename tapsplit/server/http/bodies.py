"""Reads a request's body, never holding more of it than a limit."""

import zlib
from wsgiref.types import WSGIEnvironment

from tapsplit.server.http.refusals import Refusal
from tapsplit_protocol.problems import body_too_large

GZIP = 16 + zlib.MAX_WBITS


def read_body(environ: WSGIEnvironment, limit: int) -> bytes:
    """The limit holds for the body as sent, and again after gunzip."""
    body: bytes
    if stated := environ.get("CONTENT_LENGTH"):
        if (length := int(stated)) > limit:
            raise _too_large(limit)
        body = environ["wsgi.input"].read(length)
        # granian reports a connection that broke as a body that ended.
        if len(body) < length:
            raise Refusal(408, "The body did not arrive whole. Send the request again.")
    else:
        body = environ["wsgi.input"].read(limit + 1)
        if len(body) > limit:
            raise _too_large(limit)
    encoding = environ.get("HTTP_CONTENT_ENCODING")
    return _decoded(body, encoding.lower(), limit) if encoding else body


def _decoded(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding == "identity":
        return body
    if encoding != "gzip":
        raise Refusal(415, "Content-Encoding must be gzip, or be left out.", ("Accept-Encoding", "gzip"))
    unpacker = zlib.decompressobj(GZIP)
    try:
        plain = unpacker.decompress(body, limit + 1)
    except zlib.error:
        plain = b""
    if len(plain) > limit:
        raise _too_large(limit, " after gunzip")
    if not unpacker.eof or unpacker.unused_data:
        raise Refusal(400, "Content-Encoding says gzip, but the body is not one whole gzip stream.")
    return plain


def _too_large(limit: int, when: str = "") -> Refusal:
    return Refusal(413, body_too_large(limit, when))
