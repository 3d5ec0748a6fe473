"""Sticky records that a worker has served and could not write to its file, until it can."""

import logging
import secrets
import threading
from collections.abc import Mapping, Sequence
from itertools import islice

from tapsplit_assignment.sticky.file import AHEAD_OF_REDIS, CHUNK, Record, ScopeState, StickyFile

_MAX_RECORDS = 200_000

log = logging.getLogger(__name__)


class UnsavedRecords:
    def __init__(self, file: StickyFile) -> None:
        self._file, self._worker, self._lock = file, secrets.token_hex(8), threading.Lock()
        self.variants: dict[tuple[str, int], str] = {}
        # Each scope's state before its first record here, so that a later erasure is applied to them too.
        self._states: dict[str, ScopeState] = {}
        self._overflowed: set[str] = set()

    def add(self, records: Sequence[Record], states: Mapping[str, ScopeState]) -> None:
        with self._lock:
            is_full = len(self.variants) >= _MAX_RECORDS
            for scope in {scope for scope, _, _ in records}:
                if scope not in self._states:
                    self._states[scope] = states[scope]
                    self._mark(scope, self._worker)
                if is_full and scope not in self._overflowed:
                    self._overflowed.add(scope)
                    self._mark(scope, "lost")
            for scope, unit, variant in () if is_full else records:
                self.variants.setdefault((scope, unit), variant)

    def missing_elsewhere(self) -> set[str]:
        """The scopes with records that are neither in the file nor here."""
        return self._file.markers.with_unsaved_records(apart_from=self._worker) | self._overflowed

    def save(self, *, unshared: bool) -> None:
        """Raises `StickyUnavailable`."""
        while self._states:
            with self._lock:
                records = [(*key, variant) for key, variant in islice(self.variants.items(), CHUNK)]
                states = self._states.copy()
            if unshared:
                self._file.save(records, states, {}, unshared=records)
            else:
                self._file.save(records, states, dict.fromkeys(states, AHEAD_OF_REDIS))
            with self._lock:
                for scope, unit, _ in records:
                    del self.variants[scope, unit]
                while self._states and not self.variants:
                    self._file.markers.remove(self._states.popitem()[0], self._worker)

    def _mark(self, scope: str, name: str) -> None:
        try:
            self._file.markers.add(scope, name)
        except OSError as error:
            log.error("Other workers cannot be told that sticky records are unsaved: %s", error)
