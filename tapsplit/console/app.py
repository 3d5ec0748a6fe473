"""Adds the console to the server's Flask app."""

from typing import TYPE_CHECKING

from flask import Blueprint, Flask, Response, render_template, send_file
from flask.typing import ResponseReturnValue
from jinja2 import ChoiceLoader, FileSystemLoader
from werkzeug.exceptions import HTTPException

from tapsplit.console import access, wording
from tapsplit.console.background.desk import Desk
from tapsplit.console.background.shelf import Shelf
from tapsplit.console.context import EXTENSION, Console
from tapsplit.console.pages import (
    changes,
    debug,
    downloads,
    editing,
    experiments,
    keys,
    library,
    pipeline,
    planner,
    releases,
    start,
)
from tapsplit_analysis.views import html
from tapsplit_assignment.changes import Conflict
from tapsplit_protocol.errors import TapsplitError, UnknownName

if TYPE_CHECKING:
    from tapsplit.server.parts import Services

_AREAS = (
    access,
    changes,
    debug,
    downloads,
    editing,
    experiments,
    keys,
    library,
    pipeline,
    planner,
    releases,
    start,
)


def register_console(app: Flask, services: "Services") -> Console:
    desk = Desk(Shelf(services.folder), services.assignments.store, services.clock)
    console = app.extensions[EXTENSION] = Console(services, desk)
    access.configure_sessions(app, services.folder.root)

    blueprint = Blueprint("console", __name__, template_folder="templates", static_folder="static")
    blueprint.before_request(access.guard)
    blueprint.after_request(access.harden)
    blueprint.register_error_handler(HTTPException, _refused)
    blueprint.register_error_handler(TapsplitError, _mistaken)
    blueprint.add_url_rule("/static/result.css", "stylesheet", _stylesheet)
    for area in _AREAS:
        blueprint.register_blueprint(area.pages)
    app.register_blueprint(blueprint)

    environment = app.jinja_env
    environment.loader = ChoiceLoader([app.create_global_jinja_loader(), FileSystemLoader(html.TEMPLATES)])
    environment.globals["csrf_token"] = access.csrf_token
    html.equip(environment)
    wording.equip(environment)
    return console


def _stylesheet() -> Response:
    return send_file(html.STYLESHEET)


def _refused(error: HTTPException) -> ResponseReturnValue:
    return render_template("error.html", title=error.name, message=error.description), error.code or 400


def _mistaken(error: TapsplitError) -> ResponseReturnValue:
    status = 404 if isinstance(error, UnknownName) else 409 if isinstance(error, Conflict) else 400
    title = "Not found" if status == 404 else "That did not work"
    return render_template("error.html", title=title, message=str(error)), status
