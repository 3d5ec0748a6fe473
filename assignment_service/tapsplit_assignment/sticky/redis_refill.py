"""Keeps a server's sticky records and those in Redis in step: erasures, losses and what either lacks."""

import logging
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from tapsplit_assignment.sticky.file import Record, ScopeState, StickyFile, new_writer
from tapsplit_assignment.sticky.redis_messages import ScopeReply, ScopeRequest
from tapsplit_assignment.sticky.redis_records import StickyRedis
from tapsplit_assignment.sticky.scopes import StickyScope
from tapsplit_protocol.disk import locked

# A refill is over in moments, and would otherwise never be seen in `status`.
_SHOW_LOSS_SECONDS = 60
# Between two steps of a long job, erasures and losses in every scope are looked for again.
_RECHECK_SECONDS = 0.2

log = logging.getLogger(__name__)


class StickyRefill:
    def __init__(self, file: StickyFile, shared: StickyRedis, root: Path) -> None:
        self._file, self._shared, self._lock_file = file, shared, root / "sticky-refill.lock"
        self.refilled, self._refilled_at = 0, -math.inf
        self._scopes: Mapping[str, StickyScope] = {}
        self._checked_at, self._turn = 0.0, 0

    @property
    def problems(self) -> dict[str, str]:
        if time.monotonic() - self._refilled_at > _SHOW_LOSS_SECONDS:
            return {}
        return {
            "sticky_records_lost_by_redis": "Redis has lost sticky records, and this server has put back "
            "those it holds. Turn on `appendonly`, and set `maxmemory-policy` to `noeviction`."
        }

    def run(self, scopes: Mapping[str, StickyScope], *, keeps_all: bool) -> None:
        """A server that `keeps_all` also copies the records that only other servers have seen."""
        self._scopes = scopes
        replies = self._check()
        with ExitStack() as held:
            try:
                held.enter_context(locked(self._lock_file, wait=False))
            except BlockingIOError:
                return  # Another worker is doing it.
            for scope, reply in replies.items():
                if reply.is_behind:
                    self._refill(scope)
                else:
                    self._share_new(scope)
            if keeps_all:
                self._copy_page(replies)

    def _check(self) -> dict[str, ScopeReply]:
        """While Redis is behind in a scope, this also keeps other servers waiting for the refill."""
        states, self._checked_at = self._file.states(self._scopes), time.monotonic()
        replies = self._shared.send({scope: self._request(scope, states[scope]) for scope in states})
        for scope, reply in replies.items():
            if reply.erasures_differ:
                self._shared.exchange_erasures(scope, self._file)
        return replies

    def _refill(self, scope: str) -> None:
        """It counts under a new name, so Redis stays behind the old one until every record is back."""
        if not self._send(scope, self._file.states([scope])[scope], []).is_behind:
            return
        state, last, added = self._file.states([scope])[scope]._replace(writer=new_writer(), version=0), -1, 0
        try:
            while records := self._file.records(scope, after=last):
                reply = self._send(scope, state, records)
                if reply.is_behind or reply.erasures_differ:
                    return
                state, last, added = (
                    state._replace(version=reply.version),
                    records[-1][1],
                    added + reply.added,
                )
                if reply.added:
                    self.refilled, self._refilled_at = self.refilled + reply.added, time.monotonic()
            self._file.set_writer(scope, state)
        finally:
            if added:
                experiment = self._scopes[scope].experiment
                log.warning("Redis had lost %d sticky records of %s, which were put back.", added, experiment)

    def _share_new(self, scope: str) -> None:
        while records := self._file.unshared(scope):
            state = self._file.states([scope])[scope]
            reply = self._send(scope, state, records)
            if reply.is_behind or reply.erasures_differ:
                return
            self._file.save([], {scope: state}, {scope: reply.version})
            self._file.mark_shared(scope, records)

    def _send(self, scope: str, state: ScopeState, records: list[Record]) -> ScopeReply:
        if time.monotonic() - self._checked_at > _RECHECK_SECONDS:
            self._check()
        request = self._request(scope, state)
        request.offers = [(str(unit), variant, True) for _, unit, variant in records]
        request.is_refill = bool(records)
        reply = self._shared.send({scope: request})[scope]
        standing = ((unit, reply.variants.get(unit, mine), mine) for _, unit, mine in records)
        if differing := [(scope, unit, theirs) for unit, theirs, mine in standing if theirs != mine]:
            self._file.save(differing, {scope: state}, {}, replace=True)
            log.error(
                "%d units of %s got another variant from another server while this one was cut off from "
                "Redis. They keep that one from now on.",
                len(differing),
                self._scopes[scope].experiment,
            )
        return reply

    def _copy_page(self, replies: Mapping[str, ScopeReply]) -> None:
        """One page in each run, and from each scope in turn, so that it takes little from fetches."""
        states = self._file.states(replies)
        waiting = [
            scope
            for scope, state in states.items()
            if state.scan_cursor != "0" or state.scanned_size != replies[scope].size
        ]
        if not waiting:
            return
        self._turn += 1
        state = states[scope := waiting[self._turn % len(waiting)]]
        request = self._request(scope, state)
        request.cursor = state.scan_cursor
        reply = self._shared.send({scope: request})[scope]
        if not reply.erasures_differ:
            records = [(scope, unit, variant) for unit, variant in reply.variants.items()]
            self._file.save(records, {scope: state}, {scope: reply.version})
            size = reply.size if state.scan_cursor == "0" else state.scanned_size
            self._file.set_scan(scope, reply.cursor, size)

    def _request(self, scope: str, state: ScopeState) -> ScopeRequest:
        return ScopeRequest.of(state, self._scopes[scope].is_reweighted, [])
