"""A request to a client route, from its head to its reply. No step of it waits."""

import logging
from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from tapsplit.server.http import cors
from tapsplit.server.http.bodies import too_large
from tapsplit.server.http.refusals import Headers, Refusal, Reply, server_fault
from tapsplit.server.monitoring.counts import RouteCounter

log = logging.getLogger(__name__)

# Gives a header's value by its name in lower case.
Header = Callable[[str], str | None]
Write = Callable[[int, Headers, bytes], object]


class Route(Protocol):
    path: str
    most_bytes: int
    counter: RouteCounter

    def admit(self, call: "Call") -> None:
        """Raises `Refusal` to leave the body unread."""

    def answer(self, call: "Call", body: bytes) -> None:
        """Raises `Refusal`, or sees that the call is finished, now or from another thread."""


class Call:
    __slots__ = ("_route", "_started", "_write", "header", "length", "on_finish")

    def __init__(self, route: Route, header: Header, write: Write) -> None:
        self._started = perf_counter()
        self._route, self.header, self._write = route, header, write
        # The body's, unless it comes in chunks.
        self.length: int | None = None
        self.on_finish: Callable[[], None] | None = None

    def wants_body(self, method: str) -> bool:
        """If not, the call has been answered."""
        if method == "OPTIONS":
            self.finish(cors.preflight())
            return False
        route = self._route
        try:
            if method != "POST":
                raise Refusal(405, "This route takes POST.", ("Allow", "OPTIONS, POST"))
            if (stated := self.header("content-length")) and not self.header("transfer-encoding"):
                self.length = int(stated)
            route.admit(self)
            if self.length and self.length > route.most_bytes:
                raise too_large(route.most_bytes)
        except Exception as error:
            self.fail(error)
            return False
        return True

    def take_body(self, body: bytes) -> None:
        try:
            self._route.answer(self, body)
        except Exception as error:
            self.fail(error)

    def lose_body(self) -> None:
        self.fail(Refusal(408, "The body did not arrive whole. Send the request again."))

    def fail(self, error: Exception) -> None:
        if not isinstance(error, Refusal):
            log.error("%s failed.", self._route.path, exc_info=error)
            error = server_fault()
        self.finish(error.reply)

    def finish(self, reply: Reply) -> None:
        status, headers, body = reply
        if self.header("origin") is not None:
            headers += cors.HEADERS
        if self.on_finish:
            self.on_finish()
        self._route.counter.add(status, perf_counter() - self._started)
        self._write(status, headers, body)
