"""Regroups a stream of rows by ranges of unit key, through files, so that any number fits in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tapsplit_pipeline.warehouse.sql import KEY_BITS, key_of

_RANGE_BITS = 6


def range_of(unit_id: str) -> str:
    """SQL for the number of the range that holds an id."""
    return f"CAST(coalesce({key_of(unit_id)}, 0) >> {KEY_BITS - _RANGE_BITS} AS UTINYINT)"


class Spool:
    def __init__(self, folder: Path) -> None:
        self.rows = 0
        self._folder = folder
        self._writers: dict[int, pa.RecordBatchStreamWriter] = {}

    def add(self, rows: pa.Table, ranges: pa.ChunkedArray) -> None:
        numbers = ranges.to_numpy()
        rows, start = rows.take(np.argsort(numbers, kind="stable")), 0
        for number, size in enumerate(np.bincount(numbers).tolist()):
            if size:
                if number not in self._writers:
                    self._writers[number] = pa.ipc.new_stream(str(self._folder / str(number)), rows.schema)
                self._writers[number].write_table(rows.slice(start, size))
                start += size
        self.rows += len(rows)

    def groups(self, rows: int, weight: int) -> Iterator[pa.Table]:
        """Neighbouring ranges, joined until they have that many rows or that weight."""
        group: list[pa.Table] = []
        for number, writer in sorted(self._writers.items()):
            writer.close()
            group.append(pa.ipc.open_stream(pa.memory_map(str(self._folder / str(number)))).read_all())
            if sum(map(len, group)) >= rows or sum(part.nbytes for part in group) >= weight:
                yield pa.concat_tables(group)
                group = []
        if group:
            yield pa.concat_tables(group)
