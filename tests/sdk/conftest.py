import pytest

from tests.support.clock import Clock
from tests.support.sdk import FEED, ScriptedServer


@pytest.fixture
def server():
    return ScriptedServer(FEED)


@pytest.fixture
def clock():
    return Clock()
