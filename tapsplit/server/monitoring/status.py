"""The state of a store, and of the servers that run on it."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from tapsplit.server.monitoring.roster import Roster, ServerNote, route_totals
from tapsplit_assignment.store import DefinitionStore
from tapsplit_pipeline.log.file_source import backlog_bytes
from tapsplit_pipeline.warehouse.statistics import Statistics, statistics
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import LogUnavailable

if TYPE_CHECKING:
    from tapsplit_pipeline.log.kafka.settings import KafkaSettings


class ServerStatus(ServerNote, kw_only=True):
    workers: int
    ready: bool
    is_replica: bool
    revision: int | None
    # By route and HTTP status, since the server started.
    requests: dict[str, dict[int, int]]
    problems: list[str]


class Status(Struct, kw_only=True):
    store: str
    revision: int
    servers: list[ServerStatus]
    # Messages that the store's consumers have yet to commit. None without Kafka, or while it is down.
    kafka_lag: int | None
    spooled_bytes: int
    warehouse: Statistics


def store_status(folder: DataFolder, kafka: "KafkaSettings | None" = None) -> Status:
    """Without `kafka`, its lag is the one that a running server last saw."""
    servers = [status for roster in Roster.running(folder) if (status := _server_status(roster))]
    seen_lag = next((server.kafka_lag for server in servers if server.kafka_lag is not None), None)
    return Status(
        store=str(folder.root),
        revision=DefinitionStore(folder.definitions).revision(),
        servers=servers,
        kafka_lag=_kafka_lag(folder, kafka) if kafka else seen_lag,
        spooled_bytes=spooled_bytes(folder),
        warehouse=statistics(folder),
    )


def spool_of(folder: DataFolder) -> Path:
    return folder.root / "spool"


def spooled_bytes(folder: DataFolder) -> int:
    return backlog_bytes(spool_of(folder))


def _kafka_lag(folder: DataFolder, kafka: "KafkaSettings") -> int:
    from tapsplit_pipeline.log.kafka.group import consumer_group
    from tapsplit_pipeline.log.kafka.topic import Topic

    try:
        with closing(Topic(kafka)) as topic:
            return topic.lag(consumer_group(folder, kafka))
    except LogUnavailable as error:
        raise TapsplitError(str(error)) from None


def _server_status(roster: Roster) -> ServerStatus | None:
    if (server := roster.server()) is None:
        return None
    workers = roster.workers()
    live = [worker for worker in workers if worker.is_fresh]
    problems = [problem for worker in live for problem in worker.readiness.problems]
    if not live:
        problems.append(
            "No worker has reported lately. The server is starting or stuck, or the disk is full."
        )
    if dropped := sum(worker.fetches_dropped for worker in workers):
        problems.append(f"{dropped:,} fetch records were lost while the event log could not be written.")
    return ServerStatus(
        **structs.asdict(server),
        workers=len(live),
        ready=bool(live) and all(worker.readiness.ready for worker in live),
        is_replica=any(worker.is_replica for worker in live),
        revision=min((worker.readiness.revision for worker in live), default=None),
        requests={route: counts.statuses for route, counts in route_totals(workers).items()},
        problems=list(dict.fromkeys(problems)),
    )
