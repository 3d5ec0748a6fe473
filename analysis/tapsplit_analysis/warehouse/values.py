"""The one place that says what each type of metric means, as SQL that gives each unit's value.

It reads windows: rows of `unit`, `unit_key`, `cell`, `anchor` (when the unit entered), and `opens` and
`closes` (the time to measure). A unit may have several windows, each in a different cell.
"""

from collections.abc import Sequence
from typing import Any

from tapsplit_analysis.warehouse import sql
from tapsplit_analysis.warehouse.measurement_windows import MeasurementWindows
from tapsplit_analysis.warehouse.resolved_metrics import ResolvedMetric, both
from tapsplit_analysis.warehouse.scope import QueryScope
from tapsplit_protocol.metrics import Metric
from tapsplit_protocol.rules import parse_rule

_WORD_BITS, _MAX_WORDS = 62, 4


class ValueQuery:
    """Collects what some metrics need, so that one pass over the events serves them all."""

    def __init__(
        self,
        scope: QueryScope,
        resolved_metrics: Sequence[ResolvedMetric],
        by_name: bool = False,
        windows: MeasurementWindows | None = None,
    ) -> None:
        """With `by_name`, each metric reads one event, and a span has a row of `totals` for each `kind`.

        Knowing the `windows` beforehand spares each event the tests that cannot fail.
        """
        self._scope, self._by_name = scope, by_name
        self._opens = "anchor" if windows and windows.opens == windows.anchor else "opens"
        self._until_close = "" if windows and windows.closes == str(scope.until) else " AND t < closes"
        self._names = list(
            dict.fromkeys(
                name for resolved_metric in resolved_metrics for name in resolved_metric.event_names()
            )
        )
        self._reads_any_event = any(resolved_metric.reads_any_event() for resolved_metric in resolved_metrics)
        self.kinds = len(self._names) if by_name else 1
        self._lookback_days = 0
        # Each maps SQL to the name of its column.
        self._of_event: dict[str, str] = {}
        self._of_unit: dict[str, str] = {}
        self._steps: dict[str, str] = {}
        self._needs_times = False

    def variables(self, resolved_metric: ResolvedMetric, adjusted: bool) -> list[str]:
        """The metric's value (two for a ratio), then the same before entry. Null while a window is open."""
        values = self._values(resolved_metric, before=False)
        if adjusted:
            self._lookback_days = self._scope.lookback_days
            values += self._values(resolved_metric, before=True)
        if closed := window_closed(self._scope, resolved_metric):
            self._needs_times = True
            values = [f"CASE WHEN {closed} THEN {value} END" for value in values]
        return [f"CAST({value} AS DOUBLE)" for value in values]

    def kind_of(self, resolved_metric: ResolvedMetric) -> int:
        return self._names.index(resolved_metric.event_names()[0]) if self._by_name else 0

    def slot(self, cell: str) -> str:
        """One number for a cell and an event's kind."""
        return f"({cell}) * {self.kinds} + (place - 1)" if self._by_name else cell

    @property
    def span_columns(self) -> list[str]:
        return ["unit", *(["anchor", "opens", "closes"] if self._needs_times else [])]

    @property
    def total_names(self) -> list[str]:
        return list(self._of_unit.values())

    def units(self, windows: str, columns: dict[str, str], events: str = "TRUE") -> str:
        """A row for each span: `unit`, `cell`, and `columns` made of `variables`."""
        totals = self.totals(windows, events, {"cell": "cell"}, "RIGHT JOIN") if self._of_unit else windows
        return self.select(totals, {"unit": "unit", "cell": "cell", **columns})

    def totals(
        self, windows: str, events: str, keys: dict[str, str], join: str = "JOIN", in_time: bool = True
    ) -> str:
        """What `variables` are made of, for each `unit` that has events and each value of `keys`.

        Without `in_time`, events outside a span join it too, and add nothing. The join is then quicker.
        """
        grouped = {name: name for name in self.span_columns} | keys
        selected = sql.select_list(grouped | {name: total for total, name in self._of_unit.items()})
        rows = self._joined(windows, events, join) + (self._in_time() if in_time else "")
        return f"SELECT {selected}\nFROM {rows}\nGROUP BY {', '.join(grouped)}"

    def select(self, totals: str, columns: dict[str, str]) -> str:
        for step, name in self._steps.items():
            totals = f"SELECT *, {step} AS {name} FROM ({totals}) AS earlier_steps"
        return f"SELECT {sql.select_list(columns)}\nFROM ({totals}) AS totals"

    def observations(self, resolved_metric: ResolvedMetric, windows: str, cell: str = "cell") -> str:
        """A row for each of a metric's event values: `unit`, `cell` and `observed`."""
        metric = resolved_metric.metric
        value = self._event_value(metric)
        counts = [
            f"{_all(self._matches(metric, metric.event, metric.where, False))} = 1",
            f"{value} IS NOT NULL",
            window_closed(self._scope, resolved_metric),
        ]
        return (
            f"SELECT unit, {cell} AS cell, {value} AS observed FROM {self._joined(windows, 'TRUE', 'JOIN')}\n"
            f"WHERE {' AND '.join(filter(None, counts))}"
        )

    def _joined(self, windows: str, events: str, join: str) -> str:
        """The windows are on the right, which is the side that DuckDB holds in memory."""
        columns = {"owner": sql.event_key(self._scope.unit), "t": sql.TIME}
        columns |= {"place": sql.place_among("name", self._names)} if self._by_name else {}
        columns |= {name: expression for expression, name in self._of_event.items()}
        source = self._scope.events(self._lookback_days, None if self._reads_any_event else self._names)
        return (
            f"(SELECT {sql.select_list(columns)}\nFROM {source} AND {events}) AS happenings\n"
            f"{join} ({windows}) AS windows\nON unit = owner"
        )

    def _in_time(self) -> str:
        start = f"anchor - {self._lookback_days * sql.DAY}" if self._lookback_days else self._opens
        return f" AND t >= {start}{self._until_close}"

    def _values(self, resolved_metric: ResolvedMetric, before: bool) -> list[str]:
        metric = resolved_metric.metric
        parts = [self._values(part, before)[0] for part in resolved_metric.parts]
        if metric.type == "ratio":
            return [_capped(parts[0], metric), parts[1]]
        if metric.type == "combination":
            weighted = zip((metric.weights or {}).values(), parts, strict=True)
            return [_capped(f"({' + '.join(f'{sql.number(w)} * {part}' for w, part in weighted)})", metric)]
        if metric.type == "funnel":
            return [self._funnel(metric, before)]
        matches = self._matches(metric, metric.event, metric.where, before)
        match metric.type:
            case "count":
                return [_capped(self._count(matches), metric)]
            case "sum":
                return [_capped(self._sum(self._event_number(metric), matches), metric)]
            case "mean":
                value = self._event_value(metric)
                return [self._sum(value, matches), self._count([*matches, _flag(f"{value} IS NOT NULL")])]
            case "active_days":
                return [_capped(self._active_days(matches), metric)]
            case "conversion" | "retention":
                return [f"least({self._count(matches)}, 1)"]
        raise TypeError(f"A {metric.type} has no value for each unit.")

    def _active_days(self, flags: list[str]) -> str:
        """Where the days are few, giving each a bit is several times quicker than finding the distinct."""
        day, days = self._event_day(), self._scope.days()
        if len(days) > _MAX_WORDS * _WORD_BITS:
            return self._total(f"count(DISTINCT {day})", flags)
        words = []
        for first in days[::_WORD_BITS]:
            bit = sql.bit(f"{day} - {first}")
            is_in_word = f"{_all(flags)} = 1 AND {day} BETWEEN {first} AND {first + _WORD_BITS - 1}"
            words.append(f"CAST(bit_count(bit_or(CASE WHEN {is_in_word} THEN {bit} END)) AS INTEGER)")
        return f"({' + '.join(f'coalesce({self._unit_column(word)}, 0)' for word in words)})"

    def _funnel(self, metric: Metric, before: bool) -> str:
        """Taking each step at the first chance finds an ordered path whenever there is one."""
        reached = ""
        for index, step in enumerate(metric.funnel):
            matches = self._matches(metric, step.event, both(step.where, metric.where), before)
            if not reached:
                reached = self._total("min(t)", matches)
                continue
            # One event cannot be two steps.
            sign = ">" if step.event == metric.funnel[index - 1].event else ">="
            later = (
                f"list_filter({self._total('array_agg(t)', matches)}, lambda moment: moment {sign} {reached})"
            )
            reached = _named(self._steps, f"list_min({later})", "step")
        return f"CASE WHEN {reached} IS NULL THEN 0 ELSE 1 END"

    def _matches(self, metric: Metric, event: str | None, where: dict[str, Any], before: bool) -> list[str]:
        """Flags that must all be 1."""
        if before:
            flags = [
                _all([_flag("t < anchor"), _flag(f"t >= anchor - {self._scope.lookback_days * sql.DAY}")])
            ]
        else:
            flags = [_flag(f"t >= {self._opens}{self._until_close}")]
        if where:
            events = self._scope.events(self._scope.lookback_days, [event] if event else None)
            condition = self._scope.filters.condition(parse_rule(where), sql.event_field, events)
            flags.append(self._event_column(self._only_for(event, _flag(condition))))
        elif is_named := self._is_named(event):
            flags.append(self._event_column(_flag(is_named)))
        if metric.trusted_only:
            flags.append(self._event_column(_flag(sql.IS_TRUSTED)))
        if metric.day and not before:
            day, last = (
                f"{self._event_day()} - {self._scope.day('anchor')}",
                metric.day + (metric.window_days or 1),
            )
            flags.append(_flag(f"{day} BETWEEN {metric.day} AND {int(last) - 1}"))
        elif metric.window_days and not before:
            flags.append(_flag(f"t < anchor + {round(metric.window_days * sql.DAY)}"))
        return flags

    def _count(self, flags: list[str]) -> str:
        return f"coalesce({self._unit_column(f'sum({_all(flags)})')}, 0)"

    def _sum(self, value: str, flags: list[str]) -> str:
        return self._count([value, *flags])

    def _total(self, aggregate: str, flags: list[str]) -> str:
        return self._unit_column(f"{aggregate} FILTER (WHERE {_all(flags)} = 1)")

    def _unit_column(self, aggregate: str) -> str:
        return _named(self._of_unit, aggregate, "total")

    def _event_column(self, expression: str) -> str:
        return _named(self._of_event, expression, "field")

    def _event_day(self) -> str:
        return self._event_column(self._scope.day(sql.TIME))

    def _event_value(self, metric: Metric) -> str:
        """A mean or a quantile caps each event, where other metrics cap each unit."""
        return _capped(self._event_number(metric), metric)

    def _event_number(self, metric: Metric) -> str:
        number = sql.event_value(metric.value)
        return self._event_column(self._only_for(metric.event, number) if metric.value else number)

    def _is_named(self, event: str | None) -> str:
        """Empty if that holds for every event that is totalled together."""
        is_known = not event or self._by_name or (self._names == [event] and not self._reads_any_event)
        return "" if is_known else f"name = {sql.literal(str(event))}"

    def _only_for(self, event: str | None, value: str) -> str:
        """Null for other events, which spares them the parsing of JSON."""
        return f"CASE WHEN {is_named} THEN {value} END" if (is_named := self._is_named(event)) else value


def window_closed(scope: QueryScope, resolved_metric: ResolvedMetric) -> str:
    """Whether a span holds the whole of the metric's window. Empty if it has none."""
    if not resolved_metric.has_window:
        return ""
    end, conditions = f"least(closes, {scope.known_until})", ["opens = anchor"]
    for metric in resolved_metric.metrics():
        if metric.day:
            days = metric.day + int(metric.window_days or 1)
            conditions.append(f"{scope.day(end)} - {scope.day('anchor')} >= {days}")
        elif metric.window_days:
            conditions.append(f"{end} - anchor >= {round(metric.window_days * sql.DAY)}")
    return " AND ".join(dict.fromkeys(conditions))


def first_day_known(scope: QueryScope, resolved_metric: ResolvedMetric) -> str:
    """The day by whose end a span has a value: that on which it opens, or the last of its window."""
    days = [scope.day("opens")]
    for metric in resolved_metric.metrics():
        if metric.day:
            days.append(f"{scope.day('anchor')} + {metric.day + int(metric.window_days or 1) - 1}")
        elif metric.window_days:
            days.append(scope.day(f"(anchor + {round(metric.window_days * sql.DAY) - 1})"))
    return f"greatest({', '.join(dict.fromkeys(days))})" if resolved_metric.has_window else days[0]


def _flag(condition: str) -> str:
    """Arithmetic on flags takes no branches, which makes it far quicker than AND and FILTER."""
    return f"CAST({condition} AS DOUBLE)"


def _all(flags: list[str]) -> str:
    return f"({' * '.join(flags)})"


def _named(columns: dict[str, str], expression: str, prefix: str) -> str:
    return columns.setdefault(expression, f"{prefix}_{len(columns)}")


def _capped(value: str, metric: Metric) -> str:
    if metric.cap is None:
        return value
    high, low = sql.number(metric.cap), sql.number(-metric.cap)
    return sql.first_true([(f"{value} > {high}", high), (f"{value} < {low}", low)], value)
