import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapsplit_analysis.stats import moments
from tapsplit_analysis.stats.moments import Moments


def test_a_large_mean_costs_no_precision():
    values = np.array([1_000_000_001.0, 1_000_000_002.0, 1_000_000_003.0])
    merged = Moments.of_rows([values], np.arange(3), 3).pooled(0)
    assert merged.squares[0, 0] / 2 == 1


@given(st.integers(0, 2**32), st.integers(0, 300), st.integers(1, 6))
def test_merged_groups_have_the_moments_of_their_rows(seed, rows, size):
    random = np.random.default_rng(seed)
    values, groups = random.lognormal(size=(3, rows)), random.integers(size + 1, size=rows)
    merged = Moments.of_rows(list(values), groups, size).pooled(0)
    kept = values[:, groups < size]
    assert merged.n == kept.shape[1]
    if kept.size:
        deviations = kept - kept.mean(axis=1, keepdims=True)
        assert merged.mean == pytest.approx(kept.mean(axis=1))
        assert merged.squares == pytest.approx(deviations @ deviations.T)
        assert merged.cubes == pytest.approx(deviations**2 @ deviations.T, abs=1e-9)
        assert (merged.high == kept.max(axis=1)).all()


@pytest.mark.parametrize("variables", [1, 2, 6])
def test_each_set_and_group_has_its_own_moments_though_groups_are_padded(variables):
    random = np.random.default_rng(2)
    groups = random.permutation(np.repeat([0, 2, 3, 4], [1, 777, 3000, 50]))
    sets = 1e9 + random.lognormal(size=(2, variables, len(groups)))
    sets[..., groups == 4] = np.nan
    for values, found in zip(sets, Moments.of_sets(sets, groups, 4), strict=True):
        assert found.n.tolist() == [1, 0, 777, 3000]
        for group in (0, 2, 3):
            own = values[:, groups == group]
            deviations = own - 1e9 - (own - 1e9).mean(axis=1, keepdims=True)
            assert found.squares[group] == pytest.approx(deviations @ deviations.T)
            assert found.cubes[group] == pytest.approx(deviations**2 @ deviations.T, abs=0.02)
            assert (found.low[group] == own.min(axis=1)).all()


def test_rows_in_many_chunks_and_blocks():
    random = np.random.default_rng(1)
    values = random.normal(size=2 * moments._CHUNK_ROWS + 5)
    groups = random.integers(2, size=len(values))
    found = Moments.of_rows([values], groups, 3)
    assert found.n.tolist() == [*np.bincount(groups), 0]
    assert found.squares[1, 0, 0] / found.n[1] == pytest.approx(values[groups == 1].var())
