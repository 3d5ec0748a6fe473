"""The reading end of the embedded log. It deletes each segment once all of it is committed."""

import os
import time
from contextlib import suppress
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import IO

import msgspec

from tapsplit_pipeline.log.frames import SEGMENT_SUFFIX, Damaged, read_frames
from tapsplit_pipeline.log.journal import abandoned_bytes, recover_journals
from tapsplit_pipeline.log.segment_markers import incomplete_segments, marker_of
from tapsplit_pipeline.log.source import Entry
from tapsplit_protocol.disk import try_lock
from tapsplit_protocol.records import LogUnavailable

_OFFSETS = "offsets.json"
_POLL_SECONDS = 0.1
# A writer makes its segment, then locks it. An empty one is given this long for the second step.
_EMPTY_SECONDS = 30


def segments(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(f"*{SEGMENT_SUFFIX}"))


def backlog_bytes(folder: Path) -> int:
    committed = _read_offsets(folder)
    # A lost segment counts until the reader has reported it.
    total = abandoned_bytes(folder) + len(_lost(folder, committed))
    for path in segments(folder):
        with suppress(FileNotFoundError):
            total += max(0, path.stat().st_size - committed.get(path.name, 0))
    return total


def lost_segments(folder: Path) -> list[Path]:
    """Those that were deleted or shortened before all of their records were stored."""
    return _lost(folder, _read_offsets(folder))


def _lost(folder: Path, offsets: dict[str, int]) -> list[Path]:
    return [path for path, size in incomplete_segments(folder) if _is_unread(path, size, offsets)]


def _is_unread(segment: Path, size: int, offsets: dict[str, int]) -> bool:
    """A writer that was killed leaves no size, so its segment may have held anything."""
    return not size or offsets.get(segment.name, 0) < size


def damaged_segments(folder: Path) -> list[Path]:
    """Those in which a record that is not yet stored has been damaged."""
    committed, damaged = _read_offsets(folder), []
    for path in segments(folder):
        # An empty file cannot be mapped.
        with (
            suppress(FileNotFoundError, ValueError),
            path.open("rb") as file,
            mmap(file.fileno(), 0, access=ACCESS_READ) as segment,
        ):
            frames = read_frames(segment, committed.get(path.name, 0), is_closed=True)
            if any(isinstance(payload, Damaged) for payload, _ in frames):
                damaged.append(path)
    return damaged


def _read_offsets(folder: Path) -> dict[str, int]:
    """Losing them costs only a second delivery, so they are never synced."""
    try:
        return msgspec.json.decode((folder / _OFFSETS).read_bytes(), type=dict[str, int])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


class FileSource:
    """A `LogSource`. One reads at a time, and any other stands by."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock: IO[bytes] | None = None
        self._offsets: dict[str, int] = {}
        self._finished: set[Path] = set()
        self._owes_commit = False

    def acquire(self) -> bool:
        """Become the log's reader, unless it has one."""
        if self._lock is None:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self._folder / "reader.lock").open("ab")
            if not try_lock(lock):
                lock.close()
                return False
            self._lock, self._offsets = lock, _read_offsets(self._folder)
        return True

    def poll(self, max_bytes: int, timeout: float) -> list[Entry]:
        deadline = time.monotonic() + timeout
        while True:
            entries = self._read(max_bytes) if self.acquire() else []
            self._owes_commit |= bool(entries)
            if self._finished and not self._owes_commit:
                self.commit()
            if entries or time.monotonic() >= deadline:
                return entries
            time.sleep(_POLL_SECONDS)

    def commit(self) -> None:
        if self._lock is None:
            return
        self._owes_commit = False
        try:
            while self._finished:
                path = self._finished.pop()
                marker_of(path).unlink(missing_ok=True)
                path.unlink(missing_ok=True)
                self._offsets.pop(path.name, None)
            temporary = self._folder / f"{_OFFSETS}.draft"
            temporary.write_bytes(msgspec.json.encode(self._offsets))
            temporary.replace(self._folder / _OFFSETS)
        except OSError as error:
            raise LogUnavailable(f"The log's offsets cannot be saved: {error.strerror}.") from error

    def lag(self) -> int:
        return backlog_bytes(self._folder)

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock, self._finished, self._owes_commit = None, set(), False

    def _recover_journals(self) -> None:
        try:
            recover_journals(self._folder)
        except OSError:
            # On a full disk, consuming the segments first may free the space that this needs.
            if not segments(self._folder):
                raise

    def _read(self, room: int) -> list[Entry]:
        self._recover_journals()
        entries: list[Entry] = []
        # Offsets move only if every read succeeds, or entries would be skipped.
        offsets, finished = dict(self._offsets), set()
        for path in segments(self._folder):
            with path.open("rb") as file:
                is_closed, status = try_lock(file), os.fstat(file.fileno())
                name, offset = path.name, offsets.get(path.name, 0)
                if offset < status.st_size:
                    with mmap(file.fileno(), status.st_size, access=ACCESS_READ) as segment:
                        for payload, end in read_frames(segment, offset, is_closed=is_closed):
                            if payload is not None:
                                entries.append((name, offset, payload))
                            room -= end - offset
                            offset = offsets[name] = end
                            if room <= 0:
                                break
            is_new = not status.st_size and time.time() - status.st_mtime < _EMPTY_SECONDS
            if is_closed and offset >= status.st_size and (not is_new or marker_of(path).exists()):
                finished.add(path)
            if room <= 0:
                break
        for path, size in incomplete_segments(self._folder):
            if path not in self._finished and (path in finished or not path.exists()):
                if _is_unread(path, size, offsets):
                    entries.append((path.name, size, Damaged()))
                finished.add(path)
        self._offsets = offsets
        self._finished |= finished
        return entries
