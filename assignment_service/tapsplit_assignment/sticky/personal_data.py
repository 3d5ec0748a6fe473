"""Erases and lists the sticky variants of a person's units, whether or not a server is running."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_assignment.serving.snapshot import stored_snapshot
from tapsplit_assignment.sticky.database import STICKY_FILE
from tapsplit_assignment.sticky.file import StickyFile
from tapsplit_assignment.sticky.lookup import unit_key
from tapsplit_assignment.sticky.scopes import StickyScope, scopes_of
from tapsplit_protocol.folder import DataFolder


def forget_units(folder: DataFolder, units: Iterable[tuple[str, int]]) -> None:
    """Erases the sticky variants of these units, each a kind of id and a `unit_key`.

    The erasure is kept for as long as the experiment's records are. This folder's server passes it to
    Redis, and every other server takes it from there.
    """
    by_kind: dict[str, set[int]] = defaultdict(set)
    for kind, unit in units:
        by_kind[kind].add(unit)
    scopes = _stored_scopes(folder)
    if not (scopes or (folder.root / STICKY_FILE).exists()):
        return
    folder.upgrade()
    with closing(StickyFile(folder.root)) as file:
        for name, scope in scopes.items():
            file.erase(name, sorted(by_kind.get(scope.kind, ())))
        # No server uses these any longer, and their kind of id is not known.
        for name in file.scopes() - scopes.keys():
            file.delete(name, list(set().union(*by_kind.values())))
        file.checkpoint()


def stored_variants(folder: DataFolder, kind: str, unit_id: str) -> list[dict[str, Any]]:
    """The experiment, run and variant of each sticky record that this folder holds for the unit."""
    if not (folder.root / STICKY_FILE).exists():
        return []
    scopes = {name: scope for name, scope in _stored_scopes(folder).items() if scope.kind == kind}
    with closing(StickyFile(folder.root)) as file:
        found = file.recall([(name, unit_key(unit_id)) for name in scopes])
    return [
        {"experiment": scopes[name].experiment, "run": scopes[name].run, "variant": variant}
        for (name, _), variant in sorted(found.items())
    ]


def _stored_scopes(folder: DataFolder) -> dict[str, StickyScope]:
    return scopes_of(stored_snapshot(DefinitionRepository(folder.definitions)))
