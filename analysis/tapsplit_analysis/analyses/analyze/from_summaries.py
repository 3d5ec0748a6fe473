"""Computes the aggregates of rows that each sum up many units."""

from dataclasses import replace

import numpy as np

from tapsplit_analysis.analyses.analyze.columns import Kind, TableSource
from tapsplit_analysis.analyses.analyze.layout import Layout, segment_columns
from tapsplit_analysis.analyses.analyze.request import AnalyzeOptions
from tapsplit_analysis.analyses.analyze.table_aggregates import TableAggregates
from tapsplit_analysis.analyses.analyze.units import SummaryRows
from tapsplit_analysis.experiments.aggregates import ExperimentAggregates, break_down, summarise
from tapsplit_analysis.experiments.left_out import LeftOut
from tapsplit_analysis.stats.arrays import Flags, Floats, Ints, divide
from tapsplit_analysis.stats.moments import Moments
from tapsplit_protocol.errors import TapsplitError


def gather_summaries(source: TableSource, request: AnalyzeOptions) -> TableAggregates:
    assert request.size is not None
    endings = request.wide or [""]
    names = [request.size, *request.roles, *request.variances]
    wanted: list[tuple[str | None, Kind]] = [
        (name + ending, "number") for name in names for ending in endings
    ]
    layout = Layout.read(source, request, wanted)
    # A wide row is taken twice: once as its control, and once as its treatment.
    rows = np.tile(np.arange(len(layout.columns)), len(endings))

    def numbers(name: str) -> Floats:
        return np.concatenate([layout.columns.numbers(name + ending) for ending in endings])

    def refuse(is_wrong: Flags, complaint: str) -> None:
        if is_wrong.any():
            raise TapsplitError(f"{layout.columns.place(rows[np.argmax(is_wrong)])}: {complaint}")

    sizes = numbers(request.size)
    refuse(sizes < 0, f"{request.size} is negative, but it counts units.")
    left_out = [LeftOut(f"rows with no {request.size}", None, int(np.isnan(sizes).sum()), len(sizes))]
    sizes = np.nan_to_num(sizes)
    moments = {}
    for index, key in enumerate(request.roles):
        values = numbers(key)
        if request.trials:
            refuse(
                (values < 0) | ((values > sizes) & np.isfinite(numbers(request.trials))),
                f"{key} must be between 0 and {request.trials}. For means, give --count and --variance.",
            )
            rate = divide(values, sizes)
            squares = sizes * rate * (1 - rate)
            moments[key] = Moments.of_summaries(
                sizes * np.isfinite(rate), rate, squares, squares * (1 - 2 * rate)
            )
        else:
            variance = numbers(request.variances[index]) if request.variances else np.zeros_like(values)
            refuse(variance < 0, f"The variance of {key} is negative.")
            squares = np.where(sizes > 1, variance * (sizes - 1), 0.0)
            moments[key] = Moments.of_summaries(sizes * np.isfinite(values + squares), values, squares)

    is_rate = bool(request.trials)
    design = layout.design(
        layout.measure(key, "proportion" if is_rate else "mean", is_rate) for key in request.roles
    )
    arms, strata = layout.arms, layout.stratum_of_row
    if request.wide:
        # Each variant has a control of its own, so each is a stratum.
        arms, strata = np.concatenate([np.zeros_like(arms), arms]), np.tile(arms - 1, 2)
        paired = np.eye(len(design.variants))[1:] + np.eye(len(design.variants))[0]
        planned = paired * design.weights
        design = replace(design, weights=planned / planned.sum(axis=1, keepdims=True))
    segments, levels = layout.segments(rows)
    summaries = SummaryRows(
        design=design, arms=arms, strata=strata, levels=levels, counts=sizes, moments=moments
    )
    if not request.day:
        return TableAggregates(
            layout, design, ExperimentAggregates(assigned=summarise(summaries, design, segments)), left_out
        )

    day, day_of_row = layout.day_dimension, layout.day_of_row[rows]
    days = break_down(replace(summaries, levels={day.name: day_of_row}), design, day)
    if request.cumulative:
        parts = [part for name in request.segments for part in segment_columns(name, source)]
        series = np.stack(
            [arms, strata, *(layout.columns.levels(part).codes[rows] for part in parts)], axis=1
        )
        series_of_row = np.unique(series, axis=0, return_inverse=True)[1].ravel()
        refuse(
            _is_repeat(series_of_row * len(layout.days) + day_of_row),
            f"An earlier row has the same variant and {request.day}. Choose one series with --where.",
        )
        latest = np.zeros(len(rows), dtype=np.int64)
        np.maximum.at(latest, series_of_row, day_of_row)
        is_latest = day_of_row == latest[series_of_row]
        first_size = np.bincount(series_of_row, sizes * (day_of_row == 0))[series_of_row]
        refuse(
            is_latest & (sizes > 0) & (sizes < first_size),
            f"{request.size} is smaller on the last day than on the first, so these are not running totals "
            f"in order. Give {request.day} as full dates or numbers, or drop --cumulative.",
        )
        summaries = replace(summaries, members=is_latest)
    aggregates = ExperimentAggregates(
        assigned=summarise(summaries, design, segments), entries=None if request.cumulative else days
    )
    return TableAggregates(layout, design, aggregates, left_out, days={"all": days})


def _is_repeat(keys: Ints) -> Flags:
    repeated = np.ones(len(keys), dtype=bool)
    repeated[np.unique(keys, return_index=True)[1]] = False
    return repeated
