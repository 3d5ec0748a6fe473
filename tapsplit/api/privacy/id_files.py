"""Reads a file that has a row for each person and a column for each kind of id."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tapsplit.files import ReadOptions, open_table
from tapsplit.files.header import name_key
from tapsplit_protocol.errors import TapsplitError, UnknownName
from tapsplit_protocol.id_kinds import DEVICE_ID, PLACEHOLDERS, SESSION_ID, USER_ID, is_personal

_OWN_KINDS = {kind.replace("_", ""): kind for kind in (USER_ID, DEVICE_ID, SESSION_ID)}
# The header of a single column is looked for this far down.
_MAX_TITLE_LINES = 20
_FLOAT = re.compile(r"\d+[.,]0+")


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
    columns = table.read(dict.fromkeys(kinds or table.columns[:1], "text")).to_pydict()
    by_kind = {kind: columns[column] for column, kind in kinds.items()}
    if not kinds and len(table.columns) == 1:
        by_kind = _below_title(columns[table.columns[0]])
    if not by_kind:
        raise TapsplitError(
            f"{table.name} has no column of ids. Its first line, {', '.join(table.columns[:5])!r}, is taken "
            "for the header. If that is an id, put a line above it with the kind of id, such as user_id. "
            "If it is a header, name the column, as in --map user_id=COLUMN."
        )
    rows = [
        {kind: value for kind, value in zip(by_kind, row, strict=True) if value and value not in PLACEHOLDERS}
        for row in zip(*by_kind.values(), strict=True)
    ]
    if not (people := list(filter(None, rows))):
        raise TapsplitError(f"{table.name} has no ids under its header.")
    if number := next((value for ids in people for value in ids.values() if _FLOAT.fullmatch(value)), None):
        raise TapsplitError(
            f"{table.name} has the id {number}, which looks like a whole number that was saved as a decimal, "
            "and would match nobody. Save the column as text. If the id is really so, give it with --id."
        )
    unused = [name for name in table.columns if name not in kinds] if kinds else []
    return IdFile(people, unused, len(rows) - len(people))


def _below_title(values: list[str | None]) -> dict[str, list[str | None]]:
    """With one column, the table reader cannot tell a title from the header."""
    for place, value in enumerate(values[:_MAX_TITLE_LINES]):
        if value and (kind := _OWN_KINDS.get(name_key(value).replace("_", ""))):
            return {kind: values[place + 1 :]}
    return {}


def _kind_of(column: str) -> str | None:
    key = name_key(column)
    if own := _OWN_KINDS.get(key.replace("_", "")):
        return own
    # A column called `device` is more likely to hold a model's name.
    if is_personal(key) and "id" in key and key != "android":
        return column if column.isidentifier() else key
    return None
