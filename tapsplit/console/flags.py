"""An analysis names its options as flags. A page names the fields that stand for them."""

import re

from flask import request

_PLAN = {"lift": "Lift to detect, %", "trigger": "Event that marks reaching the change"}
# The label of each flag's field, by the page's endpoint.
LABELS = {
    "console.editing.estimate": _PLAN,
    "console.planner.index": {
        **_PLAN,
        "metric": "Metric",
        "audience": "Audience",
        "rate": "Conversion rate, %",
        "mean": "Mean",
        "sd": "Standard deviation",
        "daily-units": "New users a day",
        "trigger-rate": "Reach the change, %",
        "days": "Days",
        "variants": "Variants, with control",
        "traffic": "Traffic, %",
        "fixed": "Fixed horizon",
    },
    "console.experiments.results": {"metric": "Metrics", "since": "From", "until": "To"},
    "console.experiments.compliance": {
        "received-event": "Taken up when this event is sent",
        "received-version": "Or on reaching this app version",
        "covariate": "Adjust for",
        "variant": "Variant",
    },
    "console.releases.index": {
        "metric": "Metrics",
        "rollout": "Staged rollout, %",
        "placebo": "Placebo releases",
        "days": "Days from launch",
    },
}
# What a message quotes is the user's own text, and is matched only to be skipped.
_FLAG = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`)|(?<!\S)--([a-z][a-z-]*)""")


def as_fields(message: str) -> str:
    labels = LABELS.get(request.endpoint or "", {})
    worded = _FLAG.sub(lambda found: f"“{labels[found[1]]}”" if found[1] in labels else found[0], message)
    if any(_FLAG.findall(worded)):
        return f"{worded} Options that start with -- are for the command line."
    return worded
