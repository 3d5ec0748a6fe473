"""Reads a file that has a row for each person and a column for each kind of id."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tapsplit.files import ReadOptions, open_table
from tapsplit.files.header import name_key
from tapsplit_protocol.errors import TapsplitError, UnknownName
from tapsplit_protocol.id_kinds import DEVICE_ID, PLACEHOLDERS, SESSION_ID, USER_ID, is_personal

_OWN_KINDS = {kind.replace("_", ""): kind for kind in (USER_ID, DEVICE_ID, SESSION_ID)}


@dataclass(frozen=True)
class IdFile:
    people: list[dict[str, str]]
    unused_columns: list[str]
    # Rows that have no id but a placeholder, or none.
    empty_rows: int


def read_people(path: Path, mapped: Mapping[str, str], options: ReadOptions) -> IdFile:
    """`mapped` names the column for a kind of id. Other columns count only if they are named for one."""
    table = open_table(path, options)
    kinds = {}
    for kind, name in mapped.items():
        if (column := table.find(name)) is None:
            raise UnknownName("column", name, table.columns, table.name)
        kinds[column] = kind
    for column in table.columns:
        if column not in kinds and (found := _kind_of(column)) and found not in mapped:
            if found in kinds.values():
                raise TapsplitError(f"{table.name} has two columns for {found}. Rename one.")
            kinds[column] = found
    if not kinds:
        raise TapsplitError(
            f"{table.name} has no column of ids. Its first line, {', '.join(table.columns[:5])!r}, is taken "
            "for the header. If that is an id, put a line above it with the kind of id, such as user_id. "
            "If it is a header, name the column, as in --map user_id=COLUMN."
        )
    columns = table.read(dict.fromkeys(kinds, "text")).to_pydict()
    rows = [
        {
            kind: value
            for kind, value in zip(kinds.values(), row, strict=True)
            if value and value not in PLACEHOLDERS
        }
        for row in zip(*columns.values(), strict=True)
    ]
    if not (people := list(filter(None, rows))):
        raise TapsplitError(f"{table.name} has no ids under its header.")
    return IdFile(people, [name for name in table.columns if name not in kinds], len(rows) - len(people))


def _kind_of(column: str) -> str | None:
    key = name_key(column)
    if own := _OWN_KINDS.get(key.replace("_", "")):
        return own
    # A column called `device` is more likely to hold a model's name.
    if is_personal(key) and "id" in key and key != "android":
        return column if column.isidentifier() else key
    return None
