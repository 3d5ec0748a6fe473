"""The data path without HTTP: collector, file log, consumer, compaction, and what rows cost on disk."""

import argparse
import random
import resource
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from benchmarks.harness import duration, median_seconds, print_table
from benchmarks.processes import in_a_fresh_process
from tapsplit_pipeline.collector import Collector
from tapsplit_pipeline.consumer import Consumer
from tapsplit_pipeline.log.file_sink import FileSink
from tapsplit_pipeline.log.file_source import FileSource
from tapsplit_pipeline.warehouse.reading import connect
from tapsplit_pipeline.warehouse.statistics import statistics
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import FetchRecord, IndexEntry, IndexRecord

EXPERIMENTS = 200
PHONES = 200_000


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
    peak_megabytes: float = 0

    def add(self, work: Callable[[], object]) -> None:
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        self.seconds += time.perf_counter() - wall
        self.cpu_seconds += time.process_time() - cpu
        self.peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def phone(number: int, rng: random.Random) -> tuple[dict, dict]:
    ids = {
        "user_id": f"user-{number}",
        "device_id": uuid.uuid5(uuid.NAMESPACE_OID, str(number)).hex,
        "session_id": rng.randbytes(16).hex(),
    }
    attributes = {
        "platform": ("ios", "android")[number % 2],
        "os_version": f"{14 + number % 5}.{number % 3}",
        "app_version": f"4.{number % 11}",
        "device_type": "tablet" if number % 13 == 0 else "phone",
        "country": ("DE", "US", "BR", "IN", "JP", "FR", "NG")[number % 7],
    }
    return ids, attributes


def batches(events: int, size: int, rng: random.Random) -> Iterator[bytes]:
    """A tenth are exposures, and a fifth have a value and properties."""
    for _ in range(events // size):
        (ids, attributes), now, listed = phone(rng.randrange(PHONES), rng), time.time(), []
        for place in range(size):
            moment = datetime.fromtimestamp(round(now - rng.random() * 600, 3), UTC)
            event = {"id": rng.randbytes(16).hex(), "time": moment, "session_id": ids["session_id"]}
            if place % 10 == 0:
                key = f"test-{rng.randrange(EXPERIMENTS)}"
                event |= {"type": "exposure", "experiment": key, "variant": "control", "revision": 1}
            elif place % 10 < 3:
                details = {"value": rng.randrange(9999) / 100, "properties": {"sku": rng.randrange(500)}}
                event |= {"type": "metric", "name": "purchase", **details}
            else:
                event |= {"type": "metric", "name": "pageview"}
            listed.append(event)
        sent = {"sent_at": datetime.now(UTC), "ids": ids, "attributes": attributes, "events": listed}
        yield msgspec.json.encode(sent)


def collect(folder: DataFolder, events: int, size: int) -> Cost:
    """Without fsync, whose cost is the disk's and is shared between requests."""
    cost = Cost()
    with FileSink(folder.log, fsync=False) as sink:
        collector = Collector(sink)
        for body in batches(events, size, random.Random(1)):
            cost.add(lambda body=body: collector.collect(body))
    return cost


def note(folder: DataFolder, fetches: int) -> Cost:
    """Each phone is in half of the experiments, and comes back with the same outcomes."""
    cost, rng = Cost(), random.Random(1)
    outcomes = np.frombuffer(b"..01", np.uint8)[
        np.random.default_rng(1).integers(4, size=(PHONES, EXPERIMENTS), dtype="u1")
    ]
    entries = [IndexEntry(f"test-{n}", 1, "user_id", ("control", "new")) for n in range(EXPERIMENTS)]
    with FileSink(folder.log, fsync=False) as sink:
        sink.enqueue(IndexRecord(1, entries))
        for _ in range(fetches // 1000):
            numbers = [rng.randrange(PHONES) for _ in range(1000)]
            records = [
                FetchRecord(time.time(), 1, *phone(n, rng), outcomes[n].tobytes().decode()) for n in numbers
            ]
            cost.add(lambda records=records: list(map(sink.enqueue, records)))
            cost.add(sink.flush)
    return cost


def consume(folder: DataFolder) -> tuple[Cost, Cost]:
    storing, compacting = Cost(), Cost()
    with Consumer(folder, FileSource(folder.log)) as consumer:
        consumer.warm_up()
        storing.add(consumer.catch_up)
        compacting.add(consumer.maintain)
    return storing, compacting


def speed_row(work: str, rows: int, cost: Cost, with_memory: bool = True) -> list[str]:
    memory = f"{cost.peak_megabytes:.0f} MB" if with_memory else ""
    return [work, f"{rows:,}", f"{rows / cost.seconds:,.0f}", duration(cost.cpu_seconds / rows), memory]


def disk_row(kind: str, folder: DataFolder, rows: int, logged: int) -> list[str]:
    keys = sum(path.stat().st_size for path in folder.parquet.glob("*.keys"))
    return [kind, *(f"{size / rows:.0f}" for size in (logged, statistics(folder).bytes, keys))]


def query_row(what: str, folder: DataFolder, query: str) -> list[str]:
    def run() -> None:
        with connect(folder) as connection:
            connection.sql(query).fetchall()

    return [what, str(statistics(folder).files), duration(median_seconds(run, 3))]


def trickle(folder: DataFolder, flushes: int) -> None:
    with FileSink(folder.log, fsync=False) as sink, Consumer(folder, FileSource(folder.log)) as consumer:
        for body in batches(10 * flushes, 10, random.Random(1)):
            Collector(sink).collect(body)
            consumer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--flushes", type=int, default=100)
    options = parser.parse_args()
    speeds, disk, queries = [], [], []
    with TemporaryDirectory() as scratch:
        for kind, rows, write in (
            ("Event, in batches of 100", options.events, (collect, 100)),
            ("Event, in batches of 10", options.events // 4, (collect, 10)),
            (f"Fetch of {EXPERIMENTS} experiments", options.events // 4, (note,)),
        ):
            folder = DataFolder.open(Path(scratch, str(len(disk))), create=True)
            logging = in_a_fresh_process(write[0], folder, rows, *write[1:])
            logged = statistics(folder).backlog_bytes
            storing, compacting = in_a_fresh_process(consume, folder)
            assert sum(statistics(folder).rows.values()) == rows
            speeds += [
                speed_row(f"{kind}: into the log", rows, logging, False),
                speed_row(f"{kind}: consumer", rows, storing),
            ]
            if not disk:
                speeds.append(speed_row(f"{kind}: compaction", rows, compacting))
            disk.append(disk_row(kind, folder, rows, logged))
        one = "SELECT count(DISTINCT (unit_key, variant)) FROM assignment_log WHERE experiment = 'test-150'"
        queries.append(query_row(f"One experiment's units, from {rows:,} fetches", folder, one))

        folder, names = (
            DataFolder.open(Path(scratch, "trickle"), create=True),
            "SELECT name, count(*) FROM events GROUP BY 1",
        )
        trickle(folder, options.flushes)
        queries.append(
            query_row(f"Events after {options.flushes} flushes, compaction held off", folder, names)
        )
        consume(folder)
        queries.append(query_row("The same, compacted", folder, names))
    print_table(["Work", "Rows", "Rows a second", "CPU a row", "Peak memory"], speeds)
    print_table(["Bytes on disk for each", "In the log", "In Parquet", "To drop repeats"], disk)
    print_table(["Connect and query", "Files", "Time"], queries)


if __name__ == "__main__":
    main()
