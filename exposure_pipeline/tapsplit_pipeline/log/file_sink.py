"""The writing end of the embedded log. Each process appends to segments of its own."""

import logging
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Self

from tapsplit_pipeline.log.frames import frame, new_name
from tapsplit_pipeline.log.record_buffer import EMPTY_GROUP, RecordBuffer, encode_record
from tapsplit_pipeline.log.segment_markers import OpenMarker
from tapsplit_protocol.disk import lock, sync
from tapsplit_protocol.records import LogRecord, LogUnavailable

_FLUSH_SECONDS = 0.2
# A segment can be deleted only once closed, and erasure waits for that.
_SEGMENT_SECONDS = 5
_SEGMENT_BYTES = 64 << 20

_log = logging.getLogger(__name__)


class _Segment:
    """Its writer keeps it locked, which tells the reader that more may come."""

    def __init__(self, folder: Path, fsync: bool, is_marked: bool) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = folder / new_name()
        self._file = self._path.open("x+b", buffering=0)
        lock(self._file)
        try:
            self._marker = OpenMarker(self._path) if is_marked else None
        except OSError:
            self._file.close()
            raise
        self._fsync, self._syncing = fsync, Lock()
        self._written = self._synced = 0
        self._opened_at = time.monotonic()
        self.fault: OSError | None = None

    @property
    def is_due(self) -> bool:
        is_old = time.monotonic() - self._opened_at > _SEGMENT_SECONDS
        return is_old or self._written >= _SEGMENT_BYTES or self.fault is not None or self._is_deleted

    @property
    def _is_deleted(self) -> bool:
        return not os.fstat(self._file.fileno()).st_nlink

    def write(self, frames: bytes) -> int:
        rest = memoryview(frames)
        while rest:
            rest = rest[self._file.write(rest) :]
        self._written += len(frames)
        return self._written

    def sync_through(self, end: int) -> None:
        """Whoever waits here while another thread syncs is often served by that sync."""
        with self._syncing:
            if not self._fsync or self._synced >= end:
                return
            # After a failure, a second fsync can report success for pages that were lost.
            if self.fault is not None:
                raise self.fault
            written = self._written
            try:
                os.fsync(self._file.fileno())
                if not self._synced:
                    sync(self._path.parent)
            except OSError as error:
                self.fault = error
                raise
            self._synced = written

    def close(self) -> None:
        # Whoever still waits for a sync gets its failure too.
        with suppress(OSError):
            self.sync_through(self._written)
        # If this fails, the marker stays, and the reader records the loss.
        with suppress(OSError):
            if self._written and self._is_deleted:
                self._save_again()
            if not self._written or self._is_deleted:
                if self._marker:
                    self._marker.remove()
                self._path.unlink(missing_ok=True)
        if self._marker:
            self._marker.close(self._written)
        self._file.close()

    def _save_again(self) -> None:
        """Someone has deleted the segment, whose records the open file still has."""
        _log.warning("The log's segment %s was deleted while open, and is written again.", self._path.name)
        self._file.seek(0)
        with closing(_Segment(self._path.parent, self._fsync, self._marker is not None)) as copy:
            copy.sync_through(copy.write(self._file.readall()))


class FileSink:
    """An `EventSink`. Without `fsync`, records survive a killed process but not a power cut."""

    def __init__(self, folder: Path, *, fsync: bool = True, is_spool: bool = False) -> None:
        """A spool's records come from another sink's journal, and erasure may shorten its segments."""
        self.healthy = True
        self._folder, self._fsync, self._is_spool = folder, fsync, is_spool
        self._buffer = RecordBuffer(journal_folder=None if is_spool else folder)
        self.enqueue = self._buffer.add
        self._segment: _Segment | None = None
        self._writing, self._flushing, self._closed = Lock(), Lock(), Event()
        self._flusher = Thread(target=self._flush_often, name="log-flusher", daemon=True)
        self._flusher.start()

    @property
    def dropped(self) -> int:
        """Fetch records shed because the disk took none for a long time."""
        return self._buffer.dropped

    def commit(self, record: LogRecord, key: str) -> None:
        self.append([encode_record(record)])

    def commit_each(self, records: Sequence[tuple[LogRecord, str]]) -> list[bool]:
        try:
            self.append(encode_record(record) for record, _ in records)
        except LogUnavailable:
            return [False] * len(records)
        return [True] * len(records)

    def append(self, payloads: Iterable[bytes]) -> None:
        """Returns once these encoded records are durable, or raises `LogUnavailable`."""
        frames = b"".join(map(frame, payloads))
        try:
            segment, end = self._write(frames)
            segment.sync_through(end)
        except OSError as error:
            if self.healthy:
                _log.error("The event log cannot be written: %s", error)
            self.healthy = False
            raise LogUnavailable(f"The event log cannot be written: {error.strerror}.") from error
        if not self.healthy:
            _log.info("The event log can be written again.")
        self.healthy = True

    def flush(self) -> None:
        """Writes what was enqueued so far, or raises `LogUnavailable`."""
        with self._flushing, self._buffer.taken() as payloads:
            # An empty group tells whether a failed disk is back, as an unready server gets no traffic.
            if payloads or not self.healthy:
                self.append(payloads or [EMPTY_GROUP])

    def close(self) -> None:
        self._closed.set()
        self._flusher.join()
        # `append` logs the failure, and the records stay in the journal.
        with suppress(LogUnavailable):
            self.flush()
        with self._flushing:
            self._buffer.close()
        with self._writing:
            self._close_segment()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write(self, frames: bytes) -> tuple[_Segment, int]:
        with self._writing:
            self._roll_if_due()
            self._segment = self._segment or _Segment(self._folder, self._fsync, not self._is_spool)
            try:
                return self._segment, self._segment.write(frames)
            except OSError:
                # Nothing may follow a torn frame.
                self._close_segment()
                raise

    def _roll_if_due(self) -> None:
        if self._segment and self._segment.is_due:
            self._close_segment()

    def _close_segment(self) -> None:
        if self._segment:
            self._segment.close()
            self._segment = None

    def _flush_often(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            # `append` logs the failure, and the records stay for the next attempt.
            with suppress(LogUnavailable):
                self.flush()
            with self._writing:
                self._roll_if_due()
