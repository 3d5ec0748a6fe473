"""Everything that an experimenter defines, as a file or a revision holds it."""

from typing import Any, Literal

from msgspec import Struct

from tapsplit_protocol.experiments import Audience, Experiment, Holdout, Layer
from tapsplit_protocol.metrics import Exclusion, Metric

Kind = Literal["metrics", "exclusions", "audiences", "layers", "holdouts", "experiments"]
Definition = Metric | Exclusion | Audience | Layer | Holdout | Experiment

KINDS: dict[Kind, type[Definition]] = {
    "metrics": Metric,
    "exclusions": Exclusion,
    "audiences": Audience,
    "layers": Layer,
    "holdouts": Holdout,
    "experiments": Experiment,
}


class Definitions(Struct, kw_only=True, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Tapsplit's definitions. Applying a file adds and replaces by key, and never deletes."""

    metrics: tuple[Metric, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    audiences: tuple[Audience, ...] = ()
    layers: tuple[Layer, ...] = ()
    holdouts: tuple[Holdout, ...] = ()
    experiments: tuple[Experiment, ...] = ()

    def by_key(self, kind: Kind) -> dict[str, Any]:
        return {definition.key: definition for definition in getattr(self, kind)}


def singular(kind: Kind) -> str:
    return kind.removesuffix("s")
