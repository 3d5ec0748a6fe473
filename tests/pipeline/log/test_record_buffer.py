import pytest
from msgspec import msgpack

from tapsplit_pipeline.log.record_buffer import RecordBuffer, encode_record
from tapsplit_protocol.records import FetchRecord, LogRecord, LogUnavailable, RecordGroup
from tests.support.pipeline import index


def fetch(user):
    return FetchRecord(1.0, 1, {"user_id": user}, {}, "0")


def taken(buffer):
    with buffer.taken() as payloads:
        decoded = [msgpack.decode(payload, type=LogRecord | RecordGroup) for payload in payloads]
    return [
        msgpack.decode(raw, type=LogRecord) if raw else record
        for record in decoded
        for raw in getattr(record, "records", [None])
    ]


def test_a_full_buffer_sheds_fetches_but_keeps_indexes_and_sends_them_first():
    buffer = RecordBuffer(max_bytes=2 * len(encode_record(fetch("u1"))))
    for record in (fetch("u1"), fetch("u2"), fetch("u3"), index(1, "feed")):
        buffer.add(record)
    first, drop, *kept = taken(buffer)
    assert (first, kept) == (index(1, "feed"), [fetch("u1"), fetch("u2")])
    assert drop.count == buffer.dropped == 1
    buffer.add(fetch("u4"))
    assert taken(buffer) == [fetch("u4")]


def test_what_could_not_be_sent_is_kept_in_order():
    buffer = RecordBuffer()
    buffer.add(index(1, "feed"))
    buffer.add(fetch("u1"))
    with pytest.raises(LogUnavailable), buffer.taken():
        buffer.add(fetch("u2"))
        raise LogUnavailable
    assert taken(buffer) == [index(1, "feed"), fetch("u1"), fetch("u2")]


def test_groups_stay_small_enough_for_kafka():
    buffer, fetches = RecordBuffer(), [fetch(f"{number:200}") for number in range(10_000)]
    for record in fetches:
        buffer.add(record)
    with pytest.raises(LogUnavailable), buffer.taken() as payloads:
        raise LogUnavailable
    assert 1 < len(payloads) < 10
    assert max(map(len, payloads)) < 600_000
    assert taken(buffer) == fetches


def test_a_number_too_large_for_the_log_is_noted_as_text():
    buffer = RecordBuffer()
    buffer.add(FetchRecord(1.0, 1, {"user_id": 10**30}, {"debt": -(10**30), "age": 30}, "0"))
    [noted] = taken(buffer)
    assert (noted.ids, noted.attributes) == ({"user_id": str(10**30)}, {"debt": str(-(10**30)), "age": 30})
