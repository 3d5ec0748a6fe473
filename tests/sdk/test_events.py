import gzip
import math
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapsplit_protocol import limits
from tapsplit_protocol.wire import EVENTS_DROPPED
from tapsplit_sdk import Response
from tapsplit_sdk.events import queue
from tests.support.sdk import EVENTS, FEED, ScriptedServer, client_of


@pytest.fixture(params=["disk", "memory"])
def storage(request, tmp_path):
    return tmp_path if request.param == "disk" else None


def drops(server):
    counts = {}
    for report in server.named(EVENTS_DROPPED):
        kind = report["properties"]["type"], report["properties"]["reason"]
        counts[kind] = counts.get(kind, 0) + report["value"]
    return counts


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def a_cycle():
    cycle = []
    cycle.append(cycle)
    return cycle


@pytest.mark.parametrize(
    "value", [math.nan, math.inf, -1e16, 10**400, "4.99", [1], 1j, Decimal("sNaN")], ids=type
)
def test_a_value_that_is_no_usable_number_costs_only_its_own_event(server, value):
    client = client_of(server)
    session = client.session()
    session.track("bad", value)
    session.track("good", 1)
    assert client.flush()
    assert (len(server.named("good")), server.named("bad")) == (1, [])
    assert drops(server) == {("metric", "invalid"): 1}
    assert "'bad'" in client.diagnostics[0].message


@pytest.mark.parametrize("value", [Decimal("2.5"), np.float32(2.5), np.float64(2.5)], ids=type)
def test_any_kind_of_number_will_do(server, value):
    client = client_of(server)
    client.session().track("purchase", value, {"price": value, "on": date(2027, 1, 2), "new": np.True_})
    client.flush()
    [event] = server.named("purchase")
    assert (event["value"], event["properties"]) == (2.5, {"price": 2.5, "on": "2027-01-02", "new": True})


@pytest.mark.parametrize(
    "bad",
    [
        {"p": object()},
        {"p": "\ud800"},
        {"p": a_cycle()},
        {"p": nested(limits.MAX_NESTING + 1)},
        {"p": [{"q": "x" * (limits.MAX_TEXT_LENGTH + 1)}]},
        {"p": ["x" * 2000] * 500},
        {"": 1},
        {7: 1},
    ],
    ids=range(8),
)
def test_a_property_that_would_be_refused_costs_only_itself(server, bad):
    client = client_of(server)
    client.session().track("purchase", 1, bad | {"sku": "a1"})
    assert client.flush()
    assert server.named("purchase")[0]["properties"] == {"sku": "a1"}
    assert [diagnostic.code for diagnostic in client.diagnostics] == ["invalid_input"]


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary(),
    lambda parts: st.lists(parts, max_size=3) | st.dictionaries(st.text() | st.integers(), parts, max_size=3),
    max_leaves=6,
)
NAMED = st.dictionaries(st.text(st.characters(), max_size=3), ANYTHING, max_size=3)


@settings(max_examples=150)
@given(ids=NAMED, attributes=NAMED, name=st.text(st.characters()), value=ANYTHING, properties=NAMED)
def test_the_collector_accepts_all_that_the_sdk_sends(ids, attributes, name, value, properties):
    server = ScriptedServer()
    client = client_of(server, ids=ids, attributes=attributes)
    session = client.session()
    session.track(name, value)
    session.track("purchase", 1, properties)
    assert client.flush()
    assert len(server.named("purchase")) == 1


def test_batches_keep_within_the_limits_on_count_and_bytes(server, storage):
    client = client_of(server, storage=storage)
    session = client.session()
    for number in range(2500):
        session.track("small", number)
    for number in range(100):
        session.track("large", number, {f"p{part}": "é" * 2000 for part in range(8)})
    assert client.flush(60)
    assert [event["value"] for event in server.named("small")] == list(range(2500))
    assert [len(event["properties"]) for event in server.named("large")] == [8] * 100
    assert max(len(batch["events"]) for batch in server.batches) == limits.MAX_EVENTS_PER_BATCH
    assert set(server.statuses[EVENTS]) == {202}


def test_every_event_is_either_delivered_or_counted_as_dropped(server, storage):
    client = client_of(server, storage=storage, max_events=100)
    for _ in range(30):
        session = client.session()
        session.get("size", 10)
        for number in range(20):
            session.track("pageview", number)
            assert client.pending <= 100
    client.flush()
    assert len(server.exposures) == 30
    delivered = len(server.named("pageview")) + len(server.named("session_start"))
    assert drops(server) == {("metric", "queue_full"): 30 * 21 - delivered}
    assert server.named("pageview")[-1]["value"] == 19


def test_exposures_give_way_only_to_exposures(server, storage):
    client = client_of(server, storage=storage, max_events=5)
    for _ in range(8):
        client.session().get("size", 10)
    client.flush()
    assert len(server.exposures) == 5
    assert drops(server) == {("metric", "queue_full"): 8, ("exposure", "queue_full"): 3}


def test_the_queue_is_bounded_in_bytes(server, storage, monkeypatch):
    monkeypatch.setattr(queue, "MAX_BYTES" if isinstance(storage, Path) else "MAX_MEMORY_BYTES", 50_000)
    client = client_of(server, storage=storage)
    session = client.session()
    session.get("size", 10)
    for _ in range(100):
        session.track("large", 1, {"text": "x" * 2000})
    client.flush()
    assert 15 < len(server.named("large")) < 25
    assert len(server.exposures) == 1


def test_a_report_of_drops_counts_once_and_is_never_dropped_itself(server, storage):
    client = client_of(server, storage=storage, max_events=3)
    session = client.session()
    client.flush()
    session.track("bad", math.nan)
    server.network = "loses_replies"
    for _ in range(5):
        assert not client.flush()
        session.track("pageview")
    server.network = "up"
    assert client.flush()
    assert drops(server) == {("metric", "invalid"): 1, ("metric", "queue_full"): 3}


def test_a_server_that_refuses_everything_is_not_sent_reports_for_ever(server):
    client = client_of(server)
    client.session()
    for _ in range(10):
        server.answer_next(EVENTS, 400, b"{}")
    for _ in range(5):
        client.flush()
    assert server.statuses[EVENTS] == [400, 400]


def test_an_event_that_the_server_rejects_is_not_sent_again(server):
    client = client_of(server)
    client.session()
    server.answer_next(EVENTS, 202, b'{"accepted": 0, "rejected": [{"index": 0, "reason": "Too old."}]}')
    assert client.flush()
    assert client.pending == 0
    assert "Too old." in client.diagnostics[0].message


class Firewall(ScriptedServer):
    """Turns away, with a page of its own, any batch that `blocks` picks."""

    def __init__(self, status, blocks):
        super().__init__(FEED)
        self.status, self.blocks = status, blocks

    def _collect(self, headers, body):
        if self.blocks(gzip.decompress(body)):
            return Response(self.status, {}, b"<html>Blocked</html>")
        return super()._collect(headers, body)


@pytest.mark.parametrize("status", [400, 403])
def test_a_batch_that_a_firewall_blocks_holds_up_no_other(storage, status):
    server = Firewall(status, lambda batch: b"suspect" in batch)
    client = client_of(server, storage=storage)
    session = client.session()
    session.track("suspect")
    for _ in range(3):
        assert not client.flush()
    assert client.pending == 2
    session.track("purchase")
    assert client.flush()
    assert len(server.named("purchase")) == 1
    assert drops(server) == {("metric", "refused"): 2}


def test_a_firewall_that_blocks_everything_for_a_while_costs_nothing(storage):
    server = Firewall(403, lambda batch: True)
    client = client_of(server, storage=storage)
    for _ in range(3):
        client.session().track("purchase")
        assert not client.flush()
    server.blocks = lambda batch: False
    assert client.flush()
    assert len(server.events) == 6


def test_a_proxy_with_a_small_body_limit_costs_only_what_can_never_pass(storage):
    server = Firewall(413, lambda batch: len(batch) > 1500)
    client = client_of(server, storage=storage)
    session = client.session()
    for number in range(40):
        session.track("pageview", number, {"text": "x" * 2000} if number == 7 else None)
    assert client.flush()
    assert sorted(event["value"] for event in server.named("pageview")) == [*range(7), *range(8, 40)]
    assert drops(server) == {("metric", "refused"): 1}


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "Sat, 02 Jan 2027 00:01:30 GMT", "date": "Sat, 02 Jan 2027 00:00:00 GMT"}, 90),
        ({"retry-after": "9999999999"}, 3600),
        ({"retry-after": "inf"}, 3600),
        ({"retry-after": "nan"}, 0),
        ({"retry-after": "-5"}, 0),
        ({"retry-after": "soon"}, 0),
    ],
)
def test_retry_after_is_obeyed_within_reason(server, clock, headers, seconds):
    client = client_of(server, clock=clock)
    client.session()
    server.answer_next(EVENTS, 429, headers=headers)
    assert not client.flush()
    if seconds:
        clock.now += seconds - 1
        assert not client.flush()
        clock.now += 1
    assert client.flush()


def test_close_waits_out_a_short_retry_after(server):
    client = client_of(server, threads=True)
    server.answer_next(EVENTS, 503, headers={"retry-after": "0.3"})
    client.session().track("purchase")
    assert client.close(60)
    assert len(server.named("purchase")) == 1


def test_a_flush_ends_although_the_app_keeps_tracking(server):
    client = client_of(server)
    session = client.session()
    server.delays[EVENTS].extend([lambda: session.track("pageview")] * 50)
    assert client.flush()
    assert len(server.batches) <= 2
