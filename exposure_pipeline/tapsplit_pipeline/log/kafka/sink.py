"""The writing end of the event log on Kafka.

A batch of events is acknowledged only by Kafka itself: in an outage it is refused, and the phone keeps it.
Nobody else holds a fetch record, so those wait in a file log, the spool, until Kafka is back.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Self

from tapsplit_pipeline.log.file_sink import FileSink
from tapsplit_pipeline.log.file_source import FileSource
from tapsplit_pipeline.log.journal import recover_journals
from tapsplit_pipeline.log.kafka.producer import Producer
from tapsplit_pipeline.log.kafka.safety import MESSAGE_BYTES
from tapsplit_pipeline.log.kafka.settings import KafkaSettings
from tapsplit_pipeline.log.record_buffer import RecordBuffer, encode_record
from tapsplit_pipeline.log.source import Entry
from tapsplit_protocol.records import LogRecord, LogUnavailable

log = logging.getLogger(__name__)

_SHIP_SECONDS = 0.1
# Fetch records that Kafka has not acknowledged by then are spooled too. The warehouse drops the repeats.
_ACKNOWLEDGE_SECONDS = 0.2
_CHECK_SECONDS = 1.0
_FORWARDED_BYTES = 4 * 2**20


class KafkaSink:
    def __init__(self, settings: KafkaSettings, spool: Path) -> None:
        self._producer = Producer(settings)
        self._buffer = RecordBuffer(journal_folder=spool)
        self._spool, self._spooled = FileSink(spool, is_spool=True), FileSource(spool)
        self._spool_folder = spool
        self._unsent: list[Entry] = []
        self._shipping = threading.Lock()
        self._sender = ThreadPoolExecutor(1, "kafka-sender")
        self._sending: Future[None] | None = None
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
        return self._buffer.dropped

    def enqueue(self, record: LogRecord) -> None:
        self._buffer.add(record)

    def commit(self, record: LogRecord, key: str) -> None:
        self._checked.wait(_CHECK_SECONDS)
        self._producer.send([encode_record(record)], key.encode())

    def commit_each(self, records: Sequence[tuple[LogRecord, str]]) -> list[bool]:
        self._checked.wait(_CHECK_SECONDS)
        return self._producer.send_each([(encode_record(record), key.encode()) for record, key in records])

    def flush(self) -> None:
        """Make the enqueued records durable, in Kafka or else in the spool."""
        with self._shipping:
            try:
                with self._buffer.taken() as payloads:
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
            log.error("The last fetch records could not be sent or spooled. %s", error)
        for thread in self._threads:
            thread.join()
        self._sender.shutdown()
        with self._shipping:
            self._buffer.close()
        for part in (self._producer, self._spooled, self._spool):
            part.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ship(self, payloads: list[bytes]) -> None:
        if not self.fault and (self._sending is None or self._sending.done()):
            self._sending = self._sender.submit(self._producer.send, payloads)
            # The producer logs why a send failed.
            if wait([self._sending], _ACKNOWLEDGE_SECONDS).done and not self._sending.exception():
                return
        try:
            self._spool.append(payloads)
        except LogUnavailable:
            # With a full disk, a slow Kafka is the only place left.
            self._producer.send(payloads)

    def _keep_up(self) -> None:
        self._producer.check()
        self._checked.set()
        if self.fault:
            # Erasure looks only at segments, and polling the spool does this only while Kafka works.
            recover_journals(self._spool_folder)
        while not (self.fault or self._stop.is_set()):
            # A source never gives an entry twice, so one that fails to send is kept for the next round.
            self._unsent = self._unsent or self._spooled.poll(_FORWARDED_BYTES, 0)
            if not self._unsent:
                return
            # Only a damaged stretch of the spool is longer. Cut short, it is a reject and blocks nothing.
            self._producer.send(payload[:MESSAGE_BYTES] for _, _, payload in self._unsent)
            self._unsent = []
            self._spooled.commit()

    def _every(self, seconds: float, work: Callable[[], None]) -> threading.Thread:
        def repeat() -> None:
            failure = None
            while not self._stop.is_set():
                try:
                    work()
                    failure = None
                except Exception as error:
                    # The producer has logged an outage already.
                    if repr(error) != failure and str(error) != self.fault:
                        log.exception("Fetch records cannot be sent to Kafka now, and will be tried again.")
                    failure = repr(error)
                self._stop.wait(seconds)

        thread = threading.Thread(target=repeat, name="kafka-sink", daemon=True)
        thread.start()
        return thread
