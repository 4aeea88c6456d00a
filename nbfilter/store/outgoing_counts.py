"""This host's counts of outgoing mail by login. They are in Redis because `erase` cannot remove a process's metric."""

from nbfilter.store.connection import Connection

_TTL_SECONDS = 30 * 86400
_VERDICTS = ("spam", "other")


class OutgoingCounts:
    def __init__(self, redis: Connection, host_id: str) -> None:
        self._redis, self._prefix = redis, f"{redis.prefix}:outgoing:"
        self._key = self._prefix + host_id

    async def add(self, user: str, is_spam: bool) -> None:
        """The other verdict's counter is created as well, because an alert on an increase needs the zero."""
        increments = zip(_VERDICTS, (int(is_spam), int(not is_spam)), strict=True)
        commands = [("HINCRBY", self._key, f"{verdict} {user}", increment) for verdict, increment in increments]
        await self._redis.batch([*commands, ("EXPIRE", self._key, _TTL_SECONDS)])

    async def get_counts(self) -> list[tuple[str, str, int]]:
        """Return each login with a verdict and its count."""
        fields = [
            (name.decode().partition(" "), count)
            for name, count in (await self._redis.call("HGETALL", self._key)).items()
        ]
        return [(user, verdict, int(count)) for (verdict, _, user), count in fields]

    async def erase(self, user: str) -> None:
        async for key in self._redis.keys_like(f"{self._prefix}*"):
            await self._redis.call("HDEL", key, *(f"{verdict} {user}" for verdict in _VERDICTS))
