"""Whom each user has written to, and in which messages: a sorted set of digests by time, bounded in size and age."""

import time
from collections.abc import AsyncIterator, Sequence
from hashlib import blake2b

from nbfilter.store.budgets import over_share
from nbfilter.store.connection import Command, Connection

MOST_KEPT, KEPT_SECONDS = 3000, 180 * 86400
# Mail servers give up after five days. A short period limits the use of a Message-ID from a public archive.
BOUNCE_SECONDS = 7 * 86400
MOST_RECIPIENTS = 50
_COUNTED_SECONDS = 3600
_MEMBER_BYTES = 120


def _digest(text: str) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=8).digest()


def members(address: str, message_ids: Sequence[str]) -> list[bytes]:
    """The address alone, then with each message."""
    return [_digest(address), *(_digest(address) + _digest(each) for each in message_ids)]


def _get_sent_members(message_ids: Sequence[str]) -> list[bytes]:
    """A bounce may name another address than the one written to, so each Message-ID is also stored alone."""
    return [_digest(f"<{message_id}>") for message_id in message_ids]


class Correspondents:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._prefix = f"{redis.prefix}:sent:"

    async def add(self, user: str, letters: Sequence[tuple[Sequence[str], Sequence[str]]]) -> None:
        """Each letter is its recipients and its Message-ID, if it has one. They come oldest first."""
        new = []
        for recipients, message_ids in reversed(letters):
            new += [member for address in recipients[:MOST_RECIPIENTS] for member in members(address, message_ids)]
            new += _get_sent_members(message_ids)
        await self.put(user, [(int(time.time()), member) for member in list(dict.fromkeys(new))[:MOST_KEPT]])

    async def put(self, user: str, digests: Sequence[tuple[int, bytes]]) -> None:
        key = self._prefix + user
        commands: list[Command] = [
            ("ZADD", key, "GT", *(item for pair in digests for item in pair)),
            ("ZREMRANGEBYSCORE", key, "-inf", int(time.time()) - KEPT_SECONDS),
            ("ZREMRANGEBYRANK", key, 0, -MOST_KEPT - 1),
            ("EXPIRE", key, KEPT_SECONDS),
        ]
        if digests:
            await self._redis.batch(commands)

    def lookup_command(
        self, user: str, address: str, answered_ids: Sequence[str], returned_ids: Sequence[str]
    ) -> Command:
        return ("ZMSCORE", self._prefix + user, *members(address, answered_ids), *_get_sent_members(returned_ids))

    @staticmethod
    def read_lookup(reply: Sequence[bytes | float | None], answered_count: int) -> tuple[bool, bool, bool]:
        """Return whether the user wrote to the address, did so in an answered message, and sent a returned one."""
        ages = [time.time() - float(sent_at or 0) for sent_at in reply]
        is_answer = any(age < KEPT_SECONDS for age in ages[1 : 1 + answered_count])
        return ages[0] < KEPT_SECONDS, is_answer, any(age < BOUNCE_SECONDS for age in ages[1 + answered_count :])

    async def keep_within(self, budget_bytes: float) -> None:
        async for key, most in over_share(self._redis, self._prefix, "ZCARD", budget_bytes / _MEMBER_BYTES):
            await self._redis.call("ZREMRANGEBYRANK", key, 0, -most - 1)

    async def of_each_user(self) -> AsyncIterator[tuple[str, list[tuple[int, bytes]]]]:
        """With the time of each digest."""
        async for key in self._redis.keys_like(f"{self._prefix}*"):
            if kept := await self._redis.call("ZRANGE", key, 0, -1, "WITHSCORES"):
                yield (
                    key.decode().removeprefix(self._prefix),
                    [(int(at), each) for each, at in zip(kept[::2], kept[1::2], strict=True)],
                )

    async def erase(self, user: str) -> None:
        """Whom they wrote to, and that others wrote to them."""
        await self._redis.call("UNLINK", self._prefix + user)
        await self._redis.call("UNLINK", self._get_spam_key(user))
        async for key in self._redis.keys_like(f"{self._prefix}*"):
            [kept] = await self._redis.batch([("ZRANGE", key, 0, -1)])
            if theirs := [member for member in kept if member.startswith(_digest(user))]:
                await self._redis.call("ZREM", key, *theirs)

    async def count_spam(self, user: str) -> int:
        """Adds one to the spam that a user has sent in the hour since their first, and returns that."""
        key = self._get_spam_key(user)
        _, sent = await self._redis.batch([("SET", key, 0, "EX", _COUNTED_SECONDS, "NX"), ("INCR", key)])
        return int(sent)

    def _get_spam_key(self, user: str) -> str:
        return f"{self._redis.prefix}:sent-spam:{user}"
