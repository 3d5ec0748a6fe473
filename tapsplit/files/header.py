"""Tells a table from the title above it and the total below, and matches names as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from tapsplit_protocol.errors import TapsplitError

ROWS_SEARCHED = 60

_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+(]?[\d\s.,:/%-]+\)?")


def is_blank(row: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in row)


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The number of cells that most of the content sits in rows of."""
    cells = Counter[int]()
    for row in rows:
        cells[len(row)] += 0 if is_blank(row) else len(row)
    return max(cells, key=cells.__getitem__, default=0)


def header_position(rows: Sequence[Sequence[str]]) -> int:
    """A title has fewer cells than the header, and a row of data has no more words than it."""
    width = usual_width(rows)

    def words(position: int) -> int:
        cells = (cell.strip() for cell in rows[position][:width])
        return sum(1 for cell in cells if cell and not _FIGURE.fullmatch(cell))

    return max((position for position, row in enumerate(rows) if not is_blank(row)), key=words)


def refuse_total(last_row: Sequence[str], name: str) -> None:
    """Read as data, a row of totals would be one enormous unit."""
    label = next((cell.strip() for cell in last_row if cell.strip()), "")
    if _TOTAL.fullmatch(label):
        raise TapsplitError(f"{name} ends with a {label!r} row, which is not data. Delete that row.")


def name_key(name: str) -> str:
    """Equal for `user_id`, `User ID` and ` user-id `."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def names_a_version(name: str) -> bool:
    return name_key(name).endswith("version")
