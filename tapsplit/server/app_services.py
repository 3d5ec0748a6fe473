"""The objects that one app's routes share."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from tapsplit.server.http.sticky_lookups import StickyLookups
from tapsplit.server.monitoring.monitor import Monitor
from tapsplit.server.monitoring.status import Status, store_status
from tapsplit_assignment.service import AssignmentService
from tapsplit_pipeline.collector import Collector
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import EventSink


@dataclass(frozen=True)
class Services:
    folder: DataFolder
    sink: EventSink
    clock: Callable[[], float]
    assignments: AssignmentService
    collector: Collector
    monitor: Monitor
    lookups: StickyLookups
    # What must finish its requests before the rest closes.
    answering: ExitStack = field(default_factory=ExitStack)

    def status(self) -> Status:
        self.monitor.share()
        return store_status(self.folder, also=self.monitor.own_problems())

    def close(self) -> None:
        """Stop the background threads. The sink is its maker's to close."""
        self.lookups.close()
        self.answering.close()
        self.assignments.close()
        self.monitor.close()
