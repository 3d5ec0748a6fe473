import numpy as np
import pytest

from tapsplit_analysis.analyses.analyze.units import UnitRows
from tapsplit_analysis.experiments.aggregates import Dimension
from tapsplit_analysis.experiments.design import Design, Measure
from tapsplit_analysis.experiments.effects import estimate

RUNS, UNITS = 1000, 600


def false_positive_rate(quantile, draw):
    """Each run is a level of one dimension, so that one call analyses them all."""
    random = np.random.default_rng(5)
    measure = Measure(key="q", form="quantile", quantile=quantile)
    runs = Dimension("run", [{"run": str(run)} for run in range(RUNS)])
    rows = UnitRows(
        design=Design(variants=("a", "b"), weights=np.full((1, 2), 0.5), measures=(measure,)),
        arms=random.integers(2, size=RUNS * UNITS),
        levels={"run": np.repeat(np.arange(RUNS), UNITS)},
        values={},
        observations={"q": draw(random)},
    )
    found = estimate(measure, rows.aggregates([runs]).assigned.segments[0].pair(measure, 1))
    return np.mean(np.abs(found.effect) > 1.96 * found.se)


@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_intervals_cover_when_a_unit_has_many_like_values(quantile):
    def draw(random):
        owners = np.repeat(np.arange(RUNS * UNITS), random.poisson(3, RUNS * UNITS))
        return np.exp(
            random.normal(size=RUNS * UNITS)[owners] + 0.3 * random.normal(size=owners.size)
        ), owners

    assert false_positive_rate(quantile, draw) == pytest.approx(0.05, abs=3 * np.sqrt(0.05 * 0.95 / RUNS))


def test_a_median_that_flips_between_two_prices_is_no_finding():
    def draw(random):
        return random.choice([4.99, 9.99], RUNS * UNITS), np.arange(RUNS * UNITS)

    assert false_positive_rate(0.5, draw) <= 0.05
