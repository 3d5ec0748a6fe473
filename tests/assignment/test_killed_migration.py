"""The definitions reach format 2 whole or not at all."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tapsplit_assignment.admin import Admin
from tapsplit_assignment.maintenance import verify_definitions
from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_protocol.folder import DataFolder

FROZEN = Path(__file__).with_name("format-1")
# Runs `tapsplit pause`, and kills itself just before its nth step that changes the store.
KILLED_PAUSE = """
import os, signal, sqlite3, sys
from tapsplit.cli.main import main

root, left, connect = sys.argv[1], int(sys.argv[2]), sqlite3.connect

def step():
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

def on_statement(sql):
    if sql.startswith(("CREATE", "INSERT", "UPDATE", "COMMIT", "PRAGMA user_version =")):
        step()

def traced(*arguments, **options):
    connection = connect(*arguments, **options)
    # With no cache, pages reach the file before the commit, so a kill leaves a journal to play back.
    connection.executescript("PRAGMA cache_size = 1; PRAGMA cache_spill = 1")
    connection.set_trace_callback(on_statement)
    return connection

def on_event(event, arguments):
    if event in ("os.rename", "os.remove") and str(arguments[0]).startswith(root):
        step()

sqlite3.connect = traced
sys.addaudithook(on_event)
sys.argv[1:] = ["pause", "feed", "--data", root]
main()
"""


def frozen_store(root):
    root.mkdir()
    (root / "store.json").write_text('{"format": 1}')
    with closing(sqlite3.connect(root / "definitions.sqlite")) as connection:
        connection.executescript((FROZEN / "definitions.sql").read_text())
    return root


def state(folder):
    """The folder's format, the file's format, whether it has the new table, and the experiment's status."""
    status = DefinitionRepository(folder.definitions).current().by_key("experiments")["feed"].status
    with closing(sqlite3.connect(folder.definitions)) as connection:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        (tables,) = connection.execute("SELECT count(*) FROM sqlite_master WHERE name = 'origin'").fetchone()
    return folder.settings().format, max(version, 1), bool(tables), status


def test_a_kill_at_any_step_leaves_one_format_or_the_other(tmp_path):
    original = frozen_store(tmp_path / "original")
    history = DefinitionRepository(original / "definitions.sqlite").revisions()
    states, journals = set(), 0
    for step in range(40):
        folder = DataFolder.open(shutil.copytree(original, tmp_path / str(step)))
        done = subprocess.run([sys.executable, "-c", KILLED_PAUSE, folder.root, str(step)])
        journals += Path(f"{folder.definitions}-journal").exists()
        assert verify_definitions(folder) == []
        states.add(state(folder))
        store = DefinitionRepository(folder.definitions)
        Admin(store, "tester-1").set_status("feed", "paused")
        assert (state(folder), store.revisions()[1:]) == ((2, 2, True, "paused"), history)
        if done.returncode != -signal.SIGKILL:
            break
    assert (done.returncode, journals > 0) == (0, True)
    # Earlier releases are shut out first. The migration is committed together with the change.
    assert states == {(1, 1, False, "running"), (2, 1, False, "running"), (2, 2, True, "paused")}
