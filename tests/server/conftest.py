import pytest

from tests.support.pipeline import NOW, seconds
from tests.support.server import CLIENT_KEY, define, in_process


class Clock:
    now = seconds(NOW)

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def data(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def app(data, clock):
    define(data)
    with in_process(data, clock) as made:
        yield made


@pytest.fixture
def phone(app):
    client = app.test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {CLIENT_KEY}"
    return client
