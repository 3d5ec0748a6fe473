"""Commands for a person's requests about their data."""

from typing import Annotated

import typer
from typer import Argument, Option

from tapsplit.cli.options import Data, Json, name_value_pairs
from tapsplit.cli.output import print_outcome, progress_bar

commands = typer.Typer()

_MOST_IDS_SHOWN = 10


@commands.command()
def forget(
    user_id: Annotated[str | None, Argument(help="Short for --id user_id=USER_ID.")] = None,
    ids: Annotated[
        list[str] | None,
        Option("--id", metavar="NAME=VALUE", help="An id of the person, as in device_id=d9."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the rows, and erase nothing.")] = False,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Erase one person from all stored data, for good."""
    from tapsplit.api import forgetting
    from tapsplit_protocol.folder import DataFolder

    named = name_value_pairs("--id", [*(ids or ()), *([f"user_id={user_id}"] if user_id else ())])
    with progress_bar() as progress:
        done = forgetting.forget(
            DataFolder.open(data),
            named,
            dry_run=dry_run,
            on_progress=lambda *done: progress("Erasing", *done),
        )
    counts = ", ".join(f"{rows:,} in {table}" for table, rows in done.rows.items() if rows)
    lines = [
        f"{'Would erase' if dry_run else 'Erased'} rows: {counts}."
        if counts
        else "No stored row has that id."
    ]
    if done.linked:
        lines.append(
            f"Ids seen with it, whose anonymous rows go too: {_some([f'{n}={v}' for n, v in done.linked])}."
        )
    if done.other_users:
        lines.append(f"These users were seen with it, and keep their other rows: {_some(done.other_users)}.")
    if done.still_named_in:
        lines.append(
            f"These definitions name the id, in a rule or an override: {_some(done.still_named_in)}."
        )
    print_outcome(done, lines, as_json)


def _some(items: list[str]) -> str:
    unlisted = len(items) - _MOST_IDS_SHOWN
    return ", ".join(items[:_MOST_IDS_SHOWN]) + (f" and {unlisted:,} more" if unlisted > 0 else "")
