"""Reads the event log from Kafka, as one member of a consumer group."""

import time
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer
from kafka.errors import KafkaError

from tapsplit_pipeline.log.kafka.settings import WAIT_SECONDS, KafkaSettings
from tapsplit_pipeline.log.kafka.topic import Topic
from tapsplit_pipeline.log.source import Entry

_MOST_FETCHED_BYTES = 16 * 2**20
# A message may be a megabyte, so this bounds how far a poll overshoots its size.
_MESSAGES_AT_A_TIME = 32


class KafkaSource:
    """Connects on first use, so that it can start during an outage."""

    def __init__(self, settings: KafkaSettings, group: str) -> None:
        self._settings, self._group = settings, group
        self._topic = Topic(settings)
        self._consumer: Any = None

    def connect(self) -> None:
        if self._consumer is not None:
            return
        self._topic.ensure()
        self._consumer = self._settings.connect(
            KafkaConsumer,
            group_id=self._group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            # A killed member's partitions lie idle for this long.
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
            # Leaves the broker time to answer a fetch that it holds back.
            request_timeout_ms=2 * WAIT_SECONDS * 1000,
            fetch_max_bytes=_MOST_FETCHED_BYTES,
            max_partition_fetch_bytes=_MOST_FETCHED_BYTES // 4,
            max_poll_records=_MESSAGES_AT_A_TIME,
            metrics_enabled=False,
        )
        self._consumer.subscribe([self._settings.topic])

    def poll(self, max_bytes: int, timeout: float) -> list[Entry]:
        self.connect()
        entries: list[Entry] = []
        size, deadline = 0, time.monotonic() + timeout
        while size < max_bytes:
            wait = 0 if entries else max(0, deadline - time.monotonic())
            try:
                fetched = self._consumer.poll(timeout_ms=wait * 1000)
            except KafkaError as error:
                # The client's position may have passed messages that it never handed over.
                # A new client starts again from the last commit.
                self._leave()
                raise self._settings.failure(error) from error
            if not fetched:
                break
            for partition, messages in fetched.items():
                stream = f"{partition.topic}/{partition.partition}"
                entries += [(stream, message.offset, message.value or b"") for message in messages]
                size += sum(max(1, message.serialized_value_size) for message in messages)
        return entries

    def commit(self) -> None:
        if self._consumer is None:
            return
        try:
            self._consumer.commit(timeout_ms=WAIT_SECONDS * 1000)
        except KafkaError as error:
            raise self._settings.failure(error) from error

    def lag(self) -> int:
        return self._topic.lag(self._group)

    def close(self) -> None:
        self._leave()
        self._topic.close()

    def _leave(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            with suppress(KafkaError):
                consumer.close(autocommit=False, timeout_ms=1000)
