"""Holds records that nobody waits for, until a sink's own thread sends them."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from threading import Lock

from msgspec import Raw, msgpack, structs

from tapsplit_protocol.records import FetchRecord, IndexRecord, LogRecord, RecordGroup

_GROUP_BYTES = 512 * 1024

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


class NoteBuffer:
    """When full it sheds fetches, but never the index that gives the others their meaning."""

    def __init__(self, max_bytes: int = 64 << 20) -> None:
        self.dropped = 0
        self._room = max_bytes
        self._indexes: dict[int, bytes] = {}
        self._others: list[bytes] = []
        self._lock = Lock()

    def __len__(self) -> int:
        return len(self._indexes) + len(self._others)

    def add(self, record: LogRecord) -> None:
        payload = encode_record(record)
        with self._lock:
            if type(record) is IndexRecord:
                self._indexes[record.revision] = payload
            elif len(payload) <= self._room:
                self._room -= len(payload)
                self._others.append(payload)
            else:
                self.dropped += 1

    @contextmanager
    def taken(self) -> Iterator[list[bytes]]:
        """Yields all that waits as a few payloads, indexes first, and keeps it if the block raises."""
        with self._lock:
            indexes, self._indexes = self._indexes, {}
            others, self._others = self._others, []
        try:
            yield [*indexes.values(), *_grouped(others)]
        except BaseException:
            with self._lock:
                self._indexes = indexes | self._indexes
                self._others[:0] = others
            raise
        freed = sum(map(len, others))
        with self._lock:
            self._room += freed


def _grouped(payloads: list[bytes]) -> Iterator[bytes]:
    sizes, start = [0, *accumulate(map(len, payloads))], 0
    while start < len(payloads):
        end = bisect_left(sizes, sizes[start] + _GROUP_BYTES)
        yield _encode(RecordGroup(list(map(Raw, payloads[start:end]))))
        start = end
