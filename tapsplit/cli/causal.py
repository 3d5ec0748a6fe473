"""Commands that measure what was not randomised."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from tapsplit.cli.experiments import EngineName, Full, Many, Master
from tapsplit.cli.options import Data, DateOrder, DecimalMark, Encoding, Html, Json, Sheet, name_value_pairs

commands = typer.Typer()

Control = Annotated[
    str | None, Option(metavar="VALUE", help="The control's name, if the groups are not true and false.")
]
Unit = Annotated[
    str | None, Option(metavar="ID", help="The store's id to count by. Default: user_id, or else device_id.")
]


@commands.command()
def release(
    version: Annotated[
        str, Option(metavar="V", help="The release to judge. Its hotfixes count as part of it.")
    ],
    file: Annotated[
        Path | None,
        Argument(help="Unit-days: unit_id, date, app_version and metrics. Without it, the store is read."),
    ] = None,
    metric: Annotated[
        Many, Option(metavar="COL", help="A column of daily amounts, or a metric in the store.")
    ] = None,
    placebo: Annotated[
        Many, Option(metavar="V", help="A release that changed nothing. Default: recent minor releases.")
    ] = None,
    rollout: Annotated[
        Many,
        Option(
            metavar="PERCENT", help="Of users offered it: 20, ios=100, or steps like android:2026-03-02=20."
        ),
    ] = None,
    covariate: Annotated[
        Many, Option(metavar="COL", help="A column or attribute to adjust for, as it stood before launch.")
    ] = None,
    launch: Annotated[
        Many,
        Option(metavar="DATE", help="Launch day, as 2026-03-02 or ios=2026-03-02. Default: from the data."),
    ] = None,
    days: Annotated[int | None, Option(help="How many days to follow. Default: up to 14.")] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="Recommend this method, whatever the placebos say.")
    ] = None,
    lower_is_better: Annotated[Many, Option(metavar="METRIC", help="A metric that is better lower.")] = None,
    unit: Unit = None,
    engine: EngineName = "duckdb",
    master: Master = None,
    data: Data = None,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    full: Full = False,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Show whether a whole release is better than the last."""
    from tapsplit.api import causal
    from tapsplit.cli.output import progress_bar, show

    with progress_bar() as progress:
        result = causal.release(
            file,
            version=version,
            metric=metric,
            placebo=placebo,
            rollout=rollout,
            covariate=covariate,
            launch=launch,
            days=days,
            method=method,
            lower_is_better=lower_is_better,
            data=data,
            unit=unit,
            engine=engine,
            master=master,
            encoding=encoding,
            decimal=decimal,
            date_order=date_order,
            sheet=sheet,
            progress=progress,
        )
    show(result, as_json=as_json, html=html, full=full)


@commands.command()
def releases(unit: Unit = None, data: Data = None, as_json: Json = False) -> None:
    """List the releases that the store's events show, with their launch dates."""
    from tapsplit.api import causal
    from tapsplit.cli.output import show

    show(causal.release_history(data, unit=unit), as_json=as_json)


@commands.command()
def compliance(
    file: Annotated[Path | None, Argument(help="A table of units. Without it, name an --experiment.")] = None,
    assigned: Annotated[
        str | None, Option(metavar="COL", help="Whether the unit was offered it, at random.")
    ] = None,
    received: Annotated[str | None, Option(metavar="COL", help="Whether the unit took it.")] = None,
    metric: Annotated[Many, Option(metavar="COL", help="A column, or a metric in the store.")] = None,
    covariate: Annotated[
        Many, Option(metavar="COL", help="A column or attribute known before the offer.")
    ] = None,
    control: Control = None,
    received_day: Annotated[
        str | None, Option(metavar="COL", help="The day on which it was taken. The offer's own day is 1.")
    ] = None,
    early_day: Annotated[
        int | None, Option(metavar="N", help="Show beside each estimate what it was after this many days.")
    ] = None,
    early: Annotated[Many, Option(metavar="METRIC=COL", help="A metric as it stood on --early-day.")] = None,
    experiment: Annotated[
        str | None, Option(metavar="KEY", help="The experiment that made the offer.")
    ] = None,
    variant: Annotated[
        str | None, Option(metavar="KEY", help="Its variant with the offer, if it has several.")
    ] = None,
    received_event: Annotated[
        str | None, Option(metavar="NAME", help="Sending this event is taking it.")
    ] = None,
    received_version: Annotated[
        str | None, Option(metavar="V", help="Reaching this app version is taking it.")
    ] = None,
    data: Data = None,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    full: Full = False,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Measure a feature that is offered at random and taken by choice."""
    from tapsplit.api import causal
    from tapsplit.cli.output import progress_bar, show

    with progress_bar() as progress:
        result = causal.compliance(
            file,
            assigned=assigned,
            received=received,
            metric=metric,
            covariate=covariate,
            control=control,
            received_day=received_day,
            early_day=early_day,
            early=name_value_pairs("--early", early),
            experiment=experiment,
            variant=variant,
            received_event=received_event,
            received_version=received_version,
            data=data,
            encoding=encoding,
            decimal=decimal,
            date_order=date_order,
            sheet=sheet,
            progress=progress,
        )
    show(result, as_json=as_json, html=html, full=full)


@commands.command()
def observe(
    file: Annotated[Path, Argument(help="A table of units.")],
    treated: Annotated[str, Option(metavar="COL", help="Whether the unit was treated.")],
    metric: Annotated[list[str], Option(metavar="COL", help="An outcome.")],
    covariate: Annotated[
        Many, Option(metavar="COL", help="Known before treatment. Text is a category.")
    ] = None,
    method: Annotated[
        Many,
        Option(
            metavar="NAME",
            help="aipw, ipw, ols, box_cox, switching, heckman, matching, subclassification, "
            "matched_regression, or all. Default: aipw, beside ols and ipw.",
        ),
    ] = None,
    estimand: Annotated[
        Literal["ate", "att"], Option(help="The effect on everyone, or on the treated.")
    ] = "ate",
    instrument: Annotated[
        Many, Option(metavar="COL", help="For heckman: bears on treatment, but not on the metric.")
    ] = None,
    control: Control = None,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    full: Full = False,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Estimate the effect of something that was not randomised at all."""
    from tapsplit.api import causal
    from tapsplit.cli.output import progress_bar, show

    with progress_bar() as progress:
        result = causal.observe(
            file,
            treated=treated,
            metric=metric,
            covariate=covariate,
            method=method,
            estimand=estimand,
            instrument=instrument,
            control=control,
            encoding=encoding,
            decimal=decimal,
            date_order=date_order,
            sheet=sheet,
            progress=progress,
        )
    show(result, as_json=as_json, html=html, full=full)
