"""Serves a cached result as CSV, JSON or one page."""

import re
from collections.abc import Sequence

import msgspec
from flask import Blueprint, Response, abort

from tapsplit.console.context import console
from tapsplit_analysis.render.spreadsheet import as_csv
from tapsplit_analysis.results import Result, Row

_KEY = re.compile("[0-9a-f]{32}")
_TYPES = {"html": "text/html", "json": "application/json", "csv": "text/csv", "yaml": "application/yaml"}

pages = Blueprint("downloads", __name__)


@pages.get("/downloads/<key>/<name>.<any(csv, json, html):form>")
def download(key: str, name: str, form: str) -> Response:
    stored = (
        console().jobs.store.part(key, "page.html" if form == "html" else "result.json")
        if _KEY.fullmatch(key)
        else None
    )
    if stored is None:
        abort(404, "This result is no longer cached. Open its page again, and download it from there.")
    if form == "csv":
        return csv_file(name, msgspec.json.decode(stored, type=Result).rows(name))
    return _attachment(stored, "result", form)


def csv_file(name: str, rows: Sequence[Row]) -> Response:
    # Excel needs the byte-order mark to read UTF-8.
    return _attachment(as_csv(rows).encode("utf-8-sig"), name, "csv")


def yaml_file(name: str, text: str) -> Response:
    return _attachment(text.encode(), name, "yaml")


def _attachment(body: bytes, name: str, form: str) -> Response:
    response = Response(body, mimetype=_TYPES[form])
    response.headers.set("Content-Disposition", "attachment", filename=f"{name}.{form}")
    return response
