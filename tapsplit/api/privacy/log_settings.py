"""Chooses where the erasure log is kept, checks it, and mends it."""

import time
from contextlib import suppress

from tapsplit.api.privacy.maintenance import replay_erasures
from tapsplit_pipeline.erasure_log import ErasureLog, set_erasure_log, verify_erasure_log
from tapsplit_pipeline.warehouse.manifest import ManifestUnreadable, read_manifest
from tapsplit_pipeline.warehouse.publisher import Clock, maintenance_lock
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder


def choose_erasure_log(folder: DataFolder, path: str, clock: Clock = time.time) -> None:
    """`path` is a file or "off". The erasures that the file already has are applied."""
    if not path:
        raise TapsplitError("--erasure-log takes the path of a file, or off.")
    with maintenance_lock(folder):
        set_erasure_log(folder, None if path == "off" else path)
    replay_erasures(folder, clock)


def erasure_log_problems(folder: DataFolder) -> list[str]:
    position = None
    with suppress(ManifestUnreadable):
        position = read_manifest(folder).erasures
    return verify_erasure_log(folder, position.records if position else 0)


def repair_erasure_log(folder: DataFolder, clock: Clock) -> None:
    """Completes each copy from the others and from the table `forgotten`."""
    if erasure_log_problems(folder):
        with maintenance_lock(folder):
            ErasureLog(folder)
    replay_erasures(folder, clock)
