"""What `plan` was asked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tapsplit_analysis.analyses.plan.forecasts import MAX_DAYS, MAX_UNITS, FromFigures
from tapsplit_analysis.analyses.plan.power import DecisionRules
from tapsplit_analysis.stats.inference import Inference
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.limits import MAX_VARIANTS
from tapsplit_protocol.metrics import AnalysisPlan

GUIDE = """\
Say what you will measure, and either the change to detect or the size that you can afford.

  What you will measure
    --metric KEY             a defined metric, judged from its history in the store
    EXPERIMENT               the same, with that experiment's metric, audience, traffic and split
    --rate PERCENT           a conversion rate that you know
    --mean X --sd S          any other metric that you know
  What you have
    --lift PERCENT           the change to detect, to find the units and days
    --days N or --units N    the size, to find the change that it can detect
    both                     to find the power

  tapsplit plan --rate 10 --lift 5 --daily-units 8000
  tapsplit plan --metric revenue --where platform=ios --days 14"""
_SMALLEST, _LARGEST = 1e-12, 1e15


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """The options of `tapsplit plan`. A rate, lift, reduction or traffic is in percent."""

    rate: float | None = None
    mean: float | None = None
    sd: float | None = None
    daily_units: float | None = None
    variance_reduction: float | None = None
    lift: float | None = None
    effect: float | None = None
    units: int | None = None
    days: int | None = None
    power: float = 0.8
    alpha: float | None = None
    variants: int | None = None
    split: Sequence[float] | None = None
    primary_metrics: int | None = None
    trigger_rate: float | None = None
    traffic: float | None = None
    fixed: bool = False
    planned_units: int | None = None

    def __post_init__(self) -> None:
        within("rate", self.rate, 1e-6, 100 - 1e-6, "a percentage above 0 and below 100")
        within("mean", self.mean, -_LARGEST, _LARGEST)
        within("sd", self.sd, _SMALLEST, _LARGEST)
        within("daily-units", self.daily_units, 1, MAX_UNITS // MAX_DAYS)
        within("variance-reduction", self.variance_reduction, 0, 99, "a percentage from 0 to 99")
        within("lift", self.lift and abs(self.lift), _SMALLEST, 1e6, "a percentage such as 5 or -2.5")
        within("effect", self.effect and abs(self.effect), _SMALLEST, _LARGEST, "a number other than 0")
        within("units", self.units, 1, MAX_UNITS, whole=True)
        within("days", self.days, 1, MAX_DAYS, whole=True)
        within("power", self.power, 0.5, 0.999)
        within("alpha", self.alpha, 0.0001, 0.5)
        within("variants", self.variants, 2, MAX_VARIANTS, whole=True)
        within("primary-metrics", self.primary_metrics, 1, 1000, whole=True)
        within("trigger-rate", self.trigger_rate, 1e-6, 100, "a percentage above 0, up to 100")
        within("traffic", self.traffic, 1e-6, 100, "a percentage above 0, up to 100")
        within("planned-units", self.planned_units, 10, 10**10, whole=True)
        refuse(
            (self.lift is not None and self.effect is not None, "Give --lift or --effect, not both."),
            (self.units and self.days, "Give --units or --days, not both."),
            (self.fixed and self.planned_units, "--planned-units tunes daily looks, so drop it or --fixed."),
            (
                self.split and self.variants and len(self.split) != self.variants,
                "--split needs a weight for each of the --variants, the control's first.",
            ),
        )

    @property
    def has_change(self) -> bool:
        return self.lift is not None or self.effect is not None

    @property
    def has_size(self) -> bool:
        return bool(self.units or self.days)

    @property
    def has_figures(self) -> bool:
        figures = (self.rate, self.mean, self.sd, self.daily_units, self.variance_reduction)
        return any(figure is not None for figure in figures)

    def rules(
        self, analysis: AnalysisPlan, weights: Sequence[float] = (1, 1), primaries: int = 1
    ) -> DecisionRules:
        """The arguments are what a definition says, and the options come before them."""
        is_fixed = self.fixed or (analysis.horizon_days and not self.planned_units)
        planned_units = None if is_fixed else self.planned_units or analysis.planned_units
        return DecisionRules(
            weights=shares(self.split or ([1] * int(self.variants) if self.variants else weights)),
            inference=Inference(self.alpha or analysis.alpha, planned_units),
            primary_metrics=self.primary_metrics or primaries,
        )

    def forecast(self) -> FromFigures:
        refuse(
            (self.rate is None and self.sd is None and self.mean is None, GUIDE),
            (
                self.rate is not None and (self.mean is not None or self.sd is not None),
                "Give --rate for a conversion, or --mean and --sd for any other metric, not both.",
            ),
            (
                self.rate is None and self.sd is None,
                "--mean needs --sd, the standard deviation among units. For a conversion, give --rate.",
            ),
            (
                not (self.has_change or self.has_size),
                "Give the change to detect, as in --lift 5, or a size, as in --units 50000.",
            ),
            (self.days and not self.daily_units, "--days needs --daily-units, the new units of each day."),
        )
        rate = (self.rate or 0) / 100
        return FromFigures(
            baseline=rate or (math.nan if self.mean is None else self.mean),
            variance=(self.sd**2 if self.sd else rate * (1 - rate))
            * (1 - (self.variance_reduction or 0) / 100),
            is_share=bool(rate),
            trigger_rate=(self.trigger_rate or 100) / 100,
            daily_units=self.daily_units and self.daily_units * (self.traffic or 100) / 100,
        )


def shares(weights: Sequence[float]) -> tuple[float, ...]:
    if not 2 <= len(weights) <= MAX_VARIANTS:
        raise TapsplitError(f"A split needs from 2 to {MAX_VARIANTS} weights, as in --split 90/10.")
    for weight in weights:
        within("split", weight, 1e-6, 1e12, "weights above 0")
    return tuple(weight / sum(weights) for weight in weights)


def within(
    option: str, value: float | None, low: float, high: float, wanted: str = "", whole: bool = False
) -> None:
    if value is not None and not (low <= value <= high and not (whole and value % 1)):
        limits = f"from {low:,} to {high:,}" if whole else f"from {low:g} to {high:g}"
        wanted = wanted or f"a {'whole ' * whole}number {limits}"
        raise TapsplitError(f"--{option} takes {wanted}, but got {value}.")


def refuse(*issues: tuple[object, str]) -> None:
    for is_wrong, remedy in issues:
        if is_wrong:
            raise TapsplitError(remedy)
