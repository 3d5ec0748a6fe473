"""Remembers every row that was ever stored, so that one delivered again is dropped.

A row's key is the day on its device's clock and a 64-bit hash of its id. Keys lie in a few sorted files,
grouped by day, so a look-up costs a binary search among one day's keys however large the store is.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import mmh3
import numpy as np
from numpy.typing import NDArray

from tapsplit_protocol.disk import sync

# Days wrap around, which bounds the work that scattered times can cause.
_BUCKETS = 512
_DAY = np.timedelta64(1, "D")

Hashes = NDArray[np.uint64]


def hash_ids(ids: Iterable[str | bytes]) -> Hashes:
    return np.frombuffer(b"".join(map(mmh3.hash_bytes, ids)), "<u8")[::2]


@dataclass(frozen=True)
class KeySet:
    """Hashes, sorted within each bucket. `starts` has each bucket's offset, then the total."""

    starts: NDArray[np.int64]
    hashes: Hashes

    @classmethod
    def read(cls, path: Path) -> "KeySet":
        stored = np.asarray(np.memmap(path, "<u8", mode="r"))
        return cls(stored[: _BUCKETS + 1].astype(np.int64), stored[_BUCKETS + 1 :])

    def bucket(self, number: int) -> Hashes:
        return self.hashes[self.starts[number] : self.starts[number + 1]]

    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.starts)


def _grouped(buckets: NDArray[np.uint16], hashes: Hashes) -> KeySet:
    return KeySet(np.searchsorted(buckets, np.arange(_BUCKETS + 1)), hashes)


def first_copies(
    hashes: Hashes, device_times: NDArray[np.datetime64], known: Iterable[KeySet]
) -> tuple[NDArray[np.bool_], KeySet]:
    """Marks the rows that repeat neither a known key nor an earlier row, and gives their keys."""
    buckets = ((device_times - np.datetime64(0, "us")) // _DAY % _BUCKETS).astype(np.uint16)
    order = np.argsort(hashes)
    order = order[np.argsort(buckets[order], kind="stable")]
    hashes, buckets = hashes[order], buckets[order]
    distinct = np.flatnonzero(np.r_[True, (hashes[1:] != hashes[:-1]) | (buckets[1:] != buckets[:-1])])
    rows, hashes, buckets = np.minimum.reduceat(order, distinct), hashes[distinct], buckets[distinct]

    arrived, is_new = _grouped(buckets, hashes), np.ones(len(rows), bool)
    for keys in known:
        for number in np.flatnonzero((arrived.sizes() > 0) & (keys.sizes() > 0)).tolist():
            is_new[arrived.starts[number] + _shared(arrived.bucket(number), keys.bucket(number))] = False

    is_first = np.zeros(len(order), bool)
    is_first[rows[is_new]] = True
    return is_first, _grouped(buckets[is_new], hashes[is_new])


def _shared(ours: Hashes, theirs: Hashes) -> NDArray[np.intp]:
    """The positions in `ours` of the values that both hold, found by searching the longer."""
    if len(ours) <= len(theirs):
        return np.flatnonzero(theirs.take(np.searchsorted(theirs, ours), mode="clip") == ours)
    places = np.searchsorted(ours, theirs)
    return places.compress(ours.take(places, mode="clip") == theirs)


def write_union(path: Path, sets: Sequence[KeySet]) -> None:
    """The sets share no key."""
    starts = np.sum([keys.starts for keys in sets], axis=0)
    with path.open("xb") as file:
        file.write(starts.astype("<u8").data)
        for number in np.flatnonzero(np.diff(starts)).tolist():
            merged = np.concatenate([keys.bucket(number) for keys in sets], dtype="<u8")
            # This sort merges runs that are already in order.
            merged.sort(kind="stable")
            file.write(merged.data)
    sync(path)
