"""Prints results and progress."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

    from tapsplit_analysis.results import Progress, Result, Row

_PIPED_RESULT_WIDTH = 110
# Wide enough that each piped row stays on one line, for grep.
_PIPED_ROWS_WIDTH = 100_000


def show(result: "Result", *, as_json: bool = False, html: Path | None = None, full: bool = False) -> None:
    """Print a result, and then save it as a page, so that a bad path does not cost the analysis."""
    if as_json:
        _standard_output(encoding="utf-8")
        print(result.to_json())
    else:
        from tapsplit_analysis.render.terminal import print_result

        print_result(_console(_PIPED_RESULT_WIDTH), result, full=full)
    if html is not None:
        from tapsplit_analysis.render.html import page
        from tapsplit_protocol.text import printable

        html.write_text(page(result), encoding="utf-8")
        print(f"Wrote {printable(str(html))}", file=sys.stderr)


def print_outcome(outcome: object, lines: list[str], as_json: bool) -> None:
    import msgspec

    from tapsplit_protocol.text import printable

    print(msgspec.json.encode(outcome).decode() if as_json else "\n".join(map(printable, lines)))


def print_rows(rows: "list[Row]", title: str = "", percent: tuple[str, ...] = ()) -> None:
    from tapsplit_analysis.render.outline import grid
    from tapsplit_analysis.render.terminal import print_grid

    if rows:
        print_grid(_console(_PIPED_ROWS_WIDTH), grid(rows, title=title, percent=percent))


@contextmanager
def progress_bar() -> Iterator["Progress"]:
    """A bar on standard error, if that is a terminal. It is wiped when the work ends."""
    if not sys.stderr.isatty():
        yield lambda doing, done, total: None
        return

    from rich import progress
    from rich.console import Console

    from tapsplit_protocol.text import printable

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda doing, done, total: bar.update(
            task, description=printable(doing), completed=done, total=total or None
        )


def _console(piped_width: int) -> "Console":
    import shutil

    from rich.console import Console

    _standard_output()
    return Console(width=shutil.get_terminal_size((piped_width, 0)).columns)


def _standard_output(encoding: str | None = None) -> None:
    """A name that the terminal's encoding lacks is spelled out, and does not end the command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
