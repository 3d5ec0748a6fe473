"""Puts a fetch's reply and its log entry together from pieces that were encoded beforehand."""

from typing import Any

import msgspec
import numpy as np

from tapsplit_assignment.evaluation.evaluator import Chosen, Evaluator, Placement
from tapsplit_protocol.records import FIRST_VARIANT_CODE, NOT_ENROLLED
from tapsplit_protocol.wire import Assignment, AssignmentReply

_LOGGED_WAYS = ("assigned", "sticky")
_ASSIGNMENTS = b'"assignments":{'


class Replies:
    def __init__(self, evaluator: Evaluator, revision: int) -> None:
        self._evaluator = evaluator
        empty = msgspec.json.encode(AssignmentReply(revision, {}, evaluator.killed))
        before, _, self._tail = empty.partition(_ASSIGNMENTS)
        self._head = before + _ASSIGNMENTS
        pieces = {
            p: self._piece(p, evaluator.parameters[p.entry][p.variant]) for p in set(evaluator.placements)
        }
        self._pieces = np.array([pieces[placement] for placement in evaluator.placements], object)
        self._holdouts = sum(entry.is_holdout for entry in evaluator.entries)
        # Testers and rollouts are served, but nobody is enrolled by them.
        codes = [
            FIRST_VARIANT_CODE + placement.variant if placement.way in _LOGGED_WAYS else ord(NOT_ENROLLED)
            for placement in evaluator.placements
        ]
        self._codes = np.array(codes, np.uint8)
        self._entry_of = evaluator.entry_of
        self._none_enrolled = np.full(len(evaluator.entries), ord(NOT_ENROLLED), np.uint8)

    def body(self, chosen: Chosen) -> bytes:
        pieces = self._pieces[chosen].tolist()
        if self._evaluator.contested:
            self._give_way(pieces, chosen)
        if self._holdouts:
            pieces[: self._holdouts] = filter(None, pieces[: self._holdouts])
        return b"".join((self._head, b",".join(pieces), self._tail))

    def outcomes(self, chosen: Chosen) -> str:
        outcomes = self._none_enrolled.copy()
        outcomes[self._entry_of[chosen]] = self._codes[chosen]
        return outcomes.tobytes().decode()

    def _give_way(self, pieces: list[bytes], chosen: Chosen) -> None:
        evaluator = self._evaluator
        positions = dict(zip(self._entry_of.take(chosen).tolist(), range(len(pieces)), strict=True))
        for entry in evaluator.contested:
            if (position := positions.get(entry)) is not None:
                placement = evaluator.placements[chosen[position]]
                pieces[position] = self._piece(placement, evaluator.parameters_of(placement, positions))

    def _piece(self, placement: Placement, parameters: dict[str, Any]) -> bytes:
        """Empty for a holdout, of which apps learn nothing."""
        found = self._evaluator.entries[placement.entry]
        assignment = Assignment(self._evaluator.variant_key(placement), found.experiment.unit, parameters)
        return b"" if found.is_holdout else msgspec.json.encode({found.key: assignment})[1:-1]
