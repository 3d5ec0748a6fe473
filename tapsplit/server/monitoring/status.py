"""The state of a store, and of the servers that run on it."""

from contextlib import closing
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from tapsplit.server.monitoring.health import (
    HealthChecker,
    consumers_of,
    is_replica,
    latest_kafka_state,
    readable_revision,
    server_problems,
)
from tapsplit.server.monitoring.problems import Problems
from tapsplit.server.monitoring.worker_registry import (
    ConsumerState,
    KafkaState,
    ServerState,
    WorkerRegistry,
    WorkerState,
    route_totals,
)
from tapsplit_pipeline.log.file_source import backlog_bytes
from tapsplit_pipeline.warehouse.statistics import Statistics, statistics
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder

if TYPE_CHECKING:
    from tapsplit_pipeline.log.kafka.settings import KafkaSettings


class ServerStatus(ServerState, kw_only=True):
    workers: int
    ready: bool
    is_replica: bool
    revision: int | None
    # By route and HTTP status, since the server started.
    requests: dict[str, dict[int, int]]
    problems: list[str]


class Status(Struct, kw_only=True):
    store: str
    # None if the definitions cannot be read.
    revision: int | None
    servers: list[ServerStatus]
    consumers: list[ConsumerState]
    uses_kafka: bool
    # Messages that the store has yet to read. None without Kafka, or while it is down.
    kafka_lag: int | None
    backlog_bytes: int
    spooled_bytes: int
    # None if the manifest cannot be read.
    warehouse: Statistics | None
    # Those of the store, and of everything that runs on it.
    problems: Problems


def store_status(
    folder: DataFolder, kafka: "KafkaSettings | None" = None, also: Problems | None = None
) -> Status:
    """Without `kafka`, its state is what a running server or consumer last saw. Nothing is written."""
    registries, consumers = WorkerRegistry.running(folder), consumers_of(folder)
    kafka_state = _check_kafka(folder, kafka) if kafka else latest_kafka_state(folder)
    problems, servers = HealthChecker(folder).problems(kafka_state), []
    for registry in registries:
        if server := registry.server():
            workers = registry.workers()
            problems |= (own := server_problems(server, workers))
            servers.append(_server_status(server, workers, own))
    warehouse = readable_statistics(folder)
    return Status(
        store=str(folder.root),
        revision=readable_revision(folder),
        servers=servers,
        consumers=consumers,
        uses_kafka=bool(
            kafka_state or any(server.kafka for server in servers) or (warehouse and warehouse.reads_kafka)
        ),
        kafka_lag=kafka_state.lag if kafka_state else None,
        backlog_bytes=backlog_bytes(folder.log),
        spooled_bytes=backlog_bytes(folder.spool),
        warehouse=warehouse,
        problems=problems | (also or {}),
    )


def readable_statistics(folder: DataFolder) -> Statistics | None:
    """`HealthChecker` says why there are none."""
    try:
        return statistics(folder)
    except (TapsplitError, OSError):
        return None


def _check_kafka(folder: DataFolder, kafka: "KafkaSettings") -> KafkaState:
    from tapsplit.server.monitoring.kafka_checks import KafkaChecks

    with closing(KafkaChecks(folder, kafka, read_only=True)) as checks:
        return checks.run(is_consumed=not is_replica(folder))


def _server_status(server: ServerState, workers: list[WorkerState], problems: Problems) -> ServerStatus:
    live = [worker for worker in workers if worker.is_fresh]
    return ServerStatus(
        **structs.asdict(server),
        workers=len(live),
        ready=bool(live) and all(worker.readiness.ready for worker in live),
        is_replica=any(worker.is_replica for worker in live),
        revision=min((worker.readiness.revision for worker in live), default=None),
        requests={route: counts.statuses for route, counts in route_totals(workers).items()},
        problems=list(problems.values()),
    )
