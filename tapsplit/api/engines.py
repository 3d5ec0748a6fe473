"""Opens the engine that an analysis runs on."""

from collections.abc import Iterator
from contextlib import contextmanager

from tapsplit.api.warehouse import up_to_date
from tapsplit_analysis.engines import Engine
from tapsplit_pipeline.warehouse import reading
from tapsplit_pipeline.warehouse.compaction import cheap_slices
from tapsplit_pipeline.warehouse.manifest import read_manifest
from tapsplit_protocol.errors import TapsplitError, UnknownName
from tapsplit_protocol.folder import DataFolder

_ENGINES = ("duckdb", "spark")


@contextmanager
def open_engine(folder: DataFolder, engine: str = "duckdb", master: str | None = None) -> Iterator[Engine]:
    if engine not in _ENGINES:
        raise UnknownName("engine", engine, _ENGINES)
    if master is not None and engine != "spark":
        raise TapsplitError("--master names a Spark cluster. Add --engine spark.")
    folder = up_to_date(folder.root)
    if engine == "spark":
        from tapsplit_analysis.engines.spark import open_spark

        snapshot = reading.snapshot(folder)
        with open_spark(snapshot.files, snapshot.views, master) as spark:
            yield spark
    else:
        from tapsplit_analysis.engines.duck import DuckEngine

        with reading.connect_in_memory(folder) as connection:
            yield DuckEngine(connection, cheap_slices(read_manifest(folder).files.get("events", [])))
