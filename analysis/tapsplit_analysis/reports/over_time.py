"""Effects by calendar day and by day since exposure, novelty, and the delay before exposure."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tapsplit_analysis.experiments.evidence import WHOLE, Breakdown, Dimension, break_down, margin
from tapsplit_analysis.experiments.timeline import add_novelty, add_series
from tapsplit_analysis.queries import sql
from tapsplit_analysis.queries.aggregates import fetch_cells
from tapsplit_analysis.queries.calendar import day_number
from tapsplit_analysis.queries.cohort import COUNTED
from tapsplit_analysis.queries.populations import PRIOR_ACTIVITY, Group, keep_prior_activity
from tapsplit_analysis.queries.scope import EARLIEST
from tapsplit_analysis.queries.spans import Spans
from tapsplit_analysis.reports.study import Study
from tapsplit_analysis.results import Chart, Result, Table

_MOST_CUMULATIVE_POINTS = 30
_MOST_DAYS = 90
_MOST_DAYS_SINCE_EXPOSURE = 28
_MOST_EARLY_DAYS = 6
_DAY = "(day)"


def add_cumulative(result: Result, study: Study) -> None:
    days = _days(study)
    result.tables["days"] = Table(
        title="Days",
        rows=[
            {"day": day - study.first_day + 1, "date": study.scope.calendar.date(day).isoformat()}
            for day in days
        ],
    )
    # Counted back from the last day, so that the series ends on the headline figure.
    days = days[:: -math.ceil(len(days) / _MOST_CUMULATIVE_POINTS)][::-1]
    ends = [*(study.scope.calendar.start(day + 1) for day in days[:-1]), study.scope.until]
    spans = study.group(result.about["basis"]).spans.by_period(_DAY, [(EARLIEST, end) for end in ends])
    entries = study.census.by_day()
    entry_days = np.unique(study.census.days[study.census.counted > 0])
    so_far = np.stack([entries.counts[entry_days <= day].sum(axis=0) for day in days])
    series = _series(study, spans, [day - study.first_day + 1 for day in days])
    add_series(result, study.design, series, "cumulative", replace(entries, counts=so_far))


def add_daily(result: Result, study: Study, whole: Breakdown) -> None:
    if not (study := _without_history(study)).design.measures:
        return
    days, start = _days(study)[-_MOST_DAYS:], study.scope.calendar.start
    spans = study.group(result.about["basis"]).spans.by_period(
        _DAY, [(start(day), start(day + 1)) for day in days]
    )
    add_series(
        result,
        study.design,
        _series(study, spans, [day - study.first_day + 1 for day in days]),
        "daily",
        whole,
    )


def add_since_exposure(result: Result, study: Study, whole: Breakdown) -> None:
    study, days = _without_history(study), _days(study)
    count = min(days[-1] - study.first_day + 1, _MOST_DAYS_SINCE_EXPOSURE)
    if not study.design.measures:
        return
    spans = replace(
        study.group(result.about["basis"]).spans, closes=f"least(ends, {study.scope.known_until})"
    )
    spans = spans.by_period(
        _DAY, [(day * sql.DAY, (day + 1) * sql.DAY) for day in range(count)], since_entry=True
    )
    series = _series(study, spans, range(1, count + 1))
    add_series(result, study.design, series, "since_exposure", whole)
    if (whole_days := np.count_nonzero(series.counts.sum(axis=(1, 2)))) >= 3:
        early_days = min(max((int(whole_days) - 1) // 3, 1), _MOST_EARLY_DAYS)
        study = study.measuring([each for each in study.design.measures if each.form == "mean"])
        add_novelty(
            result, study.design, _fading(study, spans, series.dimension, early_days), early_days, whole
        )


def add_activation(result: Result, study: Study) -> None:
    """An assignment acts a session after it is fetched, so keen users are exposed first."""
    group: Group = study.group("diluted")
    if PRIOR_ACTIVITY not in group.segments:
        group = group.joined(PRIOR_ACTIVITY, keep_prior_activity(study.census.cohort))
    found = study.scope.engine.fetch(
        f"""SELECT level, count(*) AS assigned, count(hours) AS exposed,
            quantile_cont(hours, 5e-1) AS median_hours, quantile_cont(hours, 9e-1) AS p90_hours
        FROM (
            SELECT {group.spans.levels[PRIOR_ACTIVITY.name]} AS level,
                (exposed - entered) / {sql.HOUR} AS hours
            FROM {group.spans.source} WHERE fate = {COUNTED}
        ) AS delays GROUP BY level ORDER BY level"""
    )
    assigned, exposed = study.census.sizes
    result.tables["activation"] = Table(
        title="From first fetch to exposure",
        rows=[
            {
                **PRIOR_ACTIVITY.labels[row["level"]],
                "assigned": row["assigned"],
                "share_of_assigned": row["assigned"] / assigned,
                "exposed": row["exposed"],
                "share_of_exposed": row["exposed"] / exposed,
                "trigger_rate": row["exposed"] / row["assigned"],
                "median_hours": row["median_hours"],
                "p90_hours": row["p90_hours"],
            }
            for row in found.to_pylist()
        ],
        note="Results lean towards whoever is a larger share of the exposed than of the assigned.",
        percent=("share_of_assigned", "share_of_exposed", "trigger_rate"),
    )
    result.charts.append(
        Chart(
            title="Median hours to exposure",
            kind="bars",
            table="activation",
            x="prior_activity",
            y="median_hours",
        )
    )


def _days(study: Study) -> list[int]:
    """From the first day asked for to the last on which anything happened."""
    scope, since = study.scope, study.request.since
    last = max(
        scope.calendar.day(scope.last_event or EARLIEST), int(study.census.days.max()), study.first_day
    )
    return list(
        range(min(max(study.first_day, day_number(since) if since else study.first_day), last), last + 1)
    )


def _without_history(study: Study) -> Study:
    """A single day is not adjusted, and has no value of a metric with a window."""
    return study.measuring(
        [
            replace(each, covariates=())
            for each in study.design.measures
            if not study.recipes[each.key].has_window
        ]
    )


def _series(study: Study, spans: Spans, days: Sequence[int]) -> Breakdown:
    return break_down(study.units(spans), study.design, Dimension(_DAY, [{"day": str(day)} for day in days]))


def _fading(study: Study, spans: Spans, days: Dimension, early_days: int) -> Breakdown:
    queries, variables = study.units(spans).values(study.design.measures, [days])
    entries = study.design.weights.size
    is_early = f"cell < {(1 + early_days) * entries}"
    differences = {
        name: f"avg({name}) FILTER (WHERE {is_early}) - avg({name}) FILTER (WHERE NOT {is_early})"
        for (name,) in variables.values()
    }
    columns = sql.select_list({"entry": f"min(cell % {entries})", **differences})
    queries = [
        f"SELECT entry AS cell, * FROM (SELECT {columns} FROM ({query}) AS days WHERE cell >= {entries} "
        "GROUP BY unit) AS fading"
        for query in queries
    ]
    return margin(fetch_cells(study.scope, queries, variables), [WHOLE], WHOLE, study.design)
