"""Holds records that nobody waits for, until a sink's own thread sends them."""

import logging
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from threading import Lock

from msgspec import Raw, msgpack, structs

from tapsplit_pipeline.log.journal import Journal
from tapsplit_protocol.records import DroppedRecord, FetchRecord, IndexRecord, LogRecord, RecordGroup

_GROUP_BYTES = 512 * 1024

_log = logging.getLogger(__name__)
_encode = msgpack.Encoder().encode

EMPTY_GROUP = _encode(RecordGroup([]))


def encode_record(record: LogRecord) -> bytes:
    try:
        return _encode(record)
    except OverflowError:
        # JSON allows whole numbers that MessagePack cannot hold.
        assert isinstance(record, FetchRecord)
        as_text = {
            field: {
                name: str(value) if isinstance(value, int) and value.bit_length() > 63 else value
                for name, value in getattr(record, field).items()
            }
            for field in ("ids", "attributes")
        }
        return _encode(structs.replace(record, **as_text))


class RecordBuffer:
    """When full it drops fetches and logs that it did. It never drops the index that gives them meaning."""

    def __init__(self, max_bytes: int = 64 << 20, journal_folder: Path | None = None) -> None:
        self.dropped = 0
        self._room = max_bytes
        self._indexes: dict[int, bytes] = {}
        self._others: list[bytes] = []
        # The drops that the log has not been told of.
        self._drop: DroppedRecord | None = None
        self._lock = Lock()
        self._journal_folder = journal_folder
        self._journal: Journal | None = None
        self._journal_attempts = 0
        self._open_journal()

    def add(self, record: LogRecord) -> None:
        # Every fetch comes through here, so the usual case avoids a call.
        try:
            payload = _encode(record)
        except OverflowError:
            payload = encode_record(record)
        with self._lock:
            if self._journal:
                self._journal.write(payload)
            if type(record) is IndexRecord:
                self._indexes[record.revision] = payload
            elif (size := len(payload)) <= self._room:
                self._room -= size
                self._others.append(payload)
            else:
                self.dropped += 1
                now = time.time()
                self._drop = _merged(self._drop, DroppedRecord(now, now, 1))

    @contextmanager
    def taken(self) -> Iterator[list[bytes]]:
        """Yields all that waits as a few payloads, indexes first, and keeps it if the block raises.

        Only one thread may be in the block at a time.
        """
        with self._lock:
            indexes, self._indexes = self._indexes, {}
            others, self._others = self._others, []
            drop, self._drop = self._drop, None
            if self._journal:
                self._journal.switch()
        try:
            yield [*indexes.values(), *([_encode(drop)] if drop else []), *_grouped(others)]
        except BaseException:
            with self._lock:
                self._indexes = indexes | self._indexes
                self._others[:0] = others
                self._drop = _merged(drop, self._drop)
            raise
        freed = sum(map(len, others))
        with self._lock:
            self._room += freed
        if self._journal:
            self._journal.mark_sent()
        elif others:
            self._open_journal()

    def close(self) -> None:
        """What was not sent stays in the journal, for the log's next reader."""
        with self._lock:
            journal, self._journal, self._journal_folder = self._journal, None, None
            is_waiting = bool(self._indexes or self._others or self._drop)
            if journal:
                journal.close(keep=is_waiting)
            elif self._others:
                _log.error("%d fetch records were lost, since nothing would take them.", len(self._others))

    def _open_journal(self) -> None:
        """A server must start on a full disk too, so this is tried again once records can be sent."""
        if self._journal_folder:
            self._journal_attempts += 1
            try:
                self._journal = Journal(self._journal_folder)
            except OSError as error:
                if self._journal_attempts == 1:
                    _log.warning("Fetch records wait only in memory for now: %s", error)


def _merged(earlier: DroppedRecord | None, later: DroppedRecord | None) -> DroppedRecord | None:
    if not (earlier and later):
        return earlier or later
    last = max(earlier.last_time, later.last_time)
    return DroppedRecord(earlier.first_time, last, (earlier.count or 0) + (later.count or 0))


def _grouped(payloads: list[bytes]) -> Iterator[bytes]:
    sizes, start = [0, *accumulate(map(len, payloads))], 0
    while start < len(payloads):
        end = bisect_left(sizes, sizes[start] + _GROUP_BYTES)
        yield _encode(RecordGroup(list(map(Raw, payloads[start:end]))))
        start = end
