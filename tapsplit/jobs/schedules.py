"""Queues jobs at intervals, once among all the processes that share a store."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from tapsplit.jobs.client import JobClient
from tapsplit.jobs.store import Job, QueueName
from tapsplit_protocol.disk import locked


@dataclass(frozen=True)
class Schedule:
    name: str
    seconds: float
    queue: QueueName
    # It is called in the server's main process, so it must be quick. It returns nothing if there is no work.
    jobs: Callable[[JobClient], Iterable[Job]]


def run_schedules(client: JobClient, schedules: Iterable[Schedule]) -> None:
    """Queues the jobs that are due, and restarts missing runners. Call it every few seconds."""
    # Another process may hold the lock, and the store's health checks already report a full disk.
    for schedule in schedules:
        with suppress(OSError):
            _submit_if_due(client, schedule)
    with suppress(OSError):
        client.resume()


def _submit_if_due(client: JobClient, schedule: Schedule) -> None:
    # The file's modification time is that of the last run. A new schedule therefore waits for one interval.
    path = client.store.folder.root / "run" / f"{schedule.name}.schedule"
    with locked(path, wait=False):
        now = client.clock()
        # A clock that was set back must not stop the schedule.
        if abs(now - path.stat().st_mtime) < schedule.seconds:
            return
        try:
            for job in schedule.jobs(client):
                client.submit(schedule.queue, job)
        finally:
            # The next interval counts from now, so the runs missed during downtime are not made up.
            os.utime(path, (now, now))
