"""CSV and its kin: finds the delimiter and the header, and leaves the parsing to DuckDB."""

import csv
import gzip
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from glob import escape
from itertools import islice
from pathlib import Path
from typing import TextIO

from duckdb import DuckDBPyConnection

from tapsplit.files.header import ROWS_SEARCHED, header_position, is_blank, usual_width
from tapsplit.files.source import Source
from tapsplit_protocol.errors import TapsplitError

MAX_COLUMNS = 16_384
MAX_LINE_BYTES = 2_000_000

_DELIMITERS = "\t;|,"
_EXCEL_DELIMITER_LINE = re.compile(r"sep=(.)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    gzipped: bool
    encoding: str | None = None

    @property
    def compression(self) -> str:
        return "gzip" if self.gzipped else "none"

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        opener = gzip.open if self.gzipped else open
        try:
            with opener(self.path, "rt", encoding=self.encoding or "utf-8-sig") as text:
                yield text
        except LookupError:
            raise TapsplitError(f"--encoding {self.encoding} is not a known encoding.") from None
        except UnicodeError:
            raise TapsplitError(
                f"{self.name} is not {self.encoding or 'UTF-8'} text. Name its encoding with --encoding: "
                "Excel's CSV is usually cp1252, and its Unicode Text is utf-16."
            ) from None
        except (EOFError, gzip.BadGzipFile) as error:
            raise TapsplitError(f"{self.name} is damaged or cut short: {error}.") from None

    def as_utf8(self, scratch: Path) -> "TextFile":
        copy = TextFile(scratch / "utf-8", self.name, gzipped=False)
        with self.open() as text, copy.path.open("w", encoding="utf-8") as out:
            shutil.copyfileobj(text, out)
        return copy

    def lines(self) -> Iterator[str]:
        with self.open() as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES), ""), 1):
                if len(line) == MAX_LINE_BYTES:
                    raise TapsplitError(f"{self.name}, line {number}: a line may hold at most 2 MB.")
                if "\0" in line:
                    raise TapsplitError(
                        f"{self.name} is not a table of UTF-8 text. If it is text, name its encoding "
                        "with --encoding, such as utf-16-le."
                    )
                yield line


def read_delimited(db: DuckDBPyConnection, file: TextFile) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    delimiter = _delimiter(file)
    sample = _sample(file, delimiter)
    position = header_position(sample)
    # A delimiter at the end of each row of data, but not of the header, adds an unnamed column.
    width = max(len(sample[position]), usual_width(sample[position + 1 :]))
    if width > MAX_COLUMNS:
        raise TapsplitError(f"{file.name} has {width:,} columns, and at most {MAX_COLUMNS:,} can be read.")
    names = sample[position] + [""] * (width - len(sample[position]))
    body = _Body(file, delimiter, position + 1, len(sample[position]))
    if any(not is_blank(row[body.width :]) for row in sample[position + 1 :]):
        body.check()
    cells = db.read_csv(
        escape(str(file.path)),
        auto_detect=False,
        header=False,
        skiprows=body.skipped,
        delimiter=delimiter,
        quotechar='"',
        escapechar='"',
        columns={f"c{index}": "VARCHAR" for index in range(width)},
        compression=file.compression,
        max_line_size=MAX_LINE_BYTES,
        hive_partitioning=False,
    )
    filled = " OR ".join(f"trim({column}) <> ''" for column in cells.columns)
    return Source(
        names,
        cells.filter(filled),
        row_label=body.row_label,
        is_text=True,
        point_may_group=delimiter == ";",
        diagnose=body.check,
    )


def _sample(file: TextFile, delimiter: str) -> list[list[str]]:
    """The first rows. A quote left open by the wrong delimiter cannot run on through the file."""
    lines = list(islice(file.lines(), 20 * ROWS_SEARCHED))
    try:
        return list(islice(csv.reader(lines, delimiter=delimiter), ROWS_SEARCHED))
    except csv.Error as error:
        raise TapsplitError(f"{file.name} is not valid CSV: {error}.") from None


def _delimiter(file: TextFile) -> str:
    if declared := _EXCEL_DELIMITER_LINE.fullmatch(next(file.lines(), "")):
        return declared[1]

    def fit(delimiter: str) -> tuple[bool, bool, int, int]:
        rows = [row for row in _sample(file, delimiter) if not is_blank(row)]
        if not rows:
            raise TapsplitError(f"{file.name} is empty.")
        header, *data = rows[header_position(rows) :]
        # Decimal commas split the data but not the header, so the two must agree.
        agreeing = sum(len(row) == len(header) for row in data)
        return len(header) > 1, agreeing * 2 >= len(data), len(header) * (agreeing + 1), len(header)

    return max(_DELIMITERS, key=fit)


@dataclass(frozen=True)
class _Body:
    """Walks the rows of data slowly, to put a line number on a fault."""

    file: TextFile
    delimiter: str
    skipped: int
    width: int

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self.file.lines(), delimiter=self.delimiter, strict=True)
        line = 1
        try:
            for position, row in enumerate(reader):
                if position >= self.skipped and not is_blank(row):
                    yield line, row
                line = reader.line_num + 1
        except csv.Error:
            raise TapsplitError(
                f"{self.file.name}, line {line}: a quote is not closed where its cell ends. "
                'Write a quote inside a quoted cell as "".'
            ) from None

    def row_label(self, index: int) -> str:
        return f"line {next(islice(self._rows(), index, None))[0]}"

    def check(self) -> None:
        for line, row in self._rows():
            if len(row) < self.width or not is_blank(row[self.width :]):
                raise TapsplitError(
                    f"{self.file.name}, line {line}: the header has {self.width} cells, and this row has "
                    f"{len(row)}. Give it a cell for each column, and quote any that holds {self.delimiter!r}."
                )
