"""What was known of each unit before a launch. Nothing here can have been changed by the release."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tapsplit_analysis.analyses.release.launches import Launch
from tapsplit_analysis.analyses.release.window import (
    ACTIVE_DAYS,
    NEVER,
    LaunchWindow,
    Measure,
    activity,
    daily_totals,
)
from tapsplit_analysis.causal.arrays import Covariate, Integers
from tapsplit_analysis.stats.arrays import Floats, divide

# How long a unit is watched for adopting an earlier release.
ADOPTION_DAYS = 14
_MAX_WAITING_VISITS = 14


@dataclass(frozen=True)
class UsageHistory:
    """A unit's use of the app over the look-back."""

    days: int
    active_days: Floats
    active_last_week: Floats
    active_last_days: Floats
    active_weekends: Floats
    days_away: Floats
    days_known: Floats
    total: Floats
    total_last_week: Floats

    @classmethod
    def of(cls, window: LaunchWindow, measure: Measure, days: int) -> "UsageHistory":
        first = window.launch.day - days
        active, values = (
            daily_totals(window.panel, what, window.units, first, days) for what in (ACTIVE_DAYS, measure)
        )
        weekend = np.array([window.panel.date_of(first + day).weekday() >= 5 for day in range(days)])
        seen = active.any(axis=0)
        return cls(
            days=days,
            active_days=active.sum(axis=0),
            active_last_week=active[-7:].sum(axis=0),
            active_last_days=active[-2:].sum(axis=0),
            active_weekends=active[weekend].sum(axis=0),
            days_away=np.where(seen, active[::-1].argmax(axis=0), days).astype(float),
            days_known=np.where(seen, days - active.argmax(axis=0), 0).astype(float),
            total=values.sum(axis=0),
            total_last_week=values[-7:].sum(axis=0),
        )

    @property
    def usual_day(self) -> float:
        """The metric on an average active day."""
        return float(self.total.sum() / max(self.active_days.sum(), 1))

    def intensity(self, total: Floats, active_days: Floats) -> Floats:
        """The metric for each active day, drawn towards the average for units with few."""
        return (total + self.usual_day) / (active_days + 1)

    def compress(self, amounts: Floats) -> Floats:
        """Like a logarithm, but at home with zeros and negative amounts."""
        compressed: Floats = np.arcsinh(4 * amounts / (abs(self.usual_day) or 1))
        return compressed

    def covariates(self) -> dict[str, Covariate]:
        """The first few are the ones to match on."""
        return {
            "active days": self.active_days,
            "total": self.total,
            "active days last week": self.active_last_week,
            "days away": self.days_away,
            "total last week": self.total_last_week,
            "active last two days": self.active_last_days,
            "active weekend days": self.active_weekends,
            "log active days": np.log1p(self.active_days),
            "dormant": (self.active_days == 0).astype(float),
            "log days known": np.log1p(self.days_known),
            "intensity": self.intensity(self.total, self.active_days),
            "log total": self.compress(self.total),
        }


def context(window: LaunchWindow) -> dict[str, Covariate]:
    """OS version, country and the user's own columns, from each unit's last row before launch."""
    panel = window.panel
    last = np.zeros(panel.units, np.int64)
    if panel.covariates:
        before = panel.rows(0, window.launch.day)
        np.maximum.at(last, panel.unit[before], np.arange(before.stop))
    return {f"column {name}": values[last[window.units]] for name, values in panel.covariates.items()}


@dataclass(frozen=True)
class PastAdoption:
    """A row for each earlier release, the latest first."""

    adopted: Floats
    # Active days on the old version, at most 14.
    waited: Floats

    @classmethod
    def of(cls, window: LaunchWindow, earlier: Sequence[Launch]) -> "PastAdoption":
        adopted, waited = np.zeros((2, len(earlier), len(window.units)))
        for row, launch in enumerate(reversed(earlier)):
            days = min(ADOPTION_DAYS, window.launch.day - launch.day)
            active, adoption = activity(window.panel, launch, days)
            adopted[row] = adoption[window.units] != NEVER
            waited[row] = (active & (np.arange(days)[:, None] < adoption)).sum(axis=0)[window.units]
        return cls(adopted, np.minimum(waited, _MAX_WAITING_VISITS))

    def chance_by(self, active_days: Integers | int) -> Floats:
        """The geometric model's chance of having shown up updated within this many active days."""
        adopted = self.adopted.sum(axis=0)
        chance: Floats = 1 - (1 - divide(adopted, adopted + self.waited.sum(axis=0), 0.0)) ** active_days
        return chance

    def covariates(self) -> dict[str, Covariate]:
        """Of the last release only, as more of them magnify the bias that is left."""
        return {"visits before last update": self.waited[0], "took last update": self.adopted[0]}
