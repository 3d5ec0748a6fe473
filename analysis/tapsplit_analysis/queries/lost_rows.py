"""Finds the rows that an analysis needs and the warehouse has lost. No verdict is given without them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from msgspec.structs import replace

from tapsplit_analysis.queries import sql
from tapsplit_analysis.queries.scope import EARLIEST, Scope
from tapsplit_analysis.results import Check, Result
from tapsplit_protocol.losses import Loss, describe_days, within

COMPLETE_DATA, COMPLETE_HISTORY = "complete_data", "complete_history"
_MAX_LOSSES_NAMED = 3
_REMEDIES = {
    "damage": "`tapsplit verify` lists the damage, and a backup or a new import can bring the rows back.",
    "retention": "A longer retention (`tapsplit settings --retention-days`) prevents this in future.",
}


@dataclass(frozen=True)
class LostRows:
    """Losses, each cut to the days that an analysis reads."""

    losses: Sequence[Loss] = ()

    @classmethod
    def between(cls, scope: Scope, start: int, end: int, tables: Collection[str] = ("events",)) -> "LostRows":
        first, last = (sql.from_micros(moment).date() for moment in (start, end - 1))
        return cls(
            [
                replace(loss, days=days)
                for loss in scope.engine.losses
                if start < end and loss.table in (None, *tables) and (days := within(loss.days, first, last))
            ]
        )

    def __bool__(self) -> bool:
        return bool(self.losses)

    def __add__(self, other: "LostRows") -> "LostRows":
        return LostRows([*self.losses, *other.losses])

    @property
    def first_day(self) -> date:
        return min(first for loss in self.losses for first, _ in loss.days)

    @property
    def end(self) -> int:
        """The moment from which nothing is lost."""
        return midnight(max(last for loss in self.losses for _, last in loss.days) + timedelta(1))

    def of_cause(self, cause: str) -> "LostRows":
        return LostRows([loss for loss in self.losses if loss.cause == cause])

    def __str__(self) -> str:
        ordered = sorted(self.losses, key=lambda loss: loss.days)
        found = list(
            dict.fromkeys(f"Rows are missing for {describe_days(x.days)} (UTC). {x.message}" for x in ordered)
        )
        if len(found) > _MAX_LOSSES_NAMED:
            found[_MAX_LOSSES_NAMED:] = [f"`tapsplit status` lists {len(found) - _MAX_LOSSES_NAMED} more."]
        return " ".join([*found, *(remedy for cause, remedy in _REMEDIES.items() if self.of_cause(cause))])

    def withhold(self, result: Result, remedy: str = "") -> None:
        """If any row is lost, fails a check and withholds every verdict."""
        if not self:
            return
        message = f"These figures rest on part of the data. {self} {remedy}".strip()
        result.checks.insert(0, Check(name=COMPLETE_DATA, passed=False, message=message))
        for verdict in result.verdicts:
            verdict.decision = "withheld"
            verdict.message = f"No verdict on {verdict.variant}: rows have been lost. See {COMPLETE_DATA}."

    def note(self, result: Result, cost: str) -> None:
        """For earlier rows, which an analysis can do without."""
        if self:
            result.checks.append(Check(name=COMPLETE_HISTORY, passed=False, message=f"{cost} {self}"))


def retained_from(scope: Scope) -> int:
    """The start of the first whole day that retention has left."""
    deleted = LostRows.between(scope, EARLIEST, scope.until).of_cause("retention")
    return scope.calendar.start(scope.calendar.day(deleted.end - 1) + 1) if deleted else EARLIEST


def midnight(day: date) -> int:
    """Losses are dated in UTC, whatever the store's time zone."""
    return sql.to_micros(datetime.combine(day, time(), UTC))
