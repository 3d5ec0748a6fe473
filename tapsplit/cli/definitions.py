"""Commands that read and write whole files of definitions, and `explain`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tapsplit.cli.control import BaseRevision, DryRun, Force, Message, Url, change, print_json, reach
from tapsplit.cli.options import Data, Json, name_value_pairs

commands = typer.Typer()


@commands.command()
def apply(
    file: Annotated[Path, typer.Argument(help="YAML or JSON definitions. - reads standard input.")],
    url: Url = None,
    dry_run: DryRun = False,
    force: Force = False,
    base_revision: BaseRevision = None,
    message: Message = "",
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Add or update definitions from a file.

    Shows what changes, and refuses a change that would switch enrolled units' variants unless --force is
    given. What the file leaves out is never deleted.
    """
    from tempfile import TemporaryDirectory

    from tapsplit_protocol.folder import DataFolder
    from tapsplit_protocol.limits import MAX_DEFINITION_BYTES

    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
        source = stream.read(MAX_DEFINITION_BYTES + 1)
    options: dict[str, Any] = {
        "dry_run": dry_run,
        "force": force,
        "base_revision": base_revision,
        "message": message,
    }
    with TemporaryDirectory() as scratch:
        if url is None and not DataFolder.at(data).settings_file.exists():
            # Neither a mistake nor a dry run may leave a new store behind.
            rehearsal = reach(Path(scratch), None, create=True).admin
            rehearsal.apply_yaml(source, str(file), dry_run=True)
            data = Path(scratch) if dry_run else data
        with change(data, url, as_json, create=True) as (admin, show):
            show(admin.apply_yaml(source, str(file), **options))


@commands.command()
def export(url: Url = None, data: Data = None, as_json: Json = False) -> None:
    """Print all definitions as YAML that `apply` reads back unchanged."""
    from tapsplit_assignment.export import to_data, to_yaml

    revision, definitions = reach(data, url).store.current_with_revision()
    if as_json:
        print_json(to_data(definitions))
    else:
        sys.stdout.buffer.write(to_yaml(definitions).encode())
    typer.echo(
        f"This is revision {revision}. To edit it safely, apply with --base-revision {revision}.", err=True
    )


@commands.command()
def explain(
    ids: Annotated[
        list[str], typer.Option("--id", metavar="NAME=VALUE", help="An id, as in user_id=u1. Repeats.")
    ],
    attributes: Annotated[
        list[str] | None,
        typer.Option("--attribute", metavar="NAME=VALUE", help="As in platform=ios. Repeats."),
    ] = None,
    url: Url = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Say what a user gets from each experiment, or which rule leaves them out."""
    from tapsplit.cli.control import print_table

    found = reach(data, url).explain(
        name_value_pairs("--id", ids), name_value_pairs("--attribute", attributes)
    )
    if as_json:
        print_json(found)
        return
    import json

    rows = [
        {
            "experiment": one.experiment,
            "variant": one.variant,
            "parameters": json.dumps(one.parameters, ensure_ascii=False) if one.parameters else None,
            "why": one.detail,
        }
        for one in found
    ]
    print_table(rows, "There are no experiments yet. Define one with `tapsplit apply`.")


@commands.command()
def schema() -> None:
    """Print the JSON Schema of a file of definitions, for an editor to complete and check it."""
    from tapsplit_assignment.schema import definitions_schema

    print_json(definitions_schema())
