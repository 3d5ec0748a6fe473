"""Kills parts of the pipeline under load, then checks that each acknowledged event is stored exactly once.

For a long run:  python -m tests.faults.storm --log kafka --events 1000000 --kills 50
Add --brokers 3 for a cluster, in which the leader of a partition is killed.
"""

import argparse
import os
import random
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from tapsplit.server.monitoring.roster import Roster
from tapsplit.server.monitoring.status import store_status
from tapsplit_pipeline.log.kafka.settings import KafkaSettings
from tapsplit_pipeline.log.kafka.topic import PARTITIONS
from tapsplit_pipeline.warehouse.manifest import read_manifest
from tapsplit_pipeline.warehouse.statistics import statistics
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import KAFKA_TOPIC
from tests.faults.disk import Disk
from tests.faults.phones import BATCH, Phones
from tests.support.kafka import Cluster
from tests.support.pipeline import rows
from tests.support.server import Command, Server
from tests.support.waiting import wait_until

# So that a killed consumer is missed after 2 s, and not 10.
QUICK_GROUP = ["--kafka-option", "session_timeout_ms=2000", "--kafka-option", "heartbeat_interval_ms=300"]
STORED_BATCHES = """
    SELECT split_part(event_id, '-', 1)::INTEGER, count(*), count(DISTINCT event_id)
    FROM (SELECT event_id FROM events UNION ALL SELECT event_id FROM exposures) GROUP BY ALL
"""


class Storm:
    def __init__(self, path, opened, log, seed, megabytes, brokers=1):
        self.chance, self.faults = random.Random(seed), Counter()
        self.disk = opened.enter_context(Disk(path / "disk", megabytes))
        self.folder = DataFolder.open(self.disk.path / "store", create=True)
        self.kills = [self.kill_server, self.kill_main_process, self.kill_worker, self.kill_consumer]
        self.others, self.consumers, options = [self.fill_disk], [], []
        if log == "kafka":
            properties = "group.min.session.timeout.ms=1000"
            self.cluster = opened.enter_context(Cluster(path / "kafka", properties, brokers))
            self.kills.append(self.kill_leader if brokers > 1 else self.kill_broker)
            self.others.append(self.rebalance)
            kafka = ["--kafka", self.cluster.servers]
            options = [*kafka, "--no-consumer"]
            consume = ["consume", "--data", self.folder.root, *kafka, *QUICK_GROUP]
            self.consumers = [opened.enter_context(Command(*consume)) for _ in range(2)]
        self.server = opened.enter_context(Server(self.folder.root, "--workers", 2, *options))
        self.phones = Phones(self.server, seed)

    def run(self, events, kills):
        """Deals every kind of fault in shuffled rounds, with a share of the events before each."""
        rounds = -(-kills // len(self.kills))
        faults = [fault for _ in range(rounds) for fault in self._shuffled(self.kills + self.others)]
        with self.phones:
            for done, fault in enumerate(faults, 1):
                self._await_progress(events * done // len(faults) // BATCH)
                time.sleep(self.chance.random() / 2)
                fault()
                self.faults[fault.__name__] += 1
            self._await_progress(0)
        self._await(self._has_caught_up, "the consumers to catch up")

    def kill_server(self):
        self.server.kill()
        self.server.start()

    def kill_main_process(self):
        self.server.process.kill()
        self.server.process.wait()
        self.server.start()

    def kill_worker(self):
        self._await(lambda: self._kill_one([each.pid for each in self._roster().workers()]), "a worker")

    def kill_consumer(self):
        if self.consumers:
            self.chance.choice(self.consumers).kill()
        else:
            self._await(lambda: self._kill_one([self._roster().server().consumer_pid]), "the consumer")

    def kill_broker(self):
        self.cluster.kill()
        self.cluster.start()

    def kill_leader(self):
        """Events must be acknowledged and stored again before the dead broker returns."""
        self.cluster.wait_until_in_sync(KAFKA_TOPIC)
        self.cluster.kill_leader(KAFKA_TOPIC, self.chance.randrange(PARTITIONS))
        self._await_progress(len(self.phones.acknowledged) + 50)
        self.cluster.start()

    def rebalance(self):
        self.chance.choice(self.consumers).stop()

    def fill_disk(self):
        """Until the file log has refused a batch, or Kafka has taken one that cannot be stored."""
        answers, before, ends = self.phones.answers, self.phones.answers.copy(), time.monotonic() + 2
        sign = 202 if self.consumers else 503
        with self.disk.full([each.process.pid for each in (self.server, *self.consumers)]) as fill:
            wait_until(
                lambda: fill() or (answers[sign] > before[sign] and time.monotonic() > ends), "a full disk"
            )

    def outcome(self):
        stored = {number: (count, distinct) for number, count, distinct in rows(self.folder, STORED_BATCHES)}
        acknowledged = self.phones.acknowledged
        return {
            "acknowledged": len(acknowledged) * BATCH,
            "lost": sum(BATCH - stored.get(number, (0, 0))[1] for number in acknowledged),
            "doubled": sum(count - distinct for count, distinct in stored.values()),
            "never sent": len(stored.keys() - self.phones.sent),
            "rejects": statistics(self.folder).rows["rejects"],
            "losses recorded": len(read_manifest(self.folder).losses),
            "repeats dropped": statistics(self.folder).duplicates,
            "answers": dict(self.phones.answers),
            "faults": dict(self.faults),
        }

    def _shuffled(self, faults):
        return self.chance.sample(faults, len(faults))

    def _roster(self):
        [roster] = Roster.running(self.folder)
        return roster

    def _kill_one(self, pids):
        """Only the server's own children, since an ended one's id may be someone else's by now."""
        for pid in self._shuffled([pid for pid in pids if pid]):
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == self.server.process.pid:
                    os.kill(pid, signal.SIGKILL)
                    return True
        return False

    def _await_progress(self, batches):
        """Both ends must have recovered, so that the next fault strikes a pipeline at work."""
        acknowledged, stored = self.phones.acknowledged, statistics(self.folder).added["events"]
        batches = max(batches, len(acknowledged) + 5)
        self._await(lambda: len(acknowledged) >= batches, "more events to be acknowledged")
        self._await(lambda: statistics(self.folder).added["events"] > stored, "more events to be stored")

    def _has_caught_up(self):
        if not self.consumers:
            return store_status(self.folder).warehouse.backlog_bytes == 0
        # The server measures the lag every two seconds, so a zero may date from before the last batch.
        with suppress(TapsplitError):
            return store_status(self.folder, KafkaSettings(self.cluster.servers)).kafka_lag == 0

    def _await(self, condition, what):
        """Meanwhile, starts again whatever has ended, as systemd would."""

        def revive_and_check():
            for command in (self.server, *self.consumers):
                if command.process.poll() is not None:
                    self.faults["restarts"] += 1
                    command.start()
            return condition()

        wait_until(revive_and_check, what, seconds=240)


def weather(path, log, *, events, kills, seed, brokers=1, only=None):
    """`only` names the faults to deal, if not all."""
    with ExitStack() as opened:
        storm = Storm(path, opened, log, seed, megabytes=256 + events // 500, brokers=brokers)
        if only:
            storm.kills, storm.others = [getattr(storm, name) for name in only], []
        try:
            storm.run(events, kills)
        finally:
            for number, command in enumerate((storm.server, *storm.consumers)):
                (path / f"output-{number}.txt").write_text(command.output())
        return storm.outcome()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", choices=["files", "kafka"], required=True)
    parser.add_argument("--brokers", type=int, choices=[1, 3], default=1)
    for name, default in (("events", 1_000_000), ("kills", 50), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        outcome = weather(Path(scratch), **vars(parser.parse_args()))
    for name, value in outcome.items():
        print(f"{name}: {value}")
    raise SystemExit(any(outcome[name] for name in ("lost", "doubled", "never sent", "rejects")))
