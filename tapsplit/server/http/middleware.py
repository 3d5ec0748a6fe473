"""Answers the client routes ahead of Flask, whose routing alone costs more than a fetch, and counts all."""

import logging
from collections.abc import Callable, Iterable
from http import HTTPStatus
from time import perf_counter
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from tapsplit.server.http import cors
from tapsplit.server.http.client_routes import ClientRoutes
from tapsplit.server.http.refusals import Headers, Refusal, Reply, server_fault
from tapsplit.server.monitoring.counts import route_of
from tapsplit.server.monitoring.monitor import Monitor

log = logging.getLogger(__name__)

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}

_Handler = Callable[[WSGIEnvironment], Reply]


class Middleware:
    def __init__(self, flask: WSGIApplication, routes: ClientRoutes, monitor: Monitor) -> None:
        self._flask, self._is_client, self._counters = flask, routes.is_client, monitor.routes
        self.routes: dict[str, tuple[_Handler, Callable[[int, float], None]]] = {
            path: (handle, monitor.routes[route_of(path)].add)
            for path, handle in (("/v1/assignments", routes.assignments), ("/v1/events", routes.events))
        }

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        started = perf_counter()
        route = self.routes.get(environ["PATH_INFO"])
        if route is None:
            return self._through_flask(environ, start_response, started)
        handle, count = route
        try:
            if environ["REQUEST_METHOD"] != "POST":
                handle = _other_method
            # This comes before the body is read, so a caller with no key holds no thread.
            elif not self._is_client(environ.get("HTTP_AUTHORIZATION", "")):
                handle = _no_key
            status, headers, body = handle(environ)
        except Refusal as refusal:
            status, headers, body = refusal.reply
        except Exception:
            log.exception("%s failed.", environ["PATH_INFO"])
            status, headers, body = server_fault().reply
        if "HTTP_ORIGIN" in environ:
            headers += cors.HEADERS
        start_response(_STATUS_LINES[status], headers)
        count(status, perf_counter() - started)
        return [body]

    def _through_flask(
        self, environ: WSGIEnvironment, start_response: StartResponse, started: float
    ) -> Iterable[bytes]:
        route = route_of(environ["PATH_INFO"])

        def start(status: str, headers: Headers, *rest: Any) -> Callable[[bytes], object]:
            if route == "ofrep" and "HTTP_ORIGIN" in environ:
                headers += cors.HEADERS
            self._counters[route].add(int(status[:3]), perf_counter() - started)
            return start_response(status, headers, *rest)

        if route == "ofrep" and environ["REQUEST_METHOD"] == "OPTIONS":
            status, headers, body = cors.preflight()
            start(_STATUS_LINES[status], headers)
            return [body]
        return self._flask(environ, start)


def _other_method(environ: WSGIEnvironment) -> Reply:
    if environ["REQUEST_METHOD"] == "OPTIONS":
        return cors.preflight()
    raise Refusal(405, "This route takes POST.", ("Allow", "OPTIONS, POST"))


def _no_key(_: WSGIEnvironment) -> Reply:
    raise Refusal(
        401, "Send a valid client key, as `Authorization: Bearer KEY`.", ("WWW-Authenticate", "Bearer")
    )
