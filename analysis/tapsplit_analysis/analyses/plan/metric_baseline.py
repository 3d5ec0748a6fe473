"""Forecasts an experiment from a rehearsal on the warehouse's latest days."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tapsplit_analysis.analyses.plan.backtest import Backtest, PlannedAudience, logged_days
from tapsplit_analysis.analyses.plan.forecasts import LONGEST_DAYS, FromHistory
from tapsplit_analysis.analyses.plan.power import Looks, Spread
from tapsplit_analysis.analyses.plan.snapshots import MetricSnapshot, delay, take_snapshots
from tapsplit_analysis.analyses.plan.trends import DAYS, WEEK, continued, growing, so_far
from tapsplit_analysis.experiments.wording import counted
from tapsplit_analysis.results import Check, Progress, Row
from tapsplit_analysis.stats.arrays import Floats, divide
from tapsplit_analysis.stats.moments import Moments
from tapsplit_analysis.warehouse.resolved_metrics import ResolvedMetric
from tapsplit_analysis.warehouse.scope import QueryScope
from tapsplit_protocol.errors import TapsplitError

# The metric is measured on these days after its window first closes, and interpolated between them.
_MEASURED_DAYS = (1, 2, 3, 5, 7, 10, 14, 21, 28, 42, 56)


@dataclass(frozen=True)
class MetricBaseline:
    recipe: ResolvedMetric
    rehearsal: Backtest
    snapshots: list[MetricSnapshot]
    # How much history the rehearsal's first units had for adjustment.
    days_before: int

    @classmethod
    def read(
        cls, scope: QueryScope, recipe: ResolvedMetric, audience: PlannedAudience, progress: Progress
    ) -> "MetricBaseline":
        logged, wait = logged_days(scope), math.floor(delay(recipe))
        # The rehearsal leaves room before it for the look-back, but takes half of a short history.
        length = max(len(logged) - scope.lookback_days, math.ceil(len(logged) / 2), wait + WEEK)
        days = logged[-min(length, wait + _MEASURED_DAYS[-1], LONGEST_DAYS) :]
        if len(days) <= wait:
            raise TapsplitError(
                f"{recipe.key} needs over {counted(wait, 'day')} of events for its window to close, and the "
                f"warehouse has {len(days)}. Plan from --rate, or from --mean and --sd, until it has more."
            )
        rehearsal = Backtest.of(scope, audience, days)
        measured = sorted({min(wait + day, len(days)) for day in _MEASURED_DAYS})
        snapshots = list(take_snapshots(rehearsal, recipe, measured, progress))
        if not snapshots or snapshots[-1].day < len(days):
            trusted = " by a trusted source" * any(metric.trusted_only for metric in recipe.metrics())
            raise TapsplitError(
                f"{recipe.key} did not vary among this audience's units in the last "
                f"{counted(len(days), 'day')}, so its history says nothing. Check that its events are "
                f"logged{trusted}, or plan from --rate, or from --mean and --sd."
            )
        return cls(recipe, rehearsal, snapshots, days.start - logged.start)

    def forecast(self, traffic: float, trigger_rate: float) -> FromHistory:
        """Each series follows the rehearsal, and then its trend, within what that kind of metric can do."""
        recipe, spread = self.recipe, self._spread()
        assigned = growing(self.rehearsal.assigned)
        exposed = np.minimum(growing(self.rehearsal.exposed), assigned)

        def series(name: str) -> Floats:
            return np.array([getattr(each, name) for each in self.snapshots], dtype=float)

        days, baseline, variance = series("day"), series("baseline"), series("variance")
        # A total accumulates. Otherwise only the mix changes, as lighter users arrive.
        grows = recipe.form == "mean" and not recipe.has_window
        powers = (0, 1) if grows else (-(recipe.form == "mean"), 0)
        if spread == "share":
            odds = continued(days, divide(baseline, 1 - baseline), *powers)
            unexplained = np.interp(DAYS, days, variance / (baseline * (1 - baseline)))
            baseline = odds / (1 + odds)
            response = baseline * (1 - baseline)
            variance = response * unexplained
        else:
            floor = series("floor")[-1]
            response = continued(days, np.abs(baseline - floor), *powers)
            baseline = floor + np.sign(baseline[-1]) * response
            variance = continued(days, variance, *((0, 2) if grows else (-1, 0)))
        # A quantile counts only units that have had its event, and more have with each day.
        shares = series("share_measured")
        later = continued(days, shares, 0, recipe.form == "quantile" and not recipe.has_window).clip(max=1)
        shares = np.where(days[-1] < DAYS, later, np.interp(DAYS, days, shares, left=0))
        measured = so_far(exposed, DAYS - delay(recipe)) * shares
        nearest = np.abs(DAYS[:, None] - days).argmin(axis=1)
        return FromHistory(
            Looks(
                assigned=assigned * traffic,
                exposed=exposed * traffic * trigger_rate,
                measured=measured * traffic * trigger_rate,
                baseline=baseline,
                variance=variance,
                shape=Moments.joined([each.moments for each in self.snapshots])[nearest],
                response=response,
                information=continued(days, np.cumprod(series("correlation") ** -2, dtype=float), 0, 1),
                spread=spread,
                is_ratio=recipe.form == "ratio",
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
        return "amount" if self.snapshots[-1].baseline > 0 else "constant"
