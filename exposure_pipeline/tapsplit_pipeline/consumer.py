"""Moves records from the event log to the warehouse, and commits each only once it is durable there."""

import logging
import math
import time
from collections.abc import Callable
from threading import Event, Thread
from typing import Self

import duckdb
import pyarrow as pa

from tapsplit_pipeline.decoding import deliveries
from tapsplit_pipeline.log.source import Entry, LogSource
from tapsplit_pipeline.warehouse.files import STORAGE_ERRORS
from tapsplit_pipeline.warehouse.publisher import Clock, publishing
from tapsplit_pipeline.warehouse.upkeep import Upkeep
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import LogUnavailable

_POLL_BYTES = 24 << 20
# Each flush makes files, so a trickle of events is gathered for this long.
_FLUSH_SECONDS = 0.5
_UPKEEP_SECONDS = 1.0
_RETRY_SECONDS = 2.0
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
        """`run` calls `upkeep` about once a second."""
        self._folder, self._source, self._clock, self._upkeep = folder, source, clock, upkeep
        # Polled but not stored. A source never rewinds, so they wait here until a write succeeds.
        self._pending: list[Entry] = []
        self._is_behind = self._owes_commit = False

    def step(self, timeout: float = 0.0) -> int:
        """Polls, stores and commits once. Returns the number of entries stored."""
        self._pending = self._pending or self._source.poll(_POLL_BYTES, timeout)
        self._is_behind = sum(len(payload) for _, _, payload in self._pending) >= _POLL_BYTES // 2
        for delivery in deliveries(self._pending, self._clock()):
            arrivals = delivery.arrivals()
            with publishing(self._folder, self._clock) as change:
                delivery.store(change, arrivals)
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
        Upkeep(self._folder, self._clock).run_once()
        return stored

    def run(self, stop: Event) -> None:
        """Consumes until `stop` is set. It outlasts a full disk and a log that is down."""
        with duckdb.connect() as database:
            # DuckDB imports pandas on its first scan of Arrow, which the first event should not wait for.
            database.from_arrow(pa.table({"ready": [True]})).fetchall()
        done = Event()
        upkeep = Upkeep(self._folder, self._clock, done.is_set)
        keeper = Thread(target=_keep_up, args=(upkeep, done), name="upkeep")
        keeper.start()
        try:
            while not stop.is_set():
                stop.wait(self._turn())
        finally:
            done.set()
            while keeper.is_alive():
                upkeep.interrupt()
                keeper.join(0.05)
        try:
            self.catch_up(_LAST_FLUSH_SECONDS)
        except (*STORAGE_ERRORS, LogUnavailable) as error:
            _log.warning("Some records stay in the log for the next consumer: %s", error)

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
            if self._upkeep:
                self._upkeep()
        except (*STORAGE_ERRORS, LogUnavailable) as error:
            _log.error("Records cannot be stored now, and wait in the log: %s", error)
            return _RETRY_SECONDS
        if self._is_behind or not stored:
            return 0
        return max(0, _FLUSH_SECONDS - (time.monotonic() - started))

    def _commit(self) -> None:
        try:
            self._source.commit()
        except LogUnavailable as error:
            if not self._owes_commit:
                _log.warning("Stored records may be delivered again, and will count once: %s", error)
            self._owes_commit = True
        else:
            self._owes_commit = False


def _keep_up(upkeep: Upkeep, done: Event) -> None:
    rest = _UPKEEP_SECONDS
    while not done.wait(rest):
        try:
            upkeep.run_once(wait=False)
            rest = _UPKEEP_SECONDS
        except duckdb.InterruptException:
            return
        except Exception:
            # No fault here loses a row, so none may stop the flow of events.
            _log.exception("Compaction or retention failed, and will be tried again.")
            rest = min(60, 2 * rest)
