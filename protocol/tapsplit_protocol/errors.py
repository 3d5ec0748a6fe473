"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_NAMES_LISTED = 40


class TapsplitError(Exception):
    """A mistake in the user's input or set-up. The message names the cause and the remedy."""


class UnknownName(TapsplitError):
    """A name that does not exist. The message lists the ones that do."""

    def __init__(self, kind: str, name: str, known: Iterable[str], where: str = "") -> None:
        self.kind, self.name, self.known, self.where = kind, name, list(known), where
        super().__init__(kind, name, self.known, where)

    def __str__(self) -> str:
        message = f"There is no {self.kind} {self.name!r}{f' in {self.where}' if self.where else ''}."
        if not self.known:
            return f"{message} None exist yet."
        if close := get_close_matches(self.name, self.known, n=1):
            message += f" Did you mean {close[0]!r}?"
        listed = ", ".join(self.known[:_MAX_NAMES_LISTED])
        unlisted = len(self.known) - _MAX_NAMES_LISTED
        return f"{message} These exist: {listed}{f' and {unlisted} more' if unlisted > 0 else ''}."
