"""The process that answers one lane's questions. It stays warm for a while, and never outlives its worker."""

import logging.config
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import cast

from tapsplit.api.warehouse import up_to_date
from tapsplit.console.background.shelf import Answer, Asked, Lane, Shelf, Step
from tapsplit.console.background.topics import Job, work
from tapsplit.server.monitoring.logs import log_config
from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_pipeline.warehouse.statistics import data_version
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder

_IDLE_SECONDS = 120
_POLL_SECONDS = 0.05
# A question that no page has asked for in this long is dropped.
_PATIENCE_SECONDS: dict[Lane, float] = {"lookup": 30, "analysis": 120, "survey": 900}
# Phones come first when the cores are busy.
_NICENESS: dict[Lane, int] = {"lookup": 2, "analysis": 5, "survey": 10}
_MAX_ATTEMPTS = 2

log = logging.getLogger("tapsplit.console")


def serve(shelf: Shelf, lane: Lane, lock: int) -> None:
    busy_at = time.monotonic()
    # Once the lock's file is gone, another child may have taken over.
    while time.monotonic() - busy_at < _IDLE_SECONDS and os.fstat(lock).st_nlink:
        if asked := shelf.waiting(lane, _PATIENCE_SECONDS[lane]):
            with suppress(FileNotFoundError):
                settle(shelf, lane, asked)
            busy_at = time.monotonic()
        else:
            time.sleep(_POLL_SECONDS)


def settle(shelf: Shelf, lane: Lane, asked: Asked) -> None:
    folder, key, began = shelf.folder, asked.question.key, time.monotonic()
    # A step on file was left by a child that died on this question.
    attempt = earlier.attempt + 1 if (earlier := shelf.step(lane, key)) else 1
    # Catching up changes the data's version, so it comes before the version is read.
    up_to_date(folder.root)
    revision = DefinitionRepository(folder.definitions).revision()
    answer = Answer(data_version=data_version(folder), revision=revision, made_at=asked.now)

    def progress(doing: str, done: int, total: int) -> None:
        shelf.note_step(lane, key, Step(doing, done, total, attempt))

    with shelf.answering(key, answer) as parts:
        progress("Starting", 0, 0)
        try:
            if attempt > _MAX_ATTEMPTS:
                answer.error = "This was cut short twice, perhaps for lack of memory. Try the command line."
            else:
                work(Job(folder, asked.now, progress, key, answer, parts), asked.question)
        except TapsplitError as error:
            answer.error, answer.is_mistake = str(error), True
        except Exception:
            log.exception("The console's %s failed.", asked.question.topic)
            answer.error = "This failed, and the server's log says where. It will be tried again shortly."
        answer.seconds = time.monotonic() - began
    shelf.finish(lane, key)
    shelf.prune()


def _end_with_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    root, name, descriptor = sys.argv[1:]
    logging.config.dictConfig(log_config())
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.nice(_NICENESS[cast(Lane, name)])
    threading.Thread(target=_end_with_worker, daemon=True).start()
    serve(Shelf(DataFolder.open(root)), cast(Lane, name), int(descriptor))
