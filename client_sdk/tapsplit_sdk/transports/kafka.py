"""Sends batches straight to the event log, for trusted back ends."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.records import KAFKA_TOPIC, BatchRecord
from tapsplit_protocol.wire import DEFAULT_UNIT
from tapsplit_sdk.context import Context
from tapsplit_sdk.events.batches import Batch
from tapsplit_sdk.timing import Clock, Deadline
from tapsplit_sdk.transports.interfaces import Accepted, Outcome, TooLarge, Unavailable
from tapsplit_sdk.transports.per_process import PerProcess

_DEFAULTS = {
    "client_id": "tapsplit-sdk",
    "acks": "all",
    "linger_ms": 5,
    # The queue is the place to wait for a broker, so the producer gives up early.
    "bootstrap_timeout_ms": 5_000,
    "max_block_ms": 5_000,
    "request_timeout_ms": 10_000,
    "delivery_timeout_ms": 15_000,
    # The server makes the topic, with the partitions and replicas that it should have.
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
}
_context = msgspec.json.Decoder(Context)


class KafkaTransport:
    """`settings` go to kafka-python's `KafkaProducer`, such as those for TLS and SASL."""

    def __init__(
        self, servers: str, *, topic: str = KAFKA_TOPIC, clock: Clock = time.time, **settings: Any
    ) -> None:
        from kafka import KafkaProducer

        if unknown := sorted(settings.keys() - KafkaProducer.DEFAULT_CONFIG.keys()):
            raise TapsplitError(f"kafka-python's producer has no setting {unknown[0]!r}. Check its spelling.")
        self._topic, self._clock = topic, clock
        settings = {"bootstrap_servers": servers.replace(" ", "").split(","), **_DEFAULTS, **settings}
        self._producer = PerProcess(lambda: KafkaProducer(**settings))

    def send(self, batches: Sequence[Batch], deadline: Deadline) -> Iterator[Outcome]:
        from kafka.errors import MessageSizeTooLargeError

        try:
            producer = self._producer.get()
            # All are produced before any is awaited: a back end has a batch for each user.
            futures = [self._produce(producer, batch) for batch in batches]
            for future in futures:
                try:
                    future.get(timeout=deadline.remaining())
                except MessageSizeTooLargeError as error:
                    yield TooLarge(f"{error}")
                else:
                    yield Accepted()
        except Exception as error:
            # After a fatal error a producer refuses all records, so the next upload makes a new one.
            self.close()
            raise Unavailable(f"the Kafka topic {self._topic!r} did not take them: {error!r}.") from error

    def _produce(self, producer: Any, batch: Batch) -> Any:
        ids, now = _context.decode(batch.context).ids, self._clock()
        unit_id = ids.get(DEFAULT_UNIT) or next(iter(ids.values()))
        record = msgspec.msgpack.encode(BatchRecord(now, batch.body(now)))
        return producer.send(self._topic, value=record, key=unit_id.encode())

    def close(self) -> None:
        if producer := self._producer.take():
            with suppress(Exception):
                producer.close(timeout=0)
