"""Writes rows as CSV that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Sequence

import msgspec

from tapsplit_analysis.render.figures import column_names
from tapsplit_analysis.result_data import Row
from tapsplit_protocol.text import spreadsheet_text


def as_csv(rows: Sequence[Row]) -> str:
    """Numbers keep every digit. Lists and mappings are written as JSON."""
    names = column_names(rows)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(spreadsheet_text, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, dict | list | tuple):
        return msgspec.json.encode(value).decode()
    return spreadsheet_text(value) if isinstance(value, str) else value
