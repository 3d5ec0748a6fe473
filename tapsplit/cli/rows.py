"""Writes the result of a query, in bounded memory."""

import csv
import io
import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import msgspec
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.text import printable, spreadsheet_text

_BATCH_ROWS = 10_000

# Rows are taken a batch at a time and worked on by column, as most columns need nothing done to each cell.
Column = Sequence[Any]

_WRITTEN_AS_JSON = {dict, list, tuple, bool}
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def _batches(result: DuckDBPyConnection) -> Iterator[list[Column]]:
    while rows := result.fetchmany(_BATCH_ROWS):
        yield list(zip(*rows, strict=True))


def _names(result: DuckDBPyConnection) -> list[str]:
    """A repeated name gets a number, or it would hide a column of a JSON row."""
    names: list[str] = []
    for name, *_ in result.description:
        unique, copy = name, 0
        while unique in names:
            unique = f"{name}_{(copy := copy + 1)}"
        names.append(unique)
    return names


def _flattened(column: Column) -> Column:
    if _WRITTEN_AS_JSON.isdisjoint(map(type, column)):
        return column
    return [_encode(value).decode() if type(value) in _WRITTEN_AS_JSON else value for value in column]


def _shown(column: Column) -> list[str]:
    texts = ["NULL" if value is None else str(value) for value in _flattened(column)]
    return texts if "".join(texts).isprintable() else list(map(printable, texts))


def _write_table(result: DuckDBPyConnection, stream: TextIO) -> None:
    """Columns are as wide as their first rows need. No cell is cut short or rounded."""
    from rich.cells import cell_len

    names = list(map(printable, _names(result)))
    batches = _batches(result)
    first = next(batches, [()] * len(names))
    if names == ["explain_key", "explain_value"]:
        stream.writelines(f"{printable(line)}\n" for plan in first[1] for line in plan.split("\n"))
        return

    def padded(texts: list[str], width: int, is_numeric: bool) -> Iterator[str]:
        pad = str.rjust if is_numeric else str.ljust
        if "".join(texts).isascii():
            return map(pad, texts, repeat(width))
        return (pad(text, width + len(text) - cell_len(text)) for text in texts)

    widths = [max(map(cell_len, [name, *_shown(column)])) for name, column in zip(names, first, strict=True)]
    numeric = [not {int, float, Decimal}.isdisjoint(map(type, column)) for column in first]
    header: list[Column] = [(name, "-" * width) for name, width in zip(names, widths, strict=True)]
    for batch in chain([header, first], batches):
        rows = zip(*map(padded, map(_shown, batch), widths, numeric), strict=True)
        stream.write("".join("  ".join(row).rstrip() + "\n" for row in rows))


def _write_csv(result: DuckDBPyConnection, stream: TextIO) -> None:
    safe = (lambda text: printable(spreadsheet_text(text))) if stream.isatty() else spreadsheet_text

    def cells(column: Column) -> Column:
        if str in set(map(type, column)):
            column = [safe(value) if type(value) is str else value for value in column]
        return _flattened(column)

    header: list[Column] = [[name] for name in _names(result)]
    for batch in chain([header], _batches(result)):
        lines = io.StringIO()
        csv.writer(lines, lineterminator="\n").writerows(zip(*map(cells, batch), strict=True))
        stream.write(lines.getvalue())


def _write_json(result: DuckDBPyConnection, stream: TextIO) -> None:
    """A list of objects, one to a line. JSON columns are nested, not quoted."""
    names = _names(result)
    nested = [at for at, column in enumerate(result.description) if str(column[1]) == "JSON"]
    separator = "\n"
    stream.write("[")
    for batch in _batches(result):
        for at in nested:
            batch[at] = [None if text is None else msgspec.Raw(text) for text in batch[at]]
        rows = (_encode(dict(zip(names, row, strict=True))) for row in zip(*batch, strict=True))
        stream.write(separator + b",\n".join(rows).decode())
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
        temporary = Path(scratch, path.name)
        if form == "parquet":
            _write_parquet(connection.sql(query), temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as stream:
                _TEXT_WRITERS[form](connection.execute(query), stream)
        temporary.replace(path)
