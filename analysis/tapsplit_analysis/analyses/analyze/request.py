"""What `analyze` was asked, and the metrics and planned split that follow from it."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tapsplit_analysis.experiments.design import Role
from tapsplit_analysis.stats.arrays import Floats, divide
from tapsplit_protocol.errors import TapsplitError, UnknownName
from tapsplit_protocol.metrics import DEFAULT_PLANNED_UNITS

Finder = Callable[[str], str | None]
_FUNCTION = re.compile(r"(sum|median|p\d\d?(?:\.\d+)?)\((.+)\)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class AnalyzeOptions:
    # None where units are yet to be randomised, as in an A/A test. They then all start in the first arm.
    variant: str | None
    control: str
    # Each metric as it was typed.
    roles: Mapping[str, Role]
    covariates: Sequence[str] = ()
    segments: Sequence[str] = ()
    triggered: str | None = None
    unit: str | None = None
    stratum: str | None = None
    day: str | None = None
    where: Mapping[str, str] | None = None
    split: Mapping[str, float] | Sequence[float] | None = None
    sequential: bool = False
    planned_units: int = DEFAULT_PLANNED_UNITS
    alpha: float = 0.05
    lower_is_better: Sequence[str] = ()
    # Percentages.
    min_effect: float | None = None
    cap_percentile: float | None = None
    # For rows that each sum up many units.
    trials: str | None = None
    count: str | None = None
    variances: Sequence[str] = ()
    cumulative: bool = False
    wide: Sequence[str] = ()

    def __post_init__(self) -> None:
        per_unit = self.covariates or self.triggered or self.unit or self.cap_percentile
        for is_wrong, remedy in (
            (not self.roles, "Name at least one --metric."),
            (not 0.0001 <= self.alpha <= 0.5, "--alpha must be between 0.0001 and 0.5."),
            (
                self.min_effect is not None and not self.min_effect > 0,
                "--min-effect is a percentage above 0.",
            ),
            (
                self.cap_percentile is not None and not 50 <= self.cap_percentile < 100,
                "--cap-percentile must be at least 50 and below 100.",
            ),
            (not self.planned_units >= 10, "--planned-units must be at least 10."),
            (self.trials and self.count, "Give --trials for successes or --count for means, not both."),
            (
                self.variances and not (self.count and len(self.variances) == len(self.roles)),
                "--variance needs --count, and must be given once for each metric, in the same order.",
            ),
            (
                self.size and per_unit,
                "--covariate, --triggered, --unit and --cap-percentile need a row for each unit, "
                "so they cannot go with --trials or --count.",
            ),
            (
                (self.wide or self.cumulative) and not self.size,
                "--wide and --cumulative need --trials or --count.",
            ),
            (self.cumulative and not self.day, "--cumulative needs --day, to find the latest rows."),
            (self.wide and len(self.wide) != 2, "--wide takes two endings of column names, such as _c,_t."),
            (
                self.wide and self.stratum,
                "--wide gives each variant its own control, so it takes no --stratum.",
            ),
        ):
            if is_wrong:
                raise TapsplitError(remedy)
        for name in self.lower_is_better:
            if name not in self.roles:
                raise UnknownName("metric", name, self.roles, "those given, for --lower-is-better")

    @property
    def size(self) -> str | None:
        """The column that says how many units a row stands for."""
        return self.trials or self.count

    def covariates_of(self, metric: str, find: Finder) -> list[str]:
        """`METRIC=COLUMN` is for that metric alone."""
        columns = []
        for given in self.covariates:
            owner, _, column = given.partition("=")
            if column and owner in self.roles:
                columns += [column] if owner == metric else []
            elif not column or find(given):
                columns.append(given)
            else:
                raise UnknownName("metric", owner, self.roles, f"those given, for --covariate {given}")
        return list(dict.fromkeys(columns))

    def weights(self, variants: Sequence[str], strata: Sequence[str]) -> Floats:
        """Planned shares by stratum and arm. `STRATUM:VARIANT` overrides `VARIANT`."""
        split = self.split or dict.fromkeys(variants, 1.0)
        if not isinstance(split, Mapping):
            if len(split) != len(variants):
                raise TapsplitError(f"--split needs {len(variants)} weights, for {', '.join(variants)}.")
            split = dict(zip(variants, split, strict=True))
        known = [
            *variants,
            *(f"{stratum}:{variant}" for stratum in strata if stratum for variant in variants),
        ]
        for name, weight in split.items():
            if name not in known:
                raise UnknownName("variant", name, known, "the table, for --split")
            if not (math.isfinite(weight) and weight >= 0):
                raise TapsplitError(f"--split gives {name} a weight of {weight}. Weights are 0 or more.")
        weights = np.array(
            [[split.get(f"{stratum}:{name}", split.get(name, 0)) for name in variants] for stratum in strata]
        )
        return divide(weights, weights.sum(axis=1, keepdims=True), 0.0)


@dataclass(frozen=True)
class Formula:
    """A metric of a table's columns: a mean, a ratio of two sums, each unit's total, or a quantile."""

    column: str
    denominator: str | None = None
    is_total: bool = False
    quantile: float | None = None

    @classmethod
    def parse(cls, text: str, find: Finder) -> "Formula":
        """A column's own name wins, even if it holds a slash or brackets."""
        if find(text):
            return cls(text)
        if call := _FUNCTION.fullmatch(text.strip()):
            function, column = call[1].lower(), call[2]
            if function == "sum":
                return cls(column, is_total=True)
            if quantile := 0.5 if function == "median" else float(function[1:]) / 100:
                return cls(column, quantile=quantile)
        halves = [(text[: slash.start()], text[slash.end() :]) for slash in re.finditer("/", text)]
        if not halves:
            return cls(text)
        return cls(*max(halves, key=lambda pair: sum(find(half) is not None for half in pair)))

    @property
    def columns(self) -> list[str]:
        return [self.column] if self.denominator is None else [self.column, self.denominator]
