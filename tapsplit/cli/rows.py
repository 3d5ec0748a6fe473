"""Writes the result of a query, in bounded memory."""

import csv
import io
import sys
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import msgspec
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.text import printable, spreadsheet_text

_BATCH_ROWS = 10_000

Batch = list[tuple[Any, ...]]

_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def _batches(result: DuckDBPyConnection) -> Iterator[Batch]:
    while batch := result.fetchmany(_BATCH_ROWS):
        yield batch


def _names(result: DuckDBPyConnection) -> list[str]:
    """A repeated name gets a number, or it would hide a column of a JSON row."""
    names: list[str] = []
    for name, *_ in result.description:
        unique, copy = name, 0
        while unique in names:
            unique = f"{name}_{(copy := copy + 1)}"
        names.append(unique)
    return names


def _text(value: object) -> str:
    if isinstance(value, dict | list | tuple | bool):
        return _encode(value).decode()
    return "" if value is None else str(value)


def _write_table(result: DuckDBPyConnection, stream: TextIO) -> None:
    """Columns are as wide as their first rows need. No cell is cut short or rounded."""
    from rich.cells import cell_len

    names = list(map(printable, _names(result)))
    batch = result.fetchmany(_BATCH_ROWS)
    if names == ["explain_key", "explain_value"]:
        stream.writelines(f"{printable(line)}\n" for _, plan in batch for line in plan.split("\n"))
        return

    def cells(row: tuple[Any, ...]) -> list[str]:
        return ["NULL" if value is None else printable(_text(value)) for value in row]

    def line(texts: list[str]) -> str:
        gaps = (" " * (width - cell_len(text)) for width, text in zip(widths, texts, strict=True))
        padded = (
            gap + text if right else text + gap for text, gap, right in zip(texts, gaps, numeric, strict=True)
        )
        return "  ".join(padded).rstrip() + "\n"

    widths = [max(map(cell_len, column)) for column in zip(names, *map(cells, batch), strict=True)]
    numeric = [
        any(type(value) in (int, float, Decimal) for value in column)
        for column in zip(names, *batch, strict=True)
    ]
    stream.write(line(names) + line(["-" * width for width in widths]))
    while batch:
        stream.writelines(line(cells(row)) for row in batch)
        batch = result.fetchmany(_BATCH_ROWS)


def _write_csv(result: DuckDBPyConnection, stream: TextIO) -> None:
    safe = (lambda text: printable(spreadsheet_text(text))) if stream.isatty() else spreadsheet_text
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(safe, _names(result)))
    for batch in _batches(result):
        writer.writerows(
            [safe(value) if type(value) is str else _text(value) for value in row] for row in batch
        )


def _write_json(result: DuckDBPyConnection, stream: TextIO) -> None:
    """A list of objects, one to a line. JSON columns are nested, not quoted."""
    names = _names(result)
    nested = [
        name for name, column in zip(names, result.description, strict=True) if str(column[1]) == "JSON"
    ]
    separator = "\n"
    stream.write("[")
    for batch in _batches(result):
        for row in batch:
            fields = dict(zip(names, row, strict=True))
            fields |= {name: msgspec.Raw(fields[name]) for name in nested if fields[name] is not None}
            stream.write(separator + _encode(fields).decode())
            separator = ",\n"
    stream.write("\n]\n")


def _write_parquet(result: DuckDBPyRelation | None, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    if result is None:
        raise TapsplitError("The query gives no rows to save. End it with a SELECT.")
    batches = result.to_arrow_reader(122_880)
    with ParquetWriter(path, batches.schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


_TEXT_WRITERS = {"table": _write_table, "csv": _write_csv, "json": _write_json}


def print_rows(connection: DuckDBPyConnection, query: str, form: str) -> None:
    if form not in _TEXT_WRITERS:
        raise TapsplitError("Parquet needs a file. Name one with --output FILE.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if form == "table" else "utf-8", errors="backslashreplace")
    _TEXT_WRITERS[form](connection.execute(query), sys.stdout)


def save_rows(connection: DuckDBPyConnection, query: str, form: str | None, path: Path) -> None:
    """A query that fails midway leaves any earlier file as it was."""
    form = form or path.suffix.lower().removeprefix(".")
    if form not in (*_TEXT_WRITERS, "parquet"):
        raise TapsplitError(
            f"The name {path.name} suggests no format. End it in .csv, .json or .parquet, or give --format."
        )
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise TapsplitError(f"{path} cannot be written. Name a file in a folder that exists.")
    with TemporaryDirectory(dir=path.parent, prefix=".tapsplit-") as scratch:
        draft = Path(scratch, path.name)
        if form == "parquet":
            _write_parquet(connection.sql(query), draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as stream:
                _TEXT_WRITERS[form](connection.execute(query), stream)
        draft.replace(path)
