"""The data path in one process: collector, file log, consumer and warehouse."""

import json
from datetime import UTC, datetime
from itertools import count

import pytest

from tapsplit_pipeline.collector import Collector
from tapsplit_pipeline.consumer import Consumer
from tapsplit_pipeline.log.file_sink import FileSink
from tapsplit_pipeline.log.file_source import FileSource
from tapsplit_pipeline.warehouse.reading import connect
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import FetchRecord, IndexEntry, IndexRecord

NOW = "2027-01-01T10:05:00Z"
_numbers = count()


def seconds(time):
    return datetime.fromisoformat(time).timestamp()


def at(time):
    """A time as the tables give it."""
    return datetime.fromisoformat(time).astimezone(UTC).replace(tzinfo=None)


def metric(name="purchase", time="2027-01-01T10:00:00Z", **fields):
    return {"id": f"e{next(_numbers)}", "type": "metric", "time": time, "name": name, **fields}


def exposure(experiment="feed", variant="large", time="2027-01-01T10:00:00Z", **fields):
    event = {"id": f"e{next(_numbers)}", "type": "exposure", "time": time}
    return {**event, "experiment": experiment, "variant": variant, **fields}


def batch(*events, ids=None, **fields):
    return json.dumps({"ids": {"user_id": "u1"} if ids is None else ids, "events": events, **fields}).encode()


def index(revision, *experiments, run=1, unit="user_id"):
    return IndexRecord(revision, [IndexEntry(key, run, unit, ("control", "large")) for key in experiments])


def rows(folder, query):
    with connect(folder) as connection:
        return connection.sql(query).fetchall()


class Pipeline:
    def __init__(self, path):
        self.now = seconds(NOW)
        self.folder = DataFolder.open(path, create=True)
        self.sink = FileSink(self.folder.log, fsync=False)
        self.collector = Collector(self.sink, self.clock)

    def clock(self):
        return self.now

    def post(self, *events, **fields):
        return self.collector.collect(batch(*events, **fields))

    def fetch(self, outcomes, ids=None, revision=1, **attributes):
        self.sink.enqueue(FetchRecord(self.now, revision, ids or {"user_id": "u1"}, attributes, outcomes))

    def consumer(self):
        return Consumer(self.folder, FileSource(self.folder.log), self.clock)

    def drain(self):
        self.sink.flush()
        with self.consumer() as consumer:
            return consumer.drain()

    def rows(self, query):
        self.drain()
        return rows(self.folder, query)

    def column(self, query):
        return [value for (value,) in self.rows(query)]


@pytest.fixture
def pipeline(tmp_path):
    made = Pipeline(tmp_path / "store")
    yield made
    made.sink.close()


def command(folder, *arguments, **options):
    """Runs the command line in this process, and returns what it printed. A mistake is raised."""
    from typer.testing import CliRunner

    from tapsplit.cli.main import app

    given = [*map(str, arguments), "--data", str(folder.root)]
    done = CliRunner().invoke(app, given, catch_exceptions=False, **options)
    assert done.exit_code == 0, done.output
    return done.stdout
