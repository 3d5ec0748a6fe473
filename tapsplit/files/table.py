"""A user's table, from which callers take the columns they need as the kinds they need."""

import os
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any, NoReturn

import duckdb
import pyarrow as pa

from tapsplit.files.cells import Cells, Conversion
from tapsplit.files.clean import already_clean
from tapsplit.files.conventions import Survey
from tapsplit.files.formats import read_file, read_frame
from tapsplit.files.header import name_key, names_a_version
from tapsplit.files.options import Kind, ReadOptions
from tapsplit_protocol.errors import TapsplitError, UnknownName

_BATCH_ROWS = 250_000
_BAD_CELL = "bad cell"
_LONGEST_CELL_SHOWN = 60


def open_table(source: Any, options: ReadOptions | None = None) -> "InputTable":
    """Open a path, or a pandas, Polars or Arrow table."""
    return InputTable(source, options or ReadOptions())


class InputTable:
    def __init__(self, source: Any, options: ReadOptions) -> None:
        is_path = isinstance(source, str | os.PathLike)
        self.name = os.fspath(source) if is_path else "the table"
        self._options = options
        self._scratch = mkdtemp(prefix="tapsplit-")
        weakref.finalize(self, rmtree, self._scratch, ignore_errors=True)
        self._db = duckdb.connect(
            config={"temp_directory": self._scratch, "autoinstall_known_extensions": False}
        )
        self._db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        with self._explaining_faults():
            self._source = (
                read_file(self._db, Path(source), options, Path(self._scratch))
                if is_path
                else read_frame(self._db, source)
            )
        self._names = [name.strip() for name in self._source.names]
        self.columns = [name for name in self._names if name]

    def find(self, name: str) -> str | None:
        """The column's own spelling, ignoring letter case and spacing unless that leaves a choice."""
        found = [column for column in self.columns if column == name] or [
            column for column in self.columns if name_key(column) == name_key(name)
        ]
        if len(found) > 1:
            raise TapsplitError(f"{self.name} has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0] if found else None

    def row_label(self, index: int) -> str:
        """Where the row at this index of `read` is in the source. It may have to read the file again."""
        return self._source.row_label(index)

    def read(self, columns: Mapping[str, Kind]) -> pa.Table:
        checks = {}
        with self._explaining_faults(), ThreadPoolExecutor(os.cpu_count()) as pool:
            for name, kind in columns.items():
                if (stored := self._source.column(self._position(name))) is not None:
                    plain_kind = "number" if kind == "auto" and not names_a_version(name) else kind
                    checks[name] = pool.submit(already_clean, stored, plain_kind)
            found = {name: clean for name, check in checks.items() if (clean := check.result()) is not None}
        if rest := {name: kind for name, kind in columns.items() if name not in found}:
            with self._converting(rest) as rows:
                found.update(zip(rest, rows.to_arrow_table().columns, strict=True))
        return pa.table({name: found[name] for name in columns})

    def batches(self, columns: Mapping[str, Kind]) -> Iterator[pa.RecordBatch]:
        """Like `read`, in bounded memory. Every cell is checked before the first batch comes."""
        self._db.execute("SET memory_limit = '1GB'; DROP TABLE IF EXISTS converted")
        with self._converting(columns) as rows:
            rows.create("converted")
        for batch in self._db.cursor().table("converted").to_arrow_reader(_BATCH_ROWS):
            yield batch.rename_columns(list(columns))

    @contextmanager
    def _converting(self, columns: Mapping[str, Kind]) -> Iterator[duckdb.DuckDBPyRelation]:
        """Yields the converted rows. If running them meets a bad cell, finds it and names it."""
        with self._explaining_faults():
            cells = self._select(list(columns))
            conversions = self._plan(dict(zip(cells, columns.values(), strict=True)))
            values = (
                f"coalesce({way.value}, if({way.missing}, NULL, error('{_BAD_CELL}'))) AS v{index}"
                for index, way in enumerate(conversions.values())
            )
            try:
                yield self._rows.project(", ".join(values))
            except duckdb.InvalidInputException as error:
                if _BAD_CELL in str(error):
                    for column, way in conversions.items():
                        is_bad = f"({way.value}) IS NULL AND NOT {way.missing}"
                        if self._rows.filter(is_bad).limit(1).fetchall():
                            self._refuse(column, is_bad, way.complaint)
                raise
            finally:
                self._db.execute("DROP TABLE IF EXISTS wanted")

    def _position(self, name: str) -> int:
        if (spelled := self.find(name)) is None:
            raise UnknownName("column", name, self.columns, self.name)
        return self._names.index(spelled)

    def _select(self, names: list[str]) -> list[Cells]:
        source = self._source.cells
        selected, cells = [], []
        for index, name in enumerate(names):
            position = self._position(name)
            spelled = self._names[position]
            stored = source.types[position]
            selected.append(f"#{position + 1} AS w{index}")
            cells.append(Cells(spelled, f"w{index}", "json" if str(stored) == "JSON" else stored.id))
        self._rows = source.project(", ".join(selected))
        if self._source.is_text:
            try:
                self._rows.create("wanted")
            except duckdb.InvalidInputException:
                if self._source.mended is None:
                    raise
                self._source = replace(self._source, cells=self._source.mended(), mended=None)
                return self._select(names)
            self._rows = self._db.table("wanted")
        return cells

    def _plan(self, kinds: dict[Cells, Kind]) -> dict[Cells, Conversion]:
        survey = Survey(self._rows, self._refuse)
        for cells, kind in kinds.items():
            if kind == "auto":
                kinds[cells] = "number" if survey.holds_numbers(cells) else "text"
        written = [cells for cells, kind in kinds.items() if kind in ("number", "flag") and cells.is_written]
        if self._options.decimal:
            marks = dict.fromkeys(written, self._options.decimal)
        else:
            marks = survey.decimal_marks(written, self._source.point_may_group)
        conversions = {}
        for cells, kind in kinds.items():
            order = self._options.date_order
            if order is None and kind in ("date", "time") and cells.is_written:
                order = survey.date_order(cells)
            conversions[cells] = cells.convert(kind, marks.get(cells, "."), order)
        return conversions

    def _refuse(self, cells: Cells, condition: str, complaint: str) -> NoReturn:
        numbered = self._rows.project(f"row_number() OVER () - 1 AS position, {cells.sql}")
        position, text, count = (
            numbered.filter(condition)
            .aggregate(f"min(position), arg_min({cells.raw_text}, position), count(*)")
            .fetchall()[0]
        )
        shown = text if len(text) <= _LONGEST_CELL_SHOWN else f"{text[:_LONGEST_CELL_SHOWN]}…"
        others = f" ({count - 1:,} more like it in this column)" if count > 1 else ""
        raise TapsplitError(
            f"{self.name}, {self.row_label(position)}, column {cells.name!r}{others}: {shown!r} {complaint}"
        )

    @contextmanager
    def _explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException) as error:
            cause = str(error).strip().split("\n")[0].replace(f"{self._scratch}/text", self.name)
            raise TapsplitError(f"{self.name} cannot be read. {cause}") from error
