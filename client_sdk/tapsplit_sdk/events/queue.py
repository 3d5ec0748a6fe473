"""The bounded queue of events: on disk where there is one that works, and else in memory."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from tapsplit_sdk.events.rows import DropReason, DropReport, Kind, MemoryRows, Row, Rows
from tapsplit_sdk.events.sqlite import DISK_FAULTS, SqliteRows
from tapsplit_sdk.runtime import Runtime

T = TypeVar("T")

MOST_BYTES = 32 * 1024 * 1024
# A lost exposure takes a user out of the results, which is worse than losing one of their events.
_ORDER_OF_DROPPING: tuple[Kind, ...] = ("metric", "exposure")
# A full queue sheds this share at once, so that the next event need not do it again.
_SHARE_TO_SHED = 0.05
# After a slow failure the disk is left alone for this many times as long, so the app is seldom held up.
_REST_FACTOR = 10


class EventQueue:
    def __init__(self, runtime: Runtime, memory: MemoryRows, disk: SqliteRows | None, most: int) -> None:
        self._lock, self._diagnostics = runtime.lock, runtime.diagnostics
        self._memory, self._disk, self._most = memory, disk, most
        self._disk_rests_until = 0.0
        # Rows that are dealt with, but which a full disk would not let us delete.
        self._left_behind: set[Row] = set()
        # Too high after uploads and too low after other processes' writes, until `trim` counts again.
        self._count, self._size = self._load()
        # A SQLite connection must not cross a fork.
        if disk:
            runtime.before_fork.append(disk.close)
        # Either process may exit first, so both keep the events, which count once. Counts would double.
        runtime.in_child.append(memory.drops.clear)

    def __len__(self) -> int:
        return self._load()[0]

    def add(self, row: Row) -> None:
        with self._lock:
            self._store(lambda rows: rows.add(row))
            self._count += 1
            self._size += row.size
            if self._count > self._most or self._size > MOST_BYTES:
                self.trim()

    def oldest(self, limit: int, kind: Kind | None = None) -> list[Row]:
        """Up to `limit` rows from the disk, then as many from memory."""
        with self._lock:
            found = self._everywhere(lambda rows: rows.oldest(limit + len(self._left_behind), kind))
            return [row for rows in found for row in rows if row not in self._left_behind]

    def remove(self, gone: Sequence[Row], reason: DropReason | None = None) -> None:
        with self._lock:
            stored = [row for row in gone if not self._memory.holds(row)] if self._disk else []
            self._memory.remove(gone, reason)
            if stored and not self._on_disk(lambda disk: disk.remove(stored, reason)):
                for row in set(stored) - self._left_behind:
                    self._left_behind.add(row)
                    if reason:
                        self._memory.count_drops(row.kind, reason, 1)

    def count_drop(self, kind: Kind, reason: DropReason) -> None:
        with self._lock:
            self._store(lambda rows: rows.count_drops(kind, reason, 1))

    def report_drops(self, report: DropReport) -> None:
        self._everywhere(lambda rows: rows.report_drops(report))

    def clear(self) -> None:
        with self._lock:
            if not self._on_disk(lambda disk: disk.clear()):
                self.remove(self.oldest(len(self)))
            self._memory.clear()

    def trim(self) -> None:
        """Bring the queue within its bounds."""
        with self._lock:
            self._count, self._size = self._load()
            if self._count <= self._most and self._size <= MOST_BYTES:
                return
            keep, room = self._most - int(self._most * _SHARE_TO_SHED), MOST_BYTES * (1 - _SHARE_TO_SHED)
            for kind in _ORDER_OF_DROPPING:
                self._shed(kind, keep, room)
            self._diagnostics.report("dropped", "The queue is full, so old events are being dropped.")

    def save(self) -> None:
        """Do on disk whatever had to wait while it was failing."""
        with self._lock:
            if self._left_behind and self._on_disk(lambda disk: disk.remove(list(self._left_behind))):
                self._left_behind.clear()
            if self._memory:
                self._on_disk(self._move_from_memory)

    def close(self) -> None:
        with self._lock:
            self.save()
            if self._disk:
                self._disk.close()

    def _shed(self, kind: Kind, keep: int, room: float) -> None:
        limit = self._count if self._size > room else max(self._count - keep, 0)
        victims = []
        for row in self.oldest(limit, kind):
            if self._count > keep or self._size > room:
                victims.append(row)
                self._count -= 1
                self._size -= row.size
        self.remove(victims, "queue_full")

    def _load(self) -> tuple[int, int]:
        with self._lock:
            loads = [self._memory.load()]
            for count, size in self._on_disk(lambda disk: disk.load()):
                left_behind = sum(row.size for row in self._left_behind)
                loads.append((max(count - len(self._left_behind), 0), size - left_behind))
        return sum(count for count, _ in loads), sum(size for _, size in loads)

    def _store(self, write: Callable[[Rows], None]) -> None:
        if self._disk and time.monotonic() >= self._disk_rests_until and self._on_disk(write):
            self.save()
        else:
            write(self._memory)

    def _move_from_memory(self, disk: Rows) -> None:
        for row in self._memory.oldest(self._memory.load()[0]):
            disk.add(row)
            self._memory.remove([row])
        for kind, reason in list(self._memory.drops):
            disk.count_drops(kind, reason, self._memory.drops[kind, reason])
            del self._memory.drops[kind, reason]

    def _everywhere(self, action: Callable[[Rows], T]) -> list[T]:
        with self._lock:
            return [*self._on_disk(action), action(self._memory)]

    def _on_disk(self, action: Callable[[Rows], T], *, may_retry: bool = True) -> list[T]:
        """The action's result, in a list that is empty if there is no disk or it failed."""
        if self._disk is None:
            return []
        started = time.monotonic()
        try:
            return [action(self._disk)]
        except DISK_FAULTS as fault:
            if may_retry and self._disk.recover(fault):
                self._diagnostics.report("storage", f"{self._disk.file} was damaged, and has been set aside.")
                return self._on_disk(action, may_retry=False)
            self._disk_rests_until = started + (time.monotonic() - started) * _REST_FACTOR
            self._diagnostics.report("storage", f"{self._disk.file}: {fault}. New events wait in memory.")
            return []
