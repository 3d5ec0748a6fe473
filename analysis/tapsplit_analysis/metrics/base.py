"""What every type of metric shares."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from msgspec import structs

from tapsplit_analysis.experiments.design import Form, Measure, Role
from tapsplit_analysis.metrics.window import Window
from tapsplit_analysis.warehouse import sql
from tapsplit_analysis.warehouse.totals import Events
from tapsplit_protocol.metrics import Metric, Step


@dataclass(frozen=True)
class ResolvedMetric:
    """A definition with its parts looked up. Each type gives `values`, and the traits in which it differs."""

    definition: Metric
    parts: tuple["ResolvedMetric", ...] = ()

    form: ClassVar[Form] = "mean"
    is_share: ClassVar[bool] = False
    # Whether its values in two periods add up to its value in both.
    is_additive: ClassVar[bool] = False
    reads_values: ClassVar[bool] = False
    # Whether a cap applies to each event, and not to each unit.
    caps_events: ClassVar[bool] = False
    # Whether the totals behind its value are the sums of those of whole days.
    splits_by_day: ClassVar[bool] = True
    # Whether it can be measured on the app and on the web separately.
    splits_by_platform: ClassVar[bool] = False

    def values(self, events: Events) -> list[str]:
        """SQL for a unit's value, or for a ratio's two. It must be 0 for a unit with no events."""
        raise TypeError(f"A {self.definition.type} has no value for each unit.")

    def select(self, events: Events, step: Step | None = None) -> Events:
        """Narrows a unit's events to those that the metric, or one step of it, counts."""
        own = self.definition
        name, where = (step.event, both(step.where, own.where)) if step else (own.event, own.where)
        events = events.matching(name, where, own.trusted_only)
        return events.within(self.window.contains) if self.window else events

    def capped(self, value: str) -> str:
        if (cap := self.definition.cap) is None:
            return value
        high, low = sql.number(cap), sql.number(-cap)
        return sql.first_true([(f"{value} > {high}", high), (f"{value} < {low}", low)], value)

    def event_value(self, events: Events) -> str:
        value = events.number(self.definition.event, self.definition.value)
        return self.capped(value) if self.caps_events else value

    def as_part_of(self, whole: Metric) -> Self:
        """A metric's filters apply to its parts, and so does its window if they have none."""
        own = self.definition
        return self.changed(
            where=both(own.where, whole.where),
            trusted_only=own.trusted_only or whole.trusted_only,
            window_days=own.window_days if self.window else whole.window_days,
        )

    def changed(self, **fields: Any) -> Self:
        return replace(self, definition=structs.replace(self.definition, **fields))

    @property
    def key(self) -> str:
        return self.definition.key

    @property
    def window(self) -> Window | None:
        return Window(days) if (days := self.definition.window_days) else None

    @property
    def windows(self) -> list[Window]:
        """A unit has a value once all of these have closed."""
        return list(dict.fromkeys(each.window for each in (self, *self.parts) if each.window))

    @property
    def leaves(self) -> tuple["ResolvedMetric", ...]:
        """The metrics that read events: its parts, or else itself."""
        return self.parts or (self,)

    @property
    def events_read(self) -> list[str | None]:
        """None stands for any event."""
        return [name for part in self.parts for name in part.events_read] or [self.definition.event or None]

    @property
    def event_names(self) -> list[str]:
        return [name for name in dict.fromkeys(self.events_read) if name]

    def measure(self, role: Role, adjusted: bool) -> Measure:
        own, before = self.definition, [f"{self.key} before entry"]
        if self.form == "ratio":
            before = [f"the {half} of {before[0]}" for half in ("numerator", "denominator")]
        return Measure(
            key=self.key,
            form=self.form,
            role=role,
            direction=own.direction,
            min_effect=own.min_effect and own.min_effect / 100,
            quantile=own.quantile or 0.5,
            additive=all(
                each.is_additive
                and not (each.window or each.definition.cap or each.definition.cap_percentile)
                for each in (self, *self.parts)
            ),
            is_share=self.is_share,
            covariates=tuple(before) if adjusted and self.form != "quantile" else (),
        )


def both(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return {"all": [first, second]} if first and second else first or second
