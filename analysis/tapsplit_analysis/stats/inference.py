"""Intervals and p-values, either for one look at the data or valid however often one looks."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, ndtr, ndtri, stdtr, stdtrit

from tapsplit_analysis.stats.arrays import Floats


@dataclass(frozen=True)
class Inference:
    """With `planned_units`, the asymptotic confidence sequence of Waudby-Smith and others.

    `units` is how far the experiment has come. It matters only to a sequence.
    """

    alpha: float = 0.05
    planned_units: int | None = None

    @property
    def is_sequential(self) -> bool:
        return self.planned_units is not None

    def critical(self, units: ArrayLike, degrees_of_freedom: ArrayLike = np.inf) -> Floats:
        """An interval's half-width, in standard errors."""
        tail: ArrayLike = self.alpha / 2
        if self.is_sequential:
            mixed = self._information(units)
            z = np.sqrt((1 + 1 / mixed) * (np.log1p(mixed) - 2 * math.log(self.alpha)))
            # Further out than this, a tail's area is too small for a float.
            tail = ndtr(-np.minimum(z, 37))
            return np.maximum(z, -stdtrit(degrees_of_freedom, tail))  # type: ignore[no-any-return]
        return np.asarray(-stdtrit(degrees_of_freedom, tail))

    def p_value(self, t: ArrayLike, units: ArrayLike, degrees_of_freedom: ArrayLike = np.inf) -> Floats:
        """Two-sided. It is below `alpha` just when the interval leaves out zero."""
        tail = stdtr(degrees_of_freedom, -np.abs(t))
        if not self.is_sequential:
            return np.asarray(2 * tail)
        return self.chi_square_p(np.minimum(ndtri(tail) ** 2, np.square(t)), 1, units)

    def chi_square_p(self, statistic: ArrayLike, dimensions: ArrayLike, units: ArrayLike) -> Floats:
        if not self.is_sequential:
            return np.asarray(chdtrc(dimensions, statistic))
        mixed = self._information(units)
        aggregates = (
            np.multiply(statistic, mixed / (1 + mixed)) - np.multiply(dimensions, np.log1p(mixed))
        ) / 2
        return np.asarray(np.exp(-np.maximum(aggregates, 0)))

    def _information(self, units: ArrayLike) -> Floats:
        """t·ρ², with ρ chosen to make the interval tightest at `planned_units`."""
        base = -2 * math.log(self.alpha)
        return np.asarray(np.maximum(units, 1) * (base + math.log1p(base)) / (self.planned_units or 1))
