"""A metric's definition, with its parts looked up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tapsplit_analysis.experiments.design import Form, Measure, Role
from tapsplit_protocol.metrics import Metric

_FORMS: dict[str, Form] = {"mean": "ratio", "ratio": "ratio", "quantile": "quantile"}


@dataclass(frozen=True)
class ResolvedMetric:
    metric: Metric
    parts: tuple["ResolvedMetric", ...] = ()

    @classmethod
    def of(cls, metric: Metric, metrics: Mapping[str, Metric]) -> "ResolvedMetric":
        """A metric's filters apply to its parts, and so does its window if they have none."""
        metric.check_parts(metrics)
        parts = []
        for part in (metrics[key] for key in metric.parts):
            window = part.window_days or (None if part.type == "retention" else metric.window_days)
            where, trusted_only = both(part.where, metric.where), part.trusted_only or metric.trusted_only
            parts.append(cls(replace(part, where=where, trusted_only=trusted_only, window_days=window)))
        return cls(metric, tuple(parts))

    @property
    def key(self) -> str:
        return self.metric.key

    @property
    def form(self) -> Form:
        return _FORMS.get(self.metric.type, "mean")

    @property
    def has_window(self) -> bool:
        return any(each.window_days or each.day for each in self.metrics())

    def metrics(self) -> Iterator[Metric]:
        yield self.metric
        yield from (part.metric for part in self.parts)

    def event_names(self) -> list[str]:
        names = [
            name for each in self.metrics() for name in (each.event, *(step.event for step in each.funnel))
        ]
        return [name for name in dict.fromkeys(names) if name]

    def reads_any_event(self) -> bool:
        return any(not (each.event or each.steps or each.parts) for each in self.metrics())

    def measure(self, role: Role, adjusted: bool) -> Measure:
        metric = self.metric
        before = [f"{self.key} before entry"]
        if self.form == "ratio":
            before = [f"the {half} of {before[0]}" for half in ("numerator", "denominator")]
        return Measure(
            key=self.key,
            form=self.form,
            role=role,
            direction=metric.direction,
            min_effect=metric.min_effect and metric.min_effect / 100,
            quantile=metric.quantile or 0.5,
            additive=all(
                each.type in ("count", "sum", "combination")
                and not (each.window_days or each.cap or each.cap_percentile)
                for each in self.metrics()
            ),
            is_share=metric.type in ("conversion", "retention", "funnel"),
            covariates=tuple(before) if adjusted and self.form != "quantile" else (),
        )


def both(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return {"all": [first, second]} if first and second else first or second
