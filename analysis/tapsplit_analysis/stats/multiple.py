"""Corrections for testing many things at once. A NaN is not a test, and stays NaN."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tapsplit_analysis.stats.arrays import Floats


def holm(p_values: ArrayLike) -> Floats:
    """Bounds the chance of even one false finding."""
    return _in_order(p_values, lambda p: np.maximum.accumulate(p * np.arange(len(p), 0, -1)))


def benjamini_hochberg(p_values: ArrayLike) -> Floats:
    """Bounds the expected share of findings that are false."""
    return _in_order(
        p_values, lambda p: np.minimum.accumulate((p * len(p) / np.arange(1, len(p) + 1))[::-1])[::-1]
    )


def _in_order(p_values: ArrayLike, adjust: Callable[[Floats], Floats]) -> Floats:
    adjusted = np.array(p_values, dtype=float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.minimum(adjust(adjusted[order]), 1)
    return adjusted
