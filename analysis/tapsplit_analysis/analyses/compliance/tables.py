"""Tables that describe who took an offer, and how the estimates depend on that."""

from collections.abc import Iterator

import numpy as np

from tapsplit_analysis.analyses.compliance.offer import Offer
from tapsplit_analysis.analyses.compliance.strata import VS_CONTROL, WITHIN_ARM, Strata
from tapsplit_analysis.causal.diagnostics import bin_label
from tapsplit_analysis.causal.estimate import Answer, Estimate, attempt, effect_row
from tapsplit_analysis.causal.study import normalised
from tapsplit_analysis.results import Row, Table
from tapsplit_analysis.stats.arrays import Floats

_MAX_DAYS = 365


def shares(offer: Offer) -> Table:
    always, offered_uptake = offer.uptake.control_mean, offer.uptake.treated_mean
    rows = [
        {"kind": "compliers", "share": offered_uptake - always, "meaning": "take it only if offered"},
        {"kind": "never_takers", "share": 1 - offered_uptake, "meaning": "do not take it even if offered"},
        {"kind": "always_takers", "share": always, "meaning": "get it even if not offered"},
    ]
    return Table(title="Kinds of unit", rows=rows, percent=("share",), headline=True)


def takers(offer: Offer) -> Table:
    rows = []
    if offer.takers.any():
        among_takers, in_arm = (
            offer.design.matrix[1:] @ normalised(group) for group in (offer.takers, offer.offered)
        )
        rows = [
            {
                "covariate": feature.name,
                "takers": feature.mean + feature.spread * ours,
                "offered_arm": feature.mean + feature.spread * theirs,
                "difference": ours - theirs,
            }
            for feature, ours, theirs in zip(
                offer.design.features, among_takers.tolist(), in_arm.tolist(), strict=True
            )
        ]
    return Table(
        title="Takers against their whole arm", rows=rows, note="Differences are in standard deviations."
    )


def uptake(offer: Offer, received_day: Floats) -> Table:
    """`received_day` is 1 for a unit that took it on the day of its offer."""
    when = np.where(offer.took & np.isfinite(received_day), received_day, np.inf)
    last = int(np.clip(np.ceil(when[np.isfinite(when)].max(initial=0)), 0, _MAX_DAYS))
    days = np.arange(1, last + 1)
    rows = [
        {"arm": arm, "day": day, "uptake": count / int(group.sum())}
        for arm, group in (("offered", offer.offered), ("control", ~offer.offered))
        for day, count in zip(
            days.tolist(), np.searchsorted(np.sort(when[group]), days, "right").tolist(), strict=True
        )
    ]
    return Table(title="Uptake by day since the offer", rows=rows, percent=("uptake",))


def by_stratum(strata: Strata, metric: str, outcome: Floats) -> Iterator[Row]:
    for position in np.flatnonzero(np.bincount(strata.stratum[strata.kept])).tolist():
        units = np.flatnonzero(strata.stratum == position)
        alone, values = strata.take(units), outcome[units]
        for kind in (WITHIN_ARM, VS_CONTROL):
            answer = attempt(alone.estimate, values, kind, for_takers=False)
            if isinstance(answer, Estimate):
                labels = {"metric": metric, "method": kind, "propensity": bin_label(position)}
                yield labels | {"takers": answer.n, "others": answer.n_control} | figures(answer)


def whole_population(strata: Strata, metric: str, outcome: Floats) -> Iterator[Row]:
    for kind in (WITHIN_ARM, VS_CONTROL):
        answer = attempt(strata.estimate, outcome, kind, for_takers=False)
        yield (
            {"metric": metric, "method": kind}
            | figures(answer)
            | {"set_aside": float(1 - strata.kept.mean())}
        )


def figures(answer: Answer) -> Row:
    row = effect_row(answer, metric="", variant="", population="", method="")
    return {"effect": row.effect, "ci_low": row.ci_low, "ci_high": row.ci_high, "lift": row.lift}
