"""Small named values that outlast a launch: the cache, the device id and consent."""

import os
from contextlib import suppress
from pathlib import Path

from tapsplit_sdk.context import new_id
from tapsplit_sdk.diagnostics import Diagnostics
from tapsplit_sdk.events.rows import MemoryRows


class MemoryStorage:
    """Lasts as long as the object. To simulate a relaunch, hand it to the next client."""

    def __init__(self) -> None:
        self.rows = MemoryRows()
        self._values: dict[str, bytes] = {}

    def read(self, name: str) -> bytes | None:
        return self._values.get(name)

    def write(self, name: str, value: bytes) -> None:
        self._values[name] = value

    def take(self, name: str) -> bytes | None:
        """Read and remove a value. Of several takers, only one gets it."""
        return self._values.pop(name, None)

    def lasting_id(self, name: str) -> str:
        """The id that is kept under `name`, made now if there is none."""
        return as_id(self.read(name)) or self._keep_id(name, new_id())

    def _keep_id(self, name: str, fresh: str) -> str:
        self.write(name, fresh.encode())
        return fresh


class FolderStorage(MemoryStorage):
    """A file for each value, which processes may share. Memory holds what the disk would not take."""

    def __init__(self, folder: str | os.PathLike[str], diagnostics: Diagnostics) -> None:
        super().__init__()
        self.folder = Path(folder).expanduser().absolute()
        self._diagnostics = diagnostics

    def read(self, name: str) -> bytes | None:
        if (unwritten := super().read(name)) is not None:
            return unwritten
        try:
            return (self.folder / name).read_bytes()
        except OSError:
            return None

    def write(self, name: str, value: bytes) -> None:
        self._write(name, value, first=False)

    def take(self, name: str) -> bytes | None:
        value = self.read(name)
        try:
            (self.folder / name).unlink()
        except OSError:
            value = None
        return super().take(name) or value

    def _keep_id(self, name: str, fresh: str) -> str:
        self._write(name, fresh.encode(), first=True)
        return as_id(self.read(name)) or super()._keep_id(name, fresh)

    def _write(self, name: str, value: bytes, *, first: bool) -> None:
        """With `first`, a file that another process made meanwhile is left as it is."""
        draft, target = self.folder / f".{name}.{new_id()}", self.folder / name
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.touch(mode=0o600)
            draft.write_bytes(value)
            if first:
                with suppress(OSError):
                    target.hardlink_to(draft)
            else:
                draft.replace(target)
            super().take(name)
        except OSError as error:
            super().write(name, value)
            self._diagnostics.report("storage", f"Could not write {target}: {error.strerror}.")
            # The old value could bring a killed experiment back at the next launch.
            with suppress(OSError):
                if value and not first:
                    target.unlink()
        finally:
            with suppress(OSError):
                draft.unlink()


def as_id(stored: bytes | None) -> str | None:
    """The id in a file, unless the file is damaged."""
    return stored.decode() if stored and len(stored) == len(new_id()) and stored.isalnum() else None
