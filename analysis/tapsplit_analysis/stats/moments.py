"""Centred moments of groups of units, which merge without losing precision."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tapsplit_analysis.stats.arrays import Floats, Ints, divide

# Rows are taken in chunks that fit a processor's cache, each on a thread.
_CHUNK_ROWS = 1 << 17
_ROWS_FOR_EACH_GROUP = 1024
_MOST_THREADS = 8
# On longer vectors BLAS starts threads of its own, which costs far more than it saves.
_BLOCK_ROWS = 8192


def sort_into_groups(groups: Ints, size: int) -> tuple[Ints, list[int]]:
    """The rows of the first `size` groups in order of group, and where each group ends."""
    ends = np.cumsum(np.bincount(groups, minlength=size)[:size]).tolist()
    # numpy sorts small integers by radix, in linear time.
    return np.argsort(groups.astype(np.min_scalar_type(size)), kind="stable")[: ends[-1]], ends


@dataclass(frozen=True)
class Moments:
    """An array of groups, each with the moments of the same k variables. Empty groups hold zeros."""

    n: Floats
    mean: Floats
    # Sums of products of deviations from the mean, k by k.
    squares: Floats
    # Entry i, j sums variable i's squared deviation times variable j's deviation.
    cubes: Floats
    low: Floats
    high: Floats

    @classmethod
    def of_rows(cls, columns: Sequence[Floats], groups: Ints, size: int) -> "Moments":
        """Summarise rows into `size` groups. Rows whose group is `size` are left out."""
        step = max(_CHUNK_ROWS, size * _ROWS_FOR_EACH_GROUP)

        def of_chunk(start: int) -> tuple[Moments, Ints]:
            rows = slice(start, start + step)
            return cls._of_blocks([column[rows] for column in columns], groups[rows], size)

        if len(groups) <= step:
            parts = [of_chunk(0)]
        else:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
                parts = list(pool.map(of_chunk, range(0, len(groups), step)))
        return cls.joined([part for part, _ in parts]).merged(np.concatenate([of for _, of in parts]), size)

    @classmethod
    def _of_blocks(cls, columns: Sequence[Floats], groups: Ints, size: int) -> tuple["Moments", Ints]:
        """The moments of blocks of rows, and the group that each block is in."""
        order, ends = sort_into_groups(groups, size)
        values = np.empty((len(columns), len(order)))
        for column, gathered in zip(columns, values, strict=True):
            np.take(column, order, out=gathered, mode="clip")
        blocks = [
            (group, values[:, start : min(start + _BLOCK_ROWS, end)])
            for group, (first, end) in enumerate(pairwise([0, *ends]))
            for start in range(first, end, _BLOCK_ROWS)
        ]
        parts = cls.empty(len(blocks), len(columns))
        for index, (_, block) in enumerate(blocks):
            parts.n[index] = block.shape[1]
            parts.low[index], parts.high[index] = block.min(axis=1), block.max(axis=1)
            parts.mean[index] = block.sum(axis=1) / block.shape[1]
            deviations = block - parts.mean[index, :, None]
            parts.squares[index] = np.vecdot(deviations[:, None], deviations)
            parts.cubes[index] = np.vecdot(np.square(deviations)[:, None], deviations)
        return parts, np.array([group for group, _ in blocks], dtype=np.int64)

    @classmethod
    def of_summaries(cls, n: Floats, mean: Floats, squares: Floats, cubes: Floats | None = None) -> "Moments":
        """One variable, whose extremes are not known."""
        known = n > 0
        mean, squares = np.where(known, mean, 0.0)[..., None], np.where(known, squares, 0.0)
        skew = np.zeros_like(squares) if cubes is None else np.where(known, cubes, 0.0)
        unknown = np.full_like(mean, np.inf)
        return cls(n.astype(float), mean, squares[..., None, None], skew[..., None, None], unknown, -unknown)

    @classmethod
    def empty(cls, size: int, variables: int) -> "Moments":
        shape = (size, variables)
        return cls(
            n=np.zeros(size),
            mean=np.zeros(shape),
            squares=np.zeros((*shape, variables)),
            cubes=np.zeros((*shape, variables)),
            low=np.full(shape, np.inf),
            high=np.full(shape, -np.inf),
        )

    @classmethod
    def joined(cls, parts: Sequence["Moments"]) -> "Moments":
        """The groups of all the parts, end to end."""
        return cls(*map(np.concatenate, zip(*(part._arrays() for part in parts), strict=True)))

    def _arrays(self) -> tuple[Floats, ...]:
        return (self.n, self.mean, self.squares, self.cubes, self.low, self.high)

    def __getitem__(self, index: Any) -> "Moments":
        """Some of the groups. The index must not hold an ellipsis."""
        return Moments(*(array[index] for array in self._arrays()))

    def reshaped(self, *shape: int) -> "Moments":
        return Moments(*(array.reshape(shape + array.shape[self.n.ndim :]) for array in self._arrays()))

    def of_variables(self, chosen: Sequence[int]) -> "Moments":
        at = list(chosen)
        squares, cubes = (matrix[..., at, :][..., at] for matrix in (self.squares, self.cubes))
        return Moments(self.n, self.mean[..., at], squares, cubes, self.low[..., at], self.high[..., at])

    def merged(self, groups: Ints, size: int) -> "Moments":
        """Merge along the first axis into `size` groups, by Chan's and Pébay's updates."""

        def gathered(values: Floats, how: np.ufunc = np.add, start: float = 0.0) -> Floats:
            result = np.full((size, *values.shape[1:]), start)
            how.at(result, groups, values)
            return result

        n, weight = gathered(self.n), self.n[..., None]
        mean = divide(gathered(weight * self.mean), n[..., None], 0.0)
        shift = self.mean - mean[groups]
        down, across = shift[..., :, None], shift[..., None, :]
        between = weight[..., None] * down * across
        leaning = self.own_squares[..., None] * across + down * (2 * self.squares + between)
        return Moments(
            n=n,
            mean=mean,
            squares=gathered(self.squares + between),
            cubes=gathered(self.cubes + leaning),
            low=gathered(self.low, np.minimum, np.inf),
            high=gathered(self.high, np.maximum, -np.inf),
        )

    def pooled(self, axis: int) -> "Moments":
        moved = Moments(*(np.moveaxis(array, axis, 0) for array in self._arrays()))
        return moved.merged(np.zeros(len(moved.n), dtype=np.int64), 1)[0]

    @property
    def variables(self) -> int:
        return int(self.mean.shape[-1])

    @property
    def own_squares(self) -> Floats:
        return np.diagonal(self.squares, axis1=-2, axis2=-1)

    @property
    def covariance_of_mean(self) -> Floats:
        """Zero where a group has fewer than two units."""
        return divide(self.squares, (self.n * (self.n - 1))[..., None, None], 0.0)
