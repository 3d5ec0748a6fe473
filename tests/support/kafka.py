"""A real Kafka broker, started by the script that people use."""

import os
import subprocess
import uuid
from contextlib import suppress

import msgspec
import pytest

from tapsplit_pipeline.log.kafka.sink import KafkaSink
from tapsplit_protocol.records import LogRecord, LogUnavailable, RecordGroup
from tests.support.needs import ROOT, program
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
        self.process = None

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
                env={**os.environ, "KAFKA_PROPERTIES": self.properties},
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


@pytest.fixture(scope="session")
def kafka_broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


def unique_topic():
    return f"test-{uuid.uuid4().hex}"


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
