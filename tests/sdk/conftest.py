import pytest

from tests.support.sdk import FEED, Clock, ScriptedServer


@pytest.fixture
def server():
    return ScriptedServer(FEED)


@pytest.fixture
def clock():
    return Clock()
