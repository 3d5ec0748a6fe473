"""The threads for requests that may wait: Flask's, and fetches that ask Redis."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore

from tapsplit.server.http.refusals import Refusal

THREADS = 256
WAITING_REQUESTS = 4096


class Threads:
    """They are started only as they are needed."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(THREADS, "request")
        self._places = Semaphore(THREADS + WAITING_REQUESTS)

    def run(self, work: Callable[..., object], *arguments: object) -> None:
        """Returns at once, or raises `Refusal`."""
        if not self._places.acquire(blocking=False):
            raise Refusal(503, "The server has too many requests in hand. Try again.", ("Retry-After", "1"))
        self._pool.submit(work, *arguments).add_done_callback(lambda _: self._places.release())

    def close(self) -> None:
        self._pool.shutdown()
