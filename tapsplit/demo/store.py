"""Makes room for the demo's store without ever costing a user their data."""

import shutil
from itertools import count
from pathlib import Path

from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_pipeline.log.file_source import backlog_bytes
from tapsplit_pipeline.warehouse.statistics import data_version
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder

# Empty while the demo runs. Then it records the store's state, to tell whether it was used since.
_MARKER = "made-by-demo"


def fresh_store(path: Path) -> tuple[DataFolder, Path | None]:
    """An empty store at `path`, and where an earlier demo's went if it had been used."""
    path, moved_to = DataFolder.at(path).root, None
    if path.exists() and any(path.iterdir()):
        if not (path / _MARKER).exists():
            raise TapsplitError(
                f"{path} is not empty, and the demo did not make it. Name a new folder with --data."
            )
        earlier = DataFolder.open(path)
        if (path / _MARKER).read_text() in ("", _state(earlier)):
            shutil.rmtree(earlier.root)
        else:
            names = (earlier.root.with_name(f"{earlier.root.name}.{number}") for number in count(1))
            moved_to = earlier.root.rename(next(name for name in names if not name.exists()))
    folder = DataFolder.open(path, create=True)
    (folder.root / _MARKER).touch()
    return folder, moved_to


def mark_finished(folder: DataFolder) -> None:
    (folder.root / _MARKER).write_text(_state(folder))


def _state(folder: DataFolder) -> str:
    revision = DefinitionRepository(folder.definitions).revision()
    return f"{revision} {data_version(folder)} {backlog_bytes(folder.log)}"
