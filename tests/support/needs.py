"""What some tests need from outside the project, and the skip that says what is missing."""

import json
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PUBLIC_DATA = ROOT.parent / "shared" / "data"


def public_file(name):
    if not (PUBLIC_DATA / name).exists():
        pytest.skip(f"the public data file {name} is not in ../shared/data")
    return PUBLIC_DATA / name


def expected(name):
    """The known answers for one public data file."""
    return json.loads(public_file("expected.json").read_text())[name]


def program(name):
    if (path := shutil.which(name)) is None:
        pytest.skip(f"{name} is not installed")
    return path
