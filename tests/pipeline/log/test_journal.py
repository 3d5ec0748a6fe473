"""A fetch that was answered is stored, or else its loss is recorded."""

import shutil
import time
from contextlib import closing

import pytest

from tapsplit_pipeline.log import journal
from tapsplit_pipeline.log.file_source import FileSource, backlog_bytes
from tapsplit_pipeline.log.record_buffer import RecordBuffer, encode_record
from tapsplit_pipeline.warehouse.manifest import read_manifest
from tapsplit_protocol.records import FetchRecord, LogUnavailable
from tests.support.pipeline import index


def fetch(number):
    return FetchRecord(time.time() // 86400 * 86400, 1, {"user_id": f"user-{number:04}"}, {}, "0")


def fail_to_send(buffer):
    with pytest.raises(LogUnavailable), buffer.taken():
        raise LogUnavailable


def after_a_kill(folder, copy):
    """Nobody holds the lock of a copy."""
    shutil.copytree(folder, copy)
    with closing(FileSource(copy)) as source:
        return sorted(payload for _, _, payload in source.poll(1 << 30, 0))


def encoded(*numbers):
    return [encode_record(fetch(number)) for number in numbers]


def test_the_journal_holds_whatever_has_not_been_sent(tmp_path):
    log = tmp_path / "log"
    with closing(RecordBuffer(journal_folder=log)) as buffer:
        buffer.add(fetch(1))
        with buffer.taken():
            buffer.add(fetch(2))
            assert after_a_kill(log, tmp_path / "sending") == encoded(1, 2)
        assert after_a_kill(log, tmp_path / "sent") == encoded(2)
        for number in (3, 4):
            fail_to_send(buffer)
            buffer.add(fetch(number))
        assert after_a_kill(log, tmp_path / "failing") == encoded(2, 3, 4)
        assert backlog_bytes(log) == 0 < backlog_bytes(tmp_path / "failing")
        for _ in range(2):
            with buffer.taken():
                pass
        [path] = log.iterdir()
        assert b"user-" not in path.read_bytes()
    assert not any(log.iterdir())


def test_a_record_with_a_page_missing_is_left_out(tmp_path):
    buffer = RecordBuffer(journal_folder=tmp_path / "log")
    for number in range(400):
        buffer.add(fetch(number))
    buffer.close()
    [path] = (tmp_path / "log").iterdir()
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))
    recovered = after_a_kill(tmp_path / "log", tmp_path / "copy")
    assert set(recovered) < set(encoded(*range(400)))
    assert len(recovered) >= 400 - 4096 // len(recovered[0]) - 2


def test_records_beyond_the_journal_of_a_dead_server_are_a_loss(pipeline, monkeypatch):
    monkeypatch.setattr(journal, "_HALF_BYTES", 1 << 16)
    buffer = RecordBuffer(journal_folder=pipeline.folder.log)
    buffer.add(index(1, "feed"))
    for number in range(2000):
        buffer.add(fetch(number))
    buffer.close()
    assert 1000 < len(pipeline.rows("FROM assignments")) < 2000
    [loss] = read_manifest(pipeline.folder).losses
    assert (loss.cause, loss.rows) == ("dropped", None)


def test_records_that_memory_cannot_hold_are_counted_as_one_loss(pipeline):
    buffer = RecordBuffer(max_bytes=2 * len(encode_record(fetch(0))))
    for number in range(7):
        buffer.add(fetch(number))
        fail_to_send(buffer)
    with buffer.taken() as payloads:
        pipeline.sink.append(payloads * 2)
    assert pipeline.column("SELECT count(*) FROM files.fetches") == [2]
    [loss] = read_manifest(pipeline.folder).losses
    assert (loss.cause, loss.rows) == ("dropped", 5)
