"""The child process that runs one queue's jobs. It exits when it has been idle, or when its parent does."""

import logging.config
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import cast

from tapsplit.api.warehouse import up_to_date
from tapsplit.jobs.handlers import JobContext, handle
from tapsplit.jobs.store import JobProgress, JobResult, JobStore, QueuedJob, QueueName
from tapsplit.server.monitoring.logs import log_config
from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_pipeline.warehouse.statistics import data_version
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder

_IDLE_SECONDS = 120
_POLL_SECONDS = 0.05
# A job that no page has requested for this long is dropped.
_EXPIRY_SECONDS: dict[QueueName, float] = {"lookup": 30, "analysis": 120, "batch": 900}
# Phones come first when the cores are busy.
_NICENESS: dict[QueueName, int] = {"lookup": 2, "analysis": 5, "batch": 10}
_MAX_ATTEMPTS = 2

log = logging.getLogger("tapsplit.jobs")


def serve(store: JobStore, queue: QueueName, lock: int) -> None:
    busy_at = time.monotonic()
    # Once the lock's file is gone, another runner may have taken over.
    while time.monotonic() - busy_at < _IDLE_SECONDS and os.fstat(lock).st_nlink:
        if queued := store.next_job(queue, _EXPIRY_SECONDS[queue]):
            with suppress(FileNotFoundError):
                run_job(store, queue, queued)
            busy_at = time.monotonic()
        else:
            time.sleep(_POLL_SECONDS)


def run_job(store: JobStore, queue: QueueName, queued: QueuedJob) -> None:
    folder, key, began = store.folder, queued.job.key, time.monotonic()
    # A progress file means that an earlier runner died during this job.
    attempt = earlier.attempt + 1 if (earlier := store.progress(queue, key)) else 1
    # Catching up changes the data's version, so it comes before the version is read.
    up_to_date(folder.root)
    revision = DefinitionRepository(folder.definitions).revision()
    result = JobResult(data_version=data_version(folder), revision=revision, made_at=queued.now)

    def progress(stage: str, done: int, total: int) -> None:
        store.save_progress(queue, key, JobProgress(stage, done, total, attempt))

    with store.saving(key, result) as parts:
        progress("Starting", 0, 0)
        try:
            if attempt > _MAX_ATTEMPTS:
                result.error = "This was cut short twice, perhaps for lack of memory. Try the command line."
            else:
                handle(JobContext(folder, queued.now, progress, key, result, parts), queued.job)
        except TapsplitError as error:
            result.error, result.is_user_error = str(error), True
        except Exception:
            log.exception("A job of kind %r failed.", queued.job.kind)
            result.error = "This failed, and the server's log says where. It will be tried again shortly."
        result.seconds = time.monotonic() - began
    store.finish(queue, key)
    store.prune()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    root, name, descriptor = sys.argv[1:]
    logging.config.dictConfig(log_config())
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.nice(_NICENESS[cast(QueueName, name)])
    threading.Thread(target=_end_with_parent, daemon=True).start()
    serve(JobStore(DataFolder.open(root)), cast(QueueName, name), int(descriptor))
