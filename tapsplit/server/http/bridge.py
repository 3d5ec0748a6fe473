"""Runs a WSGI app on a request that came through granian's own interface."""

import io
import logging
import sys
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from granian.rsgi import Scope

from tapsplit.server.http.exchanges import Exchange
from tapsplit.server.http.http_errors import Headers, Reply, server_fault

log = logging.getLogger(__name__)

_UNPREFIXED = {"content-type": "CONTENT_TYPE", "content-length": "CONTENT_LENGTH"}


def run_wsgi(app: WSGIApplication, exchange: Exchange, scope: Scope) -> None:
    try:
        exchange.write_bytes(*_whole_reply(app, _environ(exchange, scope)))
    except Exception:
        log.exception("A reply could not be sent.")
        exchange.write_bytes(*server_fault().reply)


def _whole_reply(app: WSGIApplication, environ: WSGIEnvironment) -> Reply:
    heads: list[tuple[int, Headers]] = []
    chunks: list[bytes] = []

    def start_response(status: str, headers: Headers, exc_info: object = None) -> Callable[[bytes], None]:
        heads.append((int(status[:3]), headers))
        return chunks.append

    body = app(environ, start_response)
    try:
        chunks.extend(body)
    finally:
        if hasattr(body, "close"):
            body.close()
    return *heads[-1], b"".join(chunks)


def _environ(exchange: Exchange, scope: Scope) -> WSGIEnvironment:
    host, _, port = scope.server.rpartition(":")
    environ: WSGIEnvironment = {
        "REQUEST_METHOD": scope.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": _as_wsgi(scope.path),
        "QUERY_STRING": _as_wsgi(scope.query_string),
        "SERVER_NAME": host,
        "SERVER_PORT": port,
        "SERVER_PROTOCOL": f"HTTP/{scope.http_version}",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scope.scheme,
        "wsgi.input": _Body(exchange),
        "wsgi.errors": sys.stderr,
    }
    for name, value in scope.headers.items():
        # With an underscore, a header could pass for one that a proxy has set.
        if "_" not in name:
            key = _UNPREFIXED.get(name) or f"HTTP_{name.upper().replace('-', '_')}"
            environ[key] = f"{environ[key]},{value}" if key in environ else value
    return environ


def _as_wsgi(text: str) -> str:
    return text.encode().decode("latin-1")


class _Body(io.RawIOBase):
    def __init__(self, exchange: Exchange) -> None:
        self._reader = exchange.reader()
        self._unread, self._has_ended = memoryview(b""), False

    def readinto(self, buffer: Any) -> int:
        while not (self._unread or self._has_ended):
            self._unread, self._has_ended = self._next_chunk()
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def _next_chunk(self) -> tuple[memoryview, bool]:
        """A connection that breaks ends the body, which `WholeRequest` then finds short."""
        chunks: SimpleQueue[tuple[bytes, bool]] = SimpleQueue()
        self._reader.read(lambda *chunk: chunks.put(chunk), lambda: chunks.put((b"", True)))
        chunk, is_last = chunks.get()
        return memoryview(chunk), is_last
