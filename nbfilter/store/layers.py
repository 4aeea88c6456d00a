"""Personal layers: for each user, a hash from a message's identity to the sketch of their report."""

from collections.abc import AsyncIterator, Mapping, Sequence

from nbfilter.store.budgets import over_share
from nbfilter.store.connection import Command, Connection

MOST_REPORTS = 100
IDLE_SECONDS = 365 * 86400
_SKETCH_BYTES = 560

# A sketch starts with its label and its order. A later report wins, and the oldest make room.
_PUT = """
local function order_of(sketch) return (struct.unpack('<d', sketch, 2)) end
for at = 3, #ARGV, 2 do
  local old = redis.call('HGET', KEYS[1], ARGV[at])
  local new = ARGV[at + 1]
  if not old or order_of(old) <= order_of(new) then
    redis.call('HSET', KEYS[1], ARGV[at], new)
  end
end
local extra = redis.call('HLEN', KEYS[1]) - tonumber(ARGV[1])
if extra > 0 then
  local fields, reports = redis.call('HGETALL', KEYS[1]), {}
  for at = 1, #fields, 2 do reports[#reports + 1] = {fields[at], order_of(fields[at + 1])} end
  table.sort(reports, function(a, b) return a[2] < b[2] end)
  for at = 1, extra do redis.call('HDEL', KEYS[1], reports[at][1]) end
end
if ARGV[2] ~= '' then redis.call('EXPIRE', KEYS[1], ARGV[2]) end
"""


class Layers:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._prefix = f"{redis.prefix}:user:"

    def sketches_command(self, user: str) -> Command:
        return ("HVALS", self._prefix + user)

    async def put(self, user: str, sketches: Mapping[str, bytes]) -> None:
        pairs: list[str | bytes] = [item for pair in sketches.items() for item in pair]
        await self._redis.script(_PUT, [self._prefix + user], [MOST_REPORTS, IDLE_SECONDS, *pairs], must_last=True)

    async def replace(self, user: str, sketches: Mapping[str, bytes]) -> None:
        pairs: list[str | bytes] = [item for pair in sketches.items() for item in pair]
        source = f"redis.call('DEL', KEYS[1]) {_PUT}"
        await self._redis.script(source, [self._prefix + user], [MOST_REPORTS, IDLE_SECONDS, *pairs])

    async def keep_within(self, budget_bytes: float) -> None:
        """Those who have most lose their oldest reports first."""
        async for key, most in over_share(self._redis, self._prefix, "HLEN", budget_bytes / _SKETCH_BYTES):
            await self._redis.script(_PUT, [key], [most, ""])

    async def forget(self, reports: Sequence[tuple[str, str]]) -> None:
        """Pairs of a user and a message's identity."""
        await self._redis.batch([("HDEL", self._prefix + user, identity) for user, identity in reports])

    async def erase(self, user: str) -> None:
        await self._redis.call("UNLINK", self._prefix + user)

    async def users(self) -> AsyncIterator[str]:
        async for key in self._redis.keys_like(f"{self._prefix}*"):
            yield key.decode().removeprefix(self._prefix)

    async def layer(self, user: str) -> dict[str, bytes]:
        fields = await self._redis.call("HGETALL", self._prefix + user)
        return {identity.decode(): sketch for identity, sketch in fields.items()}
