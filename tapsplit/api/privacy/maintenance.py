"""What consumers and readers do by themselves so that erasures hold. It costs little when none is new."""

import atexit
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from tapsplit.api.privacy.replay_position import has_unapplied_erasures
from tapsplit_pipeline.erasure_log import missing_log
from tapsplit_protocol.folder import DataFolder, UpgradeBlocked
from tapsplit_protocol.records import LogUnavailable

if TYPE_CHECKING:
    from tapsplit_pipeline.log.kafka.erasures import ErasureTopic
    from tapsplit_pipeline.log.kafka.settings import KafkaSettings

_WARNING_SECONDS = 3600
_KAFKA_RETRY_SECONDS = 5
# Following late links reads the whole store, so a consumer gives it at most this share of its time.
_LATE_LINKS_SHARE = 0.05
_BRIEF_SECONDS = 2

_log = logging.getLogger(__name__)
_topics: dict[tuple[DataFolder, str, str], "ErasureTopic"] = {}
_failures: dict[tuple[DataFolder, str, str], str] = {}
# For each task or warning, the monotonic time before which it is not repeated.
_not_before: dict[object, float] = {}


def replay_erasures(folder: DataFolder, clock: Callable[[], float] = time.time, *, wait: bool = True) -> None:
    """Without `wait`, this leaves the work for a later call if another process is changing the files."""
    if problem := missing_log(folder):
        _warn(problem)
    started = time.monotonic()
    has_links = (wait or started >= _not_before.get(folder, 0)) and any(folder.late_links.glob("*.links"))
    if not (has_links or has_unapplied_erasures(folder)):
        return
    from tapsplit.api.privacy.replay import Replay
    from tapsplit_pipeline.warehouse.publisher import maintenance_lock

    try:
        with suppress(BlockingIOError), maintenance_lock(folder, wait=wait):
            replay = Replay(folder, clock)
            for warning in replay.log.warnings:
                _warn(warning)
            applied = replay.apply()
            for path in applied.deleted_files:
                _warn(f"Deleted the damaged file {path}, since it may have held an erased person.")
            for problem in applied.unfinished:
                _warn(f"An erasure is not complete. {problem}")
    except UpgradeBlocked as error:
        _warn(f"Erasures that were made after this copy of the store cannot be applied yet. {error}")
    if (spent := time.monotonic() - started) > _BRIEF_SECONDS:
        _not_before[folder] = started + spent / _LATE_LINKS_SHARE


def exchange_erasures(folder: DataFolder, kafka: "KafkaSettings") -> None:
    """Raises its last failure until an attempt succeeds. Rows that were missed are erased after that."""
    from tapsplit_pipeline.log.kafka.erasures import ErasureTopic

    key = folder, kafka.servers, kafka.topic
    if key not in _topics:
        _topics[key] = ErasureTopic(folder, kafka)
        atexit.register(_topics[key].close)
    if (started := time.monotonic()) >= _not_before.get(key, 0):
        try:
            _failures.pop(key, None)
            _topics[key].exchange()
        except LogUnavailable as error:
            _failures[key] = str(error)
            spent = time.monotonic() - started
            _not_before[key] = started + max(_KAFKA_RETRY_SECONDS, 4 * spent)
    if key in _failures:
        raise LogUnavailable(f"Erasures cannot be read from Kafka or recorded there. {_failures[key]}")


def _warn(message: str) -> None:
    if time.monotonic() >= _not_before.get(message, 0):
        _not_before[message] = time.monotonic() + _WARNING_SECONDS
        _log.warning("%s", message)
