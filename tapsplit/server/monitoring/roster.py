"""The files through which a server's workers share their counts, and `tapsplit status` finds them.

A server holds a lock on its folder under `run/`. The system lets go when the server dies, so a folder
that can be locked is left over, however the server ended.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import TypeVar

import msgspec
from msgspec import Struct

from tapsplit.server.monitoring.counts import ROUTES, RouteCounts, total
from tapsplit_protocol.disk import is_locked, locked, try_lock
from tapsplit_protocol.folder import DataFolder

NOTE_SECONDS = 1.0

_Stored = TypeVar("_Stored", bound=Struct)


class ServerNote(Struct, kw_only=True):
    url: str
    pid: int
    started_at: float
    kafka: str | None = None
    kafka_lag: int | None = None
    consumer_pid: int | None = None
    consumer_restarts: int = 0


class Readiness(Struct, kw_only=True):
    # Whether fetches can be answered and recorded. An outage of Kafka or Redis leaves this true.
    ready: bool
    takes_events: bool
    revision: int
    problems: list[str]


class WorkerNote(Struct, kw_only=True):
    pid: int
    written_at: float
    readiness: Readiness
    is_replica: bool
    redis_connected: bool | None
    routes: dict[str, RouteCounts]
    events_accepted: int
    events_rejected: int
    fetches_dropped: int

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.written_at < 10 * NOTE_SECONDS


def route_totals(workers: list[WorkerNote]) -> dict[str, RouteCounts]:
    return {route: total(worker.routes[route] for worker in workers) for route in ROUTES}


@dataclass(frozen=True)
class Roster:
    """One server's folder. The notes of workers that have ended stay, so that no count ever falls."""

    path: Path

    @classmethod
    @contextmanager
    def enter(cls, folder: DataFolder) -> Iterator["Roster"]:
        with locked(_runs(folder) / "lock"):
            for ended in _folders(folder, running=False):
                shutil.rmtree(ended, ignore_errors=True)
            path = Path(mkdtemp(prefix="server-", dir=_runs(folder)))
            held = (path / "lock").open("wb")
            try_lock(held)
        with held:
            try:
                yield cls(path)
            finally:
                shutil.rmtree(path, ignore_errors=True)

    @classmethod
    def running(cls, folder: DataFolder) -> list["Roster"]:
        if not _runs(folder).exists():
            return []
        # Without this, two who look at once would each take the other's lock for a server's.
        with locked(_runs(folder) / "lock"):
            return [cls(path) for path in _folders(folder, running=True)]

    def write(self, note: ServerNote | WorkerNote) -> bool:
        """On a full disk this returns false, and the last note stays."""
        name = "server" if isinstance(note, ServerNote) else f"worker-{note.pid}"
        draft = self.path / f"{name}.draft"
        try:
            draft.write_bytes(msgspec.json.encode(note))
            draft.replace(self.path / f"{name}.json")
        except OSError:
            return False
        return True

    def server(self) -> ServerNote | None:
        return next(self._read("server.json", ServerNote), None)

    def workers(self) -> list[WorkerNote]:
        return list(self._read("worker-*.json", WorkerNote))

    def _read(self, pattern: str, kind: type[_Stored]) -> Iterator[_Stored]:
        for file in sorted(self.path.glob(pattern)):
            # The server may be stopping, or be of another release.
            with suppress(FileNotFoundError, msgspec.DecodeError):
                yield msgspec.json.decode(file.read_bytes(), type=kind)


def _runs(folder: DataFolder) -> Path:
    return folder.root / "run"


def _folders(folder: DataFolder, *, running: bool) -> list[Path]:
    return [path for path in sorted(_runs(folder).glob("server-*")) if is_locked(path / "lock") == running]
