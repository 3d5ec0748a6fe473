"""Sizing an experiment, and trying its metrics on real units, from Python."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tapsplit.api.arguments import Names, PathLike, listed
from tapsplit_analysis.results import Progress, Result
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.metrics import AnalysisPlan
from tapsplit_protocol.rules import all_of, as_text

if TYPE_CHECKING:
    from tapsplit_analysis.analyses.plan.backtest import PlannedAudience
    from tapsplit_analysis.analyses.plan.inputs import PlanInputs
    from tapsplit_analysis.warehouse.scope import QueryScope

# Each function imports its own parts, so that a plan from figures loads neither DuckDB nor the store.

_AA_DAYS = 14


def plan(
    experiment: str | None = None,
    *,
    metric: str | None = None,
    audience: str | None = None,
    where: Mapping[str, object] | None = None,
    exclude: Names = None,
    trigger: str | None = None,
    unit: str | None = None,
    adjust: bool = True,
    data: PathLike | None = None,
    rate: float | None = None,
    mean: float | None = None,
    sd: float | None = None,
    daily_units: float | None = None,
    variance_reduction: float | None = None,
    lift: float | None = None,
    effect: float | None = None,
    units: int | None = None,
    days: int | None = None,
    power: float = 0.8,
    alpha: float | None = None,
    variants: int | None = None,
    split: Sequence[float] | None = None,
    primary_metrics: int | None = None,
    trigger_rate: float | None = None,
    traffic: float | None = None,
    fixed: bool = False,
    planned_units: int | None = None,
    progress: Progress | None = None,
    clock: Callable[[], float] = time.time,
) -> Result:
    """Find an experiment's size, detectable effect or power. The keywords are the command's options.

    `rate`, `lift`, `variance_reduction`, `trigger_rate` and `traffic` are percentages. The figures found
    are in the result's `about`.
    """
    from tapsplit_analysis.analyses.plan.options import PlanOptions
    from tapsplit_analysis.analyses.plan.report import PlanWriter
    from tapsplit_analysis.analyses.plan.solving import Solver

    question = PlanOptions(
        rate=rate,
        mean=mean,
        sd=sd,
        daily_units=daily_units,
        variance_reduction=variance_reduction,
        lift=lift,
        effect=effect,
        units=units,
        days=days,
        power=power,
        alpha=alpha,
        variants=variants,
        split=split,
        primary_metrics=primary_metrics,
        trigger_rate=trigger_rate,
        traffic=traffic,
        fixed=fixed,
        planned_units=planned_units,
    )
    if experiment is None and metric is None:
        _refuse_any(
            "only works on the store's history. Add --metric, or drop it.",
            audience=audience,
            where=where,
            exclude=exclude,
            trigger=trigger,
            unit=unit,
        )
        return PlanWriter(Solver(question, question.forecast(), question.rules(AnalysisPlan()))).result()
    if question.has_figures:
        raise TapsplitError(
            "A metric's history gives its mean, variance and daily units. Drop --rate, --mean, --sd, "
            "--daily-units and --variance-reduction, or name no metric or experiment."
        )
    with _history(data, clock, experiment, audience, where, exclude, trigger, unit, adjust) as opened:
        inputs, scope, chosen = opened
        return inputs.plan(question, metric, scope, chosen, progress or _quietly)


def aa(
    table: Any = None,
    *,
    metric: Names = None,
    covariate: Names = None,
    unit: str | None = None,
    where: Mapping[str, object] | None = None,
    cap_percentile: float | None = None,
    audience: str | None = None,
    exclude: Names = None,
    trigger: str | None = None,
    days: int | None = None,
    adjust: bool = True,
    data: PathLike | None = None,
    split: Sequence[float] | None = None,
    runs: int = 1000,
    alpha: float = 0.05,
    seed: int = 0,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    sheet: str | None = None,
    progress: Progress | None = None,
    clock: Callable[[], float] = time.time,
) -> Result:
    """Split the units of a table, or else of the store, at random many times, and analyse each split."""
    from tapsplit_analysis.analyses.aa.report import AaOptions, run_aa
    from tapsplit_analysis.analyses.plan.forecasts import MAX_DAYS
    from tapsplit_analysis.analyses.plan.options import within
    from tapsplit_analysis.experiments.wording import counted

    trial, progress = AaOptions(split=split, runs=runs, alpha=alpha, seed=seed), progress or _quietly
    if table is None:
        from tapsplit_analysis.analyses.plan.backtest import Backtest, logged_days
        from tapsplit_analysis.warehouse.trusted_sources import trusted_events

        _refuse_any("needs a FILE. Name one, or drop it.", covariate=covariate, cap_percentile=cap_percentile)
        within("days", days, 1, MAX_DAYS, whole=True)
        with _history(data, clock, None, audience, where, exclude, trigger, unit, adjust) as opened:
            inputs, scope, chosen = opened
            if not (keys := dict.fromkeys(listed(metric) or inputs.definitions.by_key("metrics"))):
                raise TapsplitError("No metric is defined. Add one with `tapsplit apply`, or name a FILE.")
            metrics = [inputs.metric(key) for key in keys]
            backtest = Backtest.of(scope, chosen, logged_days(scope)[-int(days or _AA_DAYS) :])
            units = backtest.units(metrics, len(backtest.days))
            checks = trusted_events(backtest.scope, metrics)
        result = run_aa(units, trial, f"the last {counted(len(backtest.days), 'day')}", progress)
        result.about |= backtest.describe()
        result.checks += checks
        backtest.check_losses(result)
        return result

    from tapsplit.files import ReadOptions, open_table
    from tapsplit_analysis.analyses.analyze.from_units import read_units
    from tapsplit_analysis.analyses.analyze.request import AnalyzeOptions
    from tapsplit_analysis.experiments.left_out import left_out_table

    _refuse_any(
        "only works on the store. Drop it, or the FILE.",
        audience=audience,
        exclude=exclude,
        trigger=trigger,
        days=days,
    )
    request = AnalyzeOptions(
        variant=None,
        control="",
        roles=dict.fromkeys(listed(metric), "primary"),
        covariates=listed(covariate) if adjust else (),
        unit=unit,
        where={name: as_text(value) for name, value in (where or {}).items()},
        cap_percentile=cap_percentile,
    )
    source = open_table(
        table, ReadOptions(encoding=encoding, decimal=decimal, date_order=date_order, sheet=sheet)
    )
    layout, units = read_units(source, request)
    result = run_aa(units, trial, source.name, progress)
    result.tables |= left_out_table(layout.left_out)
    return result


@contextmanager
def _history(
    data: PathLike | None,
    clock: Callable[[], float],
    experiment: str | None,
    audience: str | None,
    where: Mapping[str, object] | None,
    exclude: Names,
    trigger: str | None,
    unit: str | None,
    adjust: bool,
) -> Iterator[tuple["PlanInputs", "QueryScope", "PlannedAudience"]]:
    from tapsplit.api.engines import open_engine
    from tapsplit_analysis.analyses.plan.inputs import PlanInputs
    from tapsplit_analysis.warehouse.scope import QueryScope
    from tapsplit_assignment.repository import DefinitionRepository
    from tapsplit_assignment.targeting import rule_of
    from tapsplit_protocol.folder import DataFolder
    from tapsplit_protocol.validation_errors import FieldError

    folder = DataFolder.open(data)
    inputs = PlanInputs.of(DefinitionRepository(folder.definitions, clock).current(), experiment)
    defined = inputs.experiment
    sources = [defined.targeting, dict(where or {}), {"audience": audience} if audience else {}]
    try:
        rule = all_of(*(rule_of(source, inputs.definitions) for source in sources))
    except FieldError as issue:
        raise TapsplitError(f"The audience cannot be read. {issue}") from None
    with open_engine(folder) as engine:
        scope = QueryScope.open(
            engine, unit=unit or defined.unit, time_zone=folder.settings().time_zone, now=clock()
        )
        scope = replace(scope, lookback_days=defined.analysis.lookback_days if adjust else 0)
        yield inputs, scope, inputs.audience(rule, trigger, listed(exclude))


def _refuse_any(remedy: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise TapsplitError(f"--{name.replace('_', '-')} {remedy}")


def _quietly(doing: str, done: int, total: int) -> None:
    pass
