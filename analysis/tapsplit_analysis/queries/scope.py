"""What every query of one analysis shares."""

from dataclasses import dataclass
from itertools import pairwise

from tapsplit_analysis.engines import Engine
from tapsplit_analysis.queries import sql
from tapsplit_analysis.queries.calendar import Calendar
from tapsplit_analysis.queries.filters import Filters
from tapsplit_protocol.tables import KEY_COLUMNS

_KEYS = 2**63
# Units are taken this many at a time, so that memory does not grow with the experiment.
_SLICE_UNITS = 1_100_000
# Without a key, each slice has to read every event.
_UNKEYED_SLICE_UNITS = 4_000_000
# Before this, a time is a fault. It also keeps arithmetic on dates within range.
EARLIEST = -50 * 365 * sql.DAY
# A phone's clock may be this far ahead without being corrected.
_CLOCK_SKEW = 60 * 10**6


@dataclass(frozen=True, kw_only=True)
class Scope:
    engine: Engine
    filters: Filters
    calendar: Calendar
    # The kind of id that was randomised.
    unit: str
    # No span begins before `first` or goes past `until`.
    first: int = EARLIEST
    until: int
    # The warehouse has heard nothing since, so a window that ends later has not closed.
    known_until: int
    last_event: int | None
    lookback_days: int = 0

    @classmethod
    def open(
        cls, engine: Engine, *, unit: str, time_zone: str, now: float, until: int | None = None
    ) -> "Scope":
        """Everything up to `until`, or else up to now."""
        present = round(now * 10**6)
        until = present + _CLOCK_SKEW if until is None else min(until, present + _CLOCK_SKEW)
        latest = 'SELECT epoch_us(max("time")) AS event, epoch_us(max(received_at)) AS news FROM events'
        found = engine.fetch(latest).to_pylist()[0]
        if (last_event := found["event"]) is not None and last_event >= until:
            last_event = engine.fetch(f"{latest} WHERE {sql.during(None, until)}")["event"][0].as_py()
        return cls(
            engine=engine,
            filters=Filters(engine),
            calendar=Calendar(time_zone),
            unit=unit,
            until=until,
            known_until=min(until, present, found["news"] or present),
            last_event=last_event,
        )

    @property
    def is_keyed(self) -> bool:
        return self.unit in KEY_COLUMNS

    def day(self, moment: str) -> str:
        return self.calendar.day_sql(moment, self.first - 366 * sql.DAY, self.until)

    def events(self, lookback_days: int = 0, names: list[str] | None = None) -> str:
        """A FROM clause that ends in a condition."""
        named = "" if names is None else f" AND {sql.one_of('name', names)}"
        return f"events WHERE {sql.during(self.first - lookback_days * sql.DAY, self.until)}{named}"

    def slices(self, units: int) -> list[tuple[str, str]]:
        """Conditions on `unit_key`, and on events, that divide the units evenly."""
        count = -(-units // (_SLICE_UNITS if self.is_keyed else _UNKEYED_SLICE_UNITS))
        if count <= 1:
            return [("TRUE", "TRUE")]
        edges = [-_KEYS + 1, *(_KEYS * index // count for index in range(1, count)), _KEYS]
        ranges = [f"BETWEEN {low} AND {high - 1}" for low, high in pairwise(edges)]
        key = KEY_COLUMNS.get(self.unit)
        return [(f"unit_key {within}", f"{key} {within}" if key else "TRUE") for within in ranges]
