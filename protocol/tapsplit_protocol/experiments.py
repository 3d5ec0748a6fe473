"""Definitions of experiments."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from tapsplit_protocol.metrics import AnalysisPlan, MetricRoles
from tapsplit_protocol.wire import DEFAULT_UNIT

Status = Literal["draft", "running", "paused", "finished"]


class Variant(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    key: str
    weight: float = 1
    parameters: dict[str, Any] = {}


class Experiment(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    key: str
    hypothesis: str = ""
    status: Status = "draft"
    unit: str = DEFAULT_UNIT
    start: datetime | None = None
    end: datetime | None = None
    targeting: dict[str, Any] = {}
    traffic: float | dict[str, float] = 100
    variants: tuple[Variant, ...]
    metrics: MetricRoles = MetricRoles()
    analysis: AnalysisPlan = AnalysisPlan()
