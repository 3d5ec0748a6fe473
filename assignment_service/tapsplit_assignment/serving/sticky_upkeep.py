"""Keeps a server's sticky assignments, and those in Redis, in step with its snapshot."""

from itertools import takewhile
from typing import TYPE_CHECKING

from tapsplit_assignment.serving.snapshot import Snapshot
from tapsplit_assignment.sticky import StickyAssignments

if TYPE_CHECKING:
    from tapsplit_assignment.serving.relay import Relay


class StickyUpkeep:
    def __init__(self, sticky: StickyAssignments, relay: "Relay | None") -> None:
        self._sticky, self._relay = sticky, relay
        # Only scopes that were once in use here are dropped: an unknown one may be a newer revision's.
        self._seen: set[str] = set()

    def run(self, snapshot: Snapshot) -> None:
        """Each step is done again after a failure."""
        scopes = set(snapshot.sticky_scopes.values())
        self._seen |= scopes
        for scope in self._seen - scopes:
            self._sticky.drop(scope)
            if self._relay:
                self._relay.drop(scope)
            self._seen.remove(scope)
        if scopes:
            self._erase(snapshot, scopes)
            self._refill(scopes)

    def _erase(self, snapshot: Snapshot, scopes: set[str]) -> None:
        tasks = (
            (f"erased {snapshot.store_id} {number}", unit) for number, unit in reversed(snapshot.erasures)
        )
        if waiting := dict(takewhile(lambda task: not self._sticky.is_done(task[0]), tasks)):
            units = list(waiting.values())
            for scope in scopes:
                if self._relay:
                    self._relay.forget(scope, units)
                self._sticky.forget(scope, units)
            self._sticky.mark_done(next(iter(waiting)))

    def _refill(self, scopes: set[str]) -> None:
        if self._relay and not self._sticky.is_done(task := f"copied to {self._relay.generation()}"):
            for scope in scopes:
                for records in self._sticky.records(scope):
                    self._relay.refill(scope, records)
            self._sticky.mark_done(task)
