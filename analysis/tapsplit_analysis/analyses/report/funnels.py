"""Shows where units leave each funnel."""

from tapsplit_analysis.analyses.report.study import ExperimentStudy
from tapsplit_analysis.experiments.aggregates import summarise
from tapsplit_analysis.experiments.design import Measure
from tapsplit_analysis.results import Result, Table


def add_funnel_steps(result: Result, study: ExperimentStudy) -> None:
    steps = {
        f"{number} {key}": metric.changed(steps=metric.definition.funnel[:number])
        for key, metric in study.metrics.items()
        for number in range(1, len(metric.definition.funnel) + 1)
    }
    if not steps:
        return
    partial = study.measuring([Measure(key=key) for key in steps], steps)
    whole = summarise(partial.units(study.group(result.about["basis"]).windows), partial.design).whole
    rows = []
    for key, metric in steps.items():
        arms = whole.moments[key].pooled(1)[0]
        rows += [
            {
                "metric": metric.key,
                "variant": variant,
                "step": len(metric.definition.funnel),
                "event": metric.definition.funnel[-1].event,
                "share": float(arms.mean[arm, 0]) if arms.n[arm] else None,
            }
            for arm, variant in enumerate(study.design.variants)
        ]
    result.tables["funnel_steps"] = Table(title="Units that reach each step", rows=rows, percent=("share",))
