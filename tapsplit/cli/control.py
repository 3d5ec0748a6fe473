"""What the commands that change definitions share: options, the store or server to use, and printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tapsplit_protocol.text import printable

if TYPE_CHECKING:
    from tapsplit.api.control import LocalControl
    from tapsplit.api.remote import RemoteControl
    from tapsplit_assignment.changes import Change, Outcome

Url = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="Use this server, with $TAPSPLIT_ADMIN_TOKEN, not a folder."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]
Force = Annotated[
    bool,
    typer.Option(
        "--force",
        "--yes",
        help="Go ahead although a pause would be lifted, units would switch variant or results would end.",
    ),
]
BaseRevision = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Refuse to overwrite anything that changed after this revision."),
]
Message = Annotated[str, typer.Option("--message", "-m", help="Why. It is kept with the revision.")]

_MAX_FIELDS_SHOWN = 40


def reach(data: Path | None, url: str | None, *, create: bool = False) -> "LocalControl | RemoteControl":
    # An empty URL, as from an unset variable, must not send a change to a local store instead.
    if url is not None:
        from tapsplit.api.remote import RemoteControl

        return RemoteControl(url)
    from tapsplit.api.control import LocalControl

    return LocalControl(data, create=create)


@contextmanager
def change(
    data: Path | None, url: str | None, as_json: bool, *, create: bool = False
) -> Iterator[tuple[Any, Callable[["Outcome"], None]]]:
    """Gives the admin layer and a way to show its outcome. A change that needs force is shown too."""
    from tapsplit_assignment.changes import NeedsForce

    def show(outcome: "Outcome", *, refused: bool = False) -> None:
        if as_json:
            print_json(outcome)
        else:
            print_lines([*_outcome_lines(outcome), *([] if refused else [_conclusion(outcome)])])

    control = reach(data, url, create=create)
    try:
        yield control.admin, show
    except NeedsForce as refusal:
        show(refusal.outcome, refused=True)
        raise
    control.finish()


def change_lines(change: "Change") -> Iterator[str]:
    yield str(change)
    if change.action == "changed":
        yield from (f"    {field}" for field in change.fields[:_MAX_FIELDS_SHOWN])
        if len(change.fields) > _MAX_FIELDS_SHOWN:
            yield f"    and {len(change.fields) - _MAX_FIELDS_SHOWN} more"


def _outcome_lines(outcome: "Outcome") -> Iterator[str]:
    for change in outcome.changes:
        yield from change_lines(change)
    for impact in outcome.impacts:
        yield from (f"{impact.experiment}: {note}" for note in impact.notes)
    yield from outcome.notes


def _conclusion(outcome: "Outcome") -> str:
    if outcome.applied:
        return f"Saved as revision {outcome.revision}."
    if not outcome.changes:
        return f"No changes. The store is at revision {outcome.revision}."
    return "This was a dry run, so nothing was changed." + " It would need --force." * outcome.needs_force


def print_lines(lines: list[str]) -> None:
    typer.echo("\n".join(map(printable, lines)))


def print_json(value: object) -> None:
    import json

    import msgspec

    # ASCII alone, so that no character in it can act on a terminal.
    typer.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(rows: list[dict[str, Any]], if_empty: str) -> None:
    from tapsplit.cli.output import print_rows

    if rows:
        print_rows(rows)
    else:
        typer.echo(if_empty)
