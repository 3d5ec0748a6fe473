"""Finds each row's arm, stratum, segments and day."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tapsplit_analysis.analyses.analyze.columns import Columns, Kind, TableSource, dimension_of
from tapsplit_analysis.analyses.analyze.request import AnalyzeOptions
from tapsplit_analysis.experiments.aggregates import Dimension, crossed
from tapsplit_analysis.experiments.design import Design, Form, Measure
from tapsplit_analysis.experiments.left_out import LeftOut
from tapsplit_analysis.stats.arrays import Ints
from tapsplit_analysis.stats.inference import Inference
from tapsplit_protocol.errors import TapsplitError, UnknownName
from tapsplit_protocol.limits import MAX_VARIANTS

_MAX_STRATA = 100
_MAX_DAYS = 2000


@dataclass(frozen=True)
class Layout:
    request: AnalyzeOptions
    columns: Columns
    variants: tuple[str, ...]
    arms: Ints
    strata: list[str]
    stratum_of_row: Ints
    days: list[str]
    day_of_row: Ints
    rows_read: int
    # Rows that could not be placed.
    left_out: list[LeftOut]

    @classmethod
    def read(
        cls, source: TableSource, request: AnalyzeOptions, also: Iterable[tuple[str | None, Kind]]
    ) -> "Layout":
        placing: list[tuple[str | None, Kind]] = [
            (request.variant, "text"),
            (request.unit, "text"),
            (request.stratum, "text"),
            (request.day, "auto"),
        ]
        segments: list[tuple[str | None, Kind]] = [
            (part, "text") for segment in request.segments for part in segment_columns(segment, source)
        ]
        columns = Columns(
            source, [*placing, (request.triggered, "flag"), *segments, *also], request.where or {}
        )
        rows_read, left_out = len(columns), []
        for name, kind in placing:
            if name is not None and (missing := columns.is_missing(name, kind)).any():
                left_out.append(LeftOut(f"rows with no {name}", None, int(missing.sum()), rows_read))
                columns.keep(~missing)
        if not len(columns):
            gone = "".join(f" Left out {each.units:,} {each.reason}." for each in left_out)
            raise TapsplitError(f"{source.name} has no rows to analyse.{gone}")

        variants: tuple[str, ...] = ("a", "b")
        arms = np.zeros(len(columns), dtype=np.int64)
        if request.variant is not None:
            levels = columns.levels(request.variant)
            variants = _variants(request, levels.present())
            arms = levels.ranked(variants)
        strata, stratum_of_row = [""], np.zeros(len(columns), dtype=np.int64)
        if request.stratum:
            strata = sorted((found := columns.levels(request.stratum)).present())
            _at_most(_MAX_STRATA, strata, request.stratum, "strata")
            stratum_of_row = found.ranked(strata)
        days, day_of_row = columns.days(request.day) if request.day else ([], stratum_of_row[:0])
        _at_most(_MAX_DAYS, days, request.day, "days")
        return cls(
            request, columns, variants, arms, strata, stratum_of_row, days, day_of_row, rows_read, left_out
        )

    @property
    def day_dimension(self) -> Dimension:
        return Dimension("(day)", [{"day": str(day + 1)} for day in range(len(self.days))])

    def segments(self, rows: Ints | slice) -> tuple[list[Dimension], dict[str, Ints]]:
        """The dimensions, and the level in each of the given rows."""
        found = [
            dimension_of(
                name,
                {
                    part: self.columns.levels(part)[rows]
                    for part in segment_columns(name, self.columns.source)
                },
            )
            for name in dict.fromkeys(self.request.segments)
        ]
        return [dimension for dimension, _ in found], {dimension.name: levels for dimension, levels in found}

    def measure(
        self, key: str, form: Form, is_share: bool, quantile: float = 0.5, covariates: Iterable[str] = ()
    ) -> Measure:
        request = self.request
        return Measure(
            key=key,
            form=form,
            role=request.roles[key],
            direction="decrease" if key in request.lower_is_better else "increase",
            min_effect=request.min_effect and request.min_effect / 100,
            quantile=quantile,
            is_share=is_share,
            covariates=tuple(covariates),
        )

    def design(self, measures: Iterable[Measure]) -> Design:
        request = self.request
        weights = request.weights(self.variants, self.strata)
        if request.split and (unplanned := weights[self.stratum_of_row, self.arms] == 0).any():
            row = int(np.argmax(unplanned))
            raise TapsplitError(
                f"{self.columns.place(row)} is in {self.variants[self.arms[row]]}, "
                "to which --split gives no weight. Give every variant its weight."
            )
        return Design(
            variants=self.variants,
            weights=weights,
            measures=tuple(measures),
            inference=Inference(request.alpha, request.planned_units if request.sequential else None),
            is_open=request.sequential,
        )


def segment_columns(segment: str, source: TableSource) -> list[str]:
    return [segment] if source.find(segment) else crossed(segment)


def _variants(request: AnalyzeOptions, present: list[str]) -> tuple[str, ...]:
    _at_most(MAX_VARIANTS, present, request.variant, "variants")
    control = request.control
    if control not in present and not request.wide:
        alike = [name for name in present if name.casefold() == control.strip().casefold()]
        if len(alike) != 1:
            raise UnknownName("variant", control, sorted(present), f"the column {request.variant!r}")
        control = alike[0]
    if request.wide and control in present:
        raise TapsplitError(
            f"With --wide, {request.variant!r} holds treatments. Give --control another name."
        )
    if present == [control]:
        raise TapsplitError(
            f"Every row of {request.variant!r} is {control!r}, so there is nothing to compare."
        )
    return (control, *sorted(set(present) - {control}))


def _at_most(limit: int, values: list[str], column: str | None, what: str) -> None:
    if len(values) > limit:
        raise TapsplitError(
            f"The column {column!r} has {len(values):,} values, and there can be at most {limit:,} {what}. "
            "Check that it is the right column."
        )
