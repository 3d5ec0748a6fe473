"""Runs a WSGI app on a request that came through granian's own interface."""

import io
import logging
import sys
from queue import SimpleQueue
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from granian.rsgi import HTTPProtocol, Scope
from werkzeug.test import run_wsgi_app

from tapsplit.server.http.http_errors import server_fault

log = logging.getLogger(__name__)

_UNPREFIXED = {"content-type": "CONTENT_TYPE", "content-length": "CONTENT_LENGTH"}


def run_wsgi(app: WSGIApplication, protocol: HTTPProtocol, scope: Scope) -> None:
    try:
        body, status, headers = run_wsgi_app(app, _environ(protocol, scope), buffered=True)
        protocol.write_bytes(int(status[:3]), list(headers), b"".join(body))
    except Exception:
        log.exception("A reply could not be sent.")
        protocol.write_bytes(*server_fault().reply)


def _environ(protocol: HTTPProtocol, scope: Scope) -> WSGIEnvironment:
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
        "wsgi.input": _Body(protocol),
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
    def __init__(self, protocol: HTTPProtocol) -> None:
        self._reader = protocol.reader()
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
