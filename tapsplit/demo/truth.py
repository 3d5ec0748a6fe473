"""What was planted, beside what the analyses found."""

from collections.abc import Mapping

import duckdb
import pyarrow as pa

from tapsplit_analysis.results import Effect, Result, Row

# The simulation knows each user's outcome under both variants, so the true effect is their mean gap.
_CHECKOUT_EFFECTS = """
    WITH users AS (
        SELECT any_value(platform) AS platform, bool_or(checks_out) AS triggered,
               bool_or(buys_with_one_tap)::INT - bool_or(buys)::INT AS gain
        FROM visits GROUP BY unit_id
    )
    SELECT 'diluted', NULL, avg(gain) FROM users
    UNION ALL SELECT 'triggered', NULL, avg(gain) FROM users WHERE triggered
    UNION ALL (SELECT 'triggered', platform, avg(gain) FROM users WHERE triggered GROUP BY 2 ORDER BY 2 DESC)
"""
RELEASE_DAY = 7


def checkout_rows(live_visits: pa.Table, report: Result) -> list[Row]:
    with duckdb.connect() as db:
        truths = db.register("visits", live_visits).sql(_CHECKOUT_EFFECTS).fetchall()
    rows = []
    for population, platform, truth in truths:
        segment = platform and {"platform": platform}
        found = _recommended(report, metric="bought", population=population, segment=segment, day=None)
        question = f"One tap: share who bought, {population}{f', {platform}' if platform else ''}"
        rows.append(_row(question, truth, found.effect, found.ci_low, found.ci_high))
    return rows


def offer_row(offline_gain: Mapping[str, int], compliance: Result) -> Row:
    found = _recommended(compliance, metric="pageviews", population="compliers", segment=None, day=None)
    truth = sum(offline_gain.values()) / len(offline_gain)
    return _row("Offline reading: pageviews a taker", truth, found.effect, found.ci_low, found.ci_high)


def release_row(true_lift: list[float], release: Result) -> Row:
    found = _recommended(release, metric="pageviews", population="adopters", segment=None, day=RELEASE_DAY)
    question = f"Release {found.variant}: pageview lift, day {RELEASE_DAY}"
    return _row(question, true_lift[RELEASE_DAY - 1], found.lift, found.lift_low, found.lift_high)


def _recommended(result: Result, **wanted: object) -> Effect:
    return next(
        effect
        for effect in result.effects
        if effect.recommended and all(getattr(effect, name) == value for name, value in wanted.items())
    )


def _row(question: str, truth: float, found: float | None, low: float | None, high: float | None) -> Row:
    return {"effect": question, "planted": truth, "found": found, "low": low, "high": high}
