"""Real Kafka brokers, started by the script that people use."""

import os
import subprocess
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress

import msgspec
import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

from tapsplit_pipeline.consumer import Consumer
from tapsplit_pipeline.log.kafka.settings import KafkaSettings
from tapsplit_pipeline.log.kafka.sink import KafkaSink
from tapsplit_pipeline.log.kafka.source import KafkaSource
from tapsplit_pipeline.log.kafka.topic import Topic
from tapsplit_pipeline.log.record_buffer import encode_record
from tapsplit_protocol.records import BatchRecord, LogRecord, LogUnavailable, RecordGroup
from tests.support.needs import ROOT, program
from tests.support.pipeline import NOW, batch, metric, seconds
from tests.support.waiting import free_port, listening, wait_until

SCRIPT = ROOT / "scripts" / "kafka.sh"


class Broker:
    def __init__(self, folder, properties=""):
        program("java")
        program("mvn")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.properties = folder, properties
        self.port, self.controller_port = free_port(), free_port()
        self.servers = f"127.0.0.1:{self.port}"
        self.process, self.env = None, {}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self, *, wait=True):
        with (self.folder / "output.txt").open("ab") as output:
            self.process = subprocess.Popen(
                [SCRIPT, str(self.port), self.folder, str(self.controller_port)],
                stdout=output,
                stderr=output,
                env={**os.environ, **self.env, "KAFKA_PROPERTIES": self.properties},
            )
        return self.wait() if wait else self

    def wait(self):
        try:
            wait_until(self._is_up, "the broker to listen", seconds=280)
        except BaseException:
            self.kill()
            raise
        return self

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "output.txt").read_text()
        return listening(self.port)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait()


class Cluster:
    """Brokers that are each a controller too, so a cluster of three works while any one is down."""

    def __init__(self, folder, properties="", size=3):
        self.brokers = {node: Broker(folder / str(node), properties) for node in range(1, size + 1)}
        self.servers = ",".join(broker.servers for broker in self.brokers.values())
        voters = ",".join(f"{node}@127.0.0.1:{each.controller_port}" for node, each in self.brokers.items())
        for node, broker in self.brokers.items():
            broker.env = {"KAFKA_NODE": str(node), "KAFKA_VOTERS": voters}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    def start(self, nodes=None):
        """Starts those of `nodes`, or of all, that are not running."""
        chosen = [self.brokers[node] for node in nodes or self.brokers]
        for broker in chosen:
            if not broker.process or broker.process.poll() is not None:
                broker.start(wait=False)
        for broker in chosen:
            broker.wait()
        return self

    def kill(self):
        for broker in self.brokers.values():
            if broker.process:
                broker.kill()

    def leader(self, topic, partition=0):
        """The `Broker` that leads a partition, once it has one."""

        def find():
            return self.brokers.get(self._partitions(topic).get(partition, {}).get("leader_id"))

        return wait_until(find, "a leader")

    def kill_leader(self, topic, partition=0):
        """Returns the broker, which `start` brings back."""
        leader = self.leader(topic, partition)
        leader.kill()
        return leader

    def wait_until_in_sync(self, topic):
        def is_in_sync():
            partitions = self._partitions(topic).values()
            return partitions and all(
                len(each["isr_nodes"]) == len(each["replica_nodes"]) for each in partitions
            )

        wait_until(is_in_sync, "every replica to be in sync", seconds=240)

    def _partitions(self, topic):
        with (
            suppress(KafkaError, LogUnavailable),
            closing(KafkaSettings(self.servers).connect(KafkaAdminClient)) as admin,
        ):
            [found] = admin.describe_topics([topic])
            return {each["partition_index"]: each for each in found["partitions"]}
        return {}


@pytest.fixture(scope="session")
def kafka_broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


def unique_topic():
    return f"test-{uuid.uuid4().hex}"


def admin_client(settings):
    return closing(KafkaAdminClient(bootstrap_servers=settings.servers))


def make_topic(settings, configs=None):
    with closing(Topic(settings, configs=configs)) as topic:
        topic.ensure()


def delete_topic(settings):
    with admin_client(settings) as admin:
        admin.delete_topics([settings.topic])
        wait_until(lambda: settings.topic not in admin.list_topics(), "the topic to go")


def record(events=1):
    return BatchRecord(seconds(NOW), batch(*(metric() for _ in range(events))))


def produce(settings, values, **where):
    make_topic(settings)
    with KafkaProducer(bootstrap_servers=settings.servers) as producer:
        for sent in [producer.send(settings.topic, value, b"u1", **where) for value in values]:
            sent.get(60)


def produce_events(settings, count, *, partition=0, age=0, **options):
    """One event a message, written `age` seconds ago."""
    now = time.time() - age
    values = [encode_record(BatchRecord(now, batch(metric()))) for _ in range(count)]
    produce(settings, values, partition=partition, timestamp_ms=int(1000 * now), **options)


def expire(settings, before, partition=0):
    """Moves a partition's first offset, as retention does."""
    with admin_client(settings) as admin:
        admin.delete_records({TopicPartition(settings.topic, partition): before})


def drain(folder, settings):
    with Consumer(folder, KafkaSource(settings, folder)) as consumer:
        return consumer.drain()


@contextmanager
def running(folder, source):
    stop = threading.Event()
    with Consumer(folder, source) as consumer:
        thread = threading.Thread(target=consumer.run, args=(stop,))
        thread.start()
        try:
            yield
            assert thread.is_alive()
        finally:
            stop.set()
            thread.join()


def working_sink(settings, spool):
    sink = KafkaSink(settings, spool)
    wait_until(lambda: sink.fault is None, "the sink to reach Kafka")
    return sink


def read_records(source, count):
    """Poll until at least `count` records have come, and return them decoded."""
    records = []

    def read_more():
        for _, _, payload in _poll_patiently(source):
            record = msgspec.msgpack.decode(payload, type=LogRecord | RecordGroup)
            members = record.records if isinstance(record, RecordGroup) else [payload]
            records.extend(msgspec.msgpack.decode(member, type=LogRecord) for member in members)
        return len(records) >= count

    wait_until(read_more, f"{count} records")
    return records


def _poll_patiently(source):
    """A source may fail at any time, as when a loaded broker is slow, and then carries on."""
    with suppress(LogUnavailable):
        return source.poll(2**20, 0.2)
    return []
