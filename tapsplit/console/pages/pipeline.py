"""Volume, lag, rejects and problems."""

from flask import Blueprint, render_template

from tapsplit.console.context import console, request_job
from tapsplit.server.monitoring.health import describe_loss

pages = Blueprint("pipeline", __name__)


@pages.get("/pipeline")
def index() -> str:
    status = console().services.status()
    if status.warehouse is None:
        return render_template("pipeline.html", status=status)
    losses = [describe_loss(loss) for loss in status.warehouse.losses]
    return render_template("pipeline.html", status=status, losses=losses, job=request_job("lookup", "volume"))
