"""Sends messages to Kafka, and refuses at once while Kafka is known to be down."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from tapsplit_pipeline.log.kafka.messages import HEADERS
from tapsplit_pipeline.log.kafka.settings import WAIT_SECONDS, KafkaSettings, close_client
from tapsplit_pipeline.log.kafka.topic import Topic
from tapsplit_pipeline.log.record_buffer import EMPTY_GROUP
from tapsplit_protocol.records import LogUnavailable

_TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)
_OVERSIZE_LOG_SECONDS = 60

log = logging.getLogger(__name__)


class Producer:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._topic = Topic(settings)
        self._client: Any = None
        self._oversize_logged_at = -math.inf
        # Why nothing can be sent, or None.
        self.fault: str | None = f"Connecting to Kafka at {settings.servers}."

    def send(self, values: Iterable[bytes], key: bytes | None = None) -> None:
        """Return once every in-sync replica has the messages, or raise `LogUnavailable`."""
        if fault := self.fault:
            raise LogUnavailable(fault)
        self._deliver(values, key)

    def send_each(self, messages: Sequence[tuple[bytes, bytes]]) -> list[bool]:
        """Takes values with their keys, and says of each whether every in-sync replica has it."""
        if self.fault:
            return [False] * len(messages)
        return [failure is None for failure in self._attempt(messages)]

    def check(self) -> None:
        """Find out whether Kafka works. During an outage this takes seconds."""
        try:
            self._topic.ensure()
            if self.fault:
                # A new client, since the old one may know only addresses that brokers have left.
                old, self._client = self._client, self._connect()
                _close(old)
                # Only a real write shows that rights and replicas are in order.
                self._deliver([EMPTY_GROUP], None)
                self.fault = None
                log.info("Kafka at %s is taking events.", self._settings.servers)
        except LogUnavailable as error:
            self._trip(error)

    def close(self) -> None:
        _close(self._client)
        self._topic.close()

    def _connect(self) -> Any:
        return self._settings.connect(
            KafkaProducer,
            acks="all",
            # The warehouse drops repeats anyway.
            enable_idempotence=False,
            # Batches that arrive meanwhile then share the next request, which costs far less than one each.
            max_in_flight_requests_per_connection=1,
            # The client's buffer has no bound on its size, so this is what empties it in an outage.
            delivery_timeout_ms=WAIT_SECONDS * 1000,
            max_block_ms=WAIT_SECONDS * 1000,
            batch_size=256 * 1024,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )

    def _deliver(self, values: Iterable[bytes], key: bytes | None) -> None:
        for failure in self._attempt([(value, key) for value in values]):
            if failure:
                raise failure

    def _attempt(self, messages: Sequence[tuple[bytes, bytes | None]]) -> list[LogUnavailable | None]:
        deadline = time.monotonic() + WAIT_SECONDS
        failures: list[LogUnavailable | None] = [None] * len(messages)
        sent = {}
        for number, (value, key) in enumerate(messages):
            try:
                sent[number] = self._client.send(self._settings.topic, value, key, HEADERS)
            except KafkaError as error:
                failures[number] = self._failure(error)
                if not isinstance(error, _TOO_LARGE):
                    # Each of the others would wait as long.
                    return [failures[number]] * len(messages)
        for number, future in sent.items():
            try:
                future.get(max(0, deadline - time.monotonic()))
            except KafkaError as error:
                failures[number] = self._failure(error)
        return failures

    def _failure(self, error: KafkaError) -> LogUnavailable:
        failure = self._settings.failure(error)
        # One message that is too large must not shut out the others.
        if not isinstance(error, _TOO_LARGE):
            self._trip(failure)
        elif time.monotonic() - self._oversize_logged_at > _OVERSIZE_LOG_SECONDS:
            self._oversize_logged_at = time.monotonic()
            log.warning(
                "%s A message was refused for its size. Check the topic's max.message.bytes.", failure
            )
        return failure

    def _trip(self, error: LogUnavailable) -> None:
        if self.fault != str(error):
            log.warning("%s Events are refused until it works again, and phones keep them.", error)
        self.fault = str(error)


def _close(client: Any) -> None:
    # It closes only once every message is sent or has expired.
    close_client(client, timeout=2 * WAIT_SECONDS)
