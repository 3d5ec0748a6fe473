"""A metric with `trusted_only` counts imported events and a back end's, and never an app's."""

import pytest

from tapsplit_protocol.records import BatchRecord
from tests.support.experiments import Store, check, effect, failed, make_run, seen
from tests.support.pipeline import Pipeline, batch, metric
from tests.support.shop import ALIKE, METRICS, Shop, post_as_anyone


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    clean, tampered = (Shop(tmp_path_factory.mktemp("shop"), users=200) for _ in range(2))
    post_as_anyone(tampered)
    return clean.store, tampered.store


def test_every_type_gives_what_it_would_without_the_other_events(shops):
    clean, tampered = shops
    expected = clean.report(make_run(METRICS), detail=True)
    found = tampered.report(make_run([each | {"trusted_only": True} for each in METRICS]), detail=True)
    assert [row.effect for row in found.effects] == pytest.approx([row.effect for row in expected.effects])
    assert check(found, "trusted_events").passed
    assert "Left out" in check(found, "trusted_events").message


def test_it_applies_to_a_metrics_parts_and_to_no_other_metric(shops):
    clean, tampered = shops
    wholes = [each | {"trusted_only": True} for each in METRICS if each["type"] in ("ratio", "combination")]
    twins = [each | {"key": f"trusted_{each['key']}", "trusted_only": True} for each in ALIKE[:12]]
    run = make_run([*METRICS[:3], *wholes, *ALIKE[:12], *twins])
    expected, found = (
        {key: effect(result, key, population="diluted").effect for key in run.metrics}
        for result in (clean.report(run, adjust=False), tampered.report(run, adjust=False))
    )
    for key, metric_ in run.metrics.items():
        if metric_.trusted_only:
            assert found[key] == pytest.approx(expected[key]), key
    assert found["revenue"] > expected["revenue"] + 100 and found["view_0"] > expected["view_0"] + 1


def test_a_server_is_trusted_and_a_metric_with_nothing_left_fails_a_check(tmp_path):
    store = Store(tmp_path, assignments=[seen(f"u{n}", "ab"[n % 2]) for n in range(4)])
    pipeline = Pipeline(tmp_path)
    with pipeline.sink:
        for source, name in (("server", "order"), ("client", "order"), (None, "order"), ("client", "view")):
            body = batch(metric(name, "2026-03-02T10:00:00Z"), ids={"user_id": "u1"})
            pipeline.sink.note(BatchRecord(store.now, body, source))
        pipeline.drain()
    orders, views = ({"key": n, "type": "count", "event": n, "trusted_only": True} for n in ("order", "view"))
    result = store.report(make_run([orders]))
    assert effect(result).effect == 0.5
    assert check(result, "trusted_events").message.startswith("Left out 2 of 3 order events")
    assert "trusted_events" not in failed(result)
    assert "trusted_events" in failed(store.report(make_run([orders, views])))
