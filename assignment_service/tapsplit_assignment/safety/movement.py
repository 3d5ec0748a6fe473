"""Works out which enrolled units a change of allocation would move, leaving stickiness aside."""

from collections.abc import Mapping
from dataclasses import dataclass

from tapsplit_assignment.evaluation.allocation import Allocation
from tapsplit_assignment.evaluation.bucketing import BUCKETS, Span, shared_buckets, variant_spans
from tapsplit_assignment.safety.overlap import narrows
from tapsplit_protocol.experiments import HELD_OUT

# Rescaling weights, or slots, can shift an edge by a bucket or two.
_ROUNDING = 1e-8


@dataclass(frozen=True)
class Movement:
    switch_share: float
    # On the platform that loses most.
    leave_share: float
    narrowed: bool
    # Holdouts that take units which they did not hold before.
    holdouts: list[str]

    @property
    def moves_unless_sticky(self) -> bool:
        return bool(self.switch_share or self.leave_share or self.narrowed)


def movement(before: Allocation, after: Allocation) -> Movement:
    held = {holdout.key: holdout for holdout in before.holdouts}
    return Movement(
        switch_share(before.experiment.weights(), after.experiment.weights(), before.salt == after.salt),
        max(_leave_share(before, after, platform) for platform in before.enrolment | after.enrolment),
        narrows(before.rule, after.rule),
        [holdout.key for holdout in after.holdouts if _takes_more(held.get(holdout.key), holdout)],
    )


def switch_share(before: Mapping[str, float], after: Mapping[str, float], same_salt: bool = True) -> float:
    kept = before.keys() & after.keys()
    if not same_salt:
        return _share(1 - sum(before[key] * after[key] for key in kept))
    old, new = variant_spans(before), variant_spans(after)
    return _share(1 - sum(shared_buckets(old[key], new[key]) for key in kept) / BUCKETS)


def _leave_share(before: Allocation, after: Allocation, platform: str) -> float:
    old, new = before.enrolment_on(platform), after.enrolment_on(platform)
    if not _size(old):
        return 0.0
    if before.enrolment_salt != after.enrolment_salt:
        return _share(1 - _size(new) / BUCKETS)
    return _share(1 - sum(shared_buckets(one, other) for one in old for other in new) / _size(old))


def _takes_more(before: Allocation | None, after: Allocation) -> bool:
    return (
        before is None
        or (before.salt, before.experiment.unit) != (after.salt, after.experiment.unit)
        or before.experiment.weights()[HELD_OUT] < after.experiment.weights()[HELD_OUT]
        or narrows(after.rule, before.rule)
    )


def _size(spans: list[Span]) -> int:
    return sum(end - start for start, end in spans)


def _share(value: float) -> float:
    return round(value, 8) if value > _ROUNDING else 0.0
