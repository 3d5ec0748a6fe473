"""Takes erased people's fetches out of the spool, where they wait for Kafka.

The caller holds the maintenance lock.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from mmap import ACCESS_READ, mmap
from pathlib import Path

import msgspec

from tapsplit_pipeline.log.file_source import segments
from tapsplit_pipeline.log.frames import SEGMENT_SUFFIX, frame, read_frames
from tapsplit_protocol.disk import sync, try_lock
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import FetchRecord, LogRecord, RecordGroup
from tapsplit_protocol.undecodable import UNDECODABLE

_decode = msgspec.msgpack.Decoder(LogRecord | RecordGroup).decode
# It has one name, so that what a killed run left can be found.
_TEMPORARY = ".erasure.draft"


def copy_to_log(folder: DataFolder) -> None:
    """The spool keeps its records for Kafka, and the warehouse drops their second delivery."""
    folder.log.mkdir(mode=0o700, exist_ok=True)
    for path in segments(folder.spool):
        with suppress(FileNotFoundError):
            _write(folder.log / path.name, path.read_bytes())


def remove_temporaries(folder: DataFolder) -> None:
    for parent in (folder.log, folder.spool):
        (parent / _TEMPORARY).unlink(missing_ok=True)


def erase_fetches(spool: Path, is_erased: Callable[[FetchRecord], bool]) -> None:
    """A segment that is still being written is left alone."""
    for path in segments(spool):
        with suppress(FileNotFoundError), path.open("rb") as file:
            if not (try_lock(file) and (size := os.fstat(file.fileno()).st_size)):
                continue
            with mmap(file.fileno(), size, access=ACCESS_READ) as segment:
                payloads = [payload for payload, _ in read_frames(segment, 0, is_closed=True) if payload]
            kept = [each for payload in payloads for each in _without(payload, is_erased)]
            if kept != payloads:
                # Under a new name, as the reader's offsets do not fit it. What is sent twice counts once.
                name = f"{path.name.partition('-')[0]}-{os.urandom(4).hex()}{SEGMENT_SUFFIX}"
                _write(spool / name, b"".join(map(frame, kept)))
                path.unlink()
                sync(spool)


def _write(path: Path, content: bytes) -> None:
    temporary = path.with_name(_TEMPORARY)
    temporary.write_bytes(content)
    sync(temporary)
    temporary.replace(path)


def _without(payload: bytes, is_erased: Callable[[FetchRecord], bool]) -> Iterator[bytes]:
    try:
        record = _decode(payload)
    except UNDECODABLE:
        record = None
    if isinstance(record, RecordGroup):
        kept = [each for member in record.records for each in _without(bytes(member), is_erased)]
        is_whole = len(kept) == len(record.records)
        yield payload if is_whole else msgspec.msgpack.encode(RecordGroup(list(map(msgspec.Raw, kept))))
    elif not (isinstance(record, FetchRecord) and is_erased(record)):
        yield payload
