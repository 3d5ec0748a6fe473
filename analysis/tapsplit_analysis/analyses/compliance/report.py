"""From a table of units, some offered a feature and some taking it, to the result that a user reads."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from tapsplit_analysis.analyses.compliance import tables
from tapsplit_analysis.analyses.compliance.offer import Offer
from tapsplit_analysis.analyses.compliance.strata import VS_CONTROL, WITHIN_ARM, Strata
from tapsplit_analysis.causal.arrays import categories, numbers
from tapsplit_analysis.causal.design import build_design
from tapsplit_analysis.causal.estimate import Answer, Undefined, adjust_recommended, attempt, effect_row
from tapsplit_analysis.causal.regression import one_thread
from tapsplit_analysis.causal.units import UnitArrays
from tapsplit_analysis.results import Chart, Check, Effect, Progress, Result, Row, Table
from tapsplit_analysis.stats.arrays import Floats

# The usual bar for an instrument's first-stage F statistic, and an uptake too small at any size.
_STRONG_F, _SMALL_UPTAKE = 10, 0.05
_CAVEATS = {
    "takers_vs_controls": "Takers chose themselves, so this is biased. It is shown only to say by how much.",
    **dict.fromkeys((WITHIN_ARM, VS_CONTROL), "This is biased unless the covariates explain who takes it."),
}

_CHARTS = [
    Chart(title="Uptake", kind="lines", table="uptake", x="day", y="uptake", series="arm"),
    Chart(
        title="How takers differ from their arm", kind="points", table="takers", x="difference", y="covariate"
    ),
    Chart(
        title="Effect by chance of taking it",
        kind="points",
        table="strata",
        x="effect",
        y="propensity",
        low="ci_low",
        high="ci_high",
        series="method",
        panel="metric",
    ),
]


@dataclass(frozen=True, kw_only=True)
class ComplianceColumns:
    """Names the columns of the table of units."""

    title: str
    variant: str
    assigned: str
    received: str
    metrics: list[str]
    covariates: list[str]
    # Where the shares of the arms differed, the column that says which shares each unit met.
    allocation: str | None = None
    # The day since its offer on which each unit took it, counting from 1.
    received_day: str | None = None
    # For an early look: the last day that it sees, and each metric's column as it stood then.
    early_day: int | None = None
    early: dict[str, str] = field(default_factory=dict)


@one_thread()
def measure_compliance(table: pa.Table, trial: ComplianceColumns, progress: Progress) -> Result:
    units = UnitArrays.having(table, [trial.assigned, trial.received])
    allocation = {trial.allocation: categories(units.table[trial.allocation])} if trial.allocation else {}
    offer = Offer(
        offered=units.two_groups(trial.assigned),
        took=units.flags(trial.received),
        design=build_design(allocation | units.covariates(trial.covariates), len(units)),
        allocation=build_design(allocation, len(units)),
    )
    when = numbers(units.table[trial.received_day]) if trial.received_day else None
    strata = Strata.of(offer) if trial.covariates else None

    effects: list[Effect] = []
    rows: dict[str, list[Row]] = {"strata": [], "population": [], "early": []}
    for done, metric in enumerate(trial.metrics):
        progress(f"Estimating {metric}", done, len(trial.metrics))
        outcome, known = units.outcome(metric)
        final = _Look.of(offer, strata, outcome)
        effects += [_row(answer, method, metric, trial) for method, answer in final.answers.items()]
        if final.strata:
            rows["strata"] += tables.by_stratum(final.strata, metric, outcome[known])
            rows["population"] += tables.whole_population(final.strata, metric, outcome[known])
        if metric in trial.early and when is not None:
            then = replace(offer, took=offer.took & (when <= (trial.early_day or 0)))
            early = _Look.of(then, strata and Strata.of(then), units.outcome(trial.early[metric])[0])
            rows["early"] += _early_rows(metric, early, final)
    adjust_recommended(effects)

    found = {
        "shares": tables.shares(offer),
        "early": Table(
            title=f"Estimates after {trial.early_day} days, and now",
            rows=rows["early"],
            percent=("early_lift", "final_lift"),
            headline=True,
        ),
        "population": Table(
            title="If everyone who might take it did",
            rows=rows["population"],
            note="Unlike cace, these assume that the covariates explain who takes it.",
            percent=("lift", "set_aside"),
            headline=True,
        ),
        "strata": Table(title="Effect by chance of taking it", rows=rows["strata"], percent=("lift",)),
        "takers": tables.takers(offer),
    }
    if when is not None:
        found["uptake"] = tables.uptake(offer, when)
    found = {name: one for name, one in found.items() if one.rows}
    return Result(
        kind="compliance",
        title=trial.title,
        effects=effects,
        checks=[_uptake_check(offer), offer.design.check(), *units.checks(trial.metrics)],
        tables=found,
        charts=[chart for chart in _CHARTS if chart.table in found],
        about={
            "units": len(units),
            "noncompliance": "two-sided" if (offer.took & ~offer.offered).any() else "one-sided",
            "covariates": trial.covariates,
            "assumes": "The offer changes the metric only through being taken.",
        },
    )


@dataclass(frozen=True)
class _Look:
    """Every method's estimate for one metric at one time."""

    answers: dict[str, Answer]
    strata: Strata | None

    @classmethod
    def of(cls, offer: Offer, strata: Strata | None, outcome: Floats) -> "_Look":
        if not (known := np.isfinite(outcome)).all():
            offer, outcome = offer.take(known), outcome[known]
            if min(offer.offered.sum(), (~offer.offered).sum()) < 2:
                return cls(
                    dict.fromkeys(("itt", "cace"), Undefined("An arm has fewer than two values.")), None
                )
            strata = strata and Strata.of(offer)
        answers = {"itt": attempt(offer.itt, outcome), "cace": attempt(offer.cace, outcome, adjusted=True)}
        if strata:
            answers["cace_unadjusted"] = attempt(offer.cace, outcome, adjusted=False)
            for kind in (WITHIN_ARM, VS_CONTROL):
                answers[kind] = attempt(strata.estimate, outcome, kind, for_takers=True)
        return cls(answers | {"takers_vs_controls": attempt(offer.takers_vs_controls, outcome)}, strata)


def _row(answer: Answer, method: str, metric: str, trial: ComplianceColumns) -> Effect:
    return effect_row(
        answer,
        metric=metric,
        variant=trial.variant,
        population="all" if method == "itt" else "compliers",
        method=method,
        recommended=method == "cace",
        reason=_CAVEATS.get(method),
    )


def _early_rows(metric: str, early: _Look, final: _Look) -> list[Row]:
    return [
        {"metric": metric, "method": method}
        | {
            f"{time}_{figure}": tables.figures(look.answers[method])[figure]
            for figure in ("effect", "lift")
            for time, look in (("early", early), ("final", final))
        }
        for method in final.answers
        if method in early.answers
    ]


def _uptake_check(offer: Offer) -> Check:
    uptake = offer.uptake
    is_clear = abs(uptake.effect) >= _SMALL_UPTAKE and uptake.effect**2 >= _STRONG_F * uptake.effect_variance
    message = f"Uptake is {uptake.treated_mean:.1%} with the offer and {uptake.control_mean:.1%} without."
    if not is_clear:
        message += (
            " It barely differs, so cace is fragile: any direct effect of the offer is greatly magnified."
        )
    elif uptake.effect < 0:
        message += " It is lower with the offer: check which arm is the control."
    return Check(name="uptake", passed=bool(is_clear and uptake.effect > 0), message=message)
