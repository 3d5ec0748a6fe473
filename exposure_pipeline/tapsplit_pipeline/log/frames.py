"""The format of a log segment: frames of a mark, a length, a checksum and a payload."""

import os
import struct
import time
from collections.abc import Iterator
from mmap import mmap
from zlib import crc32

from tapsplit_protocol.migrations import Format

SEGMENT_SUFFIX = ".log"

# Migrations take a payload. A record that only gains a field needs none.
LOG_FORMAT = Format[bytes]()

# No JSON or UTF-8 can hold these bytes, so a client cannot forge a frame. The format's number follows them.
_MARK = b"\xff\x00T"
_HEADER = struct.Struct("<3sBII")


class Damaged(bytes):
    """Bytes that were followed by a sound frame, and so had been written whole."""


def new_name(suffix: str = SEGMENT_SUFFIX) -> str:
    return f"{time.time_ns():020}-{os.urandom(4).hex()}{suffix}"


def opened_at(segment: str) -> float | None:
    """A segment's name starts with the time in nanoseconds."""
    nanoseconds = segment.partition("-")[0]
    return int(nanoseconds) / 1e9 if nanoseconds.isdecimal() else None


def frame(payload: bytes) -> bytes:
    version = LOG_FORMAT.current
    return _HEADER.pack(_MARK, version, len(payload), _checksum(payload, version)) + payload


def _checksum(payload: bytes, version: int) -> int:
    """It covers the format's number, so that damage to that is not taken for a later release's work."""
    return crc32(payload, version - 1)


def read_frames(segment: mmap, offset: int, *, is_closed: bool) -> Iterator[tuple[bytes | None, int]]:
    """Yields each payload and the offset after it.

    Damaged bytes come as a payload too, to be rejected in the open. A torn tail was never acknowledged,
    and comes as None.
    """
    while offset < len(segment):
        start = offset + _HEADER.size
        is_cut_off = start > len(segment)
        if not is_cut_off:
            mark, version, length, checksum = _HEADER.unpack_from(segment, offset)
            is_cut_off = mark == _MARK and start + length > len(segment)
            is_whole = mark == _MARK and not is_cut_off
            if is_whole and _checksum(payload := segment[start : start + length], version) == checksum:
                offset = start + length
                yield LOG_FORMAT.migrate(payload, version, "The event log"), offset
                continue
        if not is_closed:
            return
        if (end := segment.find(_MARK, offset + 1)) >= 0:
            yield Damaged(segment[offset:end]), end
        else:
            yield None if is_cut_off else segment[offset:], (end := len(segment))
        offset = end
