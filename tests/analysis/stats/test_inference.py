import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from tapsplit_analysis.stats.hypotheses import homogeneity, sign_test, split_statistic
from tapsplit_analysis.stats.inference import Inference
from tapsplit_analysis.stats.multiple import benjamini_hochberg, holm

ALWAYS_VALID = Inference(0.05, planned_units=5000)


@pytest.mark.parametrize("p_values", [[0.3], [0.04, 0.001, 0.9, 0.04, 0.03, 0, 1, 0.011]])
def test_corrections_match_statsmodels_and_pass_over_nan(p_values):
    for ours, method in ((holm, "holm"), (benjamini_hochberg, "fdr_bh")):
        first, *rest = ours([np.nan, *p_values])
        assert np.isnan(first)
        assert rest == pytest.approx(multipletests(p_values, method=method)[1])


def test_worked_figures():
    statistic, dimensions = split_statistic(np.array([[15348.0, 15312.0]]), np.array([[0.5, 0.5]]))
    assert Inference().chi_square_p(statistic, dimensions, 0) == pytest.approx(0.837, abs=5e-4)
    assert sign_test(9, 14) == pytest.approx(0.4240, abs=5e-5)
    assert holm([0.01, 0.5, 0.5, 0.5, 0.5])[0] == pytest.approx(0.05)


def test_homogeneity_is_the_contingency_test():
    counts = np.array([[300.0, 280, 350], [90, 130, 100]])
    theirs = stats.chi2_contingency(counts)
    assert homogeneity(counts[:, None]) == pytest.approx((theirs.statistic, theirs.dof))


def test_a_sequence_is_the_normal_mixture_boundary():
    """At the boundary, the likelihood ratio averaged over the prior is 1 / alpha."""
    units = 12_345
    prior_variance = (-2 * np.log(0.05) + np.log(1 - 2 * np.log(0.05))) / 5000
    total = ALWAYS_VALID.critical(units) * np.sqrt(units)
    mixed = stats.norm.pdf(total, scale=np.sqrt(units + prior_variance * units**2))
    assert mixed / stats.norm.pdf(total, scale=np.sqrt(units)) == pytest.approx(20)


@given(
    st.integers(10, 10**9), st.sampled_from([5.0, 80.0, np.inf]), st.sampled_from([ALWAYS_VALID, Inference()])
)
def test_the_p_value_is_alpha_at_the_edge_of_the_interval(units, degrees, inference):
    assert inference.p_value(inference.critical(units, degrees), units, degrees) == pytest.approx(0.05)


def test_thirty_looks_fool_a_fixed_interval_but_not_a_sequence():
    looks = np.arange(1, 31)
    z = np.random.default_rng(0).normal(size=(20_000, 30)).cumsum(axis=1) / np.sqrt(looks)
    fixed, always = (
        (np.abs(z) > each.critical(1000 * looks)).any(axis=1).mean() for each in (Inference(), ALWAYS_VALID)
    )
    assert fixed > 0.25
    assert 0.01 < always < 0.05
