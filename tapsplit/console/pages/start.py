"""Leads from an empty store to a first exposure."""

from contextlib import suppress

from flask import Blueprint, render_template

from tapsplit.console.context import console, now, store
from tapsplit_assignment.keys import CLIENT_KEY_FILE, CLIENT_KEY_VARIABLE, environment_secrets
from tapsplit_pipeline.warehouse.statistics import statistics
from tapsplit_protocol.experiments import Experiment

pages = Blueprint("start", __name__)


@pages.get("/start")
def guide() -> str:
    experiments = store().current().experiments
    running = [experiment for experiment in experiments if experiment.state(now()) == "running"]
    experiment = next(reversed(running or experiments), None)
    return render_template(
        "start.html",
        experiment=experiment,
        is_running=bool(running),
        parameter=experiment and _first_parameter(experiment),
        client_key=_client_key(),
        rows=statistics(console().services.folder).rows,
    )


def _first_parameter(experiment: Experiment) -> tuple[str, object] | None:
    """Its name, and a value that would do as the app's default."""
    values = (pair for variant in experiment.variants for pair in variant.parameters.items())
    return next(((name, value) for name, value in values if value is not None), None)


def _client_key() -> str | None:
    """Client keys ship inside apps, so whoever may see the console may see one."""
    services, known = console().services, environment_secrets(CLIENT_KEY_VARIABLE)
    with suppress(FileNotFoundError):
        known.append((services.folder.root / CLIENT_KEY_FILE).read_text().strip())
    return next((key for key in known if services.assignments.is_client(f"Bearer {key}")), None)
