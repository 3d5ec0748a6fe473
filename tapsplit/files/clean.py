"""Passes on, without copying, typed columns that are plainly right already."""

import pyarrow as pa
import pyarrow.compute as pc

from tapsplit.files.numbers import LARGEST
from tapsplit.files.options import Kind

_PLAIN_TEXT = r"^\w([\w .-]*\w)?$"


def already_clean(column: pa.ChunkedArray, kind: Kind) -> pa.ChunkedArray | None:
    """The column as `kind`, or None if any cell needs a closer look."""
    stored = column.type
    if kind == "number" and (pa.types.is_integer(stored) or pa.types.is_boolean(stored)):
        return column.cast(pa.float64(), safe=False)
    if kind == "number" and pa.types.is_float64(stored):
        filled = (chunk.drop_null().to_numpy() for chunk in column.chunks)
        # NaN fails both comparisons.
        in_range = all(part.min(initial=0) >= -LARGEST and part.max(initial=0) <= LARGEST for part in filled)
        return column if in_range else None
    if kind == "text" and stored in (pa.string(), pa.large_string(), pa.string_view()):
        text = column.cast(pa.string())
        distinct = pc.unique(text)
        is_plain = pc.and_(pc.match_substring_regex(distinct, _PLAIN_TEXT), pc.not_equal(distinct, "NULL"))
        return text if pc.all(is_plain, min_count=0).as_py() else None
    return None
