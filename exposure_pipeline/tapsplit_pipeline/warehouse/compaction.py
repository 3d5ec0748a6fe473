"""Decides which files to merge.

Small files are merged until they are full. Full ones are then repartitioned once more, into slices that each
hold one range of unit keys: totalling by unit is much faster when a unit's rows lie together.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from tapsplit_pipeline.warehouse.files import GROUP_ROWS
from tapsplit_pipeline.warehouse.manifest import DataFile
from tapsplit_pipeline.warehouse.sql import KEY_BITS
from tapsplit_pipeline.warehouse.stored import STORED

# As much as can be sorted with little or no spilling.
FULL_ROWS = 1_000_000
FULL_WEIGHT = 256 << 20

_FILES_PER_MERGE = 8
_TIERS = 4
_MAX_FILES_MERGED = 256
# While the consumer works off a backlog, merging waits until this many files of a size have gathered.
_FILES_PER_MERGE_WHEN_BUSY = 128


def _fullness(file: DataFile) -> float:
    return max(file.rows / FULL_ROWS, file.weight / FULL_WEIGHT)


def next_merge(files: Sequence[DataFile], *, is_busy: bool = False) -> list[DataFile]:
    """Only files of like size are merged, so that a row is rewritten a few times at most."""
    tiers = defaultdict[int, list[DataFile]](list)
    for file in files:
        if (fullness := _fullness(file)) < 1 and not file.is_slice:
            tiers[min(_TIERS - 1, int(-math.log(fullness, _FILES_PER_MERGE)))].append(file)
    for _, tier in sorted(tiers.items(), reverse=True):
        if len(tier) >= (_FILES_PER_MERGE_WHEN_BUSY if is_busy else _FILES_PER_MERGE):
            chosen: list[DataFile] = []
            while tier and len(chosen) < _MAX_FILES_MERGED and sum(map(_fullness, chosen)) < 1:
                chosen.append(tier.pop(0))
            return chosen
    return []


def next_slicing(table: str, files: Sequence[DataFile]) -> list[DataFile]:
    full = [file for file in files if _fullness(file) >= 1 and not file.is_slice]
    is_due = len(full) >= _FILES_PER_MERGE and STORED[table].order.startswith("user_key")
    return full[:_FILES_PER_MERGE] if is_due else []


def cheap_slices(files: Sequence[DataFile]) -> int:
    """In how many ranges of keys the files can be read, for half as much work again as reading them whole.

    Each further range reads one row group again, in every file that its edge runs through.
    """
    again = sum(min(file.rows, GROUP_ROWS) / (_FILES_PER_MERGE if file.is_slice else 1) for file in files)
    return 1 + int(sum(file.rows for file in files) / 2 / max(again, 1))


def slices(rows: str, count: int) -> list[str]:
    """Queries that share out a relation's rows. Their branches are apart so that each can skip row groups."""
    queries = []
    for number in range(count):
        within = f"BETWEEN {(number << KEY_BITS) // count} AND {((number + 1) << KEY_BITS) // count - 1}"
        conditions = (
            f"user_key {within}",
            f"user_key IS NULL AND device_key {within}",
            f"user_key IS NULL AND device_key IS NULL AND hash(time) % {count} = {number}",
        )
        queries.append(" UNION ALL ".join(f"SELECT * FROM {rows} WHERE {each}" for each in conditions))
    return queries
