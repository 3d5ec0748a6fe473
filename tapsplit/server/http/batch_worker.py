"""A thread that takes all that waits at once, so that many requests share one wait for I/O."""

from collections.abc import Callable, Iterator
from queue import SimpleQueue
from threading import Thread
from typing import Generic, TypeVar

Item = TypeVar("Item")


class BatchWorker(Generic[Item]):
    def __init__(self, name: str, handle: Callable[[Iterator[Item]], None]) -> None:
        """`handle` must take every item of its round, and raise nothing."""
        self._waiting: SimpleQueue[Item | None] = SimpleQueue()
        self._handle, self._is_closed = handle, False
        self._thread = Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def __len__(self) -> int:
        return self._waiting.qsize()

    def add(self, item: Item) -> None:
        self._waiting.put(item)

    def close(self) -> None:
        """Handles what waits first."""
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        while not self._is_closed:
            self._handle(self._round())

    def _round(self) -> Iterator[Item]:
        """Later arrivals are left for the next, or a steady stream would keep this one from ending."""
        item, others = self._waiting.get(), len(self)
        while item is not None:
            yield item
            if not others:
                return
            item, others = self._waiting.get(), others - 1
        self._is_closed = True
