"""The ways from Arrow columns to arrays of numbers and of categories."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tapsplit_analysis.arrow import encoded, from_numpy, to_floats
from tapsplit_analysis.stats.arrays import Flags, Floats

Integers = NDArray[np.integer]


@dataclass(frozen=True)
class Categories:
    """Text as positions in `levels`, which are sorted. Missing text is the level None, and comes last."""

    codes: Integers
    levels: list[str | None]

    def __getitem__(self, rows: Integers | Flags) -> "Categories":
        return Categories(self.codes[rows], self.levels)


# Numbers are NaN where missing.
Covariate = Floats | Categories


def numbers(column: pa.ChunkedArray) -> Floats:
    return to_floats(column.cast(pa.float64(), safe=False))


def sorted_codes(column: pa.ChunkedArray) -> tuple[Integers, pa.Array]:
    """Each row's position among the distinct values, sorted so that the order of rows cannot matter."""
    found = encoded(column)
    order = np.from_dlpack(pc.sort_indices(found.dictionary)).astype(np.int64)
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order))
    codes = np.from_dlpack(found.indices).astype(np.int32, copy=False)
    return positions[codes], found.dictionary.take(from_numpy(order))


def categories(column: pa.ChunkedArray) -> Categories:
    codes, levels = sorted_codes(column if _is_text(column) else column.cast(pa.large_string()))
    return Categories(codes, levels.to_pylist())


def covariate(column: pa.ChunkedArray) -> Covariate:
    return categories(column) if _is_text(column) else numbers(column)


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_dictionary(column.type) or column.type in (pa.string(), pa.large_string())


def count(flags: Flags) -> int:
    return int(np.count_nonzero(flags))


def totals(group: Integers, values: Floats | Flags, groups: int) -> Floats:
    return np.bincount(group, values, groups).astype(np.float64, copy=False)


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
