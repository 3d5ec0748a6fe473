"""Checks the files that a server keeps beside its definitions: sticky.sqlite and replica.json."""

from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_assignment.serving.snapshot import DamagedSnapshot, stored_snapshot
from tapsplit_assignment.sticky.database import STICKY_FILE, check_integrity
from tapsplit_assignment.sticky.markers import StickyMarkers
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder


def verify_serving_files(folder: DataFolder) -> list[str]:
    """A sentence for each problem with the files, of any format. It changes nothing."""
    problems = []
    for check in (_sticky_problem, _replica_problem):
        try:
            if problem := check(folder):
                problems.append(problem)
        except (TapsplitError, OSError) as error:
            problems.append(str(error))
    return problems


def _sticky_problem(folder: DataFolder) -> str | None:
    path = folder.root / STICKY_FILE
    # The markers are read first, since a server makes them after the file.
    had_records = bool(StickyMarkers(folder.root).scopes())
    if path.exists() and path.stat().st_size:
        check_integrity(path)
    elif had_records:
        return (
            f"{path} is missing or empty, yet it has held sticky variants. "
            "Restore it from a backup, or start the server, which makes a new one."
        )
    return None


def _replica_problem(folder: DataFolder) -> str | None:
    repository = DefinitionRepository(folder.definitions)
    try:
        if repository.replica_file.exists():
            stored_snapshot(repository)
    except DamagedSnapshot as error:
        return f"{error} The replica replaces it when it next reaches Redis."
    return None
