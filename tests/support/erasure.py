"""Erases people from a `Pipeline`, and looks for what is left of them."""

import duckdb
import pyarrow as pa

from tapsplit.api import forgetting
from tapsplit_assignment.admin import Admin
from tapsplit_assignment.store import DefinitionStore
from tapsplit_pipeline.log.file_sink import FileSink
from tapsplit_pipeline.warehouse.loading import load
from tests.support.pipeline import at, metric

FEED = {"key": "feed", "status": "running", "variants": [{"key": "control"}, {"key": "large"}]}


def close_log(pipeline):
    """An erasure waits for the open segment, which a running writer closes after some seconds."""
    pipeline.sink.close()
    pipeline.sink = FileSink(pipeline.folder.log, fsync=False)
    pipeline.collector = type(pipeline.collector)(pipeline.sink, pipeline.clock)


def forget(pipeline, *people, **options):
    close_log(pipeline)
    return forgetting.forget(pipeline.folder, people, clock=pipeline.clock, **options)


def send(pipeline, name, time="2027-01-01T10:00:00Z", **ids):
    pipeline.post(metric(name, time), ids=ids)


def names(pipeline):
    return set(pipeline.column("SELECT name FROM events"))


def admin_of(pipeline):
    return Admin(DefinitionStore(pipeline.folder.definitions, pipeline.clock), "an admin")


def import_units(pipeline, table, *units):
    """Takes pairs of an experiment and a unit's id."""
    time = at("2026-06-01T00:00Z")
    rows = [{"experiment": key, "variant": "large", "unit_id": unit, "time": time} for key, unit in units]
    return load(pipeline.folder, table, pa.Table.from_pylist(rows), pipeline.clock)


def files_holding(root, text):
    def content(path):
        if path.suffix == ".parquet":
            return str(duckdb.sql(f"FROM '{path}'").fetchall()).encode()
        return path.read_bytes()

    return {path.name for path in root.rglob("*") if path.is_file() and text.encode() in content(path)}
