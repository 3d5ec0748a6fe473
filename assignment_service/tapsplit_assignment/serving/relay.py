"""Redis as the meeting point of a control plane and its replicas.

It holds copies only. Whoever has a newer snapshot than Redis puts it there, and every server puts back
the sticky assignments that it knows, so an emptied Redis is refilled.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.exceptions import AskError, ClusterCrossSlotError, ClusterError
from redis.retry import Retry

from tapsplit_assignment.serving.snapshot import Snapshot, decode_snapshot
from tapsplit_assignment.sticky import Offer
from tapsplit_protocol.errors import TapsplitError

_SNAPSHOT, _GENERATION, _STICKY = "tapsplit:snapshot", "tapsplit:generation", "tapsplit:sticky:"
_WATCHER_TIMEOUT, _FETCH_TIMEOUT = 2.0, 0.25
_REST_AFTER_FAILURE = 1.0
# A thread holds one at most. Past redis-py's default of 100, a burst of requests would look like an outage.
_MOST_CONNECTIONS = 2**31
# One command for many offers, as redis-py takes far longer over a command than Redis does.
_SETTLE = """
local found = {}
for n, offer in ipairs(cjson.decode(ARGV[1])) do
  local key, unit, variant = KEYS[offer[1]], offer[2], offer[3]
  found[n] = redis.call('HGET', key, unit)
  if not found[n] then
    found[n] = variant
    if variant ~= cjson.null then redis.call('HSET', key, unit, variant) end
  end
end
return cjson.encode(found)
"""
# Redis does nothing else while a script runs.
_OFFERS_AT_ONCE = 2000


class Posted(NamedTuple):
    """Describes the snapshot in Redis."""

    store_id: str
    serial: int
    by_replica: bool


class Relay:
    """All but `settle` raise `redis.RedisError`."""

    def __init__(self, url: str) -> None:
        self._watcher, self._fetcher = (
            _client(url, timeout) for timeout in (_WATCHER_TIMEOUT, _FETCH_TIMEOUT)
        )
        self._resting_until = 0.0

    def posted(self) -> Posted | None:
        return _posted(self._watcher)

    def snapshot(self) -> Snapshot | None:
        body = self._watcher.hget(_SNAPSHOT, "body")
        return decode_snapshot(body, "The snapshot in Redis") if body else None

    def post(
        self, snapshot: Snapshot, *, by_replica: bool, if_still: Callable[[Posted | None], bool]
    ) -> None:
        def replace(pipeline: Any) -> None:
            if if_still(_posted(pipeline)):
                posted = Posted(snapshot.store_id, snapshot.serial, by_replica)
                pipeline.multi()
                pipeline.hset(
                    _SNAPSHOT,
                    mapping={"posted": msgspec.json.encode(posted), "body": msgspec.json.encode(snapshot)},
                )

        self._watcher.transaction(replace, _SNAPSHOT)

    def generation(self) -> str:
        """Changes whenever Redis is emptied."""
        while (found := self._watcher.get(_GENERATION)) is None:
            self._watcher.set(_GENERATION, secrets.token_hex(8), nx=True)
        return str(found.decode())

    def refill(self, scope: str, records: Iterable[tuple[int, str]]) -> None:
        pipeline = self._watcher.pipeline(transaction=False)
        for unit, variant in records:
            pipeline.hsetnx(_STICKY + scope, unit, variant)
        pipeline.execute()

    def forget(self, scope: str, units: list[int]) -> None:
        self._watcher.hdel(_STICKY + scope, *units)

    def drop(self, scope: str) -> None:
        self._watcher.unlink(_STICKY + scope)

    def settle(self, offers: Sequence[Offer]) -> list[str | None]:
        """Fetches wait for this, so it gives up soon, and then leaves Redis alone for a while."""
        found: list[str | None] = []
        while len(found) < len(offers) and time.monotonic() >= self._resting_until:
            try:
                found += self._settle(offers[len(found) : len(found) + _OFFERS_AT_ONCE])
            except redis.RedisError:
                self.rest()
        return found + [None] * (len(offers) - len(found))

    def _settle(self, offers: Sequence[Offer]) -> Any:
        numbers: dict[str, int] = {}
        # Units go as text, since Lua's numbers hold only 53 bits.
        rows = [
            (numbers.setdefault(scope, len(numbers) + 1), str(unit), offer) for scope, unit, offer in offers
        ]
        keys = [_STICKY + scope for scope in numbers]
        return msgspec.json.decode(self._fetcher.eval(_SETTLE, len(keys), *keys, msgspec.json.encode(rows)))

    def rest(self) -> None:
        self._resting_until = time.monotonic() + _REST_AFTER_FAILURE

    def close(self) -> None:
        self._watcher.close()
        self._fetcher.close()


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


def _posted(connection: Any) -> Posted | None:
    found = connection.hget(_SNAPSHOT, "posted")
    return msgspec.json.decode(found, type=Posted) if found else None


def _client(url: str, timeout: float) -> Any:
    # One immediate retry mends a connection that Redis has closed. A timeout is not tried again.
    retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
    try:
        client: Any = redis.Redis.from_url(
            url,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            retry=retry,
            max_connections=_MOST_CONNECTIONS,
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
