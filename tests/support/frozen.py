"""A whole store of format 1, put together from the frozen fixtures."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from tapsplit_protocol.folder import DataFolder

TESTS = Path(__file__).parents[1]


def frozen_store(path):
    folder = DataFolder(shutil.copytree(TESTS / "pipeline" / "format-1", path))
    with closing(sqlite3.connect(folder.definitions)) as definitions:
        definitions.executescript((TESTS / "assignment" / "format-1" / "definitions.sql").read_text())
    return folder
