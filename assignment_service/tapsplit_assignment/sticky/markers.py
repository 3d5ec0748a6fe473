"""Empty files beside sticky.sqlite, which show that records are missing from it. They need no disk space.

One for each scope shows that sticky.sqlite has known the scope. A worker adds one of its own for as long as
it holds records that it could not save, so that one which is killed leaves it behind.
"""

from pathlib import Path
from urllib.parse import quote, unquote

_KNOWN = "known"


class StickyMarkers:
    def __init__(self, root: Path) -> None:
        self._folder = root / "sticky-scopes"

    def scopes(self) -> set[str]:
        return {unquote(path.name.partition("@")[0]) for path in self._folder.glob("*@*")}

    def is_known(self, scope: str) -> bool:
        return self._path(scope, _KNOWN).exists()

    def with_unsaved_records(self, apart_from: str) -> set[str]:
        names = (path.name.partition("@") for path in self._folder.glob("*@*"))
        return {unquote(scope) for scope, _, worker in names if worker not in (_KNOWN, apart_from)}

    def add(self, scope: str, worker: str = _KNOWN) -> None:
        """Raises `OSError`."""
        if not (path := self._path(scope, worker)).exists():
            self._folder.mkdir(mode=0o700, exist_ok=True)
            path.touch()

    def remove(self, scope: str, worker: str = "*") -> None:
        for path in self._folder.glob(self._path(scope, worker).name):
            path.unlink(missing_ok=True)

    def _path(self, scope: str, worker: str) -> Path:
        return self._folder / f"{quote(scope, safe='')}@{worker}"
