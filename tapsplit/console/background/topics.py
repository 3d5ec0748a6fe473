"""What each topic of question runs. Only child processes import this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tapsplit
from tapsplit.api.causal import release_history
from tapsplit.api.experiments import metric_history
from tapsplit.console.background import lookups
from tapsplit.console.background.shelf import Answer, Question
from tapsplit_analysis.render.html import Rendering
from tapsplit_analysis.results import Progress, Result
from tapsplit_protocol.folder import DataFolder


@dataclass(frozen=True)
class Job:
    folder: DataFolder
    now: float
    progress: Progress
    key: str
    answer: Answer
    # The files of the answer's archive.
    parts: dict[str, str]


def work(job: Job, question: Question) -> None:
    store: dict[str, Any] = {"data": job.folder.root, "clock": lambda: job.now}
    watched = {**store, "progress": job.progress}
    arguments = question.arguments
    match question.topic:
        case "verdict":
            job.answer.data = _summary(tapsplit.report(**arguments, **watched, detail=True))
        case "report":
            result = tapsplit.report(**arguments, **watched, detail=True)
            job.answer.data = _summary(result)
            _publish(job, result)
        case "plan":
            result = tapsplit.plan(**arguments, **watched)
            job.answer.data = [check.message for check in result.checks if not check.passed]
            _publish(job, result)
        case "release" | "compliance":
            _publish(job, getattr(tapsplit, question.topic)(**arguments, **watched))
        case "releases":
            job.answer.data = release_history(**store).rows("launches")
        case "metric":
            _publish(job, metric_history(**arguments, **store))
        case "volume":
            _publish(job, _look_up(job, lookups.volume, arguments))
        case "seen" | "reach" | "user":
            job.answer.data = _look_up(job, getattr(lookups, question.topic), arguments)


def _look_up(job: Job, lookup: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    with tapsplit.connect(job.folder.root) as connection:
        return lookup(lookups.Warehouse(connection, job.folder, job.now), **arguments)


def _publish(job: Job, result: Result) -> None:
    rendering = Rendering(result)
    for done, section in enumerate(rendering.sections):
        job.progress("Drawing plots", done, len(rendering.sections))
        job.parts[f"{section.name}.html"] = rendering.fragment(section, f"/downloads/{job.key}/")
    job.parts["page.html"] = rendering.page()
    job.parts["result.json"] = result.to_json()
    job.answer.title = result.title
    job.answer.sections = {section.name: section.title for section in rendering.sections}


def _summary(result: Result) -> dict[str, Any]:
    """What the list of experiments shows."""
    return {
        "units": result.about.get("units", 0),
        "verdicts": result.verdicts,
        "failed": [check.name for check in result.checks if not check.passed],
    }
