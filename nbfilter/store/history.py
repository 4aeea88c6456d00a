"""Counts across all hosts: of verdicts and reported mistakes by the hour, and of kinds of mail by the day."""

from collections import Counter
from collections.abc import Callable, Mapping

from nbfilter.store.connection import Command, Connection, as_dict

KEPT_DAYS, _KINDS_KEPT_DAYS = 367, 8
# An hour's field is a verdict, or one of these and a name.
ACTION, SHADOW, BORNE_OUT, MISTAKE, SENDER, USER = "action:", "shadow:", "borne out:", "mistake:", "sender:", "user:"


class History:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def _key(self, hour: int) -> str:
        return f"{self._redis.prefix}:verdicts:{hour}"

    def _kinds_key(self, day: int) -> str:
        return f"{self._redis.prefix}:kinds:{day}"

    async def add(self, now: float, events: Mapping[str, int], kinds: Mapping[str, int]) -> None:
        commands: list[Command] = []
        for key, counts, days in (
            (self._key(int(now // 3600)), events, KEPT_DAYS),
            (self._kinds_key(int(now // 86400)), kinds, _KINDS_KEPT_DAYS),
        ):
            commands += [("HINCRBY", key, name.encode(errors="replace"), count) for name, count in counts.items()]
            commands.append(("EXPIRE", key, days * 86400))
        await self._redis.batch(commands)

    async def kinds(self, now: float, days: int) -> Counter[str]:
        return sum(await self._read([self._kinds_key(int(now // 86400) - ago) for ago in range(days)]), Counter())

    async def hours(self, since: float, until: float) -> dict[int, Counter[str]]:
        """By the time at which each hour began, oldest first."""
        hours = range(int(since // 3600), int(until // 3600) + 1)
        counts = await self._read(list(map(self._key, hours)))
        return {hour * 3600: events for hour, events in zip(hours, counts, strict=True)}

    async def erase(self, now: float, is_unwanted: Callable[[str], bool]) -> None:
        """Removes senders' and users' names."""
        commands: list[Command] = [
            ("HDEL", self._key(start // 3600), field)
            for start, events in (await self.hours(now - KEPT_DAYS * 86400, now)).items()
            for field in events
            if field.startswith((SENDER, USER)) and is_unwanted(field.split(":", 2)[2])
        ]
        await self._redis.batch(commands)

    async def _read(self, keys: list[str]) -> list[Counter[str]]:
        counts = []
        for at in range(0, len(keys), 500):
            replies = await self._redis.batch([("HGETALL", key) for key in keys[at : at + 500]])
            counts += [
                Counter({name.decode(): int(number) for name, number in as_dict(reply).items()}) for reply in replies
            ]
        return counts


def incoming_in(events: Mapping[str, int]) -> dict[str, int]:
    """The counts of the verdicts on incoming mail."""
    return {name: count for name, count in events.items() if ":" not in name and name != "outgoing"}
