"""Takes requests from granian's callbacks, which all come on one thread.

The client routes are answered on that thread, since handing the GIL between threads costs more than a fetch.
It must never wait: granian calls back once a body has arrived, and all I/O is done on other threads.
"""

from granian.rsgi import Scope

from tapsplit.server.http.bridge import run_wsgi
from tapsplit.server.http.calls import Call
from tapsplit.server.http.exchanges import Exchange
from tapsplit.server.http.http_errors import HttpError
from tapsplit.server.http.middleware import Middleware
from tapsplit.server.http.threads import Threads


class Gateway:
    def __init__(self, app: Middleware) -> None:
        self._app, self._threads = app, Threads()

    def close(self) -> None:
        self._threads.close()

    def on_request(self, exchange: Exchange, scope: Scope) -> None:
        path = scope.path
        route = self._app.route_for(path)
        if route is None:
            try:
                self._threads.run(run_wsgi, self._app, exchange, scope)
            except HttpError as http_error:
                exchange.write_bytes(*http_error.reply)
            return
        call = Call(route, path, scope.headers.get, exchange.write_bytes)
        if not call.wants_body(scope.method):
            return
        if call.length is None:
            _Chunks(exchange, call, route.max_bytes).read_on()
        else:
            exchange.read(call.take_body, call.lose_body)


class _Chunks:
    """Gathers a body of unknown length, until it ends or passes the limit."""

    def __init__(self, exchange: Exchange, call: Call, limit: int) -> None:
        self._reader, self._call, self._limit, self._body = exchange.reader(), call, limit, bytearray()

    def read_on(self) -> None:
        self._reader.read(self._take, self._call.lose_body)

    def _take(self, chunk: bytes, is_last: bool) -> None:
        self._body += chunk
        if is_last or len(self._body) > self._limit:
            self._call.take_body(bytes(self._body))
        else:
            self.read_on()
