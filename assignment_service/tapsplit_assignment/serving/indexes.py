"""Sees that a revision's index reaches the log, since its fetches mean nothing without it.

The index is noted ahead of the first fetch, and waits on disk until the log has made it durable. So a
log that is down never holds up a revision, and a crash meanwhile loses nothing.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from tapsplit_assignment.evaluation.evaluator import Evaluator
from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_protocol.atomic_write import write_durably
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.records import EventSink, IndexRecord

# A log expires old records, and a new consumer may start from any point in it.
_REPEAT_SECONDS = 600

log = logging.getLogger(__name__)


class IndexOutbox:
    def __init__(self, repository: DefinitionRepository, sink: EventSink) -> None:
        self._folder, self._repository, self._sink = repository.path.with_name("unlogged"), repository, sink
        self._current: IndexRecord | None = None
        self._unsent: dict[Path, IndexRecord] = {}
        self._sent_at = time.monotonic()
        # Another worker may have just sent and deleted any of them.
        for path in self._folder.glob("*.index"):
            with suppress(FileNotFoundError):
                self._load(path)

    def add(self, index: IndexRecord) -> None:
        try:
            self._folder.mkdir(exist_ok=True)
            write_durably(self._path(index), msgspec.msgpack.encode(index))
        except OSError as error:
            log.error("The index of revision %d is held in memory alone: %s", index.revision, error)
        self._sink.enqueue(index)
        self._current = self._unsent[self._path(index)] = index

    def send(self) -> None:
        """Raises `LogUnavailable`, and can then be tried again."""
        if self._current and time.monotonic() - self._sent_at > _REPEAT_SECONDS:
            self._unsent[self._path(self._current)] = self._current
        for path, index in self._unsent.copy().items():
            self._sink.commit(index, "")
            del self._unsent[path]
            path.unlink(missing_ok=True)
            self._sent_at = time.monotonic()

    def _path(self, index: IndexRecord) -> Path:
        return self._folder / f"{index.revision}-{index.key}.index"

    def _load(self, path: Path) -> None:
        try:
            index = msgspec.msgpack.decode(path.read_bytes(), type=IndexRecord)
        except FileNotFoundError:
            raise
        except (OSError, ValueError, msgspec.DecodeError):
            index = None
        # The first release named these files by the revision alone.
        if index is None or path.stem not in (self._path(index).stem, str(index.revision)):
            index = self._rebuild(path)
        if index:
            self._unsent[path] = index

    def _rebuild(self, path: Path) -> IndexRecord | None:
        try:
            revision = int(path.stem.partition("-")[0])
            index = IndexRecord(revision, Evaluator(self._repository.at(revision), {}, 0).index())
        except (TapsplitError, ValueError):
            log.error("%s is damaged, and is set aside. Other servers of that revision log it too.", path)
            with suppress(OSError):
                path.replace(path.with_suffix(".damaged"))
            return None
        log.warning("%s is damaged, and was rebuilt from the definitions.", path)
        return index
