"""Commands that analyse randomised experiments."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from tapsplit.cli.options import Data, DateOrder, DecimalMark, Encoding, Html, Json, Sheet, name_value_pairs
from tapsplit_protocol.errors import TapsplitError

commands = typer.Typer()

EngineName = Annotated[Literal["duckdb", "spark"], Option("--engine", help="What runs the queries.")]
Master = Annotated[str | None, Option("--master", metavar="URL", help="Spark's master. Default: local[*].")]
Full = Annotated[bool, Option("--full", help="Print every table, and the effects by day.")]
Many = list[str] | None


def _column(help: str) -> object:
    return Option(metavar="COL", help=help)


@commands.command()
def report(
    experiment: Annotated[str, Argument(help="An experiment's or a holdout's key.")],
    segment: Annotated[
        Many,
        Option(metavar="NAME", help="An attribute, several crossed (platform*country), or prior_activity."),
    ] = None,
    metric: Annotated[
        Many, Option(metavar="KEY", help="A metric to show beside the experiment's own.")
    ] = None,
    exclude: Annotated[
        Many, Option(metavar="KEY", help="An exclusion to add to the experiment's own.")
    ] = None,
    interaction: Annotated[
        Many, Option(metavar="KEY", help="Test for an interaction with this experiment.")
    ] = None,
    since: Annotated[str | None, Option(metavar="DATE", help="Count events from this day on.")] = None,
    until: Annotated[
        str | None, Option("--until", "--as-of", metavar="DATE", help="Report as of the end of this day.")
    ] = None,
    run: Annotated[int | None, Option(help="A run before the latest restart.")] = None,
    fixed: Annotated[
        bool, Option("--fixed", help="Fixed-horizon intervals, valid for one look only.")
    ] = False,
    adjust: Annotated[bool, Option(help="Reduce variance with each unit's history.")] = True,
    detail: Annotated[
        bool | None,
        Option(
            help="Compute effects over time, delay, funnel steps and surfaces. Default: up to 20,000 units."
        ),
    ] = None,
    full: Full = False,
    sql: Annotated[bool, Option("--sql", help="Print the queries in place of the result.")] = False,
    units: Annotated[
        Path | None, Option(metavar="FILE", help="Write a row for each unit: .csv or .parquet.")
    ] = None,
    engine: EngineName = "duckdb",
    master: Master = None,
    data: Data = None,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Show what an experiment did, and whether to ship it."""
    import sys

    from tapsplit.api import experiments
    from tapsplit.cli.output import progress_bar, show
    from tapsplit_protocol.text import printable

    with progress_bar() as progress:
        result = experiments.report(
            experiment,
            data=data,
            run=run,
            segment=segment,
            metric=metric,
            exclude=exclude,
            since=since,
            until=until,
            fixed=fixed,
            adjust=adjust,
            detail=True if detail is None and (html or full) else detail,
            interaction=interaction,
            units=units,
            sql=sql,
            engine=engine,
            master=master,
            progress=progress,
        )
    if sql and not as_json:
        script = "\n\n".join(f"{row['sql']};" for row in result.rows("queries"))
        print("\n".join(map(printable, script.split("\n"))))
    else:
        show(result, as_json=as_json, html=html, full=full)
    if units:
        lines = [f"Wrote {units}. These give the report's figures again:", *result.about["reproduce"]]
        print("\n".join(map(printable, lines)), file=sys.stderr)


@commands.command("metric")
def metric_history(
    key: Annotated[str, Argument(help="The metric's key.")],
    weeks: Annotated[int, Option(help="How many weeks to go back.")] = 8,
    unit: Annotated[str, Option(metavar="ID", help="The id to count units by.")] = "user_id",
    data: Data = None,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Show a metric's value week by week."""
    from tapsplit.api import experiments
    from tapsplit.cli.output import show

    show(experiments.metric_history(key, data=data, weeks=weeks, unit=unit), as_json=as_json, html=html)


@commands.command()
def analyze(
    file: Annotated[Path, Argument(help="A table of units: CSV, Parquet, JSON Lines or a workbook.")],
    variant: Annotated[str, _column("Each unit's variant.")],
    control: Annotated[str, Option(metavar="VALUE", help="The variant that the others are compared with.")],
    metric: Annotated[
        Many, _column("A primary metric: COL, COL/COL, sum(COL), median(COL) or p90(COL).")
    ] = None,
    covariate: Annotated[Many, _column("Known before entry. METRIC=COL adjusts that metric alone.")] = None,
    segment: Annotated[Many, _column("Break effects down by this. COL*COL crosses two.")] = None,
    triggered: Annotated[
        str | None, _column("Whether the unit reached the change, in the control too.")
    ] = None,
    unit: Annotated[str | None, _column("The randomised id, if a unit may have several rows.")] = None,
    sequential: Annotated[
        bool, Option("--sequential", help="Intervals that hold however often you look.")
    ] = False,
    planned_units: Annotated[int, Option(help="Where --sequential intervals are tightest.")] = 5000,
    alpha: Annotated[float, Option(help="The rate of false findings to allow.")] = 0.05,
    split: Annotated[
        Many, Option(metavar="VARIANT=WEIGHT", help="The planned split, if uneven. Or 90/10, control first.")
    ] = None,
    stratum: Annotated[
        str | None, _column("Compare arms only within its values, such as phases of a ramp.")
    ] = None,
    day: Annotated[str | None, _column("Adds daily effects and the sign test.")] = None,
    where: Annotated[Many, Option(metavar="COL=VALUE", help="Use only these rows.")] = None,
    secondary: Annotated[Many, _column("A metric that does not decide the verdict.")] = None,
    guardrail: Annotated[Many, _column("A metric that must not get worse.")] = None,
    invariant: Annotated[Many, _column("A metric that should not move.")] = None,
    lower_is_better: Annotated[Many, Option(metavar="METRIC", help="A metric that is better lower.")] = None,
    min_effect: Annotated[
        float | None, Option(metavar="PERCENT", help="The smallest lift that matters.")
    ] = None,
    cap_percentile: Annotated[
        float | None, Option(help="Cap values at this percentile of those not zero.")
    ] = None,
    trials: Annotated[
        str | None, _column("Rows are totals: each metric counts successes out of this.")
    ] = None,
    count: Annotated[
        str | None, _column("Rows are summaries: each metric is the mean of this many units.")
    ] = None,
    variance: Annotated[Many, _column("With --count, each metric's sample variance.")] = None,
    cumulative: Annotated[
        bool, Option("--cumulative", help="Each --day's row includes the days before.")
    ] = False,
    wide: Annotated[
        str | None, Option(metavar="_c,_t", help="Each row holds both arms, in columns with these endings.")
    ] = None,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    full: Full = False,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Analyse a randomised experiment from a file."""
    from tapsplit.api import experiments
    from tapsplit.cli.output import show

    result = experiments.analyze(
        file,
        variant=variant,
        control=control,
        metric=metric,
        covariate=covariate,
        segment=segment,
        triggered=triggered,
        unit=unit,
        sequential=sequential,
        planned_units=planned_units,
        alpha=alpha,
        split=planned_split(split),
        stratum=stratum,
        day=day,
        where=name_value_pairs("--where", where),
        secondary=secondary,
        guardrail=guardrail,
        invariant=invariant,
        lower_is_better=lower_is_better,
        min_effect=min_effect,
        cap_percentile=cap_percentile,
        trials=trials,
        count=count,
        variance=variance,
        cumulative=cumulative,
        wide=wide,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        sheet=sheet,
    )
    show(result, as_json=as_json, html=html, full=full)


def planned_split(given: Many) -> dict[str, float] | list[float] | None:
    try:
        if given and len(given) == 1 and "=" not in given[0]:
            return [float(weight) for weight in given[0].split("/")]
        return {name: float(weight) for name, weight in name_value_pairs("--split", given).items()} or None
    except ValueError:
        raise TapsplitError(
            "--split takes numbers, as in --split 90/10 or --split control=90 --split new=10."
        ) from None
