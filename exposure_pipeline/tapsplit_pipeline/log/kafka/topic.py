"""Creates a topic, and asks Kafka about it."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, OffsetSpec
from kafka.errors import (
    CoordinatorLoadInProgressError,
    CoordinatorNotAvailableError,
    InvalidReplicationFactorError,
    KafkaError,
    NotCoordinatorError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)

from tapsplit_pipeline.log.kafka.safety import MAX_REPLICAS, safe_configs, safety_faults
from tapsplit_pipeline.log.kafka.settings import WAIT_SECONDS, KafkaSettings, close_client
from tapsplit_protocol.records import LogUnavailable

# The most consumers that can share the work. Make the topic yourself for more.
PARTITIONS = 8


@dataclass(frozen=True)
class Metadata:
    name: str
    # A topic that is deleted and made again gets a new id. Brokers before 2.8 give none.
    id: str
    partitions: list[int]
    # The fewest that any partition has.
    replicas: int


class Topic:
    """The events' topic, or another by `name`. Connects on first use, and may raise `LogUnavailable`."""

    def __init__(
        self,
        settings: KafkaSettings,
        name: str | None = None,
        configs: Mapping[str, str] | None = None,
        partitions: int = PARTITIONS,
    ) -> None:
        self.name = name or settings.topic
        self._settings, self._configs, self._partitions = settings, dict(configs or {}), partitions
        self._client: Any = None
        self._using = threading.RLock()

    def ensure(self) -> list[TopicPartition]:
        """Create the topic unless it exists, and list its partitions."""
        return [TopicPartition(self.name, number) for number in self.metadata(create=True).partitions]

    def exists(self) -> bool:
        with self._admin() as admin:
            [topic] = admin.describe_topics([self.name])
        return bool(topic["error_code"] != UnknownTopicOrPartitionError.errno)

    def metadata(self, *, create: bool = False) -> Metadata:
        with self._admin() as admin:
            [topic] = admin.describe_topics([self.name])
            # Looking first needs no right to create topics.
            if create and topic["error_code"] == UnknownTopicOrPartitionError.errno:
                self._create(admin)
                [topic] = admin.describe_topics([self.name])
            if topic["error_code"]:
                raise for_code(topic["error_code"])()
        return Metadata(
            self.name,
            str(topic.get("topic_id") or ""),
            sorted(each["partition_index"] for each in topic["partitions"]),
            min(len(each["replica_nodes"]) for each in topic["partitions"]),
        )

    def configs(self) -> dict[str, str]:
        """The settings in force, defaults included. It is empty without the right to describe them."""
        with self._admin() as admin:
            return _configs(admin, "topic", self.name)

    def safety_faults(self) -> list[str]:
        """How the topic could lose or refuse messages, each as a sentence with its remedy."""
        with self._admin() as admin:
            brokers = len(admin.describe_cluster()["brokers"])
        policy = self._configs.get("cleanup.policy", "delete")
        return safety_faults(self.configs(), self.metadata().replicas, brokers, policy)

    def edges(self, partitions: list[int]) -> dict[int, tuple[int, int]]:
        """For each partition, the offset of its oldest message and the offset that its next will get."""
        first, end = (
            self._list_offsets(dict.fromkeys(partitions, edge))
            for edge in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
        )
        return {number: (first[number].offset, end[number].offset) for number in partitions}

    def first_since(self, times: Mapping[int, float]) -> dict[int, tuple[int, float]]:
        """The offset and time of each partition's first message at or after its time, if it has one."""
        found = self._list_offsets({number: max(0, int(1000 * at)) for number, at in times.items()})
        return {
            number: (each.offset, each.timestamp / 1000) for number, each in found.items() if each.offset >= 0
        }

    def sizes(self, partitions: list[int]) -> dict[int, int]:
        """Each partition's bytes on disk. It is empty without the right to describe the cluster."""
        sizes: dict[int, int] = {}
        with self._admin() as admin:
            brokers = admin.describe_log_dirs({self.name: partitions})
        for topic in (topic for broker in brokers for disk in broker["log_dirs"] for topic in disk["topics"]):
            for each in topic["partitions"]:
                number = each["partition_index"]
                sizes[number] = max(sizes.get(number, 0), each["partition_size"])
        return sizes

    def committed(self, group: str, partitions: list[int]) -> dict[int, int]:
        """The offsets that a group has committed, for the partitions that have one."""
        with self._admin() as admin:
            found = _committed(admin, group, [TopicPartition(self.name, number) for number in partitions])
        return {each.partition: at.offset for each, at in found.items() if at.offset >= 0}

    def close(self) -> None:
        with self._using:
            client, self._client = self._client, None
            close_client(client)

    def _create(self, admin: Any) -> None:
        """Asks for the most replicas first, since Kafka also places them on brokers that are down."""
        least = _expected_replicas(admin)
        for replicas in range(MAX_REPLICAS, least - 1, -1):
            layout = {
                "num_partitions": self._partitions,
                "replication_factor": replicas,
                "configs": safe_configs(replicas) | self._configs,
            }
            try:
                # Another process may be making it too.
                with suppress(TopicAlreadyExistsError):
                    admin.create_topics({self.name: layout})
            except InvalidReplicationFactorError:
                continue
            admin.wait_for_topics([self.name])
            return
        raise LogUnavailable(
            f"Kafka at {self._settings.servers} is set up for {least} replicas, and has fewer brokers yet. "
            f"The topic {self.name} will be made once they have joined."
        )

    def _list_offsets(self, specs: Mapping[int, int]) -> dict[int, Any]:
        with self._admin() as admin:
            found = admin.list_partition_offsets(
                {TopicPartition(self.name, number): spec for number, spec in specs.items()},
                timeout_ms=WAIT_SECONDS * 1000,
            )
        return {partition.partition: each for partition, each in found.items()}

    @contextmanager
    def _admin(self) -> Iterator[Any]:
        with self._using:
            self._client = self._client or self._settings.connect(KafkaAdminClient)
            try:
                yield self._client
            except KafkaError as error:
                # The client remembers a group's coordinator for good, even after it has moved.
                self.close()
                raise self._settings.failure(error, self.name) from error


def _configs(admin: Any, kind: str, name: str) -> dict[str, str]:
    found = admin.describe_configs([ConfigResource(kind.upper(), name)], config_filter="all")
    return {key: each["value"] for key, each in found[kind][name].items()}


def _expected_replicas(admin: Any) -> int:
    """A new cluster does not know brokers that have yet to start, but its settings say how many it needs."""
    [broker, *_] = admin.describe_cluster()["brokers"]
    configs = _configs(admin, "broker", str(broker["broker_id"]))
    factors = ("default.replication.factor", "offsets.topic.replication.factor")
    return min(MAX_REPLICAS, max(int(configs.get(name) or 1) for name in factors))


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
