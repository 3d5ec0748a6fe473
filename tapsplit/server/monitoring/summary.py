"""A store's status, as text for a terminal."""

import time
from collections.abc import Iterator
from datetime import timedelta

from rich.filesize import decimal

from tapsplit.server.monitoring.health import describe_loss
from tapsplit.server.monitoring.status import ServerStatus, Status
from tapsplit_pipeline.warehouse.statistics import Statistics
from tapsplit_protocol.text import printable

_Lines = Iterator[tuple[str, str]]


def summary(status: Status) -> str:
    return "\n".join(f"{name:<10} {printable(text)}" for name, text in _lines(status))


def _lines(status: Status) -> _Lines:
    yield "Store", f"{status.store}, revision {'unknown' if status.revision is None else status.revision}"
    if not status.servers:
        yield "Server", "none is running on this store"
    for server in status.servers:
        yield from _server_lines(server)
    for consumer in status.consumers:
        if consumer.pid not in (server.consumer_pid for server in status.servers):
            yield "Consumer", f"pid {consumer.pid}, up {_since(consumer.started_at)}"
    yield "Lag", _lag(status)
    if status.warehouse:
        yield from _warehouse_lines(status.warehouse)
    for problem in status.problems.values():
        yield "Problem", problem


def _warehouse_lines(stored: Statistics) -> _Lines:
    rows = [f"{table} {stored.rows[table]:,}" for table in ("fetches", "exposures", "events")]
    # All other rows of `assignments` are derived from fetches and exposures.
    if imported := stored.rows["assignments"]:
        rows.append(f"imported assignments {imported:,}")
    yield "Stored", f"{', '.join(rows)} ({decimal(stored.bytes)})"
    if stored.last_received_at is not None:
        yield "Newest", f"arrived {_since(stored.last_received_at)} ago"
    rejects = stored.rows["rejects"]
    yield "Rejects", f'{rejects:,}: see `tapsplit sql "FROM rejects"`' if rejects else "none"
    if dropped := sum(stored.sdk_dropped.values()):
        yield "Dropped", f"{dropped:,} events were given up by SDKs"
    for loss in stored.losses:
        yield "Lost", describe_loss(loss)


def _server_lines(server: ServerStatus) -> _Lines:
    facts = [
        server.url,
        "ready" if server.ready else "NOT READY",
        *([f"replica at revision {server.revision}"] if server.is_replica else []),
        f"pid {server.pid}",
        f"workers {server.workers}",
        f"up {_since(server.started_at)}",
    ]
    yield "Server", ", ".join(facts)
    consumer = f"pid {server.consumer_pid}" if server.consumer_pid else "none in this server"
    yield (
        "Consumer",
        consumer + (f", restarts {server.consumer_restarts}" if server.consumer_restarts else ""),
    )
    for route in ("assignments", "events", "ofrep"):
        if answers := server.requests[route]:
            yield (
                "Requests",
                f"{route}: " + ", ".join(f"{count:,} × {code}" for code, count in answers.items()),
            )


def _lag(status: Status) -> str:
    waiting = []
    if status.kafka_lag:
        waiting.append(f"{status.kafka_lag:,} messages in Kafka")
    elif status.kafka_lag is None and status.uses_kafka:
        is_watched = status.servers or status.consumers or "kafka_unreachable" in status.problems
        waiting.append("unknown in Kafka" + ("" if is_watched else " (give --kafka to check it)"))
    if status.backlog_bytes:
        waiting.append(f"{decimal(status.backlog_bytes)} in the file log")
    if status.spooled_bytes:
        waiting.append(f"{decimal(status.spooled_bytes)} of fetch records waiting for Kafka")
    return ", ".join(waiting) or "none"


def _since(moment: float) -> timedelta:
    return timedelta(seconds=max(0, round(time.time() - moment)))
