"""Every change is shown as a diff before it is made."""

from collections.abc import Callable

from flask import flash, redirect, render_template, request
from flask.typing import ResponseReturnValue

from tapsplit.console.context import console
from tapsplit_assignment.changes import NeedsForce, Outcome

# The review page sends these along with all that it was sent.
_OWN_INPUTS = ("step", "force", "message", "csrf")


def review_then_apply(
    change: Callable[..., Outcome], *, title: str, verb: str, back: str | None, then: str, warning: str = ""
) -> ResponseReturnValue:
    """`change` takes the admin layer's options. With no `back`, going back returns to the form."""
    if request.form.get("step") == "confirm":
        try:
            outcome = change(force="force" in request.form, message=request.form.get("message", "").strip())
        except NeedsForce as refusal:
            outcome = refusal.outcome
        else:
            console().services.assignments.refresh()
            flash(f"Saved as revision {outcome.revision}." if outcome.applied else "Nothing needed changing.")
            return redirect(then, 303)
    else:
        outcome = change(dry_run=True)
    sent = [(name, value) for name, value in request.form.items() if name not in _OWN_INPUTS]
    return render_template(
        "review.html", outcome=outcome, sent=sent, title=title, verb=verb, back=back, warning=warning
    )
