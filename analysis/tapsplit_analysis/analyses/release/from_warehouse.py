"""Builds the table of unit-days from the warehouse's events, on either engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from tapsplit_analysis.analyses.release.panel import CONTEXT_COLUMNS, PLATFORM
from tapsplit_analysis.analyses.release.plan import MAX_LOOKBACK
from tapsplit_analysis.analyses.release.request import MAX_DAYS, ReleaseOptions
from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.metrics.registry import resolve
from tapsplit_analysis.results import Result
from tapsplit_analysis.warehouse import sql
from tapsplit_analysis.warehouse.aggregates import with_caps
from tapsplit_analysis.warehouse.calendar import day_number
from tapsplit_analysis.warehouse.lost_rows import LostRows, retained_from
from tapsplit_analysis.warehouse.measurement_windows import MeasurementWindows
from tapsplit_analysis.warehouse.scope import QueryScope
from tapsplit_analysis.warehouse.slices import slice_units
from tapsplit_analysis.warehouse.values import ValueQuery
from tapsplit_protocol.errors import TapsplitError, UnknownName
from tapsplit_protocol.metrics import Metric
from tapsplit_protocol.versions import version_key

# Room for five monthly placebos and the look-back of the first.
_HISTORY_DAYS = 200
# Room for a long beta, and for a platform that launches later.
_DAYS_AFTER_FIRST_SEEN = MAX_DAYS + 90
_LAUNCHES_LISTED_DAYS = 365


class _DailyValues(ValueQuery):
    """Each window is one day, so an event is joined to that day's window and not to all of its unit's."""

    def _joined(self, windows: str, events: str = "TRUE", join: str = "JOIN", on: str = "TRUE") -> str:
        return super()._joined(windows, events, join, f"{on} AND cell = {self._events.day}")


def daily_metrics(keys: Sequence[str], defined: Mapping[str, Metric]) -> list[ResolvedMetric]:
    """The metrics named or, if none is, all that can be added up by day."""
    metrics = [resolve(key, defined) for key in keys or defined]
    daily = [metric for metric in metrics if metric.form == "mean" and not metric.windows]
    if keys and (unfit := [metric.key for metric in metrics if metric not in daily]):
        raise TapsplitError(
            f"A release is measured on amounts that add up by day, and {unfit[0]!r} does not. "
            "Use a count, sum, conversion, funnel or active_days metric with no window, or a ratio's two "
            "parts."
        )
    if not daily:
        raise TapsplitError("The store defines no count or sum metric. Add one with `tapsplit apply`.")
    return daily


@dataclass(frozen=True)
class ReleaseDays:
    """The days that are read for a release. They begin after any loss that is long before it."""

    scope: QueryScope
    lost_history: LostRows

    @classmethod
    def find(cls, scope: QueryScope, request: ReleaseOptions) -> "ReleaseDays":
        first_days = _first_days(scope, [request.version, *request.placebos])
        scope = _during(scope, min(first_days) - _HISTORY_DAYS, max(first_days) + _DAYS_AFTER_FIRST_SEEN)
        lost = LostRows.between(scope, scope.first, scope.calendar.start(min(first_days) - MAX_LOOKBACK))
        if lost:
            scope = replace(scope, first=scope.calendar.start(scope.calendar.day(lost.end - 1) + 1))
        return cls(scope, lost)

    def check_losses(self, result: Result) -> None:
        """A loss after the last day that was measured does not matter."""
        launches = [date.fromisoformat(row["launch"]) for row in result.rows("launches") if row["role"]]
        days = max((row.day or 0 for row in result.effects), default=MAX_DAYS)
        end = self.scope.calendar.start(day_number(max(launches)) + days)
        lost = LostRows.between(self.scope, self.scope.first, end)
        lost.withhold(result, "If they follow the launch, a smaller --days measures the days before them.")
        self.lost_history.note(result, "Only later days were read, so fewer releases can serve as placebos.")


def read_unit_days(scope: QueryScope, metrics: Sequence[ResolvedMetric], request: ReleaseOptions) -> pa.Table:
    attributes = list(dict.fromkeys([*CONTEXT_COLUMNS, *request.covariates]))
    # For a cap, days of 24 hours are near enough. Values join on the calendar's own days.
    midnight = f"{scope.first} + CAST(visit_day - {scope.calendar.day(scope.first)} AS BIGINT) * {sql.DAY}"
    days = MeasurementWindows(
        source=f"(SELECT DISTINCT unit, visit_day FROM {_happenings(scope, {}, 'TRUE')}) AS visits",
        anchor=midnight,
        opens=midnight,
        closes=f"{midnight} + {sql.DAY}",
        entry="visit_day",
        size=0,
    )
    metrics = [with_caps(scope, metric, days) for metric in metrics]
    windows = replace(days, source="visits", opens=str(scope.first), closes=str(scope.until))
    values = _DailyValues(scope, metrics)
    columns = {f"metric_{index}": values.variables(metric, False)[0] for index, metric in enumerate(metrics)}

    def with_amounts(events: str) -> str:
        return (
            f"SELECT visits.*, {', '.join(columns)} FROM visits "
            f"JOIN ({values.units(windows.query(), columns, events)}) AS amounts\n"
            "ON visits.unit = amounts.unit AND visit_day = cell"
        )

    found = _fetch_visits(scope, attributes, with_amounts)
    table = _as_unit_days(found, attributes)
    for name in request.covariates:
        if table[name].null_count == len(table):
            raise TapsplitError(f"No event has the attribute {name!r}. Check its spelling, or leave it out.")
    for column, metric in zip(columns, metrics, strict=True):
        table = table.append_column(metric.key, found[column])
    return table


def read_versions_by_day(scope: QueryScope) -> pa.Table:
    """The last year's unit-days, with no metrics."""
    last = scope.calendar.day(scope.last_event or scope.until)
    scope = _during(scope, last - _LAUNCHES_LISTED_DAYS, last)
    return _as_unit_days(_fetch_visits(scope, [], lambda events: "SELECT * FROM visits"), [])


def _during(scope: QueryScope, first_day: int, last_day: int) -> QueryScope:
    first, end = (scope.calendar.start(day) for day in (first_day, last_day + 1))
    return replace(scope, first=max(first, retained_from(scope)), until=min(scope.until, end))


def _first_days(scope: QueryScope, versions: Sequence[str]) -> list[int]:
    """About when each version appeared. A few events with wrong clocks do not move it."""
    rows = scope.engine.fetch(
        f"SELECT app_version, CAST(floor({sql.TIME} / {sql.DAY}) AS INTEGER) AS seen, count(*) AS sent, "
        f"{sql.has_several(scope.unit)} AS is_shared FROM {scope.events()} AND app_version IS NOT NULL "
        "GROUP BY app_version, seen"
    ).to_pylist()
    keys = {text: version_key(text) for text in {row["app_version"] for row in rows}}
    days = []
    for version in versions:
        wanted = version_key(version)
        if not (own := [row for row in rows if keys[row["app_version"]] == wanted]):
            known = sorted(filter(keys.get, keys), key=lambda text: keys[text] or "", reverse=True)
            raise UnknownName("version", version, known, "the warehouse's events")
        own = [row for row in own if row["is_shared"]] or own
        most = max(row["sent"] for row in own)
        days.append(min(row["seen"] for row in own if row["sent"] >= most / 20))
    return days


def _fetch_visits(scope: QueryScope, attributes: Sequence[str], query: Callable[[str], str]) -> pa.Table:
    """Runs a query on `visits`: a row for each unit and day, with the last context that its events gave.

    The query is given the condition on events that picks a slice of the units.
    """
    fields = {f"context_{index}": sql.attribute(name) for index, name in enumerate(_context(attributes))}
    # Events from a back end have no context, and must not hide that of the app.
    latest = {name: f"arg_max({name}, CASE WHEN {name} IS NOT NULL THEN t END)" for name in fields}
    parts = []
    for events in _slices(scope):
        scope.engine.keep(
            "visits",
            f"SELECT unit, visit_day, {sql.select_list(latest)}\n"
            f"FROM {_happenings(scope, fields, events)} GROUP BY unit, visit_day",
        )
        found = scope.engine.fetch(query(events))
        columns = zip(found.column_names, found.columns, strict=True)
        parts.append(
            pa.table({name: each.dictionary_encode() if name in fields else each for name, each in columns})
        )
    return pa.concat_tables(parts)


def _happenings(scope: QueryScope, fields: Mapping[str, str], events: str) -> str:
    columns = {"unit": sql.event_key(scope.unit), "visit_day": scope.day(sql.TIME), "t": sql.TIME, **fields}
    return (
        f"(SELECT {sql.select_list(columns)} FROM {scope.events()} AND {events}) AS happenings\n"
        "WHERE unit IS NOT NULL"
    )


def _slices(scope: QueryScope) -> list[str]:
    """The engine needs several times the memory for a unit-day that its result does."""
    if scope.engine.is_distributed or not scope.is_keyed:
        return ["TRUE"]
    found = scope.engine.fetch(
        f"SELECT approx_count_distinct(hash(unit, visit_day)) AS size FROM {_happenings(scope, {}, 'TRUE')}"
    )
    return [each.events for each in slice_units(scope, found["size"][0].as_py()).each]


def _context(attributes: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(["app_version", PLATFORM, *attributes]))


def _as_unit_days(found: pa.Table, attributes: Sequence[str]) -> pa.Table:
    context = {name: found[f"context_{index}"] for index, name in enumerate(_context(attributes))}
    dates = pc.cast(found["visit_day"], pa.int32()).cast(pa.date32())
    return pa.table({"unit_id": found["unit"], "date": dates, **context})
