"""Splits metrics between the app and the web, so that activity which only moved is not called a gain."""

from dataclasses import replace
from functools import partial
from typing import Any

from tapsplit_analysis.analyses.report.study import ExperimentStudy
from tapsplit_analysis.experiments import effects
from tapsplit_analysis.experiments.aggregates import Breakdown, summarise
from tapsplit_analysis.experiments.design import Measure
from tapsplit_analysis.experiments.wording import listed
from tapsplit_analysis.metrics.base import ResolvedMetric, both
from tapsplit_analysis.results import Check, Effect, Result, Table
from tapsplit_analysis.warehouse import sql
from tapsplit_protocol.rules import leaves, parse_rule

_WEB_PLATFORMS = ["web", "mobile_web", "mweb"]
_SURFACES: dict[str, dict[str, Any]] = {
    "app": {"any": [{"platform": {"not": _WEB_PLATFORMS}}, {"platform": {"exists": "false"}}]},
    "web": {"platform": _WEB_PLATFORMS},
    "together": {},
}
_FIGURES = ("control_mean", "effect", "ci_low", "ci_high", "lift", "p_value")


def judges_one_surface(study: ExperimentStudy) -> bool:
    """Whether the verdict could be fooled, because a primary metric counts only some platforms."""
    return any(
        each.role == "primary" and _names_platform(study.metrics[each.key]) for each in study.design.measures
    )


def add_surfaces(result: Result, study: ExperimentStudy, whole: Breakdown) -> None:
    splittable = [each for each in study.design.measures if study.metrics[each.key].splits_by_platform]
    if not splittable or not _has_both_surfaces(study):
        return
    metrics = {
        f"{surface} {metric.key}": metric.changed(where=both(_other_filters(metric), rule))
        for metric in (study.metrics[each.key] for each in splittable)
        for surface, rule in _SURFACES.items()
    }
    split = study.measuring(
        [replace(each, key=f"{surface} {each.key}") for each in splittable for surface in _SURFACES], metrics
    )
    basis = result.about["basis"]
    measured = summarise(split.units(study.group(basis).windows), split.design).whole
    found = effects.compare(split.design, measured, basis, partial(effects.units_so_far, whole))
    rows = {(row.metric, row.variant): row for row in effects.recommended_rows(found)}
    pairs = [(each, variant) for each in splittable for variant in study.design.variants[1:]]
    result.tables["surfaces"] = Table(
        title="App and web",
        rows=[
            {"metric": each.key, "variant": variant, "surface": surface}
            | {name: getattr(rows[f"{surface} {each.key}", variant], name) for name in _FIGURES}
            for each, variant in pairs
            for surface in _SURFACES
        ],
        percent=("lift",),
    )
    moved = [
        (each, variant)
        for each, variant in pairs
        if _only_moved(each, *(rows[f"{surface} {each.key}", variant] for surface in _SURFACES))
    ]
    shown = listed(f"{each.key} ({variant})" for each, variant in moved)
    message = f"One surface gained what the other lost, for {shown}. Judge the two together."
    result.checks.append(
        Check(name="moved_traffic", passed=not moved, message=message if moved else "No gain is only a move.")
    )
    for verdict in result.verdicts:
        fooled = [
            each.key
            for each, variant in moved
            if variant == verdict.variant
            and each.role == "primary"
            and _names_platform(study.metrics[each.key])
        ]
        if fooled and verdict.decision == "ship":
            verdict.decision = "no_difference"
            verdict.message = (
                f"{verdict.variant} only moved {listed(fooled)} between the app and the web, and "
                "the two together show no gain. Ship it only if that move is what you want."
            )


def _only_moved(measure: Measure, app: Effect, web: Effect, together: Effect) -> bool:
    def sign(row: Effect) -> int:
        return measure.good_sign * (((row.ci_low or 0) > 0) - ((row.ci_high or 0) < 0))

    return sign(app) * sign(web) < 0 and sign(together) <= 0


def _names_platform(metric: ResolvedMetric) -> bool:
    return metric.splits_by_platform and _other_filters(metric) != metric.definition.where


def _other_filters(metric: ResolvedMetric) -> dict[str, Any]:
    """Its `where`, less the clauses that are only about the platform."""
    return {
        name: test
        for name, test in metric.definition.where.items()
        if any(leaf.attribute != "platform" for leaf in leaves(parse_rule({name: test})))
    }


def _has_both_surfaces(study: ExperimentStudy) -> bool:
    is_web = f"coalesce({sql.one_of('platform', _WEB_PLATFORMS)}, FALSE)"
    return (
        len(study.scope.engine.fetch(f"SELECT DISTINCT {is_web} AS is_web FROM {study.scope.events()}")) == 2
    )
