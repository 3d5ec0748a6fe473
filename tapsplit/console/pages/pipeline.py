"""Volume, lag and rejects."""

from flask import Blueprint, render_template

from tapsplit.console.context import ask, console

pages = Blueprint("pipeline", __name__)


@pages.get("/pipeline")
def index() -> str:
    return render_template("pipeline.html", status=console().services.status(), reply=ask("lookup", "volume"))
