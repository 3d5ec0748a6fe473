import duckdb
import pyarrow as pa
import pytest

from tapsplit_pipeline.warehouse.change import Tally
from tapsplit_pipeline.warehouse.erasure import erase, find_person
from tapsplit_pipeline.warehouse.loading import load
from tapsplit_pipeline.warehouse.statistics import data_version
from tests.support.pipeline import at, batch, exposure, index, metric

PERSON = {"user_id": "user-one", "device_id": "phone-one", "anonymous_id": "anon-one"}


def forget(pipeline, dry_run=False, **ids):
    pipeline.drain()
    return erase(pipeline.folder, find_person(pipeline.folder, ids), pipeline.clock, dry_run=dry_run)


def imported(unit_id, variant="large"):
    row = {"experiment": "feed", "variant": variant, "unit_id": unit_id, "time": at("2026-06-01T00:00Z")}
    return pa.Table.from_pylist([row])


def live_a_little(pipeline, ids):
    pipeline.sink.note(index(1, "feed"))
    pipeline.fetch("1", ids)
    pipeline.post(metric(), exposure(), metric(value="bad"), ids=ids)
    pipeline.sink.append([batch(metric(), ids=ids)])
    for table in ("assignments", "exposures"):
        load(pipeline.folder, table, imported(ids["user_id"]), pipeline.clock)


def every_file_as_text(folder):
    return "".join(
        str(duckdb.sql(f"FROM '{path}'").fetchall()) if path.suffix == ".parquet" else repr(path.read_bytes())
        for path in (*folder.parquet.iterdir(), folder.catalog)
    )


def test_no_file_holds_an_erased_person_and_others_lose_nothing(pipeline):
    live_a_little(pipeline, PERSON)
    live_a_little(pipeline, {"user_id": "user-two", "device_id": "phone-two"})
    for _ in range(8):
        pipeline.post(metric("before logging in"), ids={"anonymous_id": "anon-one"})
        pipeline.drain()
    assert "user-one" in every_file_as_text(pipeline.folder)
    expected = {"events": 9, "exposures": 2, "assignments": 1, "fetches": 1, "rejects": 2}
    version = data_version(pipeline.folder)

    assert forget(pipeline, dry_run=True, user_id="user-one") == expected
    assert data_version(pipeline.folder) == version
    assert forget(pipeline, user_id="user-one") == expected
    assert data_version(pipeline.folder) != version
    assert "-one" not in every_file_as_text(pipeline.folder)
    assert forget(pipeline, dry_run=True, user_id="user-two") == expected | {"events": 1}


def test_whoever_shares_a_device_or_an_ids_value_keeps_their_rows(pipeline):
    pipeline.post(metric("theirs"), ids={"user_id": "42", "device_id": "tablet"})
    pipeline.post(metric("anonymous"), ids={"device_id": "tablet"})
    pipeline.post(metric("sibling"), ids={"user_id": "43", "device_id": "tablet"})
    pipeline.post(metric("namesake"), exposure(unit="device_id"), ids={"device_id": "42"})
    forget(pipeline, user_id="42")
    assert pipeline.column("SELECT name FROM events ORDER BY 1") == ["namesake", "sibling"]
    assert pipeline.column("SELECT unit_id FROM exposures") == ["42"]


def test_erasing_a_device_names_its_users_and_leaves_their_other_rows(pipeline):
    pipeline.post(metric("on it"), ids={"user_id": "u1", "device_id": "tablet"})
    pipeline.post(metric("elsewhere"), ids={"user_id": "u1", "device_id": "phone"})
    pipeline.drain()
    assert find_person(pipeline.folder, {"device_id": "tablet"}).other_users == {"u1"}
    forget(pipeline, device_id="tablet")
    assert pipeline.column("SELECT name FROM events") == ["elsewhere"]


def test_their_past_cannot_come_back_but_they_can(pipeline):
    pipeline.post(metric(), ids=PERSON)
    forget(pipeline, user_id="user-one")
    pipeline.sink.note(index(1, "feed"))
    pipeline.fetch("1", PERSON)
    pipeline.now += 3600
    pipeline.post(metric("queued offline"), exposure(), ids=PERSON)
    pipeline.post(metric("queued before logging in"), ids={"anonymous_id": "anon-one"})
    pipeline.post(metric("came back", "2027-01-01T11:00:00Z"), ids=PERSON)
    pipeline.post(metric("someone else"), ids={"user_id": "user-two", "device_id": "phone-one"})
    assert load(pipeline.folder, "assignments", imported("user-one"), pipeline.clock) == Tally(forgotten=1)
    assert pipeline.column("SELECT name FROM events ORDER BY 1") == ["came back", "someone else"]
    assert pipeline.rows("FROM assignments") == []


@pytest.mark.parametrize("text", ["o'brien\"; --", "a\x00b", "用户7", "%", "$.a[0]"])
def test_ids_and_their_names_stay_text(pipeline, text):
    pipeline.post(metric(), ids={text: text, "device_id": text})
    pipeline.post(metric("other"), ids={text: "other"})
    pipeline.sink.append([batch(ids={"user_id": text})])
    assert forget(pipeline, **{text: text})["events"] == 1
    assert pipeline.rows("FROM rejects") == []
    pipeline.post(metric("later"), ids={text: "other"})
    assert pipeline.column("SELECT name FROM events ORDER BY 1") == ["later", "other"]
