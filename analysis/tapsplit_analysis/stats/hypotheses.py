"""Test statistics other than the difference between two arms."""

import numpy as np
from scipy.special import bdtr, xlogy

from tapsplit_analysis.stats.arrays import Floats, divide
from tapsplit_analysis.stats.moments import Moments

_FEW_EXPECTED = 10
FEWEST_UNITS = 30
# Units needed for each squared unit of skewness: Cochran's rule for a roughly normal mean, and that of
# Boos and Hughes-Oliver for each tail of a t test to be right.
_FOR_BALANCED_ARMS = 25
_FOR_ONE_SAMPLE = 355


def split_statistic(counts: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Chi-square of counts against their planned shares, and its degrees of freedom.

    The last two axes are stratum and arm. Each stratum is judged by its own weights.
    """
    offered = weights > 0
    counts = counts * offered
    totals = counts.sum(axis=-1, keepdims=True)
    expected = totals * divide(weights, weights.sum(axis=-1, keepdims=True), 0.0)
    pearson = divide((counts - expected) ** 2, expected, 0.0).sum(axis=-1)
    # Pearson's statistic has too long a tail where few units are expected.
    likelihood_ratio = 2 * xlogy(counts, divide(counts, expected, 1.0)).sum(axis=-1)
    is_sparse = (offered & (expected < _FEW_EXPECTED)).any(axis=-1)
    statistic = np.where(is_sparse, np.minimum(pearson, likelihood_ratio), pearson)
    dimensions = np.maximum(offered.sum(axis=-1) - 1, 0) * (totals[..., 0] > 0)
    return statistic.sum(axis=-1), dimensions.sum(axis=-1).astype(float)


def homogeneity(counts: Floats) -> tuple[Floats, Floats]:
    """Chi-square that the arms have the same mix, from counts by kind of unit, stratum and arm."""
    totals = counts.sum(axis=0)
    statistics, dimensions = split_statistic(counts, totals)
    return statistics.sum(), dimensions.sum() - split_statistic(totals, totals)[1]


def heterogeneity(effects: Floats, variances: Floats) -> float:
    """Cochran's Q: chi-square, with one degree of freedom fewer than the effects, if they are all equal."""
    common = np.average(effects, weights=1 / variances)
    return float(((effects - common) ** 2 / variances).sum())


def sign_test(higher: int, days: int) -> float:
    return min(1.0, 2 * float(bdtr(min(higher, days - higher), days, 0.5)))


def units_needed(arms: Moments, variable: int = 0) -> Floats:
    """How many units the smaller arm needs before a normal interval can be trusted.

    `arms` is indexed by group, stratum and two arms. Skewness cancels between arms of equal size, so
    an uneven split needs more.
    """
    sizes = arms.n.sum(axis=1)
    squares = arms.own_squares[..., variable].sum(axis=(1, 2))
    cubes = arms.cubes[..., variable].sum(axis=(1, 2))
    skewness = divide(cubes * np.sqrt(sizes.sum(axis=-1)), squares**1.5, 0.0)
    balance = divide(sizes.min(axis=-1), sizes.max(axis=-1), 1.0)
    per_skew = np.maximum(_FOR_BALANCED_ARMS, _FOR_ONE_SAMPLE * (1 - balance) ** 2 / (1 + balance))
    return np.asarray(np.ceil(np.maximum(FEWEST_UNITS, per_skew * skewness**2)))
