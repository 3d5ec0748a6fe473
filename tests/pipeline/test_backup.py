import sqlite3
import stat
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tapsplit_pipeline.backup import back_up
from tapsplit_protocol.errors import TapsplitError
from tests.support.pipeline import Pipeline, metric


def restored(copy, query, *resent):
    pipeline = Pipeline(copy.root)
    with pipeline.sink:
        pipeline.post(*resent)
        return pipeline.column(query)


def test_copies_of_a_busy_store_hold_every_acknowledged_event_once(pipeline, tmp_path):
    acknowledged, stop, copies = [], threading.Event(), []

    def keep_busy():
        while not stop.is_set():
            pipeline.post(metric(value=len(acknowledged)))
            acknowledged.append(len(acknowledged))
            pipeline.drain()

    writer = threading.Thread(target=keep_busy)
    writer.start()
    try:
        while writer.is_alive() and len(acknowledged) < 12:
            copies.append(
                (len(acknowledged), back_up(pipeline.folder, tmp_path / str(len(copies)), pipeline.clock))
            )
    finally:
        stop.set()
        writer.join()
    assert len(acknowledged) >= 12
    for at_least, copy in copies[:: len(copies) // 6 + 1]:
        values = restored(copy, "SELECT value FROM events ORDER BY 1")
        assert len(values) >= at_least
        assert values == list(range(len(values)))


def test_a_copy_has_the_unread_log_open_databases_and_private_keys_but_no_cache(pipeline, tmp_path):
    folder, stored = pipeline.folder, metric("stored")
    pipeline.post(stored)
    pipeline.drain()
    pipeline.post(metric("only logged"))
    (folder.root / "admin-token").touch(mode=0o600)
    folder.cache.mkdir()
    with closing(sqlite3.connect(folder.definitions, isolation_level=None)) as live:
        live.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE notes AS SELECT 'only in the WAL' AS note"
        )
        copy = back_up(folder, tmp_path / "backups" / "monday", pipeline.clock)
    with closing(sqlite3.connect(copy.definitions)) as copied:
        assert copied.execute("SELECT note FROM notes").fetchall() == [("only in the WAL",)]
    assert restored(copy, "SELECT name FROM events ORDER BY 1", stored) == ["only logged", "stored"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (copy.root, copy.root / "admin-token")] == [
        0o700,
        0o600,
    ]
    assert not copy.cache.exists()
    assert list(copy.root.parent.iterdir()) == [copy.root]


def test_a_backup_overwrites_nothing_and_stays_out_of_the_store(pipeline, tmp_path):
    (tmp_path / "used").mkdir()
    (tmp_path / "used" / "mine").touch()
    for target, cause in (
        (tmp_path / "used", "already exists"),
        (pipeline.folder.root / "copy", "inside the store"),
    ):
        with pytest.raises(TapsplitError, match=cause):
            back_up(pipeline.folder, target, pipeline.clock)


def test_a_backup_may_have_a_name_that_starts_with_a_tilde(pipeline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    back_up(pipeline.folder, Path("~$copy"), pipeline.clock)
    assert (tmp_path / "~$copy" / "store.json").exists()
