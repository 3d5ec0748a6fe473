"""The whole app as WSGI. It answers the client routes ahead of Flask, and counts all."""

from collections.abc import Callable, Iterable
from http import HTTPStatus
from queue import SimpleQueue
from time import perf_counter
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.datastructures import EnvironHeaders

from tapsplit.server.http import cors
from tapsplit.server.http.calls import Call, Route
from tapsplit.server.http.refusals import Headers, Reply
from tapsplit.server.monitoring.counts import route_of
from tapsplit.server.monitoring.monitor import Monitor


class Middleware:
    def __init__(self, flask: WSGIApplication, routes: Iterable[Route], monitor: Monitor) -> None:
        self._flask, self._counters = flask, monitor.routes
        self.routes = {route.path: route for route in routes}

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if route := self.routes.get(environ["PATH_INFO"]):
            return _send(_reply_of(route, environ), start_response)
        started, name = perf_counter(), route_of(environ["PATH_INFO"])

        def start(status: str, headers: Headers, *rest: Any) -> Callable[[bytes], object]:
            if name == "ofrep" and "HTTP_ORIGIN" in environ:
                headers += cors.HEADERS
            self._counters[name].add(int(status[:3]), perf_counter() - started)
            return start_response(status, headers, *rest)

        if name == "ofrep" and environ["REQUEST_METHOD"] == "OPTIONS":
            return _send(cors.preflight(), start)
        return self._flask(environ, start)


def _reply_of(route: Route, environ: WSGIEnvironment) -> Reply:
    replies: SimpleQueue[Reply] = SimpleQueue()
    call = Call(route, EnvironHeaders(environ).get, lambda *reply: replies.put(reply))
    if call.wants_body(environ["REQUEST_METHOD"]):
        call.take_body(environ["wsgi.input"].read(call.length or route.most_bytes + 1))
    return replies.get()


def _send(reply: Reply, start_response: StartResponse) -> list[bytes]:
    status, headers, body = reply
    start_response(f"{status} {HTTPStatus(status).phrase}", headers)
    return [body]
