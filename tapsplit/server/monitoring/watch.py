"""The background threads that keep a process's state file current and log problems."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING

from tapsplit.server.monitoring.health import HealthChecker
from tapsplit.server.monitoring.problems import ProblemLog
from tapsplit.server.monitoring.worker_registry import (
    STATE_SECONDS,
    ConsumerState,
    KafkaState,
    WorkerRegistry,
)
from tapsplit_protocol.folder import DataFolder

if TYPE_CHECKING:
    from tapsplit.server.monitoring.kafka_checks import KafkaChecks
    from tapsplit_pipeline.consumer import Consumer

_KAFKA_SECONDS = 2.0

log = logging.getLogger(__name__)


@contextmanager
def repeating(name: str, task: Callable[[], None], seconds: float = STATE_SECONDS) -> Iterator[None]:
    """Runs a task now and then until the block ends, which does not wait for one that hangs on Kafka."""
    stop = threading.Event()

    def repeat() -> None:
        failure = None
        while not stop.is_set():
            try:
                task()
                failure = None
            except Exception as error:
                if type(error) is not failure and not stop.is_set():
                    log.exception("%s failed, and will be tried again.", name)
                failure = type(error)
            stop.wait(seconds)

    threading.Thread(target=repeat, name=name, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def watching_kafka(check: Callable[[], None]) -> AbstractContextManager[None]:
    return repeating("Checking Kafka", check, _KAFKA_SECONDS)


@contextmanager
def reporting(
    folder: DataFolder, consumer: "Consumer", *, checks: "KafkaChecks | None", logs_problems: bool
) -> Iterator[None]:
    """Shows a consumer to `status` and to the servers on its store."""
    started_at, health, problem_log = time.time(), HealthChecker(folder), ProblemLog()
    kafka_state: KafkaState | None = None
    registry: WorkerRegistry | None = None

    def check_kafka() -> None:
        nonlocal kafka_state
        assert checks
        kafka_state = checks.run(is_consumed=True)

    def share() -> None:
        nonlocal registry
        # Entered here, since on a full disk that fails, and the consumer must start all the same.
        registry = registry or entered.enter_context(WorkerRegistry.enter(folder, "consumer"))
        registry.write(
            ConsumerState(
                pid=os.getpid(),
                started_at=started_at,
                written_at=time.time(),
                stored_at=consumer.stored_at,
                busy_since=consumer.busy_since,
                problems=consumer.problems,
                kafka_state=kafka_state,
            )
        )

    def log_problems() -> None:
        problem_log.update(health.problems(kafka_state) | consumer.problems)

    with ExitStack() as entered, ExitStack() as threads:
        threads.enter_context(repeating("Sharing the consumer's state", share))
        if checks:
            threads.enter_context(watching_kafka(check_kafka))
        if logs_problems:
            threads.enter_context(repeating("Checking the store", log_problems))
        yield
