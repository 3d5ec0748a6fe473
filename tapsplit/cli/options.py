"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from tapsplit_protocol.errors import TapsplitError

Data = Annotated[
    Path | None,
    Option("--data", metavar="DIR", help="The store. Default: $TAPSPLIT_DATA, or tapsplit-data."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Html = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Also write the result as one self-contained page.")
]

# These settle what a file leaves ambiguous.
Encoding = Annotated[str | None, Option(help="The file's encoding, if not UTF-8, such as cp1252 or utf-16.")]
DecimalMark = Annotated[Literal[".", ","] | None, Option("--decimal", help="The file's decimal mark.")]
DateOrder = Annotated[Literal["dmy", "mdy"] | None, Option(help="How to read a date like 03/04/2026.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook to read.")]


def name_value_pairs(option: str, given: Iterable[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in given or ():
        name, equals, value = item.partition("=")
        if not (name and equals):
            raise TapsplitError(f"{option} takes NAME=VALUE, but got {item!r}.")
        if pairs.setdefault(name, value) != value:
            raise TapsplitError(f"{option} gives {name!r} two values. Keep one.")
    return pairs
