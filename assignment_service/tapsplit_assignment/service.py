"""Answers fetches from the newest revision, and logs each."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from mmh3 import mmh3_x64_128_digest

from tapsplit_assignment.evaluation.evaluator import Chosen, Memory
from tapsplit_assignment.explain import Explanation, explain
from tapsplit_assignment.keys import environment_grants
from tapsplit_assignment.serving.access import Access, Caller
from tapsplit_assignment.serving.chores import Chore
from tapsplit_assignment.serving.indexes import IndexOutbox
from tapsplit_assignment.serving.snapshot import Snapshot, stored_snapshot, take_snapshot
from tapsplit_assignment.serving.sticky_upkeep import StickyUpkeep
from tapsplit_assignment.serving.timeline import Live, Timeline
from tapsplit_assignment.sticky import StickyAssignments
from tapsplit_assignment.store import DefinitionStore
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import EventSink, FetchRecord, IndexRecord
from tapsplit_protocol.wire import AssignmentRequest, Id, Scalar

if TYPE_CHECKING:
    from tapsplit_assignment.serving.relay import Relay

_STORE_POLL_SECONDS, _REDIS_POLL_SECONDS, _UPKEEP_SECONDS = 0.05, 0.1, 0.25
_STOP_SECONDS = 3

log = logging.getLogger(__name__)


class AssignmentService:
    _snapshot: Snapshot
    _timeline: Timeline

    def __init__(
        self,
        folder: DataFolder,
        sink: EventSink,
        clock: Callable[[], float] = time.time,
        redis_url: str | None = None,
        client_key: str | None = None,
        admin_token: str | None = None,
    ) -> None:
        self.store, self.sink, self.clock = DefinitionStore(folder.definitions, clock), sink, clock
        self.redis_connected: bool | None = None
        self._environment = environment_grants(client_key, admin_token)
        self._relay: Relay | None = None
        if redis_url:
            # Importing redis takes longer than the rest of a start.
            from tapsplit_assignment.serving import relay

            self._relay = relay.Relay(redis_url)
        self.sticky = StickyAssignments(folder, self._relay)
        upkeep = StickyUpkeep(self.sticky, self._relay)
        self._indexes = IndexOutbox(folder, sink)
        self._lock = threading.RLock()
        self.is_replica = self.store.replica_file.exists()
        self._serve(stored_snapshot(self.store), None)
        self._chores = [
            Chore("Reading the definitions", self._read_store, _STORE_POLL_SECONDS),
            Chore("Compiling ahead", lambda: self._timeline.prepare(clock()), _UPKEEP_SECONDS),
            Chore("Logging the revision's index", self._indexes.send, _UPKEEP_SECONDS),
            Chore("Keeping sticky assignments", lambda: upkeep.run(self._snapshot), _UPKEEP_SECONDS),
        ]
        if self._relay:
            self._chores.append(
                Chore("Sharing definitions through Redis", self._replicate, _REDIS_POLL_SECONDS)
            )
            self._chores[-1].attempt()

    def start(self) -> None:
        for chore in self._chores:
            chore.start()

    def close(self) -> None:
        for chore in self._chores:
            chore.stop(_STOP_SECONDS)
        self.sticky.close()
        if self._relay:
            self._relay.close()

    def refresh(self) -> None:
        """Pick up a change now, instead of within the next moment."""
        self._read_store()
        if self._relay and self.redis_connected:
            self._chores[-1].attempt()

    @property
    def revision(self) -> int:
        return self._snapshot.revision

    @property
    def ready(self) -> bool:
        return self.revision > 0 or self.redis_connected is not False

    @property
    def units(self) -> list[str]:
        """The kinds of id that are in use."""
        return self._timeline.units

    @property
    def failing(self) -> list[str]:
        """The background tasks whose last attempt failed."""
        return [chore.name for chore in self._chores if chore.failure]

    @property
    def problems(self) -> dict[str, str]:
        """What is wrong now, by a fixed name. The sentences name no host or folder, since anyone may ask."""
        found = {f"task:{task}": f"{task} keeps failing. The server's log says why." for task in self.failing}
        if not self.ready:
            found["no_definitions"] = "This replica has not yet had a revision from Redis."
        if self.redis_connected is False:
            found["redis_down"] = "Redis cannot be reached. The last revision is still served."
        return found

    def is_client(self, authorization: str) -> bool:
        return self._access.is_client(authorization)

    def admin_for(self, token: str) -> Caller | None:
        return self._access.admin_for(token)

    def admin_by_fingerprint(self, fingerprint: str) -> Caller | None:
        return self._access.admin_by_fingerprint(fingerprint)

    def fetch(self, request: AssignmentRequest, memory: Memory | None = None) -> tuple[bytes, str]:
        """The reply as JSON, and its ETag."""
        live, chosen = self.assign(request, memory)
        body = live.replies.body(chosen)
        return body, etag(body)

    def assign(self, request: AssignmentRequest, memory: Memory | None = None) -> tuple[Live, Chosen]:
        """Only `memory` may wait on I/O, and if it raises nothing is logged. The default is `sticky`."""
        now = self.clock()
        revision, evaluator, replies = live = self._timeline.at(now)
        ids, attributes = request.ids, request.attributes
        chosen = evaluator.choose(ids, attributes, memory or self.sticky)
        self.sink.note(FetchRecord(now, revision, ids, attributes, replies.outcomes(chosen)))
        return live, chosen

    def explain(self, ids: Mapping[str, Id], attributes: Mapping[str, Scalar]) -> list[Explanation]:
        return explain(self._timeline.at(self.clock()).evaluator, ids, attributes, self.sticky.read_only())

    def _serve(self, snapshot: Snapshot, before: Snapshot | None) -> None:
        self._access = Access([*snapshot.grants, *self._environment], self.clock)
        if not (before and snapshot.differs_only_in_keys(before)):
            timeline = Timeline(snapshot, self.clock())
            self._indexes.add(IndexRecord(snapshot.revision, timeline.index))
            self._timeline = timeline
            if before:
                log.info("Serving revision %d", snapshot.revision)
        self._snapshot = snapshot

    def _read_store(self) -> None:
        if self.is_replica:
            return
        with self._lock:
            with self.store.reading() as store:
                snapshot = None if store.stamp() == self._snapshot.stamp else take_snapshot(store)
            if snapshot and not self.is_replica:
                self._serve(snapshot, self._snapshot)

    def _replicate(self) -> None:
        from redis import RedisError

        from tapsplit_assignment.serving.replication import follow, publish

        assert self._relay
        mine = self._snapshot
        try:
            if mine.revision and not self.is_replica:
                publish(self._relay, self.store, mine)
            elif theirs := follow(self._relay, self.store, mine):
                with self._lock:
                    if self._snapshot is mine:
                        self.is_replica = True
                        self._serve(theirs, self._snapshot)
        except RedisError:
            self.redis_connected = False
            self._relay.rest()
            raise
        self.redis_connected = True


def etag(body: bytes) -> str:
    return f'"{mmh3_x64_128_digest(body).hex()}"'
