"""Decides, for one server, whether to publish its snapshot or to follow the one in Redis."""

import logging

import msgspec

from tapsplit_assignment.serving.relay import Posted, Relay
from tapsplit_assignment.serving.snapshot import Snapshot
from tapsplit_assignment.store import DefinitionStore
from tapsplit_protocol.drafts import write_durably
from tapsplit_protocol.errors import TapsplitError

log = logging.getLogger(__name__)


def publish(relay: Relay, store: DefinitionStore, mine: Snapshot) -> None:
    """A control plane's turn."""

    def is_behind(posted: Posted | None) -> bool:
        if posted is None:
            return True
        return posted.serial < mine.serial if posted.store_id == mine.store_id else posted.by_replica

    posted = relay.posted()
    if posted is None or is_behind(posted):
        relay.post(mine, by_replica=False, if_still=is_behind)
    elif posted.store_id != mine.store_id:
        raise TapsplitError(
            "Another store's definitions are in this Redis, so this server's are not published. Give each "
            "control plane its own Redis database and start replicas on empty folders. If the other store "
            "is gone for good, delete the key tapsplit:snapshot."
        )
    elif posted.serial > mine.serial:
        # A store that was restored from a backup is behind its own replicas, and must overtake them.
        with store.writing() as writing:
            writing.connection.execute("UPDATE store SET serial = ?1 WHERE serial < ?1", [posted.serial])


def follow(relay: Relay, store: DefinitionStore, mine: Snapshot) -> Snapshot | None:
    """A replica's turn, or an empty store's. Gives the snapshot to serve, if that is a new one."""

    def is_behind(posted: Posted | None) -> bool:
        return posted is None or (posted.store_id == mine.store_id and posted.serial < mine.serial)

    posted = relay.posted()
    if posted is None or is_behind(posted):
        if mine.revision:
            relay.post(mine, by_replica=True, if_still=is_behind)
        return None
    if (posted.store_id, posted.serial) == mine.stamp or (theirs := relay.snapshot()) is None:
        return None
    # This store may have had its first revision since `mine` was taken.
    if store.revision():
        return None
    try:
        write_durably(store.replica_file, msgspec.json.encode(theirs))
    except OSError as error:
        log.error("Revision %d is served, but would not survive a restart: %s", theirs.revision, error)
    return theirs
