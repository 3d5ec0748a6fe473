"""The one place that says which unit an event belongs to, and that joins events to units."""

from collections.abc import Mapping

from tapsplit_analysis.warehouse import sql
from tapsplit_protocol.tables import KEY_COLUMNS

# An aggregate that is 1 if the events are of more than one unit. It is cheaper than a count.
HAS_SEVERAL_OWNERS = "CASE WHEN min(owner) <> max(owner) THEN 1 ELSE 0 END"


def with_owners(unit: str, events: str = "events") -> str:
    """A FROM clause of `events` with their time `t` and their unit, which is null if they have none.

    `owner_id` is the unit's id. `owner` joins to units: a 64-bit key where there is one, or else the id.
    """
    text = unit if unit in KEY_COLUMNS else sql.json_text("ids", unit)
    if unit in ("session_id", "event_id"):
        text = f"coalesce({text}, {unit})"
    columns = {"owner": KEY_COLUMNS.get(unit, text), "owner_id": text, "t": sql.TIME}
    return f"(SELECT *, {sql.select_list(columns)} FROM {events}) AS owned_events"


def join_to_units(
    events: str,
    units: str,
    columns: Mapping[str, str] | None = None,
    *,
    where: str = "TRUE",
    on: str = "TRUE",
    join: str = "JOIN",
) -> str:
    """A FROM clause of the query `units`, with `t` and `columns` of each `unit`'s events from `with_owners`.

    The units are on the right, which is the side that DuckDB holds in memory.
    """
    selected = sql.select_list({"owner": "owner", "t": "t", **(columns or {})})
    return (
        f"(SELECT {selected}\nFROM {events} WHERE {where}) AS unit_events\n"
        f"{join} ({units}) AS units\nON (unit = owner AND {on})"
    )
