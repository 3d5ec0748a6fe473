"""The writing end of the event log on Kafka.

A batch of events is acknowledged only by Kafka itself: in an outage it is refused, and the phone keeps it.
Nobody else holds a fetch record, so those wait in a file log, the spool, until Kafka is back.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from tapsplit_pipeline.log.file_sink import FileSink
from tapsplit_pipeline.log.file_source import FileSource
from tapsplit_pipeline.log.kafka.producer import Producer
from tapsplit_pipeline.log.kafka.settings import KafkaSettings
from tapsplit_pipeline.log.notes import NoteBuffer, encode_record
from tapsplit_pipeline.log.source import Entry
from tapsplit_protocol.records import LogRecord, LogUnavailable

log = logging.getLogger(__name__)

_SHIP_SECONDS = 0.1
_CHECK_SECONDS = 1.0
_FORWARDED_BYTES = 4 * 2**20
# Only a damaged stretch of the spool is longer. Cut short, it becomes a reject and blocks nothing.
_MESSAGE_BYTES = 1_000_000


class KafkaSink:
    def __init__(self, settings: KafkaSettings, spool: Path) -> None:
        self._producer = Producer(settings)
        self._notes = NoteBuffer()
        self._spool, self._spooled = FileSink(spool), FileSource(spool)
        self._unsent: list[Entry] = []
        self._shipping = threading.Lock()
        self._checked, self._stop = threading.Event(), threading.Event()
        # False while fetch records reach neither Kafka nor the spool.
        self.healthy = True
        # Two threads, so that a check that hangs on a dead broker does not hold up the spooling.
        self._threads = [self._every(_SHIP_SECONDS, self.flush), self._every(_CHECK_SECONDS, self._keep_up)]

    @property
    def fault(self) -> str | None:
        """Why batches are refused now, if they are."""
        return self._producer.fault

    @property
    def dropped(self) -> int:
        return self._notes.dropped

    def note(self, record: LogRecord) -> None:
        self._notes.add(record)

    def commit(self, record: LogRecord, key: str) -> None:
        self._checked.wait(_CHECK_SECONDS)
        self._producer.send([encode_record(record)], key.encode())

    def commit_each(self, records: Sequence[tuple[LogRecord, str]]) -> list[bool]:
        self._checked.wait(_CHECK_SECONDS)
        return self._producer.send_each([(encode_record(record), key.encode()) for record, key in records])

    def flush(self) -> None:
        """Make the notes so far durable, in Kafka or else in the spool."""
        with self._shipping:
            try:
                with self._notes.taken() as payloads:
                    if payloads:
                        self._ship(payloads)
            except LogUnavailable:
                self.healthy = False
                raise
            self.healthy = True

    def close(self) -> None:
        self._stop.set()
        try:
            self.flush()
        except LogUnavailable as error:
            log.error("The last fetch records were lost. %s", error)
        for thread in self._threads:
            thread.join()
        for part in (self._producer, self._spooled, self._spool):
            part.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ship(self, payloads: list[bytes]) -> None:
        try:
            self._producer.send(payloads)
        except LogUnavailable:
            self._spool.append(payloads)

    def _keep_up(self) -> None:
        self._producer.check()
        self._checked.set()
        while not (self.fault or self._stop.is_set()):
            # A source never gives an entry twice, so one that fails to send is kept for the next round.
            self._unsent = self._unsent or self._spooled.poll(_FORWARDED_BYTES, 0)
            if not self._unsent:
                return
            self._producer.send(payload[:_MESSAGE_BYTES] for _, _, payload in self._unsent)
            self._unsent = []
            self._spooled.commit()

    def _every(self, seconds: float, work: Callable[[], None]) -> threading.Thread:
        def repeat() -> None:
            while not self._stop.is_set():
                try:
                    with suppress(LogUnavailable):
                        work()
                except Exception:
                    log.exception("The Kafka sink failed, and will try again.")
                self._stop.wait(seconds)

        thread = threading.Thread(target=repeat, name="kafka-sink", daemon=True)
        thread.start()
        return thread
