"""Forecasts an experiment from a rehearsal on the warehouse's latest days."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tapsplit_analysis.experiments.design import Measure
from tapsplit_analysis.experiments.effects import estimate, sample_saved
from tapsplit_analysis.experiments.evidence import summarise
from tapsplit_analysis.experiments.wording import counted
from tapsplit_analysis.planning.forecasts import LONGEST_DAYS, FromHistory
from tapsplit_analysis.planning.power import Looks, Spread
from tapsplit_analysis.planning.rehearsal import Audience, Rehearsal, logged_days
from tapsplit_analysis.queries.recipes import Recipe
from tapsplit_analysis.queries.scope import Scope
from tapsplit_analysis.results import Check, Progress, Row
from tapsplit_analysis.stats.arrays import Floats, divide
from tapsplit_analysis.tabular.units import UnitRows
from tapsplit_protocol.errors import TapsplitError

# The metric is measured on these days after its window first closes, and interpolated between them.
_MEASURED_DAYS = (1, 2, 3, 5, 7, 10, 14, 21, 28, 42, 56)
_DAYS = np.arange(1.0, LONGEST_DAYS + 1)
_WEEK = 7
_LEAST_CORRELATION = 0.01


@dataclass(frozen=True)
class _Snapshot:
    """The metric at the end of one day."""

    day: int
    share_measured: float
    baseline: float
    variance: float
    skewness: float
    variance_removed: float | None
    # With the estimate of the snapshot before.
    correlation: float = 1.0


@dataclass(frozen=True)
class History:
    recipe: Recipe
    rehearsal: Rehearsal
    snapshots: list[_Snapshot]
    # How much history the rehearsal's first units had for adjustment.
    days_before: int

    @classmethod
    def read(cls, scope: Scope, recipe: Recipe, audience: Audience, progress: Progress) -> "History":
        logged, delay = logged_days(scope), math.floor(_delay(recipe))
        # The rehearsal leaves room before it for the look-back, but takes half of a short history.
        length = max(len(logged) - scope.lookback_days, math.ceil(len(logged) / 2), delay + _WEEK)
        days = logged[-min(length, delay + _MEASURED_DAYS[-1], LONGEST_DAYS) :]
        if len(days) <= delay:
            raise TapsplitError(
                f"{recipe.key} needs over {counted(delay, 'day')} of events for its window to close, and the "
                f"warehouse has {len(days)}. Plan from --rate, or from --mean and --sd, until it has more."
            )
        rehearsal = Rehearsal.of(scope, audience, days)
        measured = sorted({min(delay + day, len(days)) for day in _MEASURED_DAYS})
        snapshots = list(_snapshots(rehearsal, recipe, measured, progress))
        if not snapshots or snapshots[-1].day < len(days):
            raise TapsplitError(
                f"{recipe.key} did not vary among this audience's units in the last "
                f"{counted(len(days), 'day')}, so its history says nothing. Check that its events are "
                "logged, or plan from --rate, or from --mean and --sd."
            )
        return cls(recipe, rehearsal, snapshots, days.start - logged.start)

    def forecast(self, traffic: float, trigger_rate: float) -> FromHistory:
        """Each series follows the rehearsal, and then the power law of its last days, within what can be."""
        rehearsal, recipe = self.rehearsal, self.recipe
        known = _DAYS[: len(rehearsal.days)]
        assigned = _continued(known, rehearsal.assigned, 0, 1)
        exposed = np.minimum(_continued(known, rehearsal.exposed, 0, 1), assigned)
        closed = np.interp(_DAYS - _delay(recipe), [0, *_DAYS], [0, *exposed])
        days = np.array([each.day for each in self.snapshots], dtype=float)

        def series(name: str) -> Floats:
            return np.array([getattr(each, name) for each in self.snapshots])

        grows = recipe.form == "mean" and not recipe.has_window
        baseline, variance, spread = series("baseline"), series("variance"), self._spread()
        if spread == "share":
            odds = _continued(days, divide(baseline, 1 - baseline), 0, grows)
            unexplained = np.interp(_DAYS, days, variance / (baseline * (1 - baseline)))
            baseline = odds / (1 + odds)
            variance = baseline * (1 - baseline) * unexplained
        else:
            baseline = np.sign(baseline[-1]) * _continued(days, np.abs(baseline), 0, grows)
            variance = _continued(days, variance, -(not grows and not recipe.has_window), 2 * grows)
        measured = closed * np.interp(_DAYS, days, series("share_measured"), left=0)
        return FromHistory(
            Looks(
                assigned=assigned * traffic,
                exposed=exposed * traffic * trigger_rate,
                measured=measured * traffic * trigger_rate,
                baseline=baseline,
                variance=variance,
                skewness=np.interp(_DAYS, days, series("skewness")),
                information=_continued(days, np.cumprod(series("correlation") ** -2), 0, 1),
                spread=spread,
            )
        )

    def cautions(self, days: int) -> Iterator[Check]:
        known, wanted = len(self.rehearsal.days), self.rehearsal.scope.lookback_days
        doubts = []
        if days > known:
            doubts.append(
                f"The history covers {counted(known, 'day')}, so figures for later days extend its trend, "
                "and are rougher the further they go."
            )
        if self.days_before < wanted and self.recipe.form != "quantile":
            doubts.append(
                f"Adjustment had {counted(self.days_before, 'day')} of history where a report will have "
                f"{wanted}, so the experiment may need fewer units than this."
            )
        if doubts:
            yield Check(name="enough_history", passed=False, message=" ".join(doubts))

    def describe(self, days: int) -> Row:
        nearest = min(self.snapshots, key=lambda each: abs(each.day - days))
        removed = nearest.variance_removed
        return {"metric": self.recipe.key, "variance_removed": removed, **self.rehearsal.describe()}

    def _spread(self) -> Spread:
        if self.recipe.measure("primary", adjusted=False).is_share:
            return "share"
        is_total = self.recipe.metric.type in ("count", "sum") and self.snapshots[-1].baseline > 0
        return "total" if is_total else "constant"


def _delay(recipe: Recipe) -> float:
    """The days that pass between a unit's entry and the first look at which it has a value."""
    return max(
        each.day + (each.window_days or 1) - 1 if each.day else each.window_days or 0
        for each in recipe.metrics()
    )


def _snapshots(
    rehearsal: Rehearsal, recipe: Recipe, days: list[int], progress: Progress
) -> Iterator[_Snapshot]:
    earlier: Floats | None = None
    for done, day in enumerate(days):
        progress(f"Measuring day {day} of the history", done, len(days))
        if not rehearsal.exposed[day - 1]:
            continue
        units = rehearsal.units([recipe], day)
        (measure,) = units.design.measures
        # The audience against itself: two arms, each of them everyone.
        arms = summarise(units, units.design).whole.pair(measure, 0)
        found = estimate(measure, arms)
        if not found.variance[0] > 0:
            continue
        everyone = arms[0, 0, 0]
        sampled = len(units.arms) / rehearsal.exposed[day - 1]
        closed = np.interp(
            day - _delay(recipe), _DAYS[: len(rehearsal.days) + 1] - 1, [0, *rehearsal.exposed]
        )
        snapshot = _Snapshot(
            day=day,
            share_measured=float(divide(found.n[0], sampled * closed, 1.0)),
            baseline=float(found.baseline[0]),
            variance=float(found.variance[0] * found.n[0] / 2),
            skewness=float(
                divide(everyone.cubes[0] * np.sqrt(everyone.n), everyone.own_squares[0] ** 1.5, 0.0)
            ),
            variance_removed=sample_saved(estimate(measure, arms.of_variables(range(measure.width))), found),
        )
        errors = _errors(units, measure, snapshot.baseline)
        if earlier is not None:
            overlap = divide(
                earlier @ errors[: len(earlier)], np.linalg.norm(earlier) * np.linalg.norm(errors), 0.0
            )
            snapshot = replace(snapshot, correlation=float(overlap.clip(_LEAST_CORRELATION, 1)))
        earlier = errors
        yield snapshot


def _errors(units: UnitRows, measure: Measure, baseline: float) -> Floats:
    """What each unit adds to the estimate's error, up to a factor."""
    if measure.form == "quantile":
        values, owners = units.observations[measure.key]
        below = values <= baseline
        return np.bincount(owners, below - below.mean(), len(units.arms)).astype(float)
    columns = np.column_stack(units.values[measure.key])
    has_value = ~np.isnan(columns[:, 0])
    centred = np.where(has_value[:, None], columns - columns[has_value].mean(axis=0), 0.0)
    errors = centred[:, : measure.width] @ np.array([1, -baseline])[: measure.width]
    covariates = centred[:, measure.width :]
    return np.asarray(errors - covariates @ np.linalg.lstsq(covariates, errors)[0])


def _continued(days: Floats, values: Floats, least_power: float, most_power: float) -> Floats:
    """A value for every day, on straight lines between the logarithms of those given."""
    if not (positive := values > 0).any():
        return np.zeros_like(_DAYS)
    x, y = np.log(days[positive]), np.log(values[positive])
    # A whole week back, where there is room, keeps the weekdays out of the trend.
    back = max(math.log(max(days[-1] - _WEEK, days[-1] / 2)), x[0])
    power = divide(y[-1] - np.interp(back, x, y), x[-1] - back, float(most_power)).clip(
        least_power, most_power
    )
    inside = np.exp(np.interp(np.log(_DAYS), x, y))
    inside[np.isin(_DAYS, days)] = values
    return np.asarray(inside * np.maximum(_DAYS / days[-1], 1) ** power)
