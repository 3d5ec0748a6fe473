import pytest

from tapsplit_analysis.causal.regression import one_thread


@pytest.fixture(autouse=True)
def _one_thread():
    """The front door does this for users. These tests also call the parts behind it."""
    with one_thread():
        yield
