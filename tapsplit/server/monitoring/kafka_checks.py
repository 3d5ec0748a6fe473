"""Finds the problems of the Kafka topic, and of a store's place in it."""

import logging
import math
import time
from datetime import timedelta
from threading import Thread

from tapsplit.server.monitoring.problems import Problems
from tapsplit.server.monitoring.worker_registry import KafkaState
from tapsplit_pipeline.log.kafka.offsets import TopicContents, lag
from tapsplit_pipeline.log.kafka.progress import Progress, unread
from tapsplit_pipeline.log.kafka.settings import KafkaSettings
from tapsplit_pipeline.log.kafka.topic import Metadata, Topic
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import LogUnavailable

_SETTINGS_SECONDS = 30.0
_RECORD_SECONDS, _RECORD_RETRY_SECONDS = 10.0, 30.0
# The share of the topic's retention that unread messages may use up before it is a problem.
_NEAR_SHARE = 0.5

log = logging.getLogger(__name__)


class KafkaChecks:
    def __init__(
        self, folder: DataFolder, kafka: KafkaSettings, *, read_only: bool, started_at: float | None = None
    ) -> None:
        """Unless `read_only`, it makes the topic and records gaps, for the times when no consumer does."""
        self._topic, self._read_only = Topic(kafka), read_only
        self._progress = Progress(self._topic, kafka, folder, started_at)
        self._configs: dict[str, str] = {}
        self._faults: list[str] = []
        self._checked: tuple[Metadata | None, float] = None, 0.0
        self._failure: str | None = None
        self._recorder: Thread | None = None
        self._record_after = 0.0

    def run(self, *, is_consumed: bool) -> KafkaState:
        """A replica's store is not consumed into, so only the topic's safety is checked for it."""
        state = KafkaState(checked_at=time.time(), problems={})
        try:
            if self._read_only and not self._topic.exists():
                state.problems["kafka_topic_missing"] = (
                    "The Kafka topic does not exist. A server or a consumer makes it."
                )
                return state
            topic = self._topic.metadata(create=not self._read_only)
            self._check_settings(topic)
            if is_consumed:
                self._check_progress(topic, state)
        except LogUnavailable as error:
            if str(error) != self._failure:
                log.warning("%s", error)
            self._failure = str(error)
            state.problems["kafka_unreachable"] = (
                "Kafka does not answer, so its lag and its gaps are unknown."
            )
        else:
            self._failure = None
        if self._faults:
            state.problems["kafka_topic_unsafe"] = " ".join(["The Kafka topic is unsafe.", *self._faults])
        return state

    def finish_recording(self) -> None:
        self._record_after = math.inf
        if self._recorder:
            self._recorder.join(_RECORD_SECONDS)

    def close(self) -> None:
        self._topic.close()

    def _check_settings(self, topic: Metadata) -> None:
        checked, at = self._checked
        if topic != checked or time.monotonic() - at > _SETTINGS_SECONDS:
            self._configs, self._faults = self._topic.configs(), self._topic.safety_faults()
            self._checked = topic, time.monotonic()

    def _check_progress(self, topic: Metadata, state: KafkaState) -> None:
        try:
            preview = self._progress.preview(topic)
        except (TapsplitError, OSError):
            # A manifest that cannot be read is a problem of its own.
            return
        manifest, held = preview.manifest, preview.holdings
        if preview.is_changed and not self._read_only:
            self._record(held)
        if preview.losses:
            gaps = [loss.message for loss in reversed(manifest.losses) if loss.cause == "kafka_gap"]
            state.problems["kafka_gap"] = " ".join(gaps[: len(preview.losses)])
        waiting, at_risk = unread(manifest, held), unread(manifest, held, ever=True)
        waited = self._progress.waited_seconds(waiting)
        age = waited if at_risk == waiting else self._progress.waited_seconds(at_risk)
        state.problems |= self._near_expiry(age) or self._near_size_limit(held, at_risk)
        state.lag, state.waited_seconds = lag(manifest, held), waited

    def _near_expiry(self, age: float) -> Problems:
        retention = int(self._configs.get("retention.ms", -1)) / 1000
        if not 0 <= _NEAR_SHARE * retention < age:
            return {}
        return _near(
            f"The oldest is {timedelta(seconds=round(age))} old, and the topic keeps messages for "
            f"{timedelta(seconds=round(retention))}.",
            "retention.ms",
        )

    def _near_size_limit(self, held: TopicContents, offsets: dict[int, int]) -> Problems:
        limit = int(self._configs.get("retention.bytes", -1))
        if limit < 0 or not offsets:
            return {}
        if not (sizes := self._topic.sizes(list(offsets))):
            return {
                "kafka_size_unknown": "The Kafka topic has a size limit, and its size cannot be read. "
                "Grant the right Describe on the cluster."
            }
        # Kafka gives only a partition's whole size, so its messages are taken to be alike.
        shares = {
            n: (end - offsets[n]) / (end - first) for n, (first, end) in held.edges.items() if n in offsets
        }
        largest = max(sizes.get(number, 0) * share for number, share in shares.items())
        if largest <= _NEAR_SHARE * limit:
            return {}
        return _near(
            f"A partition has about {largest:,.0f} unread bytes, and keeps {limit:,}.", "retention.bytes"
        )

    def _record(self, held: TopicContents) -> None:
        """On a thread of its own, since a consumer that is stopped may hold the warehouse's lock."""

        def record() -> None:
            try:
                self._progress.record(held)
            except Exception:
                log.exception("Kafka's offsets cannot be recorded in the store now, and will be tried again.")
                self._record_after = time.monotonic() + _RECORD_RETRY_SECONDS

        if time.monotonic() > self._record_after and not (self._recorder and self._recorder.is_alive()):
            self._recorder = Thread(target=record, name="offset-recorder", daemon=True)
            self._recorder.start()


def _near(reason: str, setting: str) -> Problems:
    return {
        "kafka_gap_near": f"Kafka may soon delete messages that are not stored. {reason} "
        f"Run more consumers, or raise the topic's {setting}."
    }
