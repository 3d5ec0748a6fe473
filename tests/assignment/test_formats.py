"""The files in format-1 are frozen. Every release must open them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from scripts.write_specs import specs
from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_protocol.errors import TapsplitError
from tests.support.assignment import Lab

FROZEN = Path(__file__).with_name("format-1")
EXPECTED = json.loads((FROZEN / "expected.json").read_text())


def load(folder, name):
    with closing(sqlite3.connect(folder / f"{name}.sqlite")) as connection:
        connection.executescript((FROZEN / f"{name}.sql").read_text())


@pytest.mark.parametrize("is_replica", [False, True])
def test_format_1_still_gives_the_same_variants(tmp_path, is_replica):
    load(tmp_path, "sticky")
    if is_replica:
        shutil.copy(FROZEN / "replica.json", tmp_path)
    else:
        load(tmp_path, "definitions")
    lab = Lab(tmp_path)
    assert lab.everyone(8, platform="ios", app_version="5", country="NO") == EXPECTED["variants"]
    assert lab.service.is_client(f"Bearer {EXPECTED['client_key']}")
    lab.service.close()


def test_format_1_keeps_its_history_and_takes_changes(tmp_path):
    load(tmp_path, "definitions")
    lab = Lab(tmp_path)
    assert [run.number for run in lab.repository.runs("one-tap")] == [1, 2]
    assert lab.repository.run("feed").testers == {"tester-1"}
    assert str(lab.repository.revisions(key="feed")[0].changes[0].fields[0]).startswith("traffic: ")
    assert lab.admin.set_status("feed", "paused").revision == 4


def test_a_newer_or_damaged_store_is_refused_untouched(tmp_path):
    load(tmp_path, "definitions")
    path = tmp_path / "definitions.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 3")
    for content, words in [
        (path.read_bytes(), "Upgrade Tapsplit"),
        (b"junk" * 999, "restore it from a backup"),
    ]:
        path.write_bytes(content)
        with pytest.raises(TapsplitError, match=words):
            DefinitionRepository(path).current()
        assert path.read_bytes() == content


def test_the_published_specifications_are_those_of_the_code():
    for path, text in specs().items():
        assert path.read_text() == text, "run python -m scripts.write_specs"
