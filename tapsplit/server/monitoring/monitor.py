"""One worker's counts and readiness, which it shares with the other workers about once a second."""

import os
import threading
import time

from msgspec import structs

from tapsplit.server.monitoring.counts import ROUTES, RouteCounter
from tapsplit.server.monitoring.health import HealthChecker, server_problems
from tapsplit.server.monitoring.problems import ProblemLog, Problems
from tapsplit.server.monitoring.worker_registry import (
    STATE_SECONDS,
    Readiness,
    ServerState,
    WorkerRegistry,
    WorkerState,
)
from tapsplit_assignment.service import AssignmentService
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import EventSink


class Monitor:
    def __init__(
        self,
        folder: DataFolder,
        assignments: AssignmentService,
        sink: EventSink,
        registry: WorkerRegistry | None,
    ) -> None:
        self._health, self._log = HealthChecker(folder), ProblemLog()
        self.routes = {route: RouteCounter() for route in ROUTES}
        self._assignments, self._sink, self._registry = assignments, sink, registry
        self._accepted = self._rejected = 0
        self._can_share = True
        self._sharing, self._stop = threading.Lock(), threading.Event()

    def start(self) -> None:
        self.share()
        threading.Thread(target=self._share_often, name="monitor", daemon=True).start()

    def close(self) -> None:
        self._stop.set()
        self.share()

    def count_events(self, accepted: int, rejected: int) -> None:
        self._accepted += accepted
        self._rejected += rejected

    def readiness(self) -> Readiness:
        """Only this server's own faults make it unready. One that replicas share would take them all out."""
        own = self._own_readiness()
        problems = self._health.problems() | self._server_problems() | own.named_problems
        return structs.replace(own, problems=list(problems.values()), named_problems=problems)

    def own_problems(self) -> Problems:
        return self._own_readiness().named_problems

    def share(self) -> None:
        if self._registry:
            with self._sharing:
                self._can_share = self._registry.write(self._own_state())

    def server(self) -> ServerState | None:
        return self._registry.server() if self._registry else None

    def workers(self) -> list[WorkerState]:
        """Our own state too is read back from its file, so that no later scrape can see a lower count."""
        self.share()
        return self._registry.workers() if self._registry else [self._own_state()]

    def _server_problems(self) -> Problems:
        """Our own state on disk may be a second old, so a new one takes its place."""
        others = (
            [state for state in self._registry.workers() if state.pid != os.getpid()]
            if self._registry
            else []
        )
        return server_problems(self.server(), [*others, self._own_state()])

    def _own_readiness(self) -> Readiness:
        # A sink need not report on itself, and only Kafka's has a fault that leaves the disk working.
        can_write, kafka_down = getattr(self._sink, "healthy", True), getattr(self._sink, "fault", None)
        problems = dict(self._assignments.problems)
        if not can_write:
            problems["log_unwritable"] = "The event log cannot be written to disk."
            # Once the log works again, the warehouse records the loss.
            if dropped := getattr(self._sink, "dropped", 0):
                problems["fetch_records_dropped"] = f"{dropped:,} fetch records have been dropped."
        if kafka_down:
            problems["kafka_refusing"] = (
                "Kafka is not taking events. They are refused, and fetch records wait on disk."
            )
        if not self._can_share:
            problems["metrics_stale"] = "The store's disk is full or failing, so metrics are out of date."
        return Readiness(
            ready=self._assignments.ready and can_write,
            takes_events=can_write and not kafka_down,
            revision=self._assignments.revision,
            problems=list(problems.values()),
            named_problems=problems,
        )

    def _own_state(self) -> WorkerState:
        return WorkerState(
            pid=os.getpid(),
            written_at=time.time(),
            readiness=self._own_readiness(),
            is_replica=self._assignments.is_replica,
            redis_connected=self._assignments.redis_connected,
            routes={route: counter.counts() for route, counter in self.routes.items()},
            events_accepted=self._accepted,
            events_rejected=self._rejected,
            fetches_dropped=getattr(self._sink, "dropped", 0),
            sticky_records_refilled=self._assignments.sticky_records_refilled,
        )

    def _share_often(self) -> None:
        while not self._stop.wait(STATE_SECONDS):
            self.share()
            # Under `tapsplit serve`, the main process logs for all workers.
            if not self._registry:
                self._log.update(self.readiness().named_problems)
