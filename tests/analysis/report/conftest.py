import pytest

from tests.support.shop import Shop


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("shop"))
