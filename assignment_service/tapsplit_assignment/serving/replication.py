"""Decides, for one server, whether to publish its snapshot or to follow the one in Redis.

Serial numbers put snapshots in order, and no server takes one that is older than its own. A control plane
that starts, or finds that Redis has lost its snapshot, raises its serial to the time in milliseconds. So it
is ahead of whatever was published before, even if its store was restored or replaced meanwhile.
"""

import time

from tapsplit_assignment.repository import DefinitionRepository
from tapsplit_assignment.serving.redis_channel import RedisChannel, SnapshotInfo
from tapsplit_assignment.serving.snapshot import Snapshot
from tapsplit_protocol.errors import TapsplitError


class Replication:
    def __init__(self, redis_channel: RedisChannel, repository: DefinitionRepository) -> None:
        self._redis_channel, self._repository = redis_channel, repository
        self._must_overtake = True

    def publish(self, mine: Snapshot) -> None:
        """A control plane's turn."""

        def is_behind(posted: SnapshotInfo | None) -> bool:
            if posted is None:
                return True
            return posted.serial < mine.serial if posted.store_id == mine.store_id else posted.by_replica

        posted = self._redis_channel.posted()
        if posted is None or is_behind(posted):
            self._redis_channel.post(mine, by_replica=False, if_still=is_behind)
        elif posted.store_id != mine.store_id:
            raise TapsplitError(
                "Another store's definitions are in this Redis, so this server's are not published. Give "
                "each control plane its own Redis database and start replicas on empty folders. If the "
                "other store is gone for good, delete the key tapsplit:snapshot."
            )
        # A replica of an earlier release puts a snapshot back without the fields that it does not know.
        self._must_overtake |= posted is None or posted.by_replica
        seen = posted.serial if posted else 0
        if self._must_overtake or (seen > mine.serial and seen > self._stored_serial()):
            # The write comes last, so that a full disk never keeps a pause from being published.
            with self._repository.writing() as writing:
                floor = max(seen, int(time.time() * 1000))
                writing.connection.execute("UPDATE store SET serial = max(serial, ?)", [floor])
            self._must_overtake = False

    def follow(self, mine: Snapshot) -> Snapshot | None:
        """A replica's turn, or an empty store's. Gives the snapshot to serve, if that is a new one."""

        def is_behind(posted: SnapshotInfo | None) -> bool:
            return posted is None or (posted.store_id == mine.store_id and posted.serial < mine.serial)

        posted = self._redis_channel.posted()
        if posted is None or is_behind(posted):
            if mine.revision:
                self._redis_channel.post(mine, by_replica=True, if_still=is_behind)
            return None
        if (posted.store_id, posted.serial) == mine.stamp:
            return None
        if mine.revision and posted.serial < mine.serial:
            raise TapsplitError(
                "Redis holds older definitions from another store, which this replica does not follow. If "
                "that store is gone for good, delete the key tapsplit:snapshot. To follow it, restart its "
                "server, or start this replica on an empty folder."
            )
        theirs = self._redis_channel.snapshot()
        # Redis may have restarted since `posted` was read, and this store may have had its first revision.
        if theirs is None or theirs.serial < posted.serial or self._has_definitions():
            return None
        return theirs

    def _has_definitions(self) -> bool:
        return not self._repository.replica_file.exists() and self._repository.revision() > 0

    def _stored_serial(self) -> int:
        """It is ahead of this worker's for a moment after each change."""
        with self._repository.reading() as reading:
            return reading.stamp()[1]
