"""Keeps a copy of the erasure log in Kafka, so that a store that reads the events again also reads this."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kafka import KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError

from tapsplit_pipeline.erasure_log import LogFile, Records, digest_of, is_record
from tapsplit_pipeline.log.kafka.settings import WAIT_SECONDS, KafkaSettings
from tapsplit_pipeline.log.kafka.topic import Topic
from tapsplit_protocol.atomic_write import write_durably
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import LogUnavailable

# Each record is its own key, so compaction drops only repeats.
_CONFIGS = {"cleanup.policy": "compact", "retention.ms": "-1", "retention.bytes": "-1"}
_CHECK_SECONDS = 30


class ErasureTopic:
    """Connects on first use, and may raise `LogUnavailable`."""

    def __init__(self, folder: DataFolder, settings: KafkaSettings) -> None:
        self.name = f"{settings.topic}-erasures"
        self._folder, self._settings = folder, settings
        self._topic = Topic(settings, self.name, _CONFIGS, partitions=1)
        self._consumer: Any = None
        self._topic_id, self._checked_at = "", 0.0
        self._in_kafka: set[bytes] = set()
        self._sent_size: int | None = None

    def exchange(self) -> None:
        """Returns once the topic and the store's log each have the other's records."""
        try:
            self._check_topic()
            received = self._poll(0) if self._consumer else self._read_from_start()
            size = _size_of_log(self._folder)
            if received or size != self._sent_size:
                log = LogFile(self._folder.erasure_log)
                log.complete(received)
                self._in_kafka |= received.keys()
                self._send({key: each for key, each in log.records.items() if key not in self._in_kafka})
                write_durably(self._folder.erasures_sent, b"%d\n" % size)
                self._sent_size = size
        except BaseException as error:
            # The next call starts afresh, so nothing that was polled is lost.
            self.close()
            if isinstance(error, KafkaError):
                raise self._settings.failure(error, self.name) from error
            raise

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        self._in_kafka, self._sent_size = set(), None
        if consumer is not None:
            with suppress(KafkaError):
                consumer.close(autocommit=False, timeout_ms=1000)
        self._topic.close()

    def _check_topic(self) -> None:
        """A topic that was deleted is made and filled again."""
        if self._consumer is None or time.monotonic() - self._checked_at > _CHECK_SECONDS:
            topic_id = self._topic.metadata(create=True).id
            if self._consumer and topic_id != self._topic_id:
                self.close()
            self._topic_id, self._checked_at = topic_id, time.monotonic()

    def _read_from_start(self) -> Records:
        partitions, configs = self._topic.ensure(), self._topic.configs()
        expires = any(configs.get(name, "-1") != "-1" for name in ("retention.ms", "retention.bytes"))
        if expires and "delete" in configs.get("cleanup.policy", ""):
            raise LogUnavailable(
                f"Kafka's topic {self.name} expires its records. Set cleanup.policy=compact."
            )
        # It reads every partition itself, and must not join the group that shares out the events.
        options = {name: value for name, value in self._settings.options.items() if name != "group_id"}
        self._consumer = replace(self._settings, options=options).connect(
            KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        self._consumer.assign(partitions)
        self._consumer.seek_to_beginning()
        ends = self._topic.edges([each.partition for each in partitions])
        received, deadline = Records(), time.monotonic() + 2 * WAIT_SECONDS
        while any(self._position(each) < ends[each.partition][1] for each in partitions):
            if some := self._poll(200):
                received |= some
                deadline = time.monotonic() + 2 * WAIT_SECONDS
            elif time.monotonic() > deadline:
                raise KafkaTimeoutError
        return received

    def _position(self, partition: object) -> int:
        return self._consumer.position(partition, timeout_ms=WAIT_SECONDS * 1000) or 0

    def _poll(self, timeout_ms: int) -> Records:
        values = (each.value for some in self._consumer.poll(timeout_ms=timeout_ms).values() for each in some)
        return {digest_of(value): value for value in values if value and is_record(value)}

    def _send(self, records: Records) -> None:
        if not records:
            return
        producer = self._settings.connect(
            KafkaProducer,
            acks="all",
            enable_idempotence=False,
            delivery_timeout_ms=4 * WAIT_SECONDS * 1000,
            max_block_ms=WAIT_SECONDS * 1000,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        try:
            for key, payload in records.items():
                producer.send(self.name, payload, key).get(4 * WAIT_SECONDS)
                self._in_kafka.add(key)
        finally:
            with suppress(KafkaError):
                producer.close(timeout=WAIT_SECONDS)


def _size_of_log(folder: DataFolder) -> int:
    return folder.erasure_log.stat().st_size if folder.erasure_log.exists() else 0


def is_in_kafka(folder: DataFolder) -> bool:
    """Whether a consumer has sent the whole log."""
    with suppress(FileNotFoundError, ValueError):
        return int(folder.erasures_sent.read_bytes()) == _size_of_log(folder)
    return False
