"""The main process's background work: keeping the consumer alive, and watching Kafka's lag."""

import logging
import multiprocessing
import threading
import time
from collections.abc import Callable
from contextlib import closing
from multiprocessing.process import BaseProcess
from typing import Self

from msgspec import structs

from tapsplit.server.monitoring.roster import Roster, ServerNote
from tapsplit.server.processes.consuming import consume_for_server
from tapsplit.server.processes.options import ServeOptions
from tapsplit_assignment.store import DefinitionStore
from tapsplit_protocol.records import LogUnavailable

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.2
_LAG_SECONDS = 2.0
_LONGEST_REST_SECONDS = 10.0
_STOP_SECONDS = 20.0


class Supervisor:
    def __init__(self, options: ServeOptions, roster: Roster, note: ServerNote) -> None:
        self._options, self._roster, self._note = options, roster, note
        self._noting, self._stop = threading.Lock(), threading.Event()
        self._keeper = threading.Thread(target=self._keep_consumer, name="consumer-keeper")

    def __enter__(self) -> Self:
        self._record()
        self._keeper.start()
        if self._options.kafka:
            threading.Thread(target=self._watch_lag, name="lag-watch", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._keeper.join()

    def _record(self, **changes: object) -> None:
        with self._noting:
            self._note = structs.replace(self._note, **changes)
            self._roster.write(self._note)

    def _wait_until(self, condition: Callable[[], bool]) -> bool:
        """False if the server stops first."""
        while not condition():
            if self._stop.wait(_TICK_SECONDS):
                return False
        return not self._stop.is_set()

    def _should_consume(self) -> bool:
        options = self._options
        # A replica leaves Kafka's events to the control plane's warehouse.
        if options.consumer and options.kafka and options.redis:
            return DefinitionStore(options.folder.definitions).revision() > 0
        return options.consumer

    def _keep_consumer(self) -> None:
        rest = _TICK_SECONDS
        while self._wait_until(self._should_consume):
            started = time.monotonic()
            if (code := self._run_consumer()) is None:
                return
            log.error("The consumer ended with status %d, and will be started again.", code)
            self._record(consumer_pid=None, consumer_restarts=self._note.consumer_restarts + 1)
            died_young = time.monotonic() - started < _LONGEST_REST_SECONDS / 2
            rest = min(2 * rest, _LONGEST_REST_SECONDS) if died_young else _TICK_SECONDS
            self._stop.wait(rest)

    def _run_consumer(self) -> int | None:
        """Return its exit status if it ends before the server does."""
        child = multiprocessing.get_context("spawn").Process(
            target=consume_for_server, args=(self._options.folder, self._options.kafka), name="consumer"
        )
        child.start()
        self._record(consumer_pid=child.pid)
        if self._wait_until(lambda: not child.is_alive()):
            return child.exitcode
        _end(child)
        return None

    def _watch_lag(self) -> None:
        """The consumer cannot report this itself: lag matters most when it is dead."""
        from tapsplit_pipeline.log.kafka.group import consumer_group, is_consumed_into
        from tapsplit_pipeline.log.kafka.topic import Topic

        folder, kafka = self._options.folder, self._options.kafka
        assert kafka is not None
        with closing(Topic(kafka)) as topic:
            while self._wait_until(lambda: is_consumed_into(folder, kafka)):
                try:
                    self._record(kafka_lag=topic.lag(consumer_group(folder, kafka)))
                except (LogUnavailable, OSError):
                    self._record(kafka_lag=None)
                self._stop.wait(_LAG_SECONDS)


def _end(child: BaseProcess) -> None:
    child.terminate()
    child.join(_STOP_SECONDS)
    if child.is_alive():
        log.warning(
            "The consumer did not stop in time, and was killed. What it had not stored is in the log."
        )
        child.kill()
        child.join()
