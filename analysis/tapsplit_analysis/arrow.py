"""Passes numbers between Arrow and numpy. Arrow's usual ways import pandas, which slows a command's start."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tapsplit_analysis.stats.arrays import Flags, Floats


def to_floats(column: pa.ChunkedArray, missing: float = np.nan) -> Floats:
    """Read-only, since it may share the column's memory."""
    column = column.cast(pa.float64())
    if column.null_count:
        column = pc.coalesce(column, from_numpy(np.array([missing], dtype=float))[0])
    parts = [np.from_dlpack(chunk) for chunk in column.chunks if len(chunk)]
    return np.asarray(parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts]), dtype=float)


def to_flags(column: pa.ChunkedArray) -> Flags:
    """The column has no nulls."""
    parts = (np.from_dlpack(chunk) for chunk in column.cast(pa.uint8()).chunks if len(chunk))
    return np.concatenate([np.zeros(0, np.uint8), *parts]).view(bool)


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def encoded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    """With null as a value like any other. An encoded column with no nulls stays as it is."""
    if column.null_count or not pa.types.is_dictionary(column.type):
        column = decoded(column).dictionary_encode(null_encoding="encode")
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def from_numpy(values: NDArray[Any]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])
