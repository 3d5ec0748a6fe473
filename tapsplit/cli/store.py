"""Commands that look after the store: `verify`, `backup` and `settings`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tapsplit.cli.options import Data, Json
from tapsplit.cli.output import print_outcome, progress_bar

if TYPE_CHECKING:
    from tapsplit.api.verifying import Verification
    from tapsplit_pipeline.warehouse.integrity.repair import Repairs
    from tapsplit_protocol.folder import DataFolder
    from tapsplit_protocol.losses import Loss

commands = typer.Typer()


@commands.command()
def verify(
    repair: Annotated[
        bool, Option("--repair", help="Rebuild what can be derived, and set damaged files aside.")
    ] = False,
    accept_losses: Annotated[
        bool, Option("--accept-losses", help="Let reports give verdicts without the rows that are lost.")
    ] = False,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Check every file of the store. It fails while any is damaged."""
    from tapsplit.api import verifying
    from tapsplit_protocol.folder import DataFolder

    folder = DataFolder.open(data)
    with progress_bar() as progress:
        found = verifying.verify(
            folder, repair=repair, accept=accept_losses, on_progress=lambda *done: progress("Checking", *done)
        )
    print_outcome(found, list(_verification_lines(folder, found)), as_json)
    if found.problems:
        raise typer.Exit(1)


def _verification_lines(folder: "DataFolder", found: "Verification") -> Iterator[str]:
    from rich.filesize import decimal

    if found.repairs:
        yield from _repair_lines(folder, found.repairs)
    yield from found.problems
    for loss in found.losses:
        yield from _loss_lines(loss)
    if found.losses and all(loss.is_accepted for loss in found.losses):
        yield "These losses were accepted. Reports on those days fail a check, and still give a verdict."
    elif found.losses:
        yield "Reports on those days fail a check, and give no verdict."
        if not found.problems:
            yield (
                f"To bring the rows back, import them again, or copy a backup's Parquet files into "
                f"{folder.parquet} and repair again. To go on without them, add --accept-losses."
            )
        if any(not loss.table for loss in found.losses):
            yield "Rows that were never stored cannot be counted. Once they are back, accept the loss."
    if not found.problems:
        yield f"No file is damaged. Checked {found.files:,} files ({decimal(found.bytes)})."
    elif not found.repairs:
        yield "Put back any file that you have a copy of, or run `tapsplit verify --repair`."


def _repair_lines(folder: "DataFolder", repairs: "Repairs") -> Iterator[str]:
    if repairs.rebuilt:
        yield f"Rebuilt: {', '.join(repairs.rebuilt)}."
    if repairs.set_aside:
        yield f"Moved to {folder.set_aside}: {', '.join(repairs.set_aside)}."
    if repairs.recovered:
        counts = ", ".join(f"{rows:,} in {table}" for table, rows in repairs.recovered.items())
        yield f"Rows taken back from other files: {counts}."
    if repairs.replays_kafka:
        yield "Consumers will read all that Kafka still holds again, which may bring lost rows back."


def _loss_lines(loss: "Loss") -> Iterator[str]:
    from tapsplit_protocol.losses import describe_days

    if loss.rows_by_day:
        yield f"Missing from {loss.table}: {loss.rows:,} rows, on these days (UTC)."
        yield from (f"  {day}  {rows:,}" for day, rows in loss.rows_by_day.items())
    else:
        yield f"Missing rows on {describe_days(loss.days)} (UTC). {loss.message}"


@commands.command()
def backup(
    target: Annotated[Path, Argument(metavar="FOLDER", help="A new or empty folder.")],
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Copy the store, even while it runs, and verify the copy. The copy is itself a store."""
    from tapsplit.api.verifying import back_up
    from tapsplit_pipeline.warehouse.statistics import statistics
    from tapsplit_protocol.folder import DataFolder

    with progress_bar() as progress:
        copy = back_up(DataFolder.open(data), target, on_progress=lambda *done: progress("Copying", *done))
    rows = statistics(copy).rows
    lines = [
        f"Copied {sum(rows.values()):,} rows to {copy.root}, and verified the copy. "
        "To restore, use that folder as --data."
    ]
    print_outcome({"folder": str(copy.root), "rows": rows}, lines, as_json)


@commands.command()
def settings(
    time_zone: Annotated[
        str | None, Option(metavar="ZONE", help="The zone that days are counted in, such as Europe/Berlin.")
    ] = None,
    retention_days: Annotated[
        str | None, Option(metavar="DAYS|off", help="Delete rows that are older than this.")
    ] = None,
    erasure_log: Annotated[
        str | None,
        Option(metavar="FILE|off", help="Also record erasures in this file. Keep it apart from backups."),
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Go ahead although retention deletes rows now.")] = False,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Show or change the store's time zone, retention and erasure log."""
    from tapsplit.api.privacy.log_settings import choose_erasure_log
    from tapsplit.api.settings import change_settings
    from tapsplit_pipeline.erasure_log import LogPaths
    from tapsplit_protocol.folder import DataFolder

    folder = DataFolder.open(data, create=(time_zone, retention_days, erasure_log) != (None, None, None))
    _, notes = change_settings(folder, time_zone, retention_days, confirmed=yes)
    if erasure_log is not None:
        choose_erasure_log(folder, erasure_log)
    now = folder.settings()
    kept = f"{now.retention_days} days" if now.retention_days else "off"
    lines = [
        f"Time zone: {now.time_zone}",
        f"Retention: {kept}",
        f"Erasure log: {LogPaths(folder).written()[0]}",
    ]
    print_outcome(now, [*lines, *notes], as_json)
