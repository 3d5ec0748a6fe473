"""The sample-size planner."""

from flask import Blueprint, render_template, request

from tapsplit.console.context import given_number, request_job, store, whole_number
from tapsplit_protocol.errors import TapsplitError

_NAMES = ("experiment", "metric", "audience", "trigger")
_FIGURES = ("rate", "mean", "sd", "daily_units", "lift", "trigger_rate", "traffic")
_COUNTS = ("days", "variants")

pages = Blueprint("planner", __name__)


@pages.get("/planner")
def index() -> str:
    job, error_message = None, None
    try:
        options: dict[str, object] = {name: request.args.get(name, "").strip() or None for name in _NAMES}
        options |= {name: given_number(name) for name in _FIGURES}
        options |= {name: whole_number(request.args.get(name), None) for name in _COUNTS}
        if any(value is not None for value in options.values()):
            _require_fields(options)
            job = request_job("analysis", "plan", **options, fixed="fixed" in request.args or None)
    except TapsplitError as error:
        error_message = str(error)
    return render_template(
        "planner.html",
        job=job,
        error_message=error_message,
        definitions=store().current(),
        seen=request_job("lookup", "seen"),
    )


def _require_fields(options: dict[str, object]) -> None:
    """The planner would answer an unfinished form with a guide to its command."""
    filled = {name for name, value in options.items() if value is not None}
    if filled & {"metric", "experiment"}:
        return
    if not filled & {"rate", "mean", "sd"}:
        raise TapsplitError(
            "Choose a metric or an experiment. Or give a conversion rate, or a mean and standard deviation."
        )
    if not filled & {"lift", "days"}:
        raise TapsplitError("Give the lift to detect, the days that you have, or both.")
