"""A small result with something of everything, for the tests of views."""

from tapsplit_analysis.results import Chart, Check, Effect, Result, Table, Verdict

HOSTILE = "<script>alert(1)</script>\x1b[31m[bold]$\\frac$ 用户"


def effect(metric="pageviews", population="triggered", lift=0.052, **fields):
    figures = {
        "control_mean": 8.1,
        "effect": lift * 8.1,
        "ci_low": (lift - 0.027) * 8.1,
        "ci_high": (lift + 0.027) * 8.1,
        "p_value": 0.0001,
        "p_adjusted": 0.0004,
        "lift": lift,
        "lift_low": lift - 0.027,
        "lift_high": lift + 0.027,
    }
    return Effect(
        **{"metric": metric, "variant": "large", "population": population, "method": "cuped"}
        | figures
        | fields
    )


def report(segment="ios"):
    rows = [{"name": name, "day": day, "rate": day / 10} for name in ("a", segment) for day in (1, 2, 3)]
    return Result(
        kind="report",
        title="feed-page-size",
        verdicts=[Verdict(variant="large", decision="ship", message="Ship large: pageviews rose.")],
        checks=[
            Check(name="sample_ratio", passed=True, message="The split is as planned."),
            Check(name="fresh_data", passed=False, message="No event has come for 3 days."),
        ],
        effects=[
            effect(population="diluted", lift=0.011),
            effect(),
            effect(population="sitewide", lift=0.012),
            effect(method="welch", recommended=False, lift=0.0777),
            effect("crashes", lift=0.2),
            effect(segment={"platform": segment}, lift=-0.14),
            Effect(
                metric="pageviews",
                variant="large",
                population="triggered",
                segment={"platform": None},
                method="cuped",
                reason="Only one unit is in large.",
            ),
            *(effect(day=day, lift=day / 100) for day in (1, 2, 3)),
        ],
        tables={"rates": Table(title="Rates", rows=rows, percent=("rate",), headline=True)},
        charts=[
            Chart(title="As lines", kind="lines", table="rates", x="day", y="rate", series="name"),
            Chart(title="As bars", kind="bars", table="rates", x="day", y="rate", series="name"),
            Chart(title="As points", kind="points", table="rates", x="rate", y="name", panel="day"),
            Chart(title="As a map", kind="heatmap", table="rates", x="day", y="name", series="rate"),
        ],
        about={
            "control": "control",
            "alpha": 0.05,
            "metrics": {"pageviews": {"role": "primary", "good": "up"}, "crashes": {"good": "down"}},
        },
    )
