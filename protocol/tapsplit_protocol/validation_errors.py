"""Validation errors in definitions, each tied to the field that holds it."""

from collections.abc import Iterable

from msgspec import Struct

from tapsplit_protocol.errors import TapsplitError

FieldPath = tuple[str | int, ...]

_MAX_ISSUES_SHOWN = 20
_MAX_QUOTE_LENGTH = 60


class ValidationIssue(Struct, frozen=True):
    path: FieldPath
    message: str
    line: int | None = None
    file: str | None = None

    @property
    def field(self) -> str:
        return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in self.path).removeprefix(".")

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.file, f"line {self.line}" if self.line else None, self.field]))
        return f"{place}: {self.message}" if place else self.message


class FieldError(TapsplitError, ValueError):
    """A mistake at `path`, counted from the value that is being checked."""

    def __init__(self, path: FieldPath, message: str) -> None:
        self.path, self.message = path, message
        super().__init__(path, message)

    def __str__(self) -> str:
        return str(ValidationIssue(self.path, self.message))


class InvalidDefinitions(TapsplitError):
    def __init__(self, issues: Iterable[ValidationIssue]) -> None:
        self.issues = list(issues)
        super().__init__(self.issues)

    def __str__(self) -> str:
        lines = [str(issue) for issue in self.issues[:_MAX_ISSUES_SHOWN]]
        if unlisted := len(self.issues) - len(lines):
            lines.append(f"There are {unlisted} more mistakes.")
        return "\n".join([*lines, "Nothing was changed."])


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, dict | list | tuple):
        return "a mapping" if isinstance(value, dict) else "a list"
    shown = "nothing" if value is None else repr(value)
    return shown if len(shown) <= _MAX_QUOTE_LENGTH else f"{shown[:_MAX_QUOTE_LENGTH]}…"
