from scripts.cli_reference import reference
from tests.support.needs import ROOT


def test_the_reference_matches_the_commands():
    assert (ROOT / "docs/cli.md").read_text() == reference(), "Run `make docs`."
