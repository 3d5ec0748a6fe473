"""Redis as the meeting point of a control plane and its replicas.

It holds copies only. Whoever has a newer snapshot than Redis puts it there, and every server puts back
the sticky assignments that it knows, so an emptied Redis is refilled.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakSet

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.exceptions import AskError, ClusterCrossSlotError, ClusterError
from redis.retry import Retry

from tapsplit_assignment.serving.snapshot import Snapshot, decode_snapshot
from tapsplit_protocol.errors import TapsplitError

# How long every server is given to notice that Redis has lost records, and to begin putting them back.
REFILL_GRACE_SECONDS = 2
_SNAPSHOT = "tapsplit:snapshot"
_WATCHER_TIMEOUT, _FETCH_TIMEOUT = 2.0, 0.25
_REST_AFTER_FAILURE = 1.0
# A thread holds one at most. Past redis-py's default of 100, a burst of requests would look like an outage.
_MAX_CONNECTIONS = 2**31


class SnapshotInfo(NamedTuple):
    """Describes the snapshot in Redis."""

    store_id: str
    serial: int
    by_replica: bool


class RedisChannel:
    """Methods raise `redis.RedisError`. Background tasks use `watcher`, which waits longer."""

    def __init__(self, url: str) -> None:
        self.watcher = _client(url, _WATCHER_TIMEOUT, self._connect_watcher)
        self._fetcher = _client(url, _FETCH_TIMEOUT, self._connect_fetcher)
        self._connected: WeakSet[Any] = WeakSet()
        self.reconnections = 0
        self._resting_until = self._reconnected_at = -math.inf

    def posted(self) -> SnapshotInfo | None:
        return _posted(self.watcher)

    def snapshot(self) -> Snapshot | None:
        body = self.watcher.hget(_SNAPSHOT, "body")
        return decode_snapshot(body, "The snapshot in Redis") if body else None

    def post(
        self, snapshot: Snapshot, *, by_replica: bool, if_still: Callable[[SnapshotInfo | None], bool]
    ) -> None:
        def replace(pipeline: Any) -> None:
            if if_still(_posted(pipeline)):
                posted = SnapshotInfo(snapshot.store_id, snapshot.serial, by_replica)
                pipeline.multi()
                pipeline.hset(
                    _SNAPSHOT,
                    mapping={"posted": msgspec.json.encode(posted), "body": msgspec.json.encode(snapshot)},
                )

        self.watcher.transaction(replace, _SNAPSHOT)

    @contextmanager
    def connection(self, *, for_fetch: bool) -> Iterator[Any]:
        pool = (self._fetcher if for_fetch else self.watcher).connection_pool
        connection = pool.get_connection()
        try:
            yield connection
        finally:
            pool.release(connection)

    def has_just_reconnected(self) -> bool:
        """If so, Redis may have restarted and lost records that only other servers know of."""
        return time.monotonic() - self._reconnected_at < REFILL_GRACE_SECONDS

    def is_resting(self) -> bool:
        return time.monotonic() < self._resting_until

    def rest(self) -> None:
        self._resting_until = time.monotonic() + _REST_AFTER_FAILURE

    def close(self) -> None:
        self.watcher.close()
        self._fetcher.close()

    def _connect_watcher(self, connection: Any) -> None:
        connection.on_connect()
        if connection in self._connected:
            self._reconnected_at = time.monotonic()
            self.reconnections += 1
        self._connected.add(connection)

    def _connect_fetcher(self, connection: Any) -> None:
        connection.on_connect()
        # Redis may only have closed an idle connection. The watcher is never idle, so it can tell.
        _posted(self.watcher)


def redis_problem(error: redis.RedisError) -> dict[str, str]:
    """A fixed name, and a sentence for anyone to read. Redis's own text may name hosts and users."""
    if isinstance(error, AskError | ClusterCrossSlotError | ClusterError):
        return {"redis_cluster": "Redis is in cluster mode, which is not supported. Use a standalone Redis."}
    if isinstance(error, redis.AuthenticationError):
        return {"redis_refuses": "Redis refuses the password. The last revision is still served."}
    if isinstance(error, redis.ResponseError):
        return {
            "redis_refuses": "Redis refuses a command that Tapsplit needs, such as EVAL. Check its ACL, its "
            "memory limit, and that it is the primary. The server's log has its answer."
        }
    return {"redis_down": "Redis cannot be reached. The last revision is still served."}


def _posted(connection: Any) -> SnapshotInfo | None:
    found = connection.hget(_SNAPSHOT, "posted")
    return msgspec.json.decode(found, type=SnapshotInfo) if found else None


def _client(url: str, timeout: float, on_connect: Callable[[Any], None]) -> Any:
    # One immediate retry mends a connection that Redis has closed. A timeout is not tried again.
    retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
    try:
        client: Any = redis.Redis.from_url(
            url,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            retry=retry,
            redis_connect_func=on_connect,
            max_connections=_MAX_CONNECTIONS,
        )
        pool = client.connection_pool
        # The URL's options win over ours, and an unknown one fails only when a connection is made.
        pool.connection_kwargs["decode_responses"] = False
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError):
        # redis-py's own message may quote part of the password.
        raise TapsplitError(
            "--redis takes a URL such as redis://:PASSWORD@127.0.0.1:6379/0, or rediss:// for TLS. "
            "Percent-encode any / ? or # in the password, and give only options that redis-py knows."
        ) from None
    return client
