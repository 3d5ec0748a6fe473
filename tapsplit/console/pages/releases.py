"""The releases that the warehouse has seen, and what each one did."""

from operator import itemgetter

from flask import Blueprint, render_template, request

from tapsplit.console.context import given, request_job, store, whole_number
from tapsplit_analysis.render.comparisons import grouped

pages = Blueprint("releases", __name__)


@pages.get("/releases")
def index() -> str:
    version = request.args.get("version", "").strip()
    if not version:
        job = request_job("analysis", "releases")
        launches = sorted(job.data or (), key=lambda launch: launch["launch"], reverse=True)
        return render_template("releases.html", job=job, versions=grouped(launches, itemgetter("version")))
    job = request_job(
        "analysis",
        "release",
        version=version,
        metric=given("metric"),
        placebo=given("placebo"),
        rollout=given("rollout"),
        days=whole_number(request.args.get("days"), None),
    )
    return render_template(
        "release.html", version=version, job=job, metrics=list(store().current().by_key("metrics"))
    )
