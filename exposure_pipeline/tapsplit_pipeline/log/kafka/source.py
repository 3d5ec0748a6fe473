"""Reads the event log from Kafka, from the offsets in a store's manifest.

The consumer group shares out the partitions. Offsets are committed to it only for Kafka's own tools to show.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer
from kafka.errors import KafkaError, KafkaTimeoutError, OffsetOutOfRangeError

from tapsplit_pipeline.log.kafka.group import consumer_group
from tapsplit_pipeline.log.kafka.messages import refuse_newer
from tapsplit_pipeline.log.kafka.offsets import Span, advance, lag, offset_key
from tapsplit_pipeline.log.kafka.progress import Progress
from tapsplit_pipeline.log.kafka.settings import WAIT_SECONDS, KafkaSettings, close_client
from tapsplit_pipeline.log.kafka.topic import Metadata, Topic
from tapsplit_pipeline.log.source import Entry
from tapsplit_pipeline.warehouse.manifest import Manifest, read_manifest
from tapsplit_pipeline.warehouse.publisher import publishing
from tapsplit_protocol.folder import DataFolder

_MAX_FETCHED_BYTES = 16 * 2**20
# A message may be a megabyte, so this bounds how far a poll overshoots its size.
_MESSAGES_AT_A_TIME = 32
_MAX_REBALANCE_SECONDS = 30


class _Positions(ConsumerRebalanceListener):  # type: ignore[misc]
    """Seeks a client's partitions to the store's offsets. kafka-python calls it from its network thread."""

    def __init__(self, consumer: Any, topic: Metadata) -> None:
        self._consumer, self.topic = consumer, topic
        self.stored: dict[str, int] = {}
        # For each partition, the offset that the client should give next.
        self.expected: dict[Any, int] = {}
        self.rebalance_began_at: float | None = None

    def on_partitions_revoked(self, revoked: object) -> None:
        self.rebalance_began_at, self.expected = time.monotonic(), {}

    def on_partitions_assigned(self, assigned: object) -> None:
        self.rebalance_began_at, self.expected = None, {}
        self.seek()

    def seek(self) -> None:
        for partition in self._consumer.assignment():
            offset = self.stored.get(self.key(partition), 0)
            if self.expected.get(partition) != offset:
                self._consumer.seek(partition, offset)
                self.expected[partition] = offset

    def key(self, partition: Any) -> str:
        return offset_key(self.topic, partition.partition)

    def span(self, partition: Any, first: int, end: int, time: float) -> Span:
        start = min(first, self.expected.get(partition, first))
        self.expected[partition] = end
        return Span(self.key(partition), start, end, time)


class KafkaSource:
    """A `CheckpointedSource`. It connects on first use, so that it can start during an outage."""

    def __init__(self, settings: KafkaSettings, folder: DataFolder, started_at: float | None = None) -> None:
        self._settings, self._folder = settings, folder
        self._topic = Topic(settings)
        self._progress = Progress(self._topic, settings, folder, started_at)
        self._consumer: Any = None
        self._positions: _Positions
        # What was polled since the last commit.
        self._spans: list[Span] = []
        self._checked_at = 0.0
        self._is_out_of_range = False

    def connect(self) -> None:
        if self._consumer is not None:
            return
        topic, self._checked_at = self._topic.metadata(create=True), time.monotonic()
        stored = self._stored_offsets(topic)
        self._consumer = self._settings.connect(
            KafkaConsumer,
            group_id=consumer_group(self._folder, self._settings),
            enable_auto_commit=False,
            # Any other choice would skip expired messages without a word.
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            # A killed member's partitions lie idle for this long.
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
            # Leaves the broker time to answer a fetch that it holds back.
            request_timeout_ms=2 * WAIT_SECONDS * 1000,
            fetch_max_bytes=_MAX_FETCHED_BYTES,
            max_partition_fetch_bytes=_MAX_FETCHED_BYTES // 4,
            max_poll_records=_MESSAGES_AT_A_TIME,
            metrics_enabled=False,
        )
        self._positions = _Positions(self._consumer, topic)
        self._positions.stored = stored
        with self._leaving_on_error():
            self._consumer.subscribe([topic.name], listener=self._positions)
            # Otherwise the first assignment is made before the partitions are known, and is empty.
            self._consumer.partitions_for_topic(topic.name)

    def poll(self, max_bytes: int, timeout: float) -> list[Entry]:
        is_committed = not self._spans
        with self._leaving_on_error():
            self._check_topic()
            if is_committed and self._consumer is not None:
                # A repair or another consumer may have changed them.
                self._positions.stored = self._stored_offsets(self._positions.topic)
                self._positions.seek()
            self.connect()
            entries, spans = self._read(max_bytes, timeout)
        self._spans += spans
        if is_committed and spans and not entries:
            self.commit()
        return entries

    def checkpoint(self) -> Callable[[Manifest], None]:
        return partial(advance, spans=tuple(self._spans))

    def commit(self) -> None:
        if self._spans:
            manifest = read_manifest(self._folder)
            before = dict(manifest.offsets)
            advance(manifest, self._spans)
            # Usually the offsets were published with the rows.
            if manifest.offsets != before:
                with publishing(self._folder, time.time) as transaction:
                    advance(transaction.manifest, self._spans)
            self._spans = []
        if self._consumer is not None:
            try:
                self._consumer.commit(timeout_ms=WAIT_SECONDS * 1000)
            except KafkaError as error:
                raise self._settings.failure(error) from error

    def lag(self) -> int:
        """Expired messages are no lag, so this also records any gap."""
        return lag(*self._progress.reconciled(self._topic.metadata(create=True)))

    def close(self) -> None:
        self._leave()
        self._topic.close()

    def _check_topic(self) -> None:
        """kafka-python's poll gives the same nothing for a dead cluster, a deleted topic and an empty one."""
        is_due = self._is_out_of_range or time.monotonic() - self._checked_at > WAIT_SECONDS
        if self._consumer is not None and is_due:
            topic, self._checked_at = self._topic.metadata(create=True), time.monotonic()
            if topic != self._positions.topic:
                self._leave()

    def _stored_offsets(self, topic: Metadata) -> dict[str, int]:
        offsets = read_manifest(self._folder).offsets
        is_unplaced = any(offsets.get(offset_key(topic, number), -1) < 0 for number in topic.partitions)
        if is_unplaced or self._is_out_of_range:
            offsets = self._progress.reconciled(topic)[0].offsets
            self._is_out_of_range = False
        return offsets

    def _read(self, max_bytes: int, timeout: float) -> tuple[list[Entry], list[Span]]:
        entries: list[Entry] = []
        spans: list[Span] = []
        size, deadline = 0, time.monotonic() + timeout
        while size < max_bytes:
            fetched = self._fetch(0 if entries else max(0, deadline - time.monotonic()))
            if not fetched:
                break
            for partition, messages in fetched.items():
                stream, last = f"{partition.topic}/{partition.partition}", messages[-1]
                refuse_newer(messages)
                entries += [(stream, message.offset, message.value or b"") for message in messages]
                spans.append(
                    self._positions.span(
                        partition, messages[0].offset, last.offset + 1, last.timestamp / 1000
                    )
                )
                size += sum(max(1, message.serialized_value_size) for message in messages)
        return entries, spans + list(self._markers_passed())

    def _markers_passed(self) -> Iterator[Span]:
        """A transaction's marker takes an offset and is no message, so it would be lag for good."""
        for partition, expected in list(self._positions.expected.items()):
            position = self._consumer.position(partition, timeout_ms=0)
            if position is not None and position > expected:
                yield self._positions.span(partition, expected, position, 0)

    def _fetch(self, timeout: float) -> Any:
        """kafka-python completes a rebalance only within a poll, and may never resume one cut short."""
        give_up_at, positions = time.monotonic() + WAIT_SECONDS, self._positions
        try:
            fetched = self._consumer.poll(timeout_ms=timeout * 1000)
            while (
                not fetched and (began_at := positions.rebalance_began_at) and time.monotonic() < give_up_at
            ):
                if time.monotonic() - began_at > _MAX_REBALANCE_SECONDS:
                    raise KafkaTimeoutError
                fetched = self._consumer.poll(timeout_ms=500)
        except OffsetOutOfRangeError:
            # The first poll after a commit finds out why, and records the gap.
            self._is_out_of_range = True
            return {}
        return fetched

    @contextmanager
    def _leaving_on_error(self) -> Iterator[None]:
        """The client may have passed messages that were never handed over, and brokers may have moved."""
        try:
            yield
        except Exception as error:
            self._leave()
            if isinstance(error, KafkaError):
                raise self._settings.failure(error) from error
            raise

    def _leave(self) -> None:
        consumer, self._consumer = self._consumer, None
        close_client(consumer, autocommit=False, timeout_ms=1000)
