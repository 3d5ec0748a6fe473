"""The callbacks through which a request's body is read and its reply is sent. Any thread may call them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from granian.rsgi import Scope

from tapsplit.server.http.http_errors import Headers, Reply


class BodyReader(Protocol):
    def read(self, on_chunk: Callable[[bytes, bool], None], on_error: Callable[[], None], /) -> None:
        """`on_chunk` gets the next chunk, and whether it is the last."""


class Exchange(Protocol):
    """A patched granian passes its own request object, which has these methods."""

    def read(self, on_body: Callable[[bytes], None], on_error: Callable[[], None], /) -> None: ...

    def reader(self) -> BodyReader: ...

    def write_bytes(self, status: int, headers: Headers, body: bytes, /) -> None: ...


async def serve_on_asyncio(
    on_request: Callable[[Exchange, Scope], None], scope: Scope, protocol: Any
) -> None:
    """Serves one request through granian's public asyncio interface."""
    exchange = _AsyncioExchange(protocol)
    on_request(exchange, scope)
    protocol.write_bytes(*await exchange.reply)


class _AsyncioExchange:
    def __init__(self, protocol: Any) -> None:
        self._protocol, self._loop = protocol, asyncio.get_running_loop()
        self.reply: asyncio.Future[Reply] = self._loop.create_future()

    def read(self, on_body: Callable[[bytes], None], on_error: Callable[[], None], /) -> None:
        asyncio.run_coroutine_threadsafe(_call_back(self._protocol.read, on_body, on_error), self._loop)

    def reader(self) -> BodyReader:
        return _AsyncioReader(self._protocol.reader(), self._loop)

    def write_bytes(self, status: int, headers: Headers, body: bytes, /) -> None:
        self._loop.call_soon_threadsafe(self.reply.set_result, (status, headers, body))


class _AsyncioReader:
    def __init__(self, reader: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._reader, self._loop = reader, loop

    def read(self, on_chunk: Callable[[bytes, bool], None], on_error: Callable[[], None], /) -> None:
        reading = _call_back(self._reader.read, lambda chunk: on_chunk(*chunk), on_error)
        asyncio.run_coroutine_threadsafe(reading, self._loop)


async def _call_back(
    read: Callable[[], Awaitable[Any]], on_data: Callable[[Any], None], on_error: Callable[[], None]
) -> None:
    try:
        data = await read()
    except Exception:
        on_error()
    else:
        on_data(data)
