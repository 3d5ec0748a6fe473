"""Accounts for every unit or row that a result does not use."""

from collections.abc import Iterable
from typing import NamedTuple

from tapsplit_analysis.experiments.wording import counted
from tapsplit_analysis.results import Check, Table

TWO_VARIANTS = "in two variants"
_TOLERATED_SHARE = 0.01


class LeftOut(NamedTuple):
    reason: str
    variant: str | None
    units: float
    out_of: float


def left_out_table(entries: Iterable[LeftOut]) -> dict[str, Table]:
    rows = [
        {"reason": reason, "variant": variant, "units": round(units), "share": units / out_of}
        for reason, variant, units, out_of in entries
        if units
    ]
    return {"left_out": Table(title="Left out", rows=rows, percent=("share",), headline=True)} if rows else {}


def left_out_check(name: str, units: float, out_of: float, what: str, remedy: str) -> Check:
    """A few such units are to be expected."""
    if not units:
        return Check(name=name, passed=True, message=f"No unit was {what}.")
    passed = bool(units <= _TOLERATED_SHARE * out_of)
    message = f"Left out {counted(units, 'unit')} ({units / out_of:.2%}) {what}."
    return Check(name=name, passed=passed, message=message if passed else f"{message} {remedy}")


def two_variants_check(units: float, out_of: float) -> Check:
    return left_out_check(
        "units_in_two_variants",
        units,
        out_of,
        f"seen {TWO_VARIANTS}",
        "Look for an id that several people share, or for variants assigned outside Tapsplit.",
    )
