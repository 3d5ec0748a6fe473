"""Reads the event log from Kafka, as one member of a consumer group."""

import time
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer
from kafka.errors import KafkaError, KafkaTimeoutError

from tapsplit_pipeline.log.kafka.settings import WAIT_SECONDS, KafkaSettings
from tapsplit_pipeline.log.kafka.topic import Topic
from tapsplit_pipeline.log.source import Entry
from tapsplit_protocol.records import LogUnavailable

_MOST_FETCHED_BYTES = 16 * 2**20
# A message may be a megabyte, so this bounds how far a poll overshoots its size.
_MESSAGES_AT_A_TIME = 32
_LONGEST_REBALANCE_SECONDS = 30


class _Rebalance(ConsumerRebalanceListener):  # type: ignore[misc]
    began_at: float | None = None

    def on_partitions_revoked(self, revoked: object) -> None:
        self.began_at = time.monotonic()

    def on_partitions_assigned(self, assigned: object) -> None:
        self.began_at = None


class KafkaSource:
    """Connects on first use, so that it can start during an outage."""

    def __init__(self, settings: KafkaSettings, group: str) -> None:
        self._settings, self._group = settings, group
        self._topic = Topic(settings)
        self._consumer: Any = None
        self._rebalance = _Rebalance()
        self._heard_at = time.monotonic()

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
        self._rebalance = _Rebalance()
        self._consumer.subscribe([self._settings.topic], listener=self._rebalance)
        # Otherwise the first assignment is made before the partitions are known, and is empty.
        with suppress(KafkaError):
            self._consumer.partitions_for_topic(self._settings.topic)

    def poll(self, max_bytes: int, timeout: float) -> list[Entry]:
        self.connect()
        try:
            entries = self._read(max_bytes, timeout)
            self._check_if_quiet(is_quiet=not entries)
        except LogUnavailable:
            # The client's position may have passed messages that it never handed over, and the brokers
            # may come back elsewhere. A new client starts again from the last commit.
            self._leave()
            raise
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

    def _check_if_quiet(self, *, is_quiet: bool) -> None:
        """kafka-python's poll gives the same nothing for a dead cluster as for an empty topic."""
        if not is_quiet:
            self._heard_at = time.monotonic()
        elif time.monotonic() - self._heard_at > WAIT_SECONDS:
            self._topic.ensure()
            self._heard_at = time.monotonic()

    def _read(self, max_bytes: int, timeout: float) -> list[Entry]:
        entries: list[Entry] = []
        size, deadline = 0, time.monotonic() + timeout
        while size < max_bytes:
            fetched = self._fetch(0 if entries else max(0, deadline - time.monotonic()))
            if not fetched:
                break
            for partition, messages in fetched.items():
                stream = f"{partition.topic}/{partition.partition}"
                entries += [(stream, message.offset, message.value or b"") for message in messages]
                size += sum(max(1, message.serialized_value_size) for message in messages)
        return entries

    def _fetch(self, timeout: float) -> Any:
        """kafka-python completes a rebalance only within a poll, and may never resume one cut short."""
        give_up_at = time.monotonic() + WAIT_SECONDS
        try:
            fetched = self._consumer.poll(timeout_ms=timeout * 1000)
            while not fetched and (began_at := self._rebalance.began_at) and time.monotonic() < give_up_at:
                if time.monotonic() - began_at > _LONGEST_REBALANCE_SECONDS:
                    raise KafkaTimeoutError
                fetched = self._consumer.poll(timeout_ms=500)
        except KafkaError as error:
            raise self._settings.failure(error) from error
        return fetched

    def _leave(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            with suppress(KafkaError):
                consumer.close(autocommit=False, timeout_ms=1000)
