"""The units that were active in a stretch of time, outside any experiment."""

from collections.abc import Mapping

from tapsplit_analysis.warehouse import sql
from tapsplit_analysis.warehouse.measurement_windows import MeasurementWindows
from tapsplit_analysis.warehouse.scope import QueryScope
from tapsplit_analysis.warehouse.slices import EVERYONE, Slice
from tapsplit_protocol.rules import Rule


def active_units(scope: QueryScope, rule: Rule | None = None) -> MeasurementWindows:
    """Units with an event that meets `rule`, each measured from the first such event."""
    events = scope.events()
    wanted = "TRUE" if rule is None else scope.filters.condition(rule, sql.attribute, events)
    key = "owner" if scope.is_keyed else f"CAST(abs(hash(owner) % {2**62}) * 2 AS BIGINT)"
    scope.engine.keep(
        "audience",
        f"SELECT owner AS unit, {key} AS unit_key, min(t) AS entered FROM {events} "
        f"WHERE owner IS NOT NULL AND {wanted} GROUP BY owner",
    )
    size = scope.engine.fetch("SELECT count(*) AS units FROM audience")["units"][0].as_py()
    return MeasurementWindows(
        source="audience", anchor="entered", opens="entered", closes=str(scope.until), size=size
    )


def unit_days(scope: QueryScope, context: Mapping[str, str], part: Slice = EVERYONE) -> str:
    """A query of each `unit` and `active_day`. Each column of `context` has an attribute's last value."""
    columns = {"unit": "owner", "active_day": scope.day("t"), "t": "t"}
    columns |= {column: sql.attribute(name) for column, name in context.items()}
    # Events from a back end have no context, and must not hide that of the app.
    latest = [f"arg_max({name}, CASE WHEN {name} IS NOT NULL THEN t END) AS {name}" for name in context]
    return f"""SELECT {", ".join(["unit", "active_day", *latest])} FROM (
        SELECT {sql.select_list(columns)} FROM {scope.events()} WHERE owner IS NOT NULL AND {part.events}
    ) AS dated GROUP BY unit, active_day"""


def day_windows(scope: QueryScope, days: str) -> MeasurementWindows:
    """A window for each row of a FROM clause of `unit_days`."""
    first, until = str(scope.first), str(scope.until)
    return MeasurementWindows(
        source=days, anchor=first, opens=first, closes=until, entry="active_day", size=0, are_days=True
    )
