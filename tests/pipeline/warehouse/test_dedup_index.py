import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapsplit_pipeline.warehouse.dedup_index import DedupIndex, Keys, find, first_copies
from tapsplit_pipeline.warehouse.loading import load
from tapsplit_pipeline.warehouse.row_keys import hash_texts
from tapsplit_pipeline.warehouse.transaction import ArrivalCounts
from tests.support.pipeline import at, exposure, metric

DAY = 86_400
days = st.sampled_from([-700_000, -1, 0, 1, 2, 511, 512, 513, 20_000, 2_900_001])
times = st.builds(lambda day, second: day * DAY + second, days, st.sampled_from([0, 2, 40_000, DAY - 2]))


@given(st.lists(st.lists(st.tuples(st.sampled_from("abc"), times), min_size=1, max_size=30), max_size=6))
def test_repeats_are_those_within_a_day_of_a_kept_row(tmp_path_factory, deliveries):
    index, kept = DedupIndex(tmp_path_factory.mktemp("keys"), [], 0), []

    def keep(name, time):
        is_new = not any(name == other and abs(time - when) < DAY for other, when in kept)
        kept.extend([(name, time)] * is_new)
        return is_new

    for number, delivery in enumerate(deliveries):
        names, seconds = zip(*delivery, strict=True)
        keys = Keys(hash_texts(names), np.array(seconds))
        is_new = ~find(keys, index.sets())
        is_new[is_new] = first_copies(keys[is_new])
        assert is_new.tolist() == [keep(*row) for row in delivery]
        index.add(keys[is_new])
        if number % 2:
            index.write()


@pytest.mark.parametrize("between", [lambda pipeline: None, lambda pipeline: pipeline.drain()])
def test_a_repeat_has_the_same_id_person_and_name_within_a_day(pipeline, between):
    def post(name, time, **ids):
        pipeline.post(metric(name, f"2026-12-{time}Z", id="order-1"), ids=ids)
        between(pipeline)

    post("purchase", "29T23:59:58", user_id="u1")
    post("purchase", "29T23:59:58", user_id="u2")
    post("purchase", "29T23:59:58", device_id="u1")
    post("refund", "29T23:59:58", user_id="u1")
    post("purchase", "30T00:00:03", user_id="u1", device_id="d1")
    post("purchase", "30T23:59:58", user_id="u1")
    assert pipeline.rows("SELECT name, user_id, device_id, day(time) FROM events ORDER BY ALL") == [
        ("purchase", "u1", None, 29),
        ("purchase", "u1", None, 30),
        ("purchase", "u2", None, 29),
        ("purchase", None, "u1", 29),
        ("refund", "u1", None, 29),
    ]


def test_people_with_only_other_kinds_of_id_are_told_apart_in_any_order_of_them(pipeline):
    for ids in ({"account": "a", "shop": "s"}, {"shop": "s", "account": "a"}, {"account": "b", "shop": "s"}):
        pipeline.post(metric(id="1"), ids=ids)
    assert pipeline.column("SELECT ids ->> 'account' FROM events ORDER BY 1") == ["a", "b"]


def test_exposures_and_imported_rows_may_share_an_id_too(pipeline):
    for user, experiment in (("u1", "feed"), ("u2", "feed"), ("u1", "icon"), ("u1", "feed")):
        pipeline.post(exposure(experiment, id="1"), ids={"user_id": user})
    assert pipeline.column("SELECT count(*) FROM exposures") == [3]
    counters = {"event_id": ["1"] * 3, "name": ["open"] * 3, "time": [at("2026-06-01T00:00Z")] * 3}
    rows = pa.table(counters | {"device_id": ["d1", "d2", "d3"]})
    assert load(pipeline.folder, "events", rows) == ArrivalCounts(added=3)
    assert load(pipeline.folder, "events", rows) == ArrivalCounts(known=3)
