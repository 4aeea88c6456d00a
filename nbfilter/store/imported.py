"""Which of each user's messages a site import has already considered: a string of short digests for each user."""

from collections.abc import Iterable
from hashlib import blake2b

from nbfilter.store.connection import Connection

_DIGEST_BYTES = 5
_KEPT_SECONDS = 365 * 86400


def mark_of(key: str) -> bytes:
    return blake2b(key.encode(errors="replace"), digest_size=_DIGEST_BYTES).digest()


class Imported:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._prefix = f"{redis.prefix}:imported:"
        self._searched_key = f"{self._prefix} searched"  # no user's name has a space

    async def marks(self, user: str) -> set[bytes]:
        joined = await self._redis.call("GET", self._prefix + user) or b""
        return {joined[at : at + _DIGEST_BYTES] for at in range(0, len(joined), _DIGEST_BYTES)}

    async def replace(self, user: str, marks: Iterable[bytes]) -> None:
        await self._redis.call("SET", self._prefix + user, b"".join(marks), "EX", _KEPT_SECONDS)

    async def was_searched(self, user: str) -> bool:
        """Return whether the mailbox of `user` was searched for the entries that format 2 left without an owner."""
        return bool(await self._redis.call("HEXISTS", self._searched_key, user))

    async def mark_searched(self, user: str) -> None:
        await self._redis.call("HSET", self._searched_key, user, "")

    async def clear(self) -> None:
        async for key in self._redis.keys_like(f"{self._prefix}*"):
            await self._redis.call("UNLINK", key)

    async def erase(self, user: str) -> None:
        await self._redis.call("UNLINK", self._prefix + user)
        await self._redis.call("HDEL", self._searched_key, user)
