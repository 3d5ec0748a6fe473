"""Sees that a revision's index reaches the log, since its fetches mean nothing without it.

The index is noted ahead of the first fetch, and waits on disk until the log has made it durable. So a
log that is down never holds up a revision, and a crash meanwhile loses nothing.
"""

import logging
import time

import msgspec

from tapsplit_protocol.drafts import write_durably
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import EventSink, IndexRecord

# A log expires old records, and a new consumer may start from any point in it.
_REPEAT_SECONDS = 600

log = logging.getLogger(__name__)


class IndexOutbox:
    def __init__(self, folder: DataFolder, sink: EventSink) -> None:
        self._folder, self._sink = folder.root / "unlogged", sink
        self._current: IndexRecord | None = None
        self._unsent: dict[int, IndexRecord] = {}
        self._sent_at = time.monotonic()
        for path in self._folder.glob("*.index"):
            try:
                self._unsent[int(path.stem)] = msgspec.msgpack.decode(path.read_bytes(), type=IndexRecord)
            except FileNotFoundError:
                continue  # Another worker has just sent it.

    def add(self, index: IndexRecord) -> None:
        try:
            self._folder.mkdir(exist_ok=True)
            write_durably(self._folder / f"{index.revision}.index", msgspec.msgpack.encode(index))
        except OSError as error:
            log.error("The index of revision %d is held in memory alone: %s", index.revision, error)
        self._sink.note(index)
        self._current = self._unsent[index.revision] = index

    def send(self) -> None:
        """Raises `LogUnavailable`, and can then be tried again."""
        if self._current and time.monotonic() - self._sent_at > _REPEAT_SECONDS:
            self._unsent[self._current.revision] = self._current
        for revision, index in self._unsent.copy().items():
            self._sink.commit(index, "")
            del self._unsent[revision]
            (self._folder / f"{revision}.index").unlink(missing_ok=True)
            self._sent_at = time.monotonic()
