"""The units that were active in a stretch of time, outside any experiment."""

from collections.abc import Mapping, Sequence

import numpy as np

from tapsplit_analysis.metrics.base import ResolvedMetric
from tapsplit_analysis.stats.arrays import Floats
from tapsplit_analysis.warehouse import sql
from tapsplit_analysis.warehouse.aggregates import floats
from tapsplit_analysis.warehouse.measurement_windows import MeasurementWindows
from tapsplit_analysis.warehouse.scope import QueryScope
from tapsplit_analysis.warehouse.values import ValueQuery
from tapsplit_protocol.rules import Rule


def active_units(scope: QueryScope, start: int, end: int, rule: Rule | None = None) -> MeasurementWindows:
    """Units with an event that meets `rule`, each measured from the first such event until `end`."""
    owner, events = sql.event_key(scope.unit), f"events WHERE {sql.during(start, end)}"
    wanted = "TRUE" if rule is None else scope.filters.condition(rule, sql.attribute, events)
    key = owner if scope.is_keyed else f"CAST(abs(hash({owner}) % {2**62}) * 2 AS BIGINT)"
    scope.engine.keep(
        "audience",
        f"SELECT {owner} AS unit, {key} AS unit_key, min({sql.TIME}) AS entered FROM {events} "
        f"AND {owner} IS NOT NULL AND {wanted} GROUP BY {owner}",
    )
    size = scope.engine.fetch("SELECT count(*) AS units FROM audience")["units"][0].as_py()
    return MeasurementWindows(
        source="audience", anchor="entered", opens="entered", closes=str(end), size=size
    )


def unit_values(
    scope: QueryScope, metrics: Sequence[ResolvedMetric], windows: MeasurementWindows
) -> Mapping[str, list[Floats]]:
    """Each metric's variables for each unit, in one order, as `UnitRows` takes them. Not for quantiles."""
    query = ValueQuery(scope, metrics)
    variables = {metric.key: query.variables(metric, adjusted=scope.lookback_days > 0) for metric in metrics}
    columns = {
        f"metric_{index}_{place}": value
        for index, values in enumerate(variables.values())
        for place, value in enumerate(values)
    }
    rows = scope.engine.fetch(f"{query.units(windows.query(), columns)} ORDER BY unit")
    return {
        key: [floats(rows, f"metric_{index}_{place}", np.nan) for place in range(len(values))]
        for index, (key, values) in enumerate(variables.items())
    }
