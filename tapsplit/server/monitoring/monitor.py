"""One worker's counts and readiness, which it shares with the other workers about once a second."""

import os
import threading
import time

from tapsplit.server.monitoring.counts import ROUTES, RouteCounter
from tapsplit.server.monitoring.roster import NOTE_SECONDS, Readiness, Roster, ServerNote, WorkerNote
from tapsplit_assignment.service import AssignmentService
from tapsplit_protocol.records import EventSink


class Monitor:
    def __init__(self, assignments: AssignmentService, sink: EventSink, roster: Roster | None) -> None:
        self.routes = {route: RouteCounter() for route in ROUTES}
        self._assignments, self._sink, self._roster = assignments, sink, roster
        self._accepted = self._rejected = 0
        self._can_share = True
        self._sharing, self._stop = threading.Lock(), threading.Event()

    def start(self) -> None:
        if self._roster:
            self.share()
            threading.Thread(target=self._share_often, name="monitor", daemon=True).start()

    def close(self) -> None:
        self._stop.set()
        self.share()

    def count_events(self, accepted: int, rejected: int) -> None:
        self._accepted += accepted
        self._rejected += rejected

    def readiness(self) -> Readiness:
        """Says what is wrong without naming hosts or folders, since anyone may ask."""
        # A sink need not report on itself, and only Kafka's has a fault that leaves the disk working.
        can_write, kafka_down = getattr(self._sink, "healthy", True), getattr(self._sink, "fault", None)
        assignments = self._assignments
        problems = {
            "This replica has not yet had a revision from Redis.": not assignments.ready,
            "The event log cannot be written to disk.": not can_write,
            "The store's disk is full or failing, so metrics are out of date.": not self._can_share,
            "Kafka is not taking events. They are refused, and fetch records wait on disk.": kafka_down,
            "Redis cannot be reached. The last revision is still served.": assignments.redis_connected
            is False,
        }
        return Readiness(
            ready=assignments.ready and can_write,
            takes_events=can_write and not kafka_down,
            revision=assignments.revision,
            problems=[problem for problem, holds in problems.items() if holds]
            + [f"{task} keeps failing. The server's log says why." for task in assignments.failing],
        )

    def share(self) -> None:
        if self._roster:
            with self._sharing:
                self._can_share = self._roster.write(self._note())

    def server(self) -> ServerNote | None:
        return self._roster.server() if self._roster else None

    def workers(self) -> list[WorkerNote]:
        """Our own note too is read back from its file, so that no later scrape can see a lower count."""
        self.share()
        return self._roster.workers() if self._roster else [self._note()]

    def _note(self) -> WorkerNote:
        return WorkerNote(
            pid=os.getpid(),
            written_at=time.time(),
            readiness=self.readiness(),
            is_replica=self._assignments.is_replica,
            redis_connected=self._assignments.redis_connected,
            routes={route: counter.counts() for route, counter in self.routes.items()},
            events_accepted=self._accepted,
            events_rejected=self._rejected,
            fetches_dropped=getattr(self._sink, "dropped", 0),
        )

    def _share_often(self) -> None:
        while not self._stop.wait(NOTE_SECONDS):
            self.share()
