"""The aggregates that an experiment is judged on, wherever its units are kept."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tapsplit_analysis.experiments.design import Design, Measure
from tapsplit_analysis.results import Window
from tapsplit_analysis.stats.arrays import Floats, Ints
from tapsplit_analysis.stats.moments import Moments

Label = dict[str, str | None]
OTHER = "(other)"
MAX_LEVELS = 20
# In a long tail, a value this rare is not worth a row of its own.
_SMALLEST_SHARE = 0.002
# Dimensions are crossed in one pass over the units, so long as that gives no more cells than this.
_MAX_CELLS = 4096


@dataclass(frozen=True)
class Dimension:
    """A way to divide units. Each unit has a level, which is an index into `labels`."""

    name: str
    labels: Sequence[Label]


TRIGGER = Dimension("(triggered)", [{"triggered": "no"}, {"triggered": "yes"}])


@dataclass(frozen=True)
class Cells:
    """Groups of units. `ids` are flat indexes into the levels of some dimensions, then stratum and arm."""

    ids: Ints
    counts: Floats
    moments: dict[str, Moments]


@dataclass(frozen=True)
class Breakdown:
    """Counts and each metric's moments, by level, stratum and arm."""

    dimension: Dimension
    counts: Floats
    moments: dict[str, Moments]

    def pair(self, measure: Measure, arm: int) -> Moments:
        return self.moments[measure.key][:, :, [0, arm]]


@dataclass(frozen=True)
class PopulationAggregates:
    whole: Breakdown
    segments: Sequence[Breakdown] = ()
    # The untriggered and the triggered, where that is known.
    by_trigger: Breakdown | None = None


@dataclass(frozen=True, kw_only=True)
class ExperimentAggregates:
    assigned: PopulationAggregates
    triggered: PopulationAggregates | None = None
    # Units by day of entry, stratum and arm.
    entries: Breakdown | None = None


Series = dict[Window, Breakdown]
WHOLE = Dimension("(whole)", [{}])


class Units(Protocol):
    """A population of units that can be summarised."""

    def cells(self, measures: Sequence[Measure], dimensions: Sequence[Dimension]) -> Cells: ...

    def quantiles(self, measure: Measure, dimensions: Sequence[Dimension]) -> list[Cells]:
        """By each dimension alone, since quantiles do not merge. No id may be repeated."""


def summarise(units: Units, design: Design, dimensions: Sequence[Dimension] = ()) -> PopulationAggregates:
    """Break a population down by each dimension, in as few passes over it as possible."""
    found = {
        breakdown.dimension.name: breakdown
        for bundle in _bundles([WHOLE, *dimensions])
        for breakdown in _by_each(units, design, bundle)
    }
    return PopulationAggregates(
        whole=found.pop(WHOLE.name), by_trigger=found.pop(TRIGGER.name, None), segments=list(found.values())
    )


def break_down(units: Units, design: Design, dimension: Dimension) -> Breakdown:
    """By one dimension, whose levels may share units."""
    return _by_each(units, design, [dimension])[0]


def _by_each(units: Units, design: Design, dimensions: Sequence[Dimension]) -> list[Breakdown]:
    cells = units.cells([measure for measure in design.measures if measure.form != "quantile"], dimensions)
    breakdowns = [margin(cells, dimensions, dimension, design) for dimension in dimensions]
    for measure in (measure for measure in design.measures if measure.form == "quantile"):
        for breakdown, own in zip(breakdowns, units.quantiles(measure, dimensions), strict=True):
            breakdown.moments.update(margin(own, [breakdown.dimension], breakdown.dimension, design).moments)
    return breakdowns


def cell_shape(dimensions: Sequence[Dimension], design: Design) -> tuple[int, ...]:
    return (*(len(dimension.labels) for dimension in dimensions), *design.weights.shape)


def margin(cells: Cells, dimensions: Sequence[Dimension], kept: Dimension, design: Design) -> Breakdown:
    *levels, strata, arms = np.unravel_index(cells.ids, cell_shape(dimensions, design))
    shape = cell_shape([kept], design)
    groups = np.ravel_multi_index((levels[dimensions.index(kept)], strata, arms), shape)
    size = math.prod(shape)
    return Breakdown(
        kept,
        np.bincount(groups, cells.counts, size).astype(float).reshape(shape),
        {key: moments.merged(groups, size).reshaped(*shape) for key, moments in cells.moments.items()},
    )


def _bundles(dimensions: Sequence[Dimension]) -> Iterator[list[Dimension]]:
    bundle: list[Dimension] = []
    for dimension in dimensions:
        if len(bundle) > 1 and math.prod(len(each.labels) for each in [*bundle, dimension]) > _MAX_CELLS:
            yield bundle
            bundle = []
        bundle.append(dimension)
    yield bundle


def fold_tail(name: str, commonest: Sequence[tuple[Label, int]], total: int) -> Dimension:
    """A dimension of the commonest values, in order, with any long tail as one last level.

    `commonest` must hold every value, or else more than `MAX_LEVELS` of them.
    """
    if len(commonest) <= MAX_LEVELS:
        return Dimension(name, [label for label, _ in commonest] or [dict.fromkeys(crossed(name))])
    kept = [label for label, units in commonest[: MAX_LEVELS - 1] if units >= _SMALLEST_SHARE * total]
    return Dimension(name, [*kept, dict.fromkeys(commonest[0][0], OTHER)])


def crossed(segment: str) -> list[str]:
    """The attributes that a segment such as `platform*country` is made of."""
    return list(dict.fromkeys(part.strip() for part in segment.split("*")))
