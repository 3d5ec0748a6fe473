"""The format of a log segment: frames of a mark, a length, a checksum and a payload."""

import struct
from collections.abc import Iterator
from mmap import mmap
from zlib import crc32

SEGMENT_SUFFIX = ".log"

# No JSON or UTF-8 can hold these bytes, so a client cannot forge a frame. The last is the format's version.
_MARK = b"\xff\x00T\x01"
_HEADER = struct.Struct("<4sII")


def frame(payload: bytes) -> bytes:
    return _HEADER.pack(_MARK, len(payload), crc32(payload)) + payload


def read_frames(segment: mmap, offset: int, *, is_closed: bool) -> Iterator[tuple[bytes | None, int]]:
    """Yields each payload and the offset after it.

    Damaged bytes come as a payload too, to be rejected in the open. A torn tail was never acknowledged,
    and comes as None.
    """
    while offset < len(segment):
        start = offset + _HEADER.size
        is_cut_off = start > len(segment)
        if not is_cut_off:
            mark, length, checksum = _HEADER.unpack_from(segment, offset)
            is_cut_off = mark == _MARK and start + length > len(segment)
            if (
                mark == _MARK
                and not is_cut_off
                and crc32(payload := segment[start : start + length]) == checksum
            ):
                offset = start + length
                yield payload, offset
                continue
        if not is_closed:
            return
        following = segment.find(_MARK, offset + 1)
        end = following if following >= 0 else len(segment)
        yield None if is_cut_off and following < 0 else segment[offset:end], end
        offset = end
