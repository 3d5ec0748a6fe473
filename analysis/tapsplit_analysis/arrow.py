"""Passes numbers between Arrow and numpy. Arrow's usual ways import pandas, which slows a command's start."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tapsplit_analysis.stats.arrays import Floats


def to_floats(column: pa.ChunkedArray, missing: float = np.nan) -> Floats:
    """Read-only, since it may share the column's memory."""
    column = column.cast(pa.float64())
    if column.null_count:
        column = pc.coalesce(column, from_numpy(np.array([missing], dtype=float))[0])
    parts = [np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)]
    return np.asarray(parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts]), dtype=float)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])
