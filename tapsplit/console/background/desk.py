"""Where a page asks a question. It gets the last answer at once, while a child works on a fresh one."""

import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from tapsplit.console.background.shelf import Answer, Lane, Question, Shelf, Step
from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_pipeline.warehouse.statistics import data_version
from tapsplit_protocol.disk import try_lock

# On a live store the data changes every second. An answer rests at least this long before it is made again,
_REST_SECONDS: dict[Lane, float] = {"lookup": 3, "analysis": 30, "survey": 900}
# and this many times as long as it took.
_REST_FACTOR = 10
# Windows close and data goes stale with time alone.
_LIFE_SECONDS = 3600


@dataclass(frozen=True)
class Reply:
    key: str
    answer: Answer | None
    # Set while a fresh answer is being made.
    step: Step | None
    shelf: Shelf

    @property
    def data(self) -> Any:
        return self.answer and self.answer.data

    def html(self, section: str) -> Markup:
        """Markup that the views wrote, with users' text escaped."""
        return Markup((self.shelf.part(self.key, f"{section}.html") or b"").decode())


@dataclass(frozen=True)
class Stamp:
    data_version: str
    revision: int


class Desk:
    def __init__(self, shelf: Shelf, repository: DefinitionRepository, clock: Callable[[], float]) -> None:
        self.shelf, self._repository, self._clock = shelf, repository, clock
        self._children: set[subprocess.Popen[bytes]] = set()

    def stamp(self) -> Stamp:
        return Stamp(data_version(self.shelf.folder), self._repository.revision())

    def ask(self, lane: Lane, question: Question, stamp: Stamp | None = None) -> Reply:
        key, step = question.key, None
        answer = self.shelf.answer(key)
        if answer is None or self._is_due(lane, answer, stamp or self.stamp()):
            try:
                self.shelf.ask(lane, question, self._clock())
                self._staff(lane)
            except FileNotFoundError:
                # `forget` may remove the folder at any moment. The page asks again in a second.
                pass
            except OSError as error:
                # The page must still open on a full disk, since it has the button that pauses.
                cause = f"This cannot be worked out now: {error.strerror}. Check the server's disk."
                failed = Answer(data_version="", revision=0, made_at=self._clock(), error=cause)
                return Reply(key, answer or failed, None, self.shelf)
            step = self.shelf.step(lane, key) or Step("Waiting to start")
        return Reply(key, answer, step, self.shelf)

    def close(self) -> None:
        for child in list(self._children):
            child.kill()
            child.wait()

    def _is_due(self, lane: Lane, answer: Answer, stamp: Stamp) -> bool:
        age = abs(self._clock() - answer.made_at)
        if answer.revision != stamp.revision and lane != "survey":
            return True
        if age < max(_REST_SECONDS[lane], _REST_FACTOR * answer.seconds):
            return False
        failed = answer.error is not None and not answer.is_mistake
        return failed or age > _LIFE_SECONDS or Stamp(answer.data_version, answer.revision) != stamp

    def _staff(self, lane: Lane) -> None:
        """Starts the lane's child unless some worker has. The child inherits the lock for life."""
        with self.shelf.lock_file(lane).open("ab") as lock:
            if try_lock(lock):
                module, folder = "tapsplit.console.background.child", str(self.shelf.folder.root)
                child = subprocess.Popen(
                    [sys.executable, "-P", "-m", module, folder, lane, str(lock.fileno())],
                    stdin=subprocess.PIPE,
                    pass_fds=[lock.fileno()],
                )
                self._children.add(child)
                threading.Thread(target=self._reap, args=[child], daemon=True).start()

    def _reap(self, child: subprocess.Popen[bytes]) -> None:
        with child:
            child.wait()
        self._children.discard(child)
