"""Definitions of metrics, and of the units to leave out of them."""

from typing import Any, Literal

from msgspec import Struct

MetricType = Literal["count", "sum", "conversion"]


class Metric(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    key: str
    type: MetricType
    event: str | None = None
    description: str = ""


class Exclusion(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Units that results leave out, such as bots and staff."""

    key: str
    where: dict[str, Any] = {}


class MetricRoles(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    primary: tuple[str, ...] = ()
    secondary: tuple[str, ...] = ()
    guardrail: tuple[str, ...] = ()
    invariant: tuple[str, ...] = ()


class AnalysisPlan(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How an experiment is to be judged."""

    exclusions: tuple[str, ...] = ()
    # Declaring a horizon trades the freedom to peek for narrower intervals.
    horizon_days: int | None = None
