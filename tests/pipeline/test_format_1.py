"""A store as the first release wrote it. Every later release must open it, so never edit `format-1/`."""

import hashlib
import shutil
from pathlib import Path

import pyarrow as pa

from tapsplit_pipeline.warehouse.loading import load
from tapsplit_pipeline.warehouse.transaction import ArrivalCounts
from tests.support.pipeline import Pipeline, at, metric

KEY = int.from_bytes(hashlib.md5(b"u1").digest(), "little") >> 65


def test_its_log_rows_keys_and_erasures_all_still_hold(tmp_path):
    pipeline = Pipeline(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "store"))
    with pipeline.sink:
        pipeline.post(metric("purchase", id="stored"), metric("new"))
        pipeline.post(metric("of an erased person"), ids={"user_id": "u3"})
        assert pipeline.rows("SELECT name, value, properties, user_key FROM events ORDER BY 1") == [
            ("logged", None, None, KEY),
            ("new", None, None, KEY),
            ("purchase", 4.99, '{"sku":"a"}', KEY),
        ]
        assert pipeline.rows("SELECT unit_id, run, variant, platform FROM assignment_log ORDER BY 1") == [
            ("u1", 1, "large", "ios"),
            ("u2", 1, "control", None),
            ("u4", 2, "control", None),
        ]
        others = "SELECT exposures.event_id, rejects.event_id, status FROM exposures, rejects, experiments"
        assert pipeline.rows(others) == [("x1", "bad", "running")]
    imported = {"experiment": "feed", "variant": "control", "unit_id": "u2", "time": at("2026-06-01T00:00Z")}
    assert load(pipeline.folder, "assignments", pa.Table.from_pylist([imported])) == ArrivalCounts(known=1)
