"""Rows that a store should have and lacks. Monitoring shows them, and reports on their days fail a check."""

from collections.abc import Iterable
from datetime import date, timedelta
from typing import Literal

from msgspec import Struct

# Runs of UTC days, each from its first day to its last.
Days = tuple[tuple[date, date], ...]
ALL_DAYS: Days = ((date.min, date.max),)


class Loss(Struct, frozen=True, kw_only=True, omit_defaults=True):
    cause: Literal["damage", "dropped", "kafka_gap", "retention"]
    # A sentence that says what happened. It names files, but no folder, host or id.
    message: str
    days: Days
    # The stored table that lacks the rows. None means that any may.
    table: str | None = None
    # How many rows, or for Kafka how many messages. None means that the number is unknown.
    rows: int | None = None
    # The same by day, where that is known.
    rows_by_day: dict[date, int] = {}
    found_at: float = 0.0
    # Someone chose to have verdicts all the same. Reports still fail their check.
    is_accepted: bool = False
    # The file with the lost rows' keys, by which they are recognised if they arrive again.
    keys: str | None = None


def as_runs(days: Iterable[date]) -> Days:
    runs: list[tuple[date, date]] = []
    for day in sorted(set(days)):
        if runs and day - runs[-1][1] == timedelta(1):
            runs[-1] = runs[-1][0], day
        else:
            runs.append((day, day))
    return tuple(runs)


def each_day(days: Days) -> list[date]:
    return [first + timedelta(n) for first, last in days for n in range((last - first).days + 1)]


def within(days: Days, first: date, last: date) -> Days:
    return tuple((max(start, first), min(end, last)) for start, end in days if start <= last and first <= end)


def describe_days(days: Days) -> str:
    def describe(first: date, last: date) -> str:
        if first == date.min:
            return "any day" if last == date.max else f"every day up to {last}"
        return str(first) if first == last else f"{first} to {last}"

    return ", ".join(describe(*run) for run in days)
