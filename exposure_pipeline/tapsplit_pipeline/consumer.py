"""Moves records from the event log to the warehouse, and commits each only once it is durable there."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event, Thread
from typing import Self

import duckdb
import pyarrow as pa

from tapsplit_pipeline.decoding import deliveries
from tapsplit_pipeline.delivery import Delivery
from tapsplit_pipeline.log.source import Entry, LogSource
from tapsplit_pipeline.warehouse.files import STORAGE_ERRORS
from tapsplit_pipeline.warehouse.publisher import Clock, publishing
from tapsplit_pipeline.warehouse.upkeep import Upkeep
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import LogUnavailable

_POLL_BYTES = 8 << 20
_POLLS_PER_COMMIT = 10
# After a poll this large, more is probably waiting.
_BUSY_POLL_BYTES = 1 << 20
# Each flush makes files, so a trickle of events is gathered for this long.
_FLUSH_SECONDS = 0.5
_UPKEEP_SECONDS = 1.0
_RETRY_SECONDS = 2.0
_LONGEST_REST_SECONDS = 60.0
_LAST_FLUSH_SECONDS = 10.0

_log = logging.getLogger(__name__)


class Consumer:
    def __init__(
        self,
        folder: DataFolder,
        source: LogSource,
        clock: Clock = time.time,
        upkeep: Callable[[], object] | None = None,
    ) -> None:
        """`run` calls `upkeep` after each step."""
        self._folder, self._source, self._clock, self._upkeep = folder, source, clock, upkeep
        # Polled but not stored. A source never rewinds, so they wait here until a write succeeds.
        self._pending: list[Entry] = []
        self._is_behind = self._owes_commit = False

    def step(self, timeout: float = 0.0) -> int:
        """Polls, stores and commits once. Returns the number of entries stored."""
        with _brisk_threads(), ThreadPoolExecutor(1, "writer") as writer:
            writing = None
            # DuckDB writes one delivery on another core while Python decodes the next.
            for delivery in deliveries(self._polled(timeout), self._clock()):
                if writing:
                    writing.result()
                writing = writer.submit(self._store, delivery)
            if writing:
                writing.result()
        stored, self._pending = len(self._pending), []
        if stored or self._owes_commit:
            self._commit()
        return stored

    def catch_up(self, seconds: float = math.inf) -> int:
        """Stores what the log holds now, without waiting for more."""
        deadline = time.monotonic() + seconds
        stored = (self.step() if self._pending else 0) + self.step()
        while self._is_behind and time.monotonic() < deadline:
            stored += self.step()
        return stored

    def drain(self) -> int:
        """Stores everything, until the log has no lag, and then compacts."""
        stored = self.catch_up()
        while self._source.lag():
            stored += self.step(_FLUSH_SECONDS)
        self.tidy()
        return stored

    def tidy(self, *, wait: bool = True) -> None:
        """Compacts and applies retention, as `run` does by itself."""
        Upkeep(self._folder, self._clock).run_once(wait=wait)

    def run(self, stop: Event) -> None:
        """Consumes until `stop` is set. It outlasts a full disk and a log that is down."""
        self.warm_up()
        done = Event()
        upkeep = Upkeep(self._folder, self._clock)
        keeper = Thread(target=_keep_up, args=(upkeep, done), name="upkeep")
        keeper.start()
        try:
            while not stop.is_set():
                stop.wait(self._turn())
                upkeep.is_busy = self._is_behind
        finally:
            done.set()
            while keeper.is_alive():
                upkeep.stop()
                keeper.join(0.05)
        try:
            self.catch_up(_LAST_FLUSH_SECONDS)
        except (*STORAGE_ERRORS, LogUnavailable) as error:
            _log.warning("Some records stay in the log for the next consumer: %s", error)

    @staticmethod
    def warm_up() -> None:
        """DuckDB imports pandas on its first scan of Arrow, which the first event should not wait for."""
        with duckdb.connect() as database:
            database.from_arrow(pa.table({"ready": [True]})).fetchall()

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _turn(self) -> float:
        """Returns how long to rest."""
        try:
            started = time.monotonic()
            stored = self.step(_FLUSH_SECONDS)
        except (*STORAGE_ERRORS, LogUnavailable) as error:
            _log.error("Records cannot be stored now, and wait in the log: %s", error)
            return _RETRY_SECONDS
        if self._upkeep:
            _attempted(self._upkeep, "Publishing the definitions")
        if self._is_behind or not stored:
            return 0
        return max(0, _FLUSH_SECONDS - (time.monotonic() - started))

    def _polled(self, timeout: float) -> Iterator[Entry]:
        if self._pending:
            yield from self._pending
            return
        for _ in range(_POLLS_PER_COMMIT):
            entries = self._source.poll(_POLL_BYTES, timeout)
            self._pending += entries
            self._is_behind = sum(len(payload) for _, _, payload in entries) >= _BUSY_POLL_BYTES
            yield from entries
            if not self._is_behind:
                return
            timeout = min(timeout, _FLUSH_SECONDS / 5)

    def _store(self, delivery: Delivery) -> None:
        with publishing(self._folder, self._clock) as change:
            delivery.store(change)

    def _commit(self) -> None:
        try:
            self._source.commit()
        except LogUnavailable as error:
            if not self._owes_commit:
                _log.warning("Stored records may be delivered again, and will count once: %s", error)
            self._owes_commit = True
        else:
            self._owes_commit = False


@contextmanager
def _brisk_threads() -> Iterator[None]:
    """The writer needs the GIL back after each system call, and would wait 5 ms for it every time."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.0002)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def _keep_up(upkeep: Upkeep, done: Event) -> None:
    rest = _UPKEEP_SECONDS
    while not done.wait(rest):
        succeeded = _attempted(lambda: upkeep.run_once(wait=False), "Compaction or retention")
        rest = _UPKEEP_SECONDS if succeeded else min(_LONGEST_REST_SECONDS, 2 * rest)


def _attempted(chore: Callable[[], object], name: str) -> bool:
    """A chore that fails loses no row, so it must not stop the flow of events."""
    try:
        chore()
    except duckdb.InterruptException:
        return False
    except Exception as error:
        _log.error("%s failed, and will be tried again: %r", name, error)
        return False
    return True
