import logging
from collections import OrderedDict
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import pytest

from tapsplit_sdk import Reason
from tests.support.sdk import client_of


class Theme(StrEnum):
    LIGHT = "light"
    DARK = "dark"


@dataclass
class Layout:
    columns: int = 1


def client_with(server, value):
    server.serve({"e": {"variant": "b", "parameters": {"p": value}}})
    return client_of(server)


@pytest.mark.parametrize(
    ("served", "default", "expected"),
    [
        ("dark", Theme.LIGHT, Theme.DARK),
        ({"columns": 3}, Layout(), Layout(3)),
        ([1, 2], (), (1, 2)),
        ({"a": 1}, OrderedDict(), {"a": 1}),
        ([1], None, [1]),
        (False, None, False),
        (3, 0.5, 3.0),
        (2**63, 0, 2**63),
    ],
)
def test_a_value_takes_the_type_of_its_default(server, served, default, expected):
    session = client_with(server, served).session()
    for _ in range(2):
        value = session.get("p", default)
        assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("served", "default"),
    [("sepia", Theme.LIGHT), ({"columns": "3"}, Layout()), (True, 0.5), (1, "x"), ({}, []), (1, Path())],
)
def test_a_mismatch_gives_the_default_one_warning_and_no_exposure(server, caplog, served, default):
    client = client_with(server, served)
    session = client.session()
    assert session.get("p", default) is default
    assert session.details("p", default).reason is Reason.WRONG_TYPE
    client.flush()
    assert server.exposures == []
    assert [diagnostic.code for diagnostic in client.diagnostics] == ["wrong_type"]
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert "'p' in 'e'" in caplog.text


def test_a_read_of_the_right_type_after_a_wrong_one_is_exposed(server):
    client = client_with(server, 1)
    session = client.session()
    assert session.get("p", False) is False
    assert session.get("p", 0) == 1
    assert session.get("p", False) is False
    client.flush()
    assert len(server.exposures) == 1


@pytest.mark.parametrize("default", [{}, None])
def test_changing_a_returned_value_changes_no_later_read(server, default):
    client = client_with(server, {"tabs": ["home"]})
    session = client.session()
    for read in (session.get, session.get, session.peek, client.session().get):
        value = read("p", default)
        assert value == {"tabs": ["home"]}
        value["tabs"].append("spoiled")


def test_text_from_the_server_cannot_steer_the_terminal(server, caplog):
    server.answer_next("/v1/assignments", 400, b'{"detail": "\\u001b[2J"}')
    client_of(server).session()
    assert "\\x1b[2J" in caplog.records[0].getMessage()


def test_diagnostics_stay_bounded(server):
    client = client_of(server)
    session = client.session()
    for number in range(300):
        session.track(f"event-{number}", float("nan"))
    assert len(client.diagnostics) == 100
    assert "event-299" in client.diagnostics[-1].message
