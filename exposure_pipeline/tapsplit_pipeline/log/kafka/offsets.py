"""Keeps the manifest's offsets, which say how far a store has read Kafka, and finds the gaps before them.

`Manifest.offsets` is where reading goes on, and a negative value asks for a replay.
`Manifest.furthest_offsets` is how far the store ever got, so a replay neither hides a gap nor looks like one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from tapsplit_pipeline.log.kafka.topic import Metadata
from tapsplit_pipeline.warehouse.manifest import Manifest
from tapsplit_protocol.losses import Loss, describe_days

# Phones upload some events on the day after they happened.
_UPLOAD_DELAY = timedelta(days=1)


class Span(NamedTuple):
    """Offsets of one partition that were read without a break, from `start` up to `end`."""

    key: str
    start: int
    end: int
    # When the last message was written, or 0 if the span holds only transaction markers.
    time: float


@dataclass(frozen=True, kw_only=True)
class TopicContents:
    """What a topic held at one moment, with what is needed to place a store that has not read it yet."""

    topic: Metadata
    time: float
    # Each partition's first offset and next offset, and the time of its oldest message if it has one.
    edges: dict[int, tuple[int, int]]
    oldest: dict[int, float]
    # The store's furthest offsets from before `edges` were read. Later ones may well lie past those.
    furthest: dict[str, tuple[int, float]]
    # For a store with no offsets: its group's, and the partitions that may have dropped messages for it.
    committed: dict[int, int]
    doubtful: set[int]
    # The store has had, or has no claim on, what was written before this.
    since: float


def offset_key(topic: Metadata, partition: int | str) -> str:
    return f"{topic.name}/{topic.id}/{partition}"


def has_read(manifest: Manifest, topic: Metadata) -> bool:
    return any(key.startswith(offset_key(topic, "")) for key in manifest.offsets)


def advance(manifest: Manifest, spans: Iterable[Span]) -> None:
    """An offset moves only through a span that holds it, so it never passes a message that is not stored."""
    for key, start, end, time in spans:
        if start <= manifest.offsets.get(key, -1) < end:
            manifest.offsets[key] = end
            furthest, then = manifest.furthest_offsets.get(key, (0, time))
            if end > furthest:
                manifest.furthest_offsets[key] = end, time or then


def lag(manifest: Manifest, held: TopicContents) -> int:
    """The manifest must have been reconciled."""
    return sum(
        max(0, end - manifest.offsets[offset_key(held.topic, number)])
        for number, (_, end) in held.edges.items()
    )


def reconcile(manifest: Manifest, held: TopicContents) -> list[Loss]:
    """Gives every partition an offset that the topic holds. Records and returns what the store has missed."""
    adopted, losses = _adopt(manifest, held)
    expired: list[tuple[int, float, float]] = []
    shortened: list[float] = []
    for number, (first, end) in held.edges.items():
        key, oldest = offset_key(held.topic, number), held.oldest.get(number, held.time)
        furthest, then = manifest.furthest_offsets.get(key, (manifest.offsets[key], held.since))
        if 0 <= furthest < first:
            expired.append((first - furthest, then, oldest))
        elif furthest > end and (key in adopted or held.furthest.get(key) == (furthest, then)):
            shortened.append(then)
        elif furthest >= 0:
            manifest.offsets[key] = max(manifest.offsets[key], first)
            continue
        manifest.offsets[key], manifest.furthest_offsets[key] = first, (first, oldest)
    if expired:
        counts, starts, ends = zip(*expired, strict=True)
        losses.append(_expiry(sum(counts), _days(min(starts), max(ends)), held.time))
    if shortened:
        what = "Kafka has lost the end of a partition, and any message there that was not yet stored"
        losses.append(_gap(what, _days(min(shortened), held.time), held.time))
    for loss in losses:
        _record(manifest, loss)
    return losses


def _adopt(manifest: Manifest, held: TopicContents) -> tuple[set[str], list[Loss]]:
    """Gives an offset to each partition that has none, and returns their keys."""
    topic, losses = held.topic, []
    # A repair cannot ask for a replay in a store of the first release, which has no offsets to reset.
    is_replay = not manifest.offsets and any(loss.cause == "damage" for loss in manifest.losses)
    # Where the store has read other partitions, it is owed all of one that it never read.
    is_owed_all = has_read(manifest, topic) or bool(held.committed)
    if not has_read(manifest, topic):
        if earlier := _times_in_last_namesake(manifest, topic):
            what = "The Kafka topic was deleted and made again, with any message that was not yet stored"
            losses.append(_gap(what, _days(min(earlier), held.time), held.time))
        elif held.doubtful:
            what = (
                "Kafka deleted messages before this store had an offset there, and some may have been for it"
            )
            last = max(held.oldest.get(number, held.time) for number in held.doubtful)
            losses.append(_gap(what, _days(held.since, last), held.time))
    adopted = set()
    for number, (first, _) in held.edges.items():
        if (key := offset_key(topic, number)) not in manifest.offsets:
            start = held.committed.get(number, 0) if is_owed_all else first
            manifest.offsets[key] = -1 if is_replay else start
            then = held.oldest.get(number, held.time) if start == first else held.since
            manifest.furthest_offsets[key] = start, then
            adopted.add(key)
    return adopted, losses


def _times_in_last_namesake(manifest: Manifest, topic: Metadata) -> list[float]:
    """How far in time each partition was read, in the last topic that had this one's name."""
    by_id: dict[str, list[float]] = {}
    for key, (_, at) in manifest.furthest_offsets.items():
        name, _, rest = key.partition("/")
        if name == topic.name:
            by_id.setdefault(rest.rpartition("/")[0], []).append(at)
    return max(by_id.values(), key=max, default=[])


def _record(manifest: Manifest, loss: Loss) -> None:
    """While no consumer runs, Kafka deletes a little at a time, and that is one loss."""
    [(first, last)] = loss.days
    earlier = manifest.losses[-1] if manifest.losses else None
    if earlier and earlier.cause == loss.cause and not earlier.is_accepted and earlier.rows and loss.rows:
        start, end = earlier.days[0][0], earlier.days[-1][1]
        if first <= end and start <= last:
            manifest.losses.pop()
            loss = _expiry(earlier.rows + loss.rows, (min(first, start), max(last, end)), loss.found_at)
    manifest.losses.append(loss)


def _expiry(messages: int, days: tuple[date, date], now: float) -> Loss:
    counted = "1 message before it was" if messages == 1 else f"{messages:,} messages before they were"
    return _gap(f"Kafka deleted {counted} stored", days, now, messages)


def _gap(what: str, days: tuple[date, date], now: float, messages: int | None = None) -> Loss:
    message = f"{what}. Rows of {describe_days((days,))} may be missing."
    return Loss(cause="kafka_gap", message=message, days=(days,), rows=messages, found_at=now)


def _days(*times: float) -> tuple[date, date]:
    days = [datetime.fromtimestamp(max(0, time), UTC).date() for time in times]
    return min(days) - _UPLOAD_DELAY, max(days)
