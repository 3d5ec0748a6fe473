"""Prints docs/cli.md from the commands' own help: `make docs` saves it."""

from collections.abc import Iterator
from typing import Any

import typer

from tapsplit.cli.main import app

INTRODUCTION = """\
# Command line

This page is made from `--help` by `make docs`.

`--data DIR` names the store, before or after the command. It defaults to `$TAPSPLIT_DATA`, then
`tapsplit-data`. `--json` prints JSON, and `--html FILE` also saves a result as one page. Commands that read
a table take the [options that settle an ambiguous file](input-files.md#when-a-file-is-ambiguous). These
shared options are not repeated below. A mistake prints a message on standard error, with a non-zero exit.
"""
SHARED = {"--data", "--json", "--html", "--encoding", "--decimal", "--date-order", "--sheet", "--help"}


def sections(command: Any, parent: Any) -> Iterator[str]:
    context = typer.Context(command, parent=parent, info_name=command.name)
    if children := getattr(command, "commands", None):
        for child in children.values():
            yield from sections(child, context)
        return
    yield f"## {context.command_path.removeprefix('tapsplit ')}\n\n{command.help}\n"
    records = [each.get_help_record(context) for each in command.params if not SHARED & set(each.opts)]
    rows = [(name.replace("|", r"\|"), text.replace("|", r"\|")) for name, text in filter(None, records)]
    if rows:
        lines = (f"| `{name}` | {' '.join(text.split())} |" for name, text in rows)
        yield "\n".join(["| option | meaning |", "| --- | --- |", *lines, ""])


def reference() -> str:
    return "\n".join([INTRODUCTION, *sections(typer.main.get_command(app), None)])


if __name__ == "__main__":
    print(reference(), end="")
