"""Quantiles of any choice of buckets, from values that are sorted only once."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tapsplit_analysis.stats import quantiles
from tapsplit_analysis.stats.arrays import Floats, Ints, divide
from tapsplit_analysis.stats.moments import Moments


@dataclass(frozen=True)
class Ranked:
    """Values in order, each with its unit."""

    values: Floats
    owners: Ints

    @classmethod
    def of(cls, values: Floats, owners: Ints) -> "Ranked":
        order = np.argsort(values)
        return cls(values[order], owners[order])

    @cached_property
    def sizes(self) -> Ints:
        """How many values each unit has."""
        return np.bincount(self.owners)

    @cached_property
    def steps(self) -> Floats:
        """Let b count a unit's values so far, and n all of them. Each value adds this to b, b² and bn."""
        earlier = np.empty(len(self.owners))
        starts = np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)
        earlier[np.argsort(self.owners, kind="stable")] = np.arange(len(earlier)) - starts
        return np.array([np.ones_like(earlier), 2 * earlier + 1, self.sizes[self.owners]])


class BucketTotals:
    """Running totals for each bucket, kept at the start of each block of the sorted values.

    A sample says how many times it holds each bucket. Its totals up to any value are then a product with
    one row of these, and a sum over the rest of a block.
    """

    def __init__(self, ranked: Ranked, bucket_of_unit: Ints, buckets: int) -> None:
        self._ranked = ranked
        self._width = width = math.isqrt(len(ranked.values)) // 4 + 1
        blocks = len(ranked.values) // width + 1
        self._bucket = bucket_of_unit[ranked.owners]
        cell = np.repeat(np.arange(1, blocks + 1) * buckets, width)[: len(self._bucket)] + self._bucket
        self._before = np.array(
            [np.bincount(cell, step, (blocks + 1) * buckets).reshape(-1, buckets) for step in ranked.steps],
            dtype=float,
        ).cumsum(axis=1)
        self._units = np.bincount(bucket_of_unit[: len(ranked.sizes)], ranked.sizes > 0, buckets)

    def curves(self, samples: Floats, probabilities: Floats) -> Floats:
        """Each sample's values at these probabilities, as `np.quantile` gives them. NaN if it is empty."""
        curves = np.full((len(samples), len(probabilities)), np.nan)
        for sample, before, curve in zip(samples, samples @ self._before[0].T, curves, strict=True):
            if (last := before[-1] - 1) >= 0:
                ranks = probabilities * last
                low, high = (self._at(whole(ranks), sample, before) for whole in (np.floor, np.ceil))
                curve[:] = low + (high - low) * (ranks - np.floor(ranks))
        return curves

    def _at(self, ranks: Floats, sample: Floats, before: Floats) -> Floats:
        block = np.searchsorted(before, ranks, "right") - 1
        places = block[:, None] * self._width + np.arange(self._width)
        reached = sample[self._bucket.take(places, mode="clip")].cumsum(axis=1)
        offset = (reached <= (ranks - before[block])[:, None]).sum(axis=1)
        values: Floats = self._ranked.values[places[:, 0] + offset]
        return values

    def moments(self, samples: Floats, quantile: float) -> Moments:
        """As `UnitRows.quantiles` gives them, for samples that hold no bucket twice."""
        curves = np.nan_to_num(self.curves(samples, quantiles.probabilities(quantile)))
        ends = np.searchsorted(self._ranked.values, curves[:, curves.shape[1] // 2], "right")
        # These are sums of whole numbers, so they are exact.
        b, bb, bn = np.array([self._totals(*each) for each in zip(samples, ends, strict=True)]).T
        n, _, nn = self._before[:, -1] @ samples.T
        below = Moments.empty(len(samples), 2)
        below.n[:] = samples @ self._units
        sums = np.stack([b, n], axis=1)
        below.mean[:] = divide(sums, below.n[:, None], 0.0)
        below.squares[:] = np.array([[bb, bn], [bn, nn]]).T - sums[:, None] * below.mean[..., None]
        return quantiles.as_moments(quantile, curves, below)

    def _totals(self, sample: Floats, end: int) -> Floats:
        block = end // self._width
        rest = slice(block * self._width, end)
        totals: Floats = (
            self._before[:, block] @ sample + self._ranked.steps[:, rest] @ sample[self._bucket[rest]]
        )
        return totals
