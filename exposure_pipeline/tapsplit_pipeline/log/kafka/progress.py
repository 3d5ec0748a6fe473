"""Compares what a topic holds with how far one store has read it."""

import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from tapsplit_pipeline.log.kafka.group import consumer_group, is_consumed_into
from tapsplit_pipeline.log.kafka.offsets import TopicContents, has_read, offset_key, reconcile
from tapsplit_pipeline.log.kafka.settings import KafkaSettings
from tapsplit_pipeline.log.kafka.topic import Metadata, Topic
from tapsplit_pipeline.warehouse.manifest import Manifest, read_manifest
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.losses import Loss

# The ages that are told apart, from 4 seconds to 8 years, each 2% above the last.
_AGES = [4 * 1.02**step for step in range(912)]
# A message is stamped this soon after its record arrived. Where it is not, the store only reads more again.
_SEND_SECONDS = 1

log = logging.getLogger(__name__)


class Preview(NamedTuple):
    manifest: Manifest
    holdings: TopicContents
    # Those that the stored manifest does not have yet.
    losses: list[Loss]
    is_changed: bool


class Progress:
    def __init__(
        self, topic: Topic, settings: KafkaSettings, folder: DataFolder, started_at: float | None = None
    ) -> None:
        """`started_at` is when this command began, which may be before it can reach Kafka."""
        self._topic, self._settings, self._folder = topic, settings, folder
        self._started_at = started_at or time.time()

    def preview(self, topic: Metadata) -> Preview:
        """What `record` would do. Nothing is written."""
        manifest = read_manifest(self._folder)
        before, held = dict(manifest.offsets), self._holdings(manifest, topic)
        losses = reconcile(manifest, held)
        return Preview(manifest, held, losses, is_changed=bool(losses) or manifest.offsets != before)

    def reconciled(self, topic: Metadata) -> tuple[Manifest, TopicContents]:
        """The manifest, once any gap is recorded in it and every partition has an offset."""
        preview = self.preview(topic)
        return self.record(preview.holdings) if preview.is_changed else preview.manifest, preview.holdings

    def record(self, held: TopicContents) -> Manifest:
        """Publishes any gap, with the offsets after it."""
        # Imported here, since it loads Arrow, which a server's main process seldom needs.
        from tapsplit_pipeline.warehouse.publisher import publishing

        with publishing(self._folder, time.time) as transaction:
            losses = reconcile(transaction.manifest, held)
        for loss in losses:
            log.error("%s", loss.message)
        return transaction.manifest

    def waited_seconds(self, offsets: Mapping[int, int]) -> float:
        """The age of the oldest of the messages at these offsets, or 0 if that is under 4 seconds.

        Kafka can look up an offset by time but not the reverse, so this is a binary search on the age.
        """
        now, low, high, middle = time.time(), 0, len(_AGES), 0
        while offsets and low < high:
            later = self._topic.first_since(dict.fromkeys(offsets, now - _AGES[middle]))
            if any(later.get(number, (math.inf,))[0] > offset for number, offset in offsets.items()):
                low = middle + 1
            else:
                high = middle
            middle = (low + high) // 2
        return _AGES[low - 1] if low else 0

    def _holdings(self, manifest: Manifest, topic: Metadata) -> TopicContents:
        """`manifest` must have been read before this call."""
        is_new = not has_read(manifest, topic)
        committed = {} if manifest.offsets else self._group_offsets(topic)
        edges = self._topic.edges(topic.partitions)
        found = self._topic.first_since(dict.fromkeys(topic.partitions, 0))
        oldest = {number: at for number, (_, at) in found.items()}
        since = manifest.last_received_at or self._store_made_at()
        if committed and not self._has_stored(manifest, committed):
            # The store is no further than its group, so a gap before the group is one for the store too.
            committed = {number: min(committed.get(number, 0), first) for number, (first, _) in edges.items()}
            unplaced = {number: edge for number, edge in edges.items() if committed[number] == edge[0]}
        else:
            unplaced = edges if is_new and not committed else {}
        return TopicContents(
            topic=topic,
            time=time.time(),
            edges=edges,
            oldest=oldest,
            furthest=dict(manifest.furthest_offsets),
            committed=committed,
            doubtful=self._doubtful(unplaced, oldest, since) if unplaced else set(),
            since=since,
        )

    def _group_offsets(self, topic: Metadata) -> dict[int, int]:
        """The first release kept its offsets only there. They go by name, so they do not fit a new topic."""
        if not is_consumed_into(self._folder, self._settings):
            return {}
        return self._topic.committed(consumer_group(self._folder, self._settings), topic.partitions)

    def _has_stored(self, manifest: Manifest, committed: Mapping[int, int]) -> bool:
        """A restored copy can get its original's inode, and so a group that has read further."""
        stored_at = (manifest.last_received_at or 0) + _SEND_SECONDS
        later = self._topic.first_since(dict.fromkeys(committed, stored_at))
        return all(offset >= committed[number] for number, (offset, _) in later.items())

    def _doubtful(
        self, edges: Mapping[int, tuple[int, int]], oldest: Mapping[int, float], since: float
    ) -> set[int]:
        """The partitions that may have deleted a message written after `since`."""
        retention = int(self._topic.configs().get("retention.ms", -1)) / 1000
        expired_before = time.time() - retention if retention >= 0 else 0

        def deleted_before(number: int) -> float:
            # A message written since this command began says nothing about how long ago the others were.
            return oldest[number] if oldest.get(number, math.inf) < self._started_at else expired_before

        return {number for number, (first, _) in edges.items() if first and since < deleted_before(number)}

    def _store_made_at(self) -> float:
        times = [time.time()]
        for path in self._folder.root.iterdir():
            with suppress(FileNotFoundError):
                times.append(path.lstat().st_mtime)
        return min(times)


def unread(manifest: Manifest, held: TopicContents, *, ever: bool = False) -> dict[int, int]:
    """The partitions with messages to read, and the offset of the first. `ever` leaves out a replay's."""
    offsets = {}
    for number, (_, end) in held.edges.items():
        key = offset_key(held.topic, number)
        offset = max(manifest.offsets[key], manifest.furthest_offsets.get(key, (0,))[0] if ever else 0)
        if offset < end:
            offsets[number] = offset
    return offsets
