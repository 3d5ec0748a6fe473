"""Whether the treated and the controls can be compared at all, and how alike weighting makes them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tapsplit_analysis.causal.arrays import Integers, totals
from tapsplit_analysis.causal.study import ObservationalStudy, normalised
from tapsplit_analysis.results import Check, Table
from tapsplit_analysis.stats.arrays import Flags, Floats, divide

PROPENSITY_BINS = 20
# A unit this sure of its treatment has no counterpart in the other group.
_HOPELESS = 0.001
# Units this sure are few in any study. They are set aside only if there are many.
_THIN, _MANY = 0.01, 0.05
_BALANCED_WITHIN = 0.1
# One unit with this share of a metric, among this many that have any, is more likely a fault than a user.
_SWAMPING_SHARE, _UNITS_TO_SWAMP = 0.25, 100


@dataclass(frozen=True)
class Overlap:
    kept: Flags
    # Of the units that the effect is an average over.
    share_dropped: float
    # The column that does most to set those units apart.
    culprit: str | None

    @classmethod
    def of(cls, study: ObservationalStudy) -> "Overlap":
        index = study.propensity_fit.index
        # The effect on the treated needs no counterparts for the controls.
        sureness = index if study.estimand == "att" else np.abs(index)
        dropped = sureness > np.log(1 / _THIN - 1)
        if study.target_weights @ dropped <= _MANY:
            dropped = sureness > np.log(1 / _HOPELESS - 1)
        if not dropped.any():
            return cls(~dropped, 0, None)
        return cls(~dropped, float(study.target_weights @ dropped), main_cause(study, dropped))


def main_cause(study: ObservationalStudy, units: Flags) -> str | None:
    """The column that does most to tell which group these units are in."""
    toward_own_group = normalised(units) * np.where(study.treated, 1, -1)
    pushes = study.propensity_fit.coefficients * (study.design.matrix @ toward_own_group)
    by_column: dict[str, float] = {}
    for feature, push in zip(study.design.features, pushes[1:], strict=True):
        by_column[feature.column] = by_column.get(feature.column, 0) + push
    return max(by_column, key=by_column.__getitem__, default=None)


def outlier_check(outcomes: Mapping[str, Floats]) -> Check:
    """`outcomes` has each metric's value for each unit, or NaN."""
    faults = []
    for metric, values in outcomes.items():
        sizes = np.nan_to_num(np.abs(values))
        if np.count_nonzero(sizes) >= _UNITS_TO_SWAMP and sizes.max() > _SWAMPING_SHARE * sizes.sum():
            faults.append(
                f"One unit has {sizes.max() / sizes.sum():.0%} of all {metric} ({sizes.max():,.6g}), "
                "and decides the estimate. Cap the metric, or leave that unit out."
            )
    return Check(name="outliers", passed=not faults, message=" ".join(faults) or "No one unit dominates.")


def area_under_curve(study: ObservationalStudy) -> float:
    """The chance that a treated unit's propensity is above a control's. Ties count half."""
    treated, control = (np.sort(study.propensity_fit.index[group]) for group in study.groups)
    below = np.searchsorted(control, treated, "left").sum() + np.searchsorted(control, treated, "right").sum()
    return float(below / 2 / len(treated) / len(control))


def propensity_bin(propensity: Floats) -> Integers:
    return np.minimum((propensity * PROPENSITY_BINS).astype(np.intp), PROPENSITY_BINS - 1)


def bin_label(position: int) -> str:
    return f"{position / PROPENSITY_BINS:.2f}–{(position + 1) / PROPENSITY_BINS:.2f}"


def overlap_table(study: ObservationalStudy) -> Table:
    bins = propensity_bin(study.propensity)
    rows = [
        {
            "group": name,
            "propensity": (position + 0.5) / PROPENSITY_BINS,
            "units": int(units),
            "share": units / sum(counts),
        }
        for name, group in zip(("treated", "control"), study.groups, strict=True)
        for counts in [totals(bins, group, PROPENSITY_BINS).tolist()]
        for position, units in enumerate(counts)
    ]
    return Table(title="Overlap: units by propensity", rows=rows, percent=("share",))


def balance(everyone: ObservationalStudy, kept: ObservationalStudy) -> tuple[Table, Check]:
    """Differences in each feature's mean, in the two groups' pooled standard deviations."""
    matrix = everyone.design.matrix[1:]
    shares = normalised(everyone.treated), normalised(~everyone.treated)
    means = np.array([matrix @ weights for weights in shares])
    squares = np.array([row @ (row * (shares[0] + shares[1])) for row in matrix])
    spread = np.sqrt(np.maximum(squares - np.sum(means**2, axis=0), 0) / 2)
    treated_weights, control_weights = kept.propensity_weights
    before = divide(means[0] - means[1], spread, 0.0)
    after = divide(kept.design.matrix[1:] @ (treated_weights - control_weights), spread, 0.0)
    names = [feature.name for feature in everyone.design.features]
    rows = [
        {"covariate": name, "stage": stage, "difference": float(difference)}
        for name, *differences in zip(names, before, after, strict=True)
        for stage, difference in zip(("before", "after weighting"), differences, strict=True)
    ]
    table = Table(title="Balance: treated less control, in standard deviations", rows=rows)

    # Small groups differ by chance alone.
    chance = 2 * np.sqrt(treated_weights @ treated_weights + control_weights @ control_weights)
    off = [
        f"{name} ({gap:+.2f})"
        for name, gap in zip(names, after, strict=True)
        if abs(gap) > max(_BALANCED_WITHIN, chance)
    ]
    largest = np.abs(after).max(initial=0)
    message = (
        f"After weighting, the groups still differ in {', '.join(off)} standard deviations. "
        "The estimate leans on the outcome model there. Add squares or products of these as covariates."
        if off
        else f"After weighting, no covariate differs by more than {largest:.2f} standard deviations."
    )
    return table, Check(name="balance", passed=not off, message=message)
