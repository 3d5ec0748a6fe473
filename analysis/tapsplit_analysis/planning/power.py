"""The chance that a report will find a given effect, under the rules that it judges by."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from scipy.special import ndtr

from tapsplit_analysis.stats.arrays import Floats, divide
from tapsplit_analysis.stats.hypotheses import units_needed
from tapsplit_analysis.stats.inference import Inference
from tapsplit_analysis.stats.moments import Moments

# How a variant's variance follows its mean: as p(1 − p), in proportion, or not at all.
Spread = Literal["share", "total", "constant"]
_PATHS = 1 << 15
_LARGEST_CRITICAL_VALUE = 32.0


@dataclass(frozen=True, kw_only=True)
class Looks:
    """What an experiment is expected to hold each time that someone looks. Units are of all arms."""

    assigned: Floats
    exposed: Floats
    # The exposed units that have a value.
    measured: Floats
    # The control's value. NaN if it is not known.
    baseline: Floats
    # Of one measured unit, after adjustment.
    variance: Floats
    skewness: Floats
    # The estimates at two looks have the correlation √(earlier / later) of these.
    information: Floats
    spread: Spread


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How the experiment will be split and judged."""

    # Each arm's share. The first is the control's.
    weights: tuple[float, ...]
    inference: Inference
    primary_metrics: int = 1

    @property
    def pair(self) -> Floats:
        """The shares of the control and of the variant that is hardest to judge."""
        return np.array([self.weights[0], min(self.weights[1:])])

    @property
    def comparisons(self) -> int:
        return (len(self.weights) - 1) * self.primary_metrics


@dataclass(frozen=True)
class Prospect:
    """An experiment of one size. An effect is absolute, and is its size at the last look."""

    looks: Looks
    rules: Rules

    def power(self, effect: float) -> float:
        """The chance of a significant result in the right direction, on enough units for a verdict."""
        scale = np.abs(self.looks.baseline)
        effects = effect * np.nan_to_num(divide(scale, scale[-1]), nan=1.0)
        bars = self._critical - divide(np.abs(effects), self._standard_errors(effects), 0.0)
        at_the_end = float(ndtr(-bars[-1]))
        if not self.rules.inference.is_sequential:
            return at_the_end
        # Only what the earlier looks add is simulated, which leaves an error of about 0.001.
        crossed = self._noise > bars[:, None]
        return min(1.0, at_the_end + float((crossed.any(axis=0) & ~crossed[-1]).mean()))

    def standard_error(self, effect: float = 0.0) -> float:
        return float(self._standard_errors(np.full_like(self.looks.variance, effect))[-1])

    @cached_property
    def arms(self) -> Floats:
        """Measured units, by look and by arm of the pair."""
        return np.outer(self.looks.measured, self.rules.pair)

    @cached_property
    def needed(self) -> Floats:
        """How many units the smaller arm must have, at each look."""
        n = self.arms[:, None]
        standardised = Moments.of_summaries(n, np.zeros_like(n), n, n * self.looks.skewness[:, None, None])
        return units_needed(standardised)

    def _standard_errors(self, effects: Floats) -> Floats:
        baseline, moved = self.looks.baseline, self.looks.baseline + effects
        growth = np.ones_like(effects)
        if self.looks.spread == "share":
            growth = divide(moved * (1 - moved), baseline * (1 - baseline), 1.0)
        elif self.looks.spread == "total":
            growth = divide(moved, baseline, 1.0)
        arms = divide(1.0, self.arms[:, 0]) + divide(growth.clip(0), self.arms[:, 1])
        return np.sqrt(np.nan_to_num(self.looks.variance * arms))

    @cached_property
    def _critical(self) -> Floats:
        """The least t that passes Holm's first step. It inverts the report's own p-value."""
        inference, arms = self.rules.inference, np.maximum(self.arms, 2)
        freedom = (1 / arms).sum(axis=1) ** 2 / (1 / (arms**2 * (arms - 1))).sum(axis=1)
        units = self.looks.assigned * self.rules.pair.sum()
        t = np.zeros_like(units)
        for step in _LARGEST_CRITICAL_VALUE / 2 ** np.arange(1, 26):
            is_short = inference.p_value(t + step, units, freedom) * self.rules.comparisons >= inference.alpha
            t += step * is_short
        return np.where(self.arms.min(axis=1) >= self.needed, t, np.inf)

    @cached_property
    def _noise(self) -> Floats:
        """Standardised errors of the estimate, by look and by simulated experiment."""
        information = self.looks.information
        steps = np.sqrt(np.diff(information, prepend=0).clip(0))[:, None] * _normals(len(information))
        return np.asarray(steps.cumsum(axis=0) / np.sqrt(information)[:, None])


@lru_cache(maxsize=1)
def _normals(looks: int) -> Floats:
    """The same every time, so that a question always has one answer."""
    return np.random.default_rng(0).standard_normal((looks, _PATHS))
