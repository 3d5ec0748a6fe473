"""A memory-mapped copy of the records that wait in a sink, so that they survive the death of its process.

Writing to it takes no system call. It has two halves: one takes new records while the other's are sent.
Each record is followed by a random delimiter, which costs less than a checksum. The delimiter changes
whenever a half is reused, so after a power cut no record can be made of an old page and a new one.
"""

import logging
import os
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from mmap import mmap
from pathlib import Path
from typing import IO

from msgspec import msgpack

from tapsplit_pipeline.log.frames import LOG_FORMAT, SEGMENT_SUFFIX, frame, new_name
from tapsplit_protocol.atomic_write import write_durably
from tapsplit_protocol.disk import lock, sync, try_lock
from tapsplit_protocol.records import DroppedRecord
from tapsplit_protocol.undecodable import UNDECODABLE

_SUFFIX = ".journal"
_HALF_BYTES = 2 << 20
_DELIMITER_BYTES = 8
# A half starts with the log's format, its delimiter, and when it first had no room for a record or else 0.
_HEADER = struct.Struct(f"<B{_DELIMITER_BYTES}sd")

_log = logging.getLogger(__name__)


class _Half:
    def __init__(self, file: IO[bytes], number: int) -> None:
        self.memory = mmap(file.fileno(), _HALF_BYTES, offset=number * _HALF_BYTES)
        self._delimiter, self._has_overflowed = b"", False
        self.clear()

    @property
    def is_empty(self) -> bool:
        return self.memory.tell() == _HEADER.size

    def write(self, payload: bytes) -> None:
        try:
            self.memory.write(payload)
            self.memory.write(self._delimiter)
        except ValueError:
            if not self._has_overflowed:
                self._has_overflowed = True
                _HEADER.pack_into(self.memory, 0, LOG_FORMAT.current, self._delimiter, time.time())

    def clear(self) -> None:
        """The records are overwritten, since they hold ids that may be erased later."""
        used = self.memory.tell()
        self.memory[:used] = bytes(used)
        self._delimiter, self._has_overflowed = os.urandom(_DELIMITER_BYTES), False
        self.memory.seek(0)
        self.memory.write(_HEADER.pack(LOG_FORMAT.current, self._delimiter, 0))


class Journal:
    """Its process keeps it locked. The caller must not call `write` and `switch` at the same time."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = folder / new_name(_SUFFIX)
        # It gets its name only once it is locked, or a reader would take it for abandoned.
        unnamed = self._path.with_suffix(".new")
        with ExitStack() as undo:
            self._file = undo.enter_context(unnamed.open("x+b"))
            undo.callback(unnamed.unlink, missing_ok=True)
            lock(self._file)
            unnamed.replace(self._path)
            undo.callback(self._path.unlink)
            # The space is taken now, since a write to a hole on a full disk would kill the process.
            self._file.write(bytes(2 * _HALF_BYTES))
            self._file.flush()
            self._active, self._spare = _Half(self._file, 0), _Half(self._file, 1)
            undo.pop_all()
        self.write = self._active.write

    def switch(self) -> None:
        """Call it when the waiting records are taken to be sent. After a failure, both halves are kept."""
        if self._spare.is_empty:
            self._active, self._spare = self._spare, self._active
            self.write = self._active.write

    def mark_sent(self) -> None:
        if not self._spare.is_empty:
            self._spare.clear()

    def close(self, *, keep: bool) -> None:
        if not keep:
            with suppress(FileNotFoundError, NotADirectoryError):
                self._path.unlink()
        for part in (self._active.memory, self._spare.memory, self._file):
            part.close()


def abandoned_bytes(folder: Path) -> int:
    return sum(len(payload) for path in _abandoned(folder) for payload in _payloads(path))


def recover_journals(folder: Path) -> None:
    """Turns the journals of dead processes into segments."""
    for path in _abandoned(folder):
        if payloads := list(_payloads(path)):
            write_durably(path.with_suffix(SEGMENT_SUFFIX), b"".join(map(frame, payloads)))
            sync(folder)
            _log.info("Recovered %d records that a server had not logged when it ended.", len(payloads))
        path.unlink(missing_ok=True)


def _abandoned(folder: Path) -> Iterator[Path]:
    """Each is locked until the next is asked for."""
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            # Its process, or another reader, may have removed it before letting go.
            if try_lock(file) and path.exists():
                yield path


def _payloads(path: Path) -> Iterator[bytes]:
    """A record that was cut off is left out, since its request was never answered."""
    stored = path.read_bytes()
    for half in (stored[:_HALF_BYTES], stored[_HALF_BYTES:]):
        version, delimiter, overflowed_at = _HEADER.unpack_from(half.ljust(_HEADER.size, b"\0"))
        if not version:
            continue
        for payload in half[_HEADER.size :].split(delimiter)[:-1]:
            if _is_whole(payload):
                yield LOG_FORMAT.migrate(payload, version, path)
        if overflowed_at:
            yield msgpack.encode(DroppedRecord(overflowed_at, max(overflowed_at, time.time())))


def _is_whole(payload: bytes) -> bool:
    try:
        msgpack.decode(payload)
    except UNDECODABLE:
        return False
    return True
