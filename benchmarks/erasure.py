"""Times `forget`, and what past erasures add to the cost of storing events.

python -m benchmarks.erasure [--rows 1000000 10000000] [--only flush|forget]
"""

import argparse
import json
import resource
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness import duration, print_table
from benchmarks.processes import in_a_fresh_process, run_command

PAST_ERASURES = 2_000_000
FLUSHES, BATCHES, EVENTS_PER_BATCH = 30, 500, 10


def flush_seconds(root, erasures, is_late):
    """The median CPU time of a consumer's turn. Late events are older than the erasures of other people."""
    import duckdb

    from tapsplit.api.warehouse import keep_in_step
    from tapsplit_pipeline.collector import Collector
    from tapsplit_pipeline.consumer import Consumer
    from tapsplit_pipeline.log.file_sink import FileSink
    from tapsplit_pipeline.log.file_source import FileSource
    from tapsplit_pipeline.warehouse.publisher import publishing
    from tapsplit_protocol.folder import DataFolder

    folder, now = DataFolder.open(root, create=True), time.time()
    tombstones = duckdb.sql(
        f"""SELECT if(i % 2, 'device_id', 'user_id') AS id_name, (hash(i) >> 1)::BIGINT AS id_key,
            i % 2 = 1 AS linked, make_timestamp({int(now - 3600)}::BIGINT * 1000000) AS until
        FROM range({erasures}) AS t(i)"""
    )
    if erasures:
        with publishing(folder, time.time) as transaction:
            transaction.append("forgotten", tombstones.to_arrow_table())
    keep_in_step(folder)
    at, spent = datetime.fromtimestamp(now - 7200 * is_late, UTC).isoformat(), []
    with FileSink(folder.log, fsync=False) as sink, Consumer(folder, FileSource(folder.log)) as consumer:
        collector = Collector(sink, time.time)
        for flush in range(FLUSHES):
            for user in range(flush * BATCHES, (flush + 1) * BATCHES):
                event = {"type": "metric", "name": "view", "time": at}
                events = [event | {"id": f"{user}-{number}"} for number in range(EVENTS_PER_BATCH)]
                ids = {"user_id": f"user-{user}", "device_id": f"device-{user}"}
                collector.collect(json.dumps({"ids": ids, "events": events}).encode())
            started = time.process_time()
            assert consumer.step() == BATCHES
            keep_in_step(folder)
            spent.append(time.process_time() - started)
    return median(spent)


def time_flushes():
    cases = {"none": (0, False), f"{PAST_ERASURES:,}": (PAST_ERASURES, False)}
    cases[f"{PAST_ERASURES:,}, all later than the events"] = PAST_ERASURES, True
    rows = []
    for name, case in cases.items():
        with TemporaryDirectory() as scratch:
            rows.append([name, duration(in_a_fresh_process(flush_seconds, Path(scratch, "store"), *case))])
    print_table(["erased ids", f"CPU to store {BATCHES * EVENTS_PER_BATCH:,} events"], rows)


def write_events(rows, folder):
    """Each user has a device, and five events of which one is signed out."""
    import duckdb

    duckdb.execute(
        f"""SET enable_progress_bar = false;
        COPY (
            SELECT 'view' AS name, TIMESTAMP '{datetime.now(UTC):%F}' - to_milliseconds(200 * i) AS time,
                if(i < {rows // 5}, NULL, 'user-' || i % {rows // 5}) AS user_id,
                'device-' || i % {rows // 5} AS device_id
            FROM range({rows}) AS t(i)
        ) TO '{folder / "events.parquet"}'"""
    )


def commands_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_forget(rows):
    cells = []
    with TemporaryDirectory() as scratch:
        in_a_fresh_process(write_events, rows, folder := Path(scratch))
        run_command(["import", "events", "events.parquet", "--data", "store"], folder)
        for people in (1, 100_000):
            store = shutil.copytree(folder / "store", folder / str(people))
            (folder / "people.csv").write_text("user_id\n" + "".join(f"user-{n}\n" for n in range(people)))
            started = commands_cpu_seconds()
            wall, memory = run_command(["forget", "--file", "people.csv", "--json", "--data", store], folder)
            cells += [wall, duration(commands_cpu_seconds() - started), memory]
            assert json.loads((folder / "printed").read_text())["rows"]["events"] == 5 * people
    return [f"{rows:,}", *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000], help="At least 500,000.")
    parser.add_argument("--only", choices=["flush", "forget"])
    options = parser.parse_args()
    if options.only != "forget":
        time_flushes()
    if options.only != "flush":
        header = ["events", "1 person", "CPU", "memory", "100,000 people", "CPU", "memory"]
        print_table(header, [time_forget(rows) for rows in options.rows])
