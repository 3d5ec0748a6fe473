"""Refuses experiments that could give one user the same parameter."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from tapsplit_assignment.evaluation.allocation import Allocation
from tapsplit_assignment.safety.faults import Fault
from tapsplit_assignment.safety.overlap import could_both_match
from tapsplit_protocol.experiments import Experiment
from tapsplit_protocol.mistakes import FieldPath
from tapsplit_protocol.rules import AllOf, Rule, any_of


def conflict_faults(
    allocations: Iterable[Allocation], changed: Collection[str], now: float
) -> Iterator[Fault]:
    users: dict[str, list[Allocation]] = defaultdict(list)
    # The changed come last, so that each is compared with all before it and takes the blame.
    for allocation in sorted(allocations, key=lambda allocation: allocation.key in changed):
        experiment = allocation.experiment
        if experiment.state(now) in ("paused", "finished"):
            continue
        parameters = experiment.parameter_types()
        if allocation.key in changed:
            rivals = {other.key: (other, name) for name in parameters for other in users[name]}
            for other, name in rivals.values():
                if message := _clash(allocation, other, now):
                    yield Fault("experiments", allocation.key, _path(experiment, name), message)
                    break
        for name in parameters:
            users[name].append(allocation)


def _clash(mine: Allocation, theirs: Allocation, now: float) -> str | None:
    one, other = mine.experiment, theirs.experiment
    both_pin = one.unit == other.unit and "finished" not in (one.status, other.status)
    if both_pin and (testers := one.overrides.keys() & other.overrides.keys()):
        return (
            f"{min(testers)!r} is pinned in {other.key!r} too, which has this parameter. Remove one override."
        )
    # A running experiment takes precedence over a rollout, so only two of a kind can clash.
    if one.status != other.status or one.status == "draft":
        return None
    if one.status == "finished":
        if could_both_match(mine.rule, theirs.rule):
            return f"{other.key!r} rolls this parameter out to the same users. Remove its `rollout` first."
        return None
    if (one.layer and one.layer == other.layer) or _ends_first(one, other) or _ends_first(other, one):
        return None
    if could_both_match(_reach(mine), _reach(theirs)):
        targeting = "" if one.sticky or other.sticky else "target them at different users, "
        return (
            f"{other.key!r} is running and could give one user this parameter too. "
            f"Put both in one layer, {targeting}or finish one first."
        )
    return None


def _reach(allocation: Allocation) -> Rule:
    """A sticky unit keeps its variant whatever its attributes become."""
    return AllOf(()) if allocation.experiment.sticky else any_of(*(rule for rule, _ in allocation.offers()))


def _ends_first(one: Experiment, other: Experiment) -> bool:
    return bool(one.end and other.start and one.end <= other.start)


def _path(experiment: Experiment, parameter: str) -> FieldPath:
    index = next(i for i, variant in enumerate(experiment.variants) if parameter in variant.parameters)
    return ("variants", index, "parameters", parameter)
