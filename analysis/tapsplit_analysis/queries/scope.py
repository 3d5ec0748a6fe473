"""What every query of one analysis shares."""

from dataclasses import dataclass

from tapsplit_analysis.engines import Engine
from tapsplit_analysis.queries import sql
from tapsplit_analysis.queries.calendar import Calendar
from tapsplit_analysis.queries.filters import Filters
from tapsplit_protocol.tables import KEY_COLUMNS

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
    # The latest of all, which may come after `until`.
    newest_event: int | None
    lookback_days: int = 0

    @classmethod
    def open(
        cls, engine: Engine, *, unit: str, time_zone: str, now: float, until: int | None = None
    ) -> "Scope":
        """Everything up to `until`, or else up to now."""
        present = round(now * 10**6)
        until = present + _CLOCK_SKEW if until is None else min(until, present + _CLOCK_SKEW)
        calendar = Calendar(time_zone)
        last_event = newest_event = _latest(engine, '"time"')
        known_until = min(until, present, _latest(engine, "received_at") or present)
        if last_event is not None and last_event >= until:
            last_event = _latest(engine, '"time"', sql.during(None, until))
        elif last_event is not None:
            # Imported history arrives long after it ends.
            known_until = min(known_until, calendar.start(calendar.day(max(last_event, EARLIEST)) + 1))
        return cls(
            engine=engine,
            filters=Filters(engine),
            calendar=calendar,
            unit=unit,
            until=until,
            known_until=known_until,
            last_event=last_event,
            newest_event=newest_event,
        )

    @property
    def is_keyed(self) -> bool:
        return self.unit in KEY_COLUMNS

    def day(self, moment: str) -> str:
        return self.calendar.day_sql(moment, self.first - 366 * sql.DAY, self.until)

    def days(self) -> range:
        """Every day that an event may be on, with the look-back."""
        first = self.first - self.lookback_days * sql.DAY
        last = self.until if self.last_event is None else min(self.until, self.last_event)
        # The offset of a day before 1970 is not exact.
        return range(self.calendar.day(first) - 1, self.calendar.day(max(first, last)) + 2)

    def events(self, lookback_days: int = 0, names: list[str] | None = None) -> str:
        """A FROM clause that ends in a condition."""
        named = "" if names is None else f" AND {sql.is_among('name', names)}"
        end = None if (self.newest_event or 0) < self.until else self.until
        return f"events WHERE {sql.during(self.first - lookback_days * sql.DAY, end)}{named}"


def _latest(engine: Engine, column: str, condition: str = "TRUE") -> int | None:
    """Unlike `max`, this reads only the parts of files whose statistics allow a later time."""
    top = f"SELECT {column} FROM events WHERE {condition} ORDER BY {column} DESC NULLS LAST LIMIT 1"
    found = engine.fetch(f"SELECT {sql.micros(column)} AS latest FROM ({top}) AS top")
    return next(iter(found["latest"].to_pylist()), None)
