"""The threads that Flask runs on."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Semaphore

from tapsplit.server.http.http_errors import too_busy

THREADS = 256
WAITING_REQUESTS = 4096


class Threads:
    """They are started only as they are needed."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(THREADS, "flask")
        self._places = Semaphore(THREADS + WAITING_REQUESTS)

    def run(self, work: Callable[..., object], *arguments: object) -> None:
        """Returns at once, or raises `HttpError`."""
        if not self._places.acquire(blocking=False):
            raise too_busy()
        self._pool.submit(work, *arguments).add_done_callback(lambda _: self._places.release())

    def close(self) -> None:
        self._pool.shutdown()
