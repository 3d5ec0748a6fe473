"""The sticky records that servers share through Redis. The first record of a unit to arrive there stands.

Beside each scope's hash of records is a hash of its state, which every script checks first:

- `size` is how many records there should be, so an eviction shows.
- `writer:<name>` counts one server's writes, so that server sees a restart from an older snapshot.
- `refilling_until` is when a missing record can again be taken to mean a new unit.
- `erasure:<id>` lists erased units, and `erasure_sum` adds up those ids. A server whose own sum differs
  neither reads nor writes records until the two have exchanged their erasures.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import msgspec
import redis

from tapsplit_assignment.serving.redis_channel import REFILL_GRACE_SECONDS, RedisChannel, redis_problem
from tapsplit_assignment.sticky.file import CHUNK, StickyFile
from tapsplit_assignment.sticky.redis_messages import ScopeReply, ScopeRequest

_RECORDS, _STATE, _ERASURE = "tapsplit:sticky:", "tapsplit:sticky-state:", b"erasure:"

# One command for many offers, as redis-py takes far longer over a command than Redis does.
_SETTLE = f"""
local has_reconnected, must_write = ARGV[1] == '1', ARGV[2] == '1'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local replies = {{}}
for n, request in ipairs(cjson.decode(ARGV[3])) do
  local records, state, writer = KEYS[2 * n - 1], KEYS[2 * n], 'writer:' .. request.writer
  local size = redis.call('HLEN', records)
  local known_size, refilling_until, erasure_sum, version = unpack(
    redis.call('HMGET', state, 'size', 'refilling_until', 'erasure_sum', writer))
  known_size, version = tonumber(known_size), tonumber(version) or 0

  local is_evicted = size < (known_size or 0)
  if is_evicted then
    for _, field in ipairs(redis.call('HKEYS', state)) do
      if field:sub(1, 7) == 'writer:' then redis.call('HDEL', state, field) end
    end
    version = 0
  end
  local reply = {{is_behind = version < request.version, version = version, added = 0}}
  if is_evicted or reply.is_behind or request.is_refill or (request.is_reweighted and not known_size) then
    refilling_until = now + {REFILL_GRACE_SECONDS * 1000}
    redis.call('HSET', state, 'refilling_until', refilling_until)
  end
  reply.erasures_differ = request.erasure_sum ~= cjson.null and request.erasure_sum ~= (erasure_sum or '0')

  if not reply.erasures_differ then
    reply.is_complete = not has_reconnected and now >= (tonumber(refilling_until) or 0)
    local found = {{}}
    for _, offer in ipairs(request.offers) do
      local unit, offered, is_certain = offer[1], offer[2], offer[3]
      local variant = redis.call('HGET', records, unit)
      if not variant and offered ~= cjson.null and (is_certain or reply.is_complete) then
        variant, reply.added = offered, reply.added + redis.call('HSET', records, unit, offered)
      end
      if variant then found[unit] = variant end
    end
    if request.cursor ~= cjson.null then
      local page = redis.call('HSCAN', records, request.cursor, 'COUNT', {CHUNK})
      reply.cursor = page[1]
      for at = 1, #page[2], 2 do found[page[2][at]] = page[2][at + 1] end
    end
    if next(found) then
      reply.variants = found
      if request.writer ~= '' and not reply.is_behind then
        reply.version = redis.call('HINCRBY', state, writer, 1)
      end
    end
  end
  reply.size = size + reply.added
  if reply.size ~= known_size or must_write then redis.call('HSET', state, 'size', reply.size) end
  replies[n] = reply
end
return cjson.encode(replies)
"""
_HAS_ANY = """
for _, asked in ipairs(cjson.decode(ARGV[1])) do
  if redis.call('HEXISTS', KEYS[asked[1]], asked[2]) == 1 then return 1 end
end
return 0
"""
_ERASE = """
if redis.call('HSETNX', KEYS[2], 'erasure:' .. ARGV[1], ARGV[2]) == 1 then
  local deleted = redis.call('HDEL', KEYS[1], unpack(cjson.decode(ARGV[2])))
  if deleted > 0 and redis.call('HEXISTS', KEYS[2], 'size') == 1 then
    redis.call('HINCRBY', KEYS[2], 'size', -deleted)
  end
  redis.call('HINCRBY', KEYS[2], 'erasure_sum', ARGV[1])
end
"""
_decode_replies = msgspec.json.Decoder(list[ScopeReply]).decode

log = logging.getLogger(__name__)


class StickyRedis:
    """Fetches wait for `settle` and `has_any`, which give up soon. The rest raise `redis.RedisError`."""

    def __init__(self, redis_channel: RedisChannel) -> None:
        self.redis_channel = redis_channel
        # What the last script failed with, until one has written again.
        self.problem: dict[str, str] = {}

    def settle(self, requests: Mapping[str, ScopeRequest]) -> dict[str, ScopeReply]:
        """After a failure it gives no replies, and leaves Redis alone for a while."""
        if self.redis_channel.is_resting():
            return {}
        try:
            return self.send(requests, for_fetch=True)
        except redis.RedisError:
            self.redis_channel.rest()
            return {}

    def has_any(self, units: Sequence[tuple[str, int]]) -> bool:
        """Whether Redis has a record for any of these scopes and units. False too if it cannot be asked."""
        if self.redis_channel.is_resting():
            return False
        numbers: dict[str, int] = {}
        asked = [(numbers.setdefault(_RECORDS + scope, len(numbers) + 1), str(unit)) for scope, unit in units]
        try:
            with self._reporting_errors(), self.redis_channel.connection(for_fetch=True) as connection:
                connection.send_command("EVAL", _HAS_ANY, len(numbers), *numbers, msgspec.json.encode(asked))
                return bool(connection.read_response())
        except redis.RedisError:
            self.redis_channel.rest()
            return False

    def send(self, requests: Mapping[str, ScopeRequest], *, for_fetch: bool = False) -> dict[str, ScopeReply]:
        keys = [prefix + scope for scope in requests for prefix in (_RECORDS, _STATE)]
        encoded = msgspec.json.encode(list(requests.values()))
        # The connection is made first, so that a restart of Redis is known before the script is sent.
        with self._reporting_errors(), self.redis_channel.connection(for_fetch=for_fetch) as connection:
            flags = int(self.redis_channel.has_just_reconnected()), int(bool(self.problem))
            connection.send_command("EVAL", _SETTLE, len(keys), *keys, *flags, encoded)
            replies = _decode_replies(connection.read_response())
        if self.problem:
            log.info("Sticky assignments are shared through Redis again")
            self.problem = {}
        return dict(zip(requests, replies, strict=True))

    def exchange_erasures(self, scope: str, file: StickyFile) -> None:
        """Each side applies those that only the other has. So a restored one learns what it has missed."""
        client, keys = self.redis_channel.watcher, (_RECORDS + scope, _STATE + scope)
        with self._reporting_errors():
            fields = (field for field in client.hkeys(_STATE + scope) if field.startswith(_ERASURE))
            theirs, mine = {int(field.removeprefix(_ERASURE)) for field in fields}, file.erasure_ids(scope)
            for erasure_id in mine - theirs:
                client.eval(_ERASE, len(keys), *keys, erasure_id, file.erased_units(scope, erasure_id))
            for erasure_id in theirs - mine:
                if units := client.hget(_STATE + scope, b"%b%d" % (_ERASURE, erasure_id)):
                    file.apply_erasure(scope, erasure_id, units.decode())
        if theirs - mine:
            file.checkpoint()

    def scopes(self, store_id: str) -> set[str]:
        keys = self.redis_channel.watcher.scan_iter(f"tapsplit:sticky*:{store_id}:*", count=CHUNK)
        return {key.decode().split(":", 2)[2] for key in keys}

    def drop(self, scope: str) -> None:
        self.redis_channel.watcher.unlink(_RECORDS + scope, _STATE + scope)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """A fetch carries on after an error, so it is logged and kept here."""
        try:
            yield
        except redis.RedisError as error:
            if self.problem != (problem := redis_problem(error)):
                log.error("Sticky assignments cannot be shared through Redis: %s", error)
            self.problem = problem
            raise
