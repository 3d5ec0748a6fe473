"""Creates the topic, and reads how far a consumer group has come."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import (
    CoordinatorLoadInProgressError,
    CoordinatorNotAvailableError,
    KafkaError,
    NotCoordinatorError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)

from tapsplit_pipeline.log.kafka.settings import WAIT_SECONDS, KafkaSettings

# The most consumers that can share the work. Make the topic yourself for more.
PARTITIONS = 8
_MOST_COPIES = 3


class Topic:
    """Connects on first use. Each method may raise `LogUnavailable`."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._client: Any = None
        self._using = threading.RLock()

    def ensure(self) -> list[TopicPartition]:
        """Create the topic unless it exists, and list its partitions."""
        name = self._settings.topic
        with self._admin() as admin:
            # Looking first needs no right to create topics.
            with suppress(UnknownTopicOrPartitionError):
                return self._partitions(admin)
            brokers = len(admin.describe_cluster()["brokers"])
            with suppress(TopicAlreadyExistsError):
                admin.create_topics({name: _layout(brokers)})
            admin.wait_for_topics([name])
            return self._partitions(admin)

    def lag(self, group: str) -> int:
        """Count the messages that the group has yet to commit."""
        with self._admin() as admin:
            partitions = self._partitions(admin)
            committed = _committed(admin, group, partitions)
            first, end = (
                admin.list_partition_offsets(dict.fromkeys(partitions, edge))
                for edge in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
            )
        return sum(max(0, end[each].offset - max(first[each].offset, committed[each].offset)) for each in end)

    def close(self) -> None:
        with self._using:
            client, self._client = self._client, None
            if client is not None:
                client.close()

    def _partitions(self, admin: Any) -> list[TopicPartition]:
        [topic] = admin.describe_topics([self._settings.topic])
        if topic["error_code"]:
            raise for_code(topic["error_code"])()
        return [TopicPartition(topic["name"], each["partition_index"]) for each in topic["partitions"]]

    @contextmanager
    def _admin(self) -> Iterator[Any]:
        with self._using:
            self._client = self._client or self._settings.connect(KafkaAdminClient)
            try:
                yield self._client
            except KafkaError as error:
                # The client remembers a group's coordinator for good, even after it has moved.
                self.close()
                raise self._settings.failure(error) from error


def _layout(brokers: int) -> dict[str, Any]:
    copies = min(_MOST_COPIES, brokers)
    # Kafka acknowledges from memory, so that must be two machines' memory, or else be synced first.
    configs = {"min.insync.replicas": "2"} if copies > 2 else {"flush.messages": "1"}
    return {"num_partitions": PARTITIONS, "replication_factor": copies, "configs": configs}


def _committed(admin: Any, group: str, partitions: list[TopicPartition]) -> Any:
    """A new or restarted cluster takes a moment to find a coordinator, and the client does not retry."""
    deadline = time.monotonic() + 2 * WAIT_SECONDS
    while True:
        try:
            return admin.list_group_offsets({group: partitions})[group]
        except (CoordinatorNotAvailableError, CoordinatorLoadInProgressError, NotCoordinatorError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
