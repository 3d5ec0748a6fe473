"""The snapshot as the first release decodes it. Never edit these to suit a later one."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Status = Literal["draft", "running", "paused", "finished"]


class Strict(Struct, kw_only=True, forbid_unknown_fields=True):
    key: str
    description: str = ""


class Variant(Strict, kw_only=True):
    weight: float = 1
    parameters: dict[str, Any] = {}


class Targeted(Strict, kw_only=True):
    targeting: Any = {}


class Allocated(Targeted, kw_only=True):
    """It also knows `metrics` and `analysis`, but refuses any field that they have gained since."""

    status: Status = "draft"
    unit: str = "user_id"
    end: datetime | None = None
    run: int | None = None


class Holdout(Allocated, kw_only=True):
    percent: float
    exempt: tuple[str, ...] = ()


class Experiment(Allocated, kw_only=True):
    hypothesis: str = ""
    owner: str = ""
    tags: tuple[str, ...] = ()
    rollout: str | None = None
    start: datetime | None = None
    traffic: float | dict[str, float] = 100
    layer: str | None = None
    slots: tuple[tuple[float, float], ...] = ()
    sticky: bool = False
    variants: tuple[Variant, ...]
    overrides: dict[str, str] = {}


class Definitions(Struct, forbid_unknown_fields=True):
    """The same holds for its `metrics` and `exclusions`."""

    audiences: tuple[Targeted, ...] = ()
    layers: tuple[Strict, ...] = ()
    holdouts: tuple[Holdout, ...] = ()
    experiments: tuple[Experiment, ...] = ()


class Grant(Struct):
    digest: str
    name: str
    role: Literal["client", "read", "write"]
    expires_at: float | None = None


class Snapshot(Struct, kw_only=True):
    format: Literal[1] = 1
    store_id: str
    serial: int
    revision: int
    definitions: Definitions
    sticky_scopes: dict[str, str]
    grants: list[Grant]
    erasures: list[tuple[int, int]] = []


# A store's id, its serial, and whether a replica posted it.
Posted = tuple[str, int, bool]
