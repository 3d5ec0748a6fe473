"""The folder through which workers and child processes pass questions and answers.

For each question it holds up to three files: `.asked` while it waits, `.progress` while it is worked on,
and `.answer`, a zip archive, so that a page reads only the part that it shows.
"""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, TypeVar
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec
from msgspec import Struct

from tapsplit_protocol.atomic_write import replacing
from tapsplit_protocol.folder import DataFolder

# Each lane has one child process, so a quick look-up never waits behind an analysis.
Lane = Literal["lookup", "analysis", "survey"]
Stored = TypeVar("Stored")

MAX_BYTES = 256 << 20
MAX_ANSWERS = 5000
_MAX_SECONDS = 7 * 86_400
_HEAD = "answer.json"
_RELEASE = version("tapsplit")


class Question(Struct, frozen=True):
    topic: str
    arguments: dict[str, Any] = {}

    @property
    def key(self) -> str:
        return hashlib.sha256(msgspec.json.encode([_RELEASE, self], order="sorted")).hexdigest()[:32]


class Asked(Struct):
    question: Question
    # The server's time, which a simulation may set.
    now: float


class Step(Struct):
    doing: str
    done: int = 0
    total: int = 0
    attempt: int = 1


class Answer(Struct, kw_only=True):
    data_version: str
    revision: int
    made_at: float
    seconds: float = 0
    error: str | None = None
    # Whether the error is the user's to mend. Other errors may pass, so they are not kept for long.
    is_mistake: bool = False
    title: str = ""
    # The titles of the sections of HTML in the archive, by name.
    sections: dict[str, str] = {}
    data: Any = None


@dataclass(frozen=True)
class Shelf:
    folder: DataFolder

    @property
    def root(self) -> Path:
        return self.folder.cache / "console"

    def lock_file(self, lane: Lane) -> Path:
        return self.root / f"{lane}.lock"

    def ask(self, lane: Lane, question: Question, now: float) -> None:
        self.folder.cache.mkdir(mode=0o700, exist_ok=True)
        (self.root / lane).mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self._file(lane, question.key, "asked")
        try:
            os.utime(path)
        except FileNotFoundError:
            self._write(path, Asked(question, now))

    def waiting(self, lane: Lane, patience: float) -> Asked | None:
        """The question asked for last. Those that nobody has asked for within `patience` are dropped."""
        for path, status in self._newest_first(f"{lane}/*.asked"):
            asked = self._read(path, Asked)
            if asked and asked.question.key == path.stem and time.time() - status.st_mtime < patience:
                return asked
            self.finish(lane, path.stem)
        return None

    def step(self, lane: Lane, key: str) -> Step | None:
        return self._read(self._file(lane, key, "progress"), Step)

    def note_step(self, lane: Lane, key: str, step: Step) -> None:
        with suppress(FileNotFoundError):
            self._write(self._file(lane, key, "progress"), step)

    def finish(self, lane: Lane, key: str) -> None:
        for kind in ("asked", "progress"):
            self._file(lane, key, kind).unlink(missing_ok=True)

    def answer(self, key: str) -> Answer | None:
        head = self.part(key, _HEAD)
        return msgspec.json.decode(head, type=Answer) if head else None

    def part(self, key: str, name: str) -> bytes | None:
        try:
            with ZipFile(self.root / f"{key}.answer") as archive:
                return archive.read(name)
        except (FileNotFoundError, KeyError, BadZipFile):
            return None

    @contextmanager
    def answering(self, key: str, answer: Answer) -> Iterator[dict[str, str]]:
        """Stores `answer`, and the parts that the block adds.

        The draft is opened first. If `forget` empties the cache meanwhile, the draft goes with it, and
        nothing read before the erasure is kept.
        """
        parts: dict[str, str] = {}
        with replacing(self.root / f"{key}.answer") as draft:
            yield parts
            with ZipFile(draft, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_HEAD, msgspec.json.encode(answer))
                for name, text in parts.items():
                    archive.writestr(name, text)

    def prune(self) -> None:
        held, oldest = 0, time.time() - _MAX_SECONDS
        for count, (path, status) in enumerate(self._newest_first("*.answer")):
            held += status.st_size
            if count and (count >= MAX_ANSWERS or held > MAX_BYTES or status.st_mtime < oldest):
                path.unlink(missing_ok=True)
        # A child that was killed leaves its draft behind.
        for path, status in self._newest_first("**/*.draft"):
            if status.st_mtime < oldest:
                path.unlink(missing_ok=True)

    def _file(self, lane: Lane, key: str, kind: str) -> Path:
        return self.root / lane / f"{key}.{kind}"

    def _newest_first(self, pattern: str) -> list[tuple[Path, os.stat_result]]:
        found = []
        for path in self.root.glob(pattern):
            with suppress(FileNotFoundError):
                found.append((path, path.stat()))
        return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)

    def _read(self, path: Path, kind: type[Stored]) -> Stored | None:
        try:
            return msgspec.json.decode(path.read_bytes(), type=kind)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def _write(self, path: Path, value: Struct) -> None:
        with replacing(path) as draft:
            draft.write(msgspec.json.encode(value))
