"""Phrases that checks and verdicts share."""

from collections.abc import Iterable

from tapsplit_analysis.experiments.aggregates import Label
from tapsplit_analysis.results import Effect

_MAX_LISTED = 5
_MAX_VALUE_LENGTH = 40


def listed(items: Iterable[str]) -> str:
    names = list(dict.fromkeys(items))
    if len(names) > _MAX_LISTED:
        names = [*names[: _MAX_LISTED - 1], f"{len(names) - _MAX_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def named(label: Label) -> str:
    return ", ".join(f"{name} {(value or '(missing)')[:_MAX_VALUE_LENGTH]}" for name, value in label.items())


def change(row: Effect) -> str:
    """Such as "+5.2% (+2.5% to +7.9%)"."""
    if row.lift is not None and row.lift_low is not None and row.lift_high is not None:
        return f"{percent(row.lift)} ({percent(row.lift_low)} to {percent(row.lift_high)})"
    return f"{row.effect:+.3g} ({row.ci_low:+.3g} to {row.ci_high:+.3g})"


def percent(share: float) -> str:
    return f"{share:+.2%}" if abs(share) < 0.001 else f"{share:+.1%}"
