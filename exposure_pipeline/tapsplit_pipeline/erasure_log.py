"""The append-only record of erasures, from which a restored store erases people again.

It holds hashes, never ids. A store has several copies, and each copy is completed from the others.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import mmh3
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tapsplit_pipeline.log.frames import frame, read_frames
from tapsplit_protocol.disk import lock, sync
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.migrations import Format

LOG_VARIABLE = "TAPSPLIT_ERASURE_LOG"
# Columns of the table `forgotten`, with times in microseconds.
Tombstones = dict[str, list[Any]]
# Encoded records by their digests, oldest first.
Records = dict[bytes, bytes]

_FORMAT = Format[Tombstones]()
# A record must fit in one of Kafka's messages.
_TOMBSTONES_PER_RECORD = 3000


class _Record(Struct):
    format: int
    tombstones: msgspec.Raw


class ReplayPosition(Struct, frozen=True, kw_only=True):
    """How much of the log a warehouse has applied. The manifest holds it, so a restore takes it back too."""

    log_sizes: dict[str, int]
    # The number of records applied, and a digest of them, which shows whether the log is still the same.
    records: int
    digest: str
    # The rows that the table `forgotten` then had.
    tombstones: int
    # The id and serial number that the definitions then had.
    definitions: tuple[str, int] | None
    # Files that could not be read, each with its size and time. They are tried again when those change.
    skipped: dict[str, tuple[int, int] | None]


# It holds no tombstone. It says that the damage before it has been reported, and mended where possible.
_CHECKPOINT = msgspec.msgpack.encode({"format": 1, "tombstones": {}})


def encode_records(tombstones: Tombstones) -> Records:
    records = {}
    for start in range(0, len(tombstones["id_key"]), _TOMBSTONES_PER_RECORD):
        some = {name: column[start : start + _TOMBSTONES_PER_RECORD] for name, column in tombstones.items()}
        payload = msgspec.msgpack.encode({"format": _FORMAT.current, "tombstones": some})
        records[digest_of(payload)] = payload
    return records


def decode_record(payload: bytes) -> Tombstones:
    record = msgspec.msgpack.decode(payload, type=_Record)
    return _FORMAT.migrate(msgspec.msgpack.decode(record.tombstones), record.format, "The erasure log")


def is_record(payload: bytes) -> bool:
    try:
        msgspec.msgpack.decode(payload, type=_Record)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True


def digest_of(payload: bytes) -> bytes:
    return mmh3.hash_bytes(payload)


class LogFile:
    """One copy of the log, as it was when read. One that is missing is empty."""

    def __init__(self, path: Path) -> None:
        self.path, self.records, self.is_damaged = path, Records(), False
        with suppress(FileNotFoundError), path.open("rb") as file:
            # A record that is being appended would look torn.
            lock(file, shared=True)
            if size := os.fstat(file.fileno()).st_size:
                with mmap(file.fileno(), size, access=ACCESS_READ) as content:
                    for payload, _ in read_frames(content, 0, is_closed=True):
                        self._take(payload)

    def _take(self, payload: bytes | None) -> None:
        if payload == _CHECKPOINT:
            self.is_damaged = False
        elif payload and is_record(payload):
            self.records[digest_of(payload)] = payload
        else:
            self.is_damaged = True

    def complete(self, records: Mapping[bytes, bytes]) -> None:
        """Returns once the file durably holds all of these."""
        new = {digest: payload for digest, payload in records.items() if digest not in self.records}
        if payloads := [*new.values(), *([_CHECKPOINT] if self.is_damaged else [])]:
            _append(self.path, payloads)
            self.records, self.is_damaged = self.records | new, False


def _append(path: Path, payloads: Iterable[bytes]) -> None:
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        lock(file)
        file.writelines(map(frame, payloads))
        file.flush()
        os.fsync(file.fileno())
    sync(path.parent)


class LogPaths:
    """Where a store's copies of the log are."""

    def __init__(self, folder: DataFolder) -> None:
        settings = folder.settings()
        chosen = os.environ.get(LOG_VARIABLE) or settings.erasure_log
        self.own = folder.erasure_log
        self.chosen = _absolute(chosen) if chosen else None
        self.inherited = [Path(path) for path in settings.inherited_erasure_logs]
        # It outlives the folder, so a backup that takes the folder's place finds it.
        name = "-".join(filter(None, [folder.root.name, settings.id]))
        self.beside = folder.root.parent / f"{name}.erasures"
        # Backups of one store share this one. The original does not read it, so it is safe from trials.
        self.of_backups = [Path(f"{path}-after-restore") for path in self.inherited[-1:]]

    def written(self) -> list[Path]:
        """The copies outside the folder. Backups from before a path was chosen know only the others."""
        return [*filter(None, [self.chosen]), self.beside, *self.of_backups]

    def all(self) -> list[Path]:
        return list(dict.fromkeys([self.own, *self.written(), *self.inherited]))

    def sizes(self) -> dict[str, int]:
        """They change whenever an erasure is recorded."""
        sizes = {}
        for path in self.all():
            with suppress(OSError):
                sizes[str(path)] = path.stat().st_size
        return sizes


class ErasureLog:
    """The union of a store's copies. The caller holds the maintenance lock."""

    def __init__(self, folder: DataFolder) -> None:
        self.paths = LogPaths(folder)
        # Taken first, so that whatever another store appends meanwhile is noticed next time.
        self.sizes = self.paths.sizes()
        self.warnings: list[str] = []
        # The copies outside the folder that could not be written, each with the cause.
        self.failures: dict[Path, str] = {}
        self._own, self._outside = LogFile(self.paths.own), dict[Path, LogFile]()
        for path in self.paths.all()[1:]:
            try:
                self._outside[path] = LogFile(path)
            except OSError as error:
                self.failures[path] = error.strerror or str(error)
                self.warnings.append(f"The erasure log {path} cannot be read: {self.failures[path]}.")
        self.warnings += [
            f"The erasure log {copy.path} is cut short or damaged. Its whole records still hold, and the "
            "store's other copies supply the rest."
            for copy in (self._own, *self._outside.values())
            if copy.is_damaged
        ]
        found = {digest: each for copy in self._outside.values() for digest, each in copy.records.items()}
        self._complete(self._own, found)
        for copy in self._writable():
            # Reading a backup must leave nothing beside it.
            if str(copy.path) in self.sizes or (copy.path == self.paths.beside and not self.paths.inherited):
                self._complete_outside(copy, self.records)

    @property
    def records(self) -> Records:
        return self._own.records

    def append(self, records: Records) -> None:
        """The folder's copy comes last, so that nothing is erased that only it has recorded."""
        if records:
            for copy in self._writable():
                # Making it anew would hide that its disk is not mounted.
                if copy.path != self.paths.chosen or copy.path.exists():
                    self._complete_outside(copy, self.records | records)
            self._complete(self._own, records)

    def _writable(self) -> list[LogFile]:
        return [self._outside[path] for path in self.paths.written() if path in self._outside]

    def _complete_outside(self, copy: LogFile, records: Records) -> None:
        try:
            self._complete(copy, records)
        except OSError as error:
            self.failures[copy.path] = error.strerror or str(error)

    def _complete(self, copy: LogFile, records: Records) -> None:
        added = sum(len(frame(payload)) for digest, payload in records.items() if digest not in copy.records)
        added += len(frame(_CHECKPOINT)) * copy.is_damaged
        copy.complete(records)
        if added:
            self.sizes[str(copy.path)] = self.sizes.get(str(copy.path), 0) + added


def missing_log(folder: DataFolder) -> str | None:
    """Says so if the copy that a restore relies on is not there."""
    paths = LogPaths(folder)
    if paths.chosen:
        missing = None if os.path.isfile(paths.chosen) else paths.chosen  # noqa: PTH113
    # A store that is filled from Kafka finds the later erasures there.
    elif paths.inherited and not folder.erasures_sent.exists():
        *_, inside, beside = paths.inherited
        has_original = inside != paths.own and os.path.isdir(inside.parent)  # noqa: PTH112
        missing = None if has_original or os.path.isfile(beside) else beside  # noqa: PTH113
    else:
        missing = None
    if missing is None:
        return None
    return (
        f"The erasure log {missing} is missing. The erasures in this store still hold, but if it was "
        "restored from a backup, people who were erased since are back. Put the file back, or name a copy "
        "of it with `tapsplit settings --erasure-log FILE`. If it is lost, name a new file or `off`."
    )


def verify_erasure_log(folder: DataFolder, applied: int) -> list[str]:
    """A sentence for each problem. `applied` is the number of records that the warehouse has taken."""
    paths, problems = LogPaths(folder), list(filter(None, [missing_log(folder)]))
    for path in (paths.own, *paths.written()):
        try:
            copy = LogFile(path)
        except OSError as error:
            problems.append(f"The erasure log {path} cannot be read: {error.strerror}.")
            continue
        is_kept_whole = path == paths.own or (path == paths.chosen and path.exists())
        if copy.is_damaged or (is_kept_whole and len(copy.records) < applied):
            problems.append(f"The erasure log {path} is {'damaged' if path.exists() else 'missing'}.")
    return problems


def set_erasure_log(folder: DataFolder, path: str | os.PathLike[str] | None) -> None:
    """Keeps a further copy of the log at `path`, or with None stops that. An existing log is adopted."""
    chosen = None if path is None else _absolute(path)
    if chosen and chosen.is_relative_to(folder.root):
        raise TapsplitError(
            f"{chosen} is inside the store, so a restore would replace it. Name a file outside {folder.root}."
        )
    if chosen and (not chosen.parent.is_dir() or (chosen.exists() and not chosen.is_file())):
        raise TapsplitError(f"{chosen} cannot be the erasure log. Name a file in a folder that exists.")
    if chosen and (found := LogFile(chosen)).is_damaged and not found.records:
        raise TapsplitError(f"{chosen} exists, and is not an erasure log. Name a new file.")
    folder.upgrade()
    # This takes in whatever only the former path has.
    known = ErasureLog(folder).records
    if chosen:
        _append(chosen, [])
        LogFile(chosen).complete(known)
    folder.save_settings(replace(folder.settings(), erasure_log=chosen and str(chosen)))
    if not chosen and missing_log(folder):
        folder.save_settings(replace(folder.settings(), inherited_erasure_logs=()))


def link_backup(folder: DataFolder, backup: DataFolder) -> None:
    """Tells a backup where to find the erasures that are made after it."""
    paths = LogPaths(folder)
    # If this file is there now, its absence at a restore shows that erasures may be missing.
    with suppress(OSError):
        _append(paths.beside, [])
    last = [paths.own, paths.beside]
    earlier = [path for path in dict.fromkeys([*paths.inherited, *paths.of_backups]) if path not in last]
    backup.save_settings(
        replace(
            backup.settings(),
            erasure_log=paths.chosen and str(paths.chosen),
            inherited_erasure_logs=tuple(map(str, [*earlier, *last])),
        )
    )


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111
