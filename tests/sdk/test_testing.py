import pytest

from tapsplit_sdk import Backend, Client, Details, Reason
from tapsplit_sdk.testing import FakeBackend, FakeClient


def test_a_fake_client_serves_values_and_records_what_the_app_did():
    client = FakeClient({"size": 25, "theme": "dark"})
    with client.session() as session:
        assert session.get("size", 10) == 25
        assert session.get("theme", 0) == 0
        session.track("purchase", 4.99, {"sku": "a1"})
    assert isinstance(client, Client)
    assert [exposure.experiment for exposure in client.exposures] == ["size"]
    assert [(event.name, event.value, event.properties) for event in client.events] == [
        ("purchase", 4.99, {"sku": "a1"})
    ]


def test_values_hold_over_sessions_and_log_ins_until_they_are_set_or_killed():
    client = FakeClient({"size": 25})
    assert client.session().get("size", 10) == 25
    client.log_in("u1")
    earlier = client.session()
    client.set({"size": 50, "prefetch": True}, experiment="feed", variant="huge")
    session = client.session()
    assert earlier.get("size", 10) == 25
    assert session.details("size", 10) == Details(50, Reason.ASSIGNED, "feed", "huge")
    assert client.assign({"search_id": "q1"}).get("prefetch", False) is True
    client.kill("feed")
    assert session.get("size", 10) == 10


def test_a_fake_backend_does_the_same():
    backend = FakeBackend({"size": 25})
    call = backend.assign({"account_id": "a1"})
    assert call.get("size", 10) == 25
    backend.kill("size")
    assert call.get("size", 10) == 10
    assert isinstance(backend, Backend)
    assert [exposure.unit for exposure in backend.exposures] == ["account_id"]


def test_a_value_that_no_server_could_send_fails_the_test():
    with pytest.raises(TypeError, match="JSON has no form for object"):
        FakeClient({"size": object()})
