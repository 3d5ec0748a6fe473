"""Commands for use before an experiment starts."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tapsplit.cli.experiments import Many, planned_split
from tapsplit.cli.options import Data, DateOrder, DecimalMark, Encoding, Html, Json, Sheet, name_value_pairs

commands = typer.Typer()

AudienceKey = Annotated[str | None, Option("--audience", metavar="KEY", help="Only this defined audience.")]
Exclude = Annotated[Many, Option("--exclude", metavar="KEY", help="An exclusion to apply to the history.")]
Trigger = Annotated[
    str | None,
    Option("--trigger", metavar="EVENT", help="Count a unit as exposed from its first such event."),
]
Adjust = Annotated[bool, Option("--adjust/--no-adjust", help="Reduce variance with each unit's history.")]
Split = Annotated[str | None, Option("--split", metavar="90/10", help="The arms' weights, control first.")]


def _percent(help: str) -> object:
    return Option(metavar="PERCENT", help=help)


@commands.command()
def plan(
    experiment: Annotated[
        str | None, Argument(help="Take the metric, audience, traffic and split from this definition.")
    ] = None,
    metric: Annotated[str | None, Option(metavar="KEY", help="Plan from this metric's history.")] = None,
    rate: Annotated[float | None, _percent("Or plan from this conversion rate.")] = None,
    mean: Annotated[float | None, Option(help="Or plan from this mean, with --sd.")] = None,
    sd: Annotated[float | None, Option(help="The standard deviation among units.")] = None,
    lift: Annotated[float | None, _percent("The change to detect, relative to the control.")] = None,
    effect: Annotated[
        float | None, Option(help="Or the absolute change. For a rate, 0.01 is one point.")
    ] = None,
    units: Annotated[int | None, Option(help="The units to be assigned, in all arms together.")] = None,
    days: Annotated[int | None, Option(help="Or the days to run for.")] = None,
    daily_units: Annotated[
        float | None, Option(help="With given figures, the new units of each day.")
    ] = None,
    power: Annotated[float, Option(help="The chance to detect the change.")] = 0.8,
    alpha: Annotated[float | None, Option(help="The rate of false findings to allow. Default: 0.05.")] = None,
    variants: Annotated[int | None, Option(help="How many arms, the control included. Default: 2.")] = None,
    split: Split = None,
    primary_metrics: Annotated[int | None, Option(help="How many metrics share alpha. Default: 1.")] = None,
    traffic: Annotated[float | None, _percent("How much of the audience is enrolled.")] = None,
    trigger_rate: Annotated[float | None, _percent("How many of the assigned reach the change.")] = None,
    variance_reduction: Annotated[
        float | None, _percent("With given figures, the variance that adjustment removes.")
    ] = None,
    fixed: Annotated[
        bool, Option("--fixed", help="Plan for one look at the end, not for daily looks.")
    ] = False,
    planned_units: Annotated[
        int | None, Option(help="Where the report's intervals will be tightest. Default: 5000.")
    ] = None,
    where: Annotated[
        Many, Option(metavar="NAME=RULE", help="Only this audience, as in platform=ios or 'app_version=>=5'.")
    ] = None,
    audience: AudienceKey = None,
    exclude: Exclude = None,
    trigger: Trigger = None,
    unit: Annotated[str | None, Option(metavar="ID", help="The id to randomise. Default: user_id.")] = None,
    adjust: Adjust = True,
    data: Data = None,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Find how many units and days an experiment needs, or what it can detect."""
    from tapsplit.api import planning
    from tapsplit.cli.output import progress_bar, show

    with progress_bar() as progress:
        result = planning.plan(
            experiment,
            metric=metric,
            audience=audience,
            where=name_value_pairs("--where", where),
            exclude=exclude,
            trigger=trigger,
            unit=unit,
            adjust=adjust,
            data=data,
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
            split=_weights(split),
            primary_metrics=primary_metrics,
            trigger_rate=trigger_rate,
            traffic=traffic,
            fixed=fixed,
            planned_units=planned_units,
            progress=progress,
        )
    show(result, as_json=as_json, html=html)


@commands.command()
def aa(
    file: Annotated[
        Path | None, Argument(help="A table of units. Without one, the store's latest days.")
    ] = None,
    metric: Annotated[
        Many,
        Option(
            metavar="NAME", help="A formula of columns, as for analyze. In the store, a key. Default: all."
        ),
    ] = None,
    covariate: Annotated[Many, Option(metavar="COL", help="A column known before the metric.")] = None,
    unit: Annotated[
        str | None, Option(metavar="NAME", help="The column, or the kind of id, to split by.")
    ] = None,
    where: Annotated[Many, Option(metavar="NAME=VALUE", help="Only these rows, or this audience.")] = None,
    cap_percentile: Annotated[
        float | None, Option(help="Cap a table's values at this percentile of those not zero.")
    ] = None,
    days: Annotated[int | None, Option(help="How many of the store's days to measure. Default: 14.")] = None,
    audience: AudienceKey = None,
    exclude: Exclude = None,
    trigger: Trigger = None,
    adjust: Adjust = True,
    split: Split = None,
    runs: Annotated[int, Option(help="How many times to split.")] = 1000,
    alpha: Annotated[float, Option(help="The rate of false findings to allow.")] = 0.05,
    seed: Annotated[int, Option(help="Another seed gives other splits.")] = 0,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    data: Data = None,
    full: Annotated[bool, Option("--full", help="Print every table.")] = False,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Split real units at random many times, to see each metric's variance and false positives."""
    from tapsplit.api import planning
    from tapsplit.cli.output import progress_bar, show

    with progress_bar() as progress:
        result = planning.aa(
            file,
            metric=metric,
            covariate=covariate,
            unit=unit,
            where=name_value_pairs("--where", where),
            cap_percentile=cap_percentile,
            audience=audience,
            exclude=exclude,
            trigger=trigger,
            days=days,
            adjust=adjust,
            data=data,
            split=_weights(split),
            runs=runs,
            alpha=alpha,
            seed=seed,
            encoding=encoding,
            decimal=decimal,
            date_order=date_order,
            sheet=sheet,
            progress=progress,
        )
    show(result, as_json=as_json, html=html, full=full)


def _weights(split: str | None) -> list[float] | None:
    weights = planned_split([split] if split else None)
    return list(weights.values()) if isinstance(weights, dict) else weights
