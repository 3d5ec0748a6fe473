"""Estimators that no library has, against the spread of their own estimates over many simulated runs."""

import numpy as np
import pytest
from scipy import stats

from tapsplit_analysis.stats.contrast import contrast
from tapsplit_analysis.stats.hypotheses import units_needed
from tapsplit_analysis.stats.moments import Moments

RUNS, UNITS = 2000, 800
RUN = np.repeat(np.arange(RUNS), UNITS)


def assert_calibrated(estimates, standard_errors, truth):
    assert abs(estimates.mean() - truth) < 4 * estimates.std() / np.sqrt(RUNS)
    assert np.sqrt((standard_errors**2).mean()) == pytest.approx(estimates.std(), rel=0.05)


@pytest.fixture
def world():
    random = np.random.default_rng(3)
    keenness = random.gamma(4, 0.25, RUN.size)
    return random, keenness, random.integers(2, size=RUN.size)


def test_the_lift_of_an_adjusted_mean_allows_for_the_noise_in_its_baseline(world):
    random, keenness, arm = world
    before = 10 * keenness + random.normal(size=RUN.size)
    after = 10 * keenness + random.normal(size=RUN.size) + 8 * arm
    found = contrast(Moments.of_rows([after, before], RUN * 2 + arm, RUNS * 2).reshaped(RUNS, 1, 2))
    assert_calibrated(found.effect, found.se, 8)
    assert_calibrated(found.lift, found.lift_se, 0.8)


def test_an_adjusted_ratio_over_strata_with_different_splits(world):
    random, keenness, _ = world
    stratum = random.integers(2, size=RUN.size)
    arm = (random.random(RUN.size) < np.where(stratum, 0.5, 0.25)).astype(int)
    rate = 0.1 + 0.2 * stratum + 0.6 * random.random(RUN.size)
    views, earlier_views = random.poisson(10 * keenness, (2, RUN.size))
    columns = [
        random.binomial(views, rate + 0.05 * arm),
        views,
        random.binomial(earlier_views, rate),
        earlier_views,
    ]
    arms = Moments.of_rows(np.array(columns, float), RUN * 4 + stratum * 2 + arm, RUNS * 4).reshaped(
        RUNS, 2, 2
    )
    found = contrast(arms, ratio=True)
    assert_calibrated(found.effect, found.se, 0.05)
    assert found.se.mean() < 0.9 * contrast(arms.of_variables([0, 1]), ratio=True).se.mean()


@pytest.mark.parametrize("ratio", [False, True])
def test_the_effect_on_everyone_from_the_triggered(world, ratio):
    random, keenness, arm = world
    triggered = random.random(RUN.size) < 0.3
    views = random.poisson(keenness * np.where(triggered, 12, 6))
    clicks = random.binomial(views, 0.2 + 0.4 * arm * triggered)
    columns = np.array([clicks, views][: 1 + ratio], float)
    groups = Moments.of_rows(columns, RUN * 3 + np.where(triggered, arm, 2), RUNS * 3).reshaped(RUNS, 1, 3)
    found = contrast(groups[:, :, :2], ratio=ratio, untouched=groups[:, :, 2])
    extra_clicks = 0.3 * 12 * 0.4
    assert_calibrated(found.effect, found.se, extra_clicks / (0.3 * 12 + 0.7 * 6) if ratio else extra_clicks)


def test_a_canary_phase_adds_no_false_positives():
    random = np.random.default_rng(4)
    units = np.broadcast_to([[4950.0, 50], [10_000, 10_000]], (RUNS, 2, 2))
    rate = random.binomial(units.astype(int), 0.03) / units
    found = contrast(Moments.of_summaries(units, rate, units * rate * (1 - rate)))
    assert np.mean(np.abs(found.effect) > 1.96 * found.se) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("ratio", [True, False])
def test_the_units_needed_follow_the_skewness_of_the_residual(ratio):
    random = np.random.default_rng(6)
    sessions = random.poisson(20, 10_000).astype(float)
    sound = sessions - (random.random(10_000) < 0.01)
    arm = (np.arange(10_000) < 1000).astype(int)
    slope = sound.sum() / sessions.sum() if ratio else np.polyfit(sessions, sound, 1)[0]
    per_skew = 355 * (8 / 9) ** 2 / (10 / 9)
    arms = Moments.of_rows([sound, sessions], arm, 2).reshaped(1, 1, 2)
    assert units_needed(arms, ratio) == pytest.approx(
        per_skew * stats.skew(sound - slope * sessions) ** 2, rel=0.02
    )
