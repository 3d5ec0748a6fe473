import threading
from contextlib import closing

import pytest

from tapsplit_assignment.admin import Admin
from tapsplit_assignment.sticky import StickyAssignments
from tapsplit_assignment.store import DefinitionStore
from tapsplit_pipeline.log import file_sink
from tapsplit_protocol.errors import TapsplitError
from tests.support.erasure import files_holding
from tests.support.pipeline import command, exposure, metric

FEED = {
    "key": "feed",
    "status": "running",
    "hypothesis": "It's longer.",
    "variants": [{"key": "control"}, {"key": "large"}],
}


@pytest.fixture
def admin(pipeline):
    return Admin(DefinitionStore(pipeline.folder.definitions, pipeline.clock), "tester-1")


def test_forget_reaches_the_log_and_the_cache_while_a_server_runs(pipeline, admin, monkeypatch):
    monkeypatch.setattr(file_sink, "_SEGMENT_SECONDS", 1)
    admin.apply({"experiments": [FEED | {"overrides": {"user-one": "large"}}]})
    pipeline.folder.cache.mkdir()
    (pipeline.folder.cache / "result").write_text("user-one")
    stop = threading.Event()
    with pipeline.consumer() as consumer:
        consumer.step()
        thread = threading.Thread(target=consumer.run, args=(stop,))
        thread.start()
        try:
            pipeline.post(metric(), exposure(), ids={"user_id": "user-one", "device_id": "phone-one"})
            pipeline.post(metric(), ids={"user_id": "user-two"})
            told = command(pipeline.folder, "forget", "--id", "user_id=user-one")
        finally:
            stop.set()
            thread.join()
    assert told.splitlines() == [
        "Erased rows: 1 in events, 1 in exposures.",
        "Followed to signed-out rows: device_id=phone-one.",
        "Removed the id from these definitions and their history: feed. "
        "Remove it from your own files of definitions too.",
    ]
    assert pipeline.column("SELECT user_id FROM events") == ["user-two"]
    assert not files_holding(pipeline.folder.root.parent, "-one")


def test_forget_erases_sticky_assignments_of_linked_ids_too(pipeline):
    pipeline.post(metric(), ids={"user_id": "u1", "device_id": "d1"})
    pipeline.sink.close()
    with closing(StickyAssignments(pipeline.folder)) as sticky:
        for unit in ("u1", "d1", "u2"):
            sticky.settle({unit: {"feed": "large"}})
        command(pipeline.folder, "forget", "u1")
        assert [sticky.settle({unit: {"feed": None}}) for unit in ("u1", "d1", "u2")] == [
            {},
            {},
            {"feed": "large"},
        ]


@pytest.mark.parametrize("arguments", [[], ["--id", "user_id="], ["--id", "u1"]])
def test_forget_needs_a_named_id(pipeline, arguments):
    with pytest.raises(TapsplitError, match="--id"):
        command(pipeline.folder, "forget", *arguments)
