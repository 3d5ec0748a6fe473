"""Shows where units leave each funnel."""

from msgspec import structs

from tapsplit_analysis.analyses.report.study import ExperimentStudy
from tapsplit_analysis.experiments.aggregates import summarise
from tapsplit_analysis.experiments.design import Measure
from tapsplit_analysis.results import Result, Table
from tapsplit_analysis.warehouse.resolved_metrics import ResolvedMetric


def add_funnel_steps(result: Result, study: ExperimentStudy) -> None:
    steps = {
        f"{number} {key}": (resolved_metric.metric, number)
        for key, resolved_metric in study.resolved_metrics.items()
        for number in range(1, len(resolved_metric.metric.funnel) + 1)
    }
    if not steps:
        return
    partial = study.measuring(
        [Measure(key=key) for key in steps],
        {
            key: ResolvedMetric(structs.replace(metric, steps=metric.funnel[:number]))
            for key, (metric, number) in steps.items()
        },
    )
    whole = summarise(partial.units(study.group(result.about["basis"]).windows), partial.design).whole
    rows = []
    for key, (metric, number) in steps.items():
        arms = whole.moments[key].pooled(1)[0]
        rows += [
            {
                "metric": metric.key,
                "variant": variant,
                "step": number,
                "event": metric.funnel[number - 1].event,
                "share": float(arms.mean[arm, 0]) if arms.n[arm] else None,
            }
            for arm, variant in enumerate(study.design.variants)
        ]
    result.tables["funnel_steps"] = Table(title="Units that reach each step", rows=rows, percent=("share",))
