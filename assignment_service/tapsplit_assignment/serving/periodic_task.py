"""Repeats a task on a thread of its own, through any failure."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)


class PeriodicTask:
    def __init__(self, name: str, task: Callable[[], None], every_seconds: float) -> None:
        self.name, self._task, self._every_seconds = name, task, every_seconds
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)
        self.failure: str | None = None

    def attempt(self) -> None:
        """Logs a failure when it begins and when it ends, not at every turn."""
        try:
            self._task()
        except Exception as error:
            if self.failure != repr(error):
                log.error("%s failed, and will be tried again: %s", self.name, error)
            self.failure = repr(error)
        else:
            if self.failure:
                log.info("%s works again", self.name)
            self.failure = None

    def start(self) -> None:
        self._thread.start()

    def stop(self, wait_seconds: float) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(wait_seconds)

    def _repeat(self) -> None:
        while not self._stopping.wait(self._every_seconds):
            self.attempt()
