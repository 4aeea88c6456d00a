"""The shared model in Redis: the counts, the journal with its index, and the examples of each class in order.

They all change in one script, and only if nobody else has written since the writer first read.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import msgspec

from nbfilter.errors import ConfigError, StoreUnavailable
from nbfilter.features import tokenizer
from nbfilter.store.connection import MOST_FIELDS, Command, Connection
from nbfilter.store.records import (
    ALL,
    FOLDED,
    FORMAT,
    Entry,
    Reporter,
    State,
    by_reporter,
    decode_entry,
    decode_reporter,
    id_in,
    index_member,
)
from nbfilter.tokens import Label

# No token has a space in it, so these cannot clash with one.
STATE_FIELD, CHANGED_FIELD = b" state", b" changed"

Table = Literal["counts", "journal", "index", "spam", "ham", "forgotten", "undone", "reporters", "restoring"]
"""The last holds a restored backup's personal layers, until each is in its place."""
TABLES: tuple[Table, ...] = get_args(Table)
PAUSE_SECONDS = 6

# The keys are the tables, the pause, and for a swap the tables that take their place.
_GUARD = f"""
local tables = {len(TABLES)}
local pauser = redis.call('GET', KEYS[tables + 1])
if pauser and pauser ~= ARGV[2] then return 0 end
if (redis.call('HGET', KEYS[1], ' state') or '') ~= ARGV[1] then return 0 end
"""
# It always writes its last key, so that there is something for replicas to confirm. That comes last, because a full
# Redis runs only a script whose first write is a deletion.
_COMMIT = f"""{_GUARD}
if redis.call('EXISTS', KEYS[tables]) == 1 then return 0 end
local at = 3
while at <= #ARGV do
  local last = at + 2 + tonumber(ARGV[at + 2])
  redis.call(ARGV[at], KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 3, last))
  at = last + 1
end
redis.call('SET', KEYS[tables + 2], '', 'EX', 60)
return 1
"""
# A table whose staged key is its own key is kept. ARGV[3] is the new state, if the counts are kept.
_SWAP = f"""{_GUARD}
if redis.call('HEXISTS', KEYS[tables + 2], ' state') == 0 then return 0 end
for table = 1, tables do
  local staged = KEYS[tables + 1 + table]
  if staged ~= KEYS[table] then
    redis.call('UNLINK', KEYS[table])
    if redis.call('EXISTS', staged) == 1 then
      redis.call('RENAME', staged, KEYS[table])
      redis.call('PERSIST', KEYS[table])
    end
  end
end
if ARGV[3] ~= '' then redis.call('HSET', KEYS[1], ' state', ARGV[3]) end
return 1
"""
_PAUSE = """
local pauser = redis.call('GET', KEYS[1])
if pauser and pauser ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2]) end
return 1
"""


class Write(NamedTuple):
    command: str
    table: Table
    arguments: Sequence[bytes | int]

    @classmethod
    def fields(cls, table: Table, values: Mapping[bytes, bytes]) -> "Write":
        return cls("HSET", table, [item for pair in values.items() for item in pair])

    @classmethod
    def members(cls, table: Table, members: Iterable[bytes]) -> "Write":
        return cls("ZADD", table, [item for member in members for item in (b"0", member)])


def new_state(model: str) -> State:
    return State(FORMAT, model, tokenizer.VERSION)


class ModelStore:
    def __init__(self, redis: Connection, model: str) -> None:
        self.model_name = model
        self._redis = redis
        self.keys = {table: f"{{{redis.prefix}:model}}:{table}" for table in TABLES}
        self._pause_key = f"{{{redis.prefix}:model}}:paused"
        self._committed_key = f"{{{redis.prefix}:model}}:committed"
        self._pause_token = "-"
        self._pauser: object = None

    def decode_state(self, raw: bytes | None) -> State:
        if not raw:
            return new_state(self.model_name)
        stored = msgspec.json.decode(raw)
        if stored["format"] > FORMAT:
            raise ConfigError(f"a newer nbfilter wrote this store (format {stored['format']}): upgrade this one")
        if stored["tokenizer"] > tokenizer.VERSION:
            raise ConfigError(f"a newer nbfilter wrote this store (tokenizer {stored['tokenizer']}): upgrade this one")
        if stored["model"] != self.model_name:
            raise ConfigError(
                f"this store holds the {stored['model']} model: "
                f"use --model {stored['model']}, or another --state-dir or `redis.prefix`"
            )
        return msgspec.convert(stored, State)

    def state_command(self) -> Command:
        return ("HGET", self.keys["counts"], STATE_FIELD)

    async def raw_state(self) -> bytes:
        return await self._redis.call(*self.state_command()) or b""

    async def state(self) -> State:
        return self.decode_state(await self.raw_state())

    def counts_command(self, fields: Iterable[bytes]) -> Command:
        return ("HMGET", self.keys["counts"], *fields)

    async def counts(self, tokens: Sequence[bytes]) -> list[bytes | None]:
        replies = await self._redis.batch([self.counts_command(some) for some in _slices(tokens)])
        return [value for reply in replies for value in reply]

    async def entries(self, ids: Sequence[int]) -> list[Entry]:
        """Those that still exist."""
        commands: list[Command] = [
            ("HMGET", self.keys["journal"], *ids[at : at + 200]) for at in range(0, len(ids), 200)
        ]
        return [decode_entry(raw) for reply in await self._redis.batch(commands) for raw in reply if raw]

    async def newest(self, keys: Sequence[bytes], limit: int) -> list[list[int]]:
        """For each key of the index, its last `limit` positions, in ascending order."""
        index = self.keys["index"]
        commands = [("ZREVRANGEBYLEX", index, b"(%b\1" % key, b"[%b\0" % key, "LIMIT", 0, limit) for key in keys]
        replies = await self._redis.batch(commands)
        return [[int(member.rpartition(b"\0")[2]) for member in reversed(reply)] for reply in replies]

    async def oldest(self, key: bytes, limit: int) -> list[int]:
        range_ = (b"[%b\0" % key, b"(%b\1" % key, "LIMIT", 0, limit)
        return [id_in(member) for member in await self._redis.call("ZRANGEBYLEX", self.keys["index"], *range_)]

    async def examples(self, spans: Sequence[tuple[Label, int, int]]) -> list[list[bytes]]:
        """The members from a first to a last place in the order of a class."""
        return await self._redis.batch([("ZRANGE", self.keys[label], first, last) for label, first, last in spans])

    async def lacks_tables(self) -> bool:
        """Whether the state counts what Redis no longer has."""
        keys = [self.keys[table] for table in ("counts", "journal", "index")]
        before, tokens, entries, has_index, after = await self._redis.batch(
            [self.state_command(), ("HLEN", keys[0]), ("HLEN", keys[1]), ("EXISTS", keys[2]), self.state_command()]
        )
        state = self.decode_state(after)
        is_short = tokens < state.totals.vocabulary or entries * has_index < state.entries
        return before == after and bool(is_short)

    async def delete(self) -> None:
        await self._redis.call("UNLINK", *self.keys.values(), self._committed_key)

    async def get_fields(self, table: Table, fields: Sequence[bytes]) -> list[bytes | None]:
        return list(await self._redis.call("HMGET", self.keys[table], *fields))

    async def get_reporter_records(self) -> dict[str, Reporter]:
        records = await self._redis.call("HGETALL", self.keys["reporters"])
        return {name.decode(): decode_reporter(raw) for name, raw in records.items()}

    async def reporters(self, start: str, most: int) -> list[str]:
        """The names in the journal that start so."""
        names: list[str] = []
        first, last = b"[" + by_reporter(start), b"(%b\xff" % by_reporter(start)
        while len(names) < most and (
            found := await self._redis.call("ZRANGEBYLEX", self.keys["index"], first, last, "LIMIT", 0, 1)
        ):
            names.append(found[0].split(b"\0")[1].decode())
            first = b"[%b\1" % by_reporter(names[-1])
        return names

    async def walk(self, key: bytes, before: int | None = None) -> AsyncIterator[Entry]:
        """The entries under a key of the index, newest first."""
        end = b"(%b\1" % key if before is None else b"(" + index_member(key, before)
        while page := await self._redis.call(
            "ZREVRANGEBYLEX", self.keys["index"], end, b"[%b\0" % key, "LIMIT", 0, 200
        ):
            for entry in await self.entries([id_in(member) for member in page]):
                yield entry
            end = b"(" + page[-1]

    async def walk_all(self) -> AsyncIterator[Entry]:
        """Yield every entry, including the anonymized ones."""
        for key in (ALL, FOLDED):
            async for entry in self.walk(key):
                yield entry

    async def scan(self, table: Table, cursor: int, count: int = 1000) -> tuple[int, dict[bytes, bytes]]:
        cursor, fields = await self._redis.call("HSCAN", self.keys[table], cursor, "COUNT", count)
        return cursor, {name: value for name, value in fields.items() if name not in (STATE_FIELD, CHANGED_FIELD)}

    async def commit(self, based_on: bytes, writes: Iterable[Write]) -> bool:
        """False, with nothing written, if the state is no longer `based_on` or someone else has paused learning."""
        arguments: list[bytes | str | int] = [based_on, self._pause_token]
        for write in writes:
            for some in _slices(write.arguments):
                arguments += [write.command, TABLES.index(write.table) + 1, len(some), *some]
        keys = [*self.keys.values(), self._pause_key, self._committed_key]
        return bool(await self._redis.script(_COMMIT, keys, arguments, must_last=True))

    async def replace(
        self, based_on: bytes, writes: Iterable[Write], kept_tables: Collection[Table] = (), raw_state: bytes = b""
    ) -> None:
        """Stage new tables in small steps, then swap them in atomically. The caller must hold the write lock.

        `raw_state` is the new state if `kept_tables` has the counts. Otherwise `writes` must set it.
        """
        staged = {table: f"{key}:staged" for table, key in self.keys.items() if table not in kept_tables}
        try:
            await self._redis.call("UNLINK", *staged.values())  # of a process that was killed
            for write in writes:
                for batch in _slices(write.arguments):
                    key = staged[write.table]
                    await self._redis.batch([(write.command, key, *batch), ("EXPIRE", key, 86400)])
            keys = [*self.keys.values(), self._pause_key, *(self.keys | staged).values()]
            if not await self._redis.script(_SWAP, keys, [based_on, self._pause_token, raw_state], must_last=True):
                raise StoreUnavailable("the model changed meanwhile, so nothing was replaced: try again")
        finally:
            await self._redis.call("UNLINK", *staged.values())

    @contextlib.asynccontextmanager
    async def paused(self, timeout: float = 60) -> AsyncIterator[None]:
        """Keep other writers out. Scans go on, and the pause ends by itself if this process dies."""
        if self._pause_token != "-" and self._pauser is asyncio.current_task():
            yield
            return
        token = os.urandom(8).hex()
        deadline = asyncio.get_running_loop().time() + timeout

        async def hold(seconds: int) -> bool:
            return bool(await self._redis.script(_PAUSE, [self._pause_key], [token, seconds]))

        async def renew() -> None:
            while True:
                await asyncio.sleep(1)
                with contextlib.suppress(StoreUnavailable):
                    await hold(PAUSE_SECONDS)

        while not await hold(PAUSE_SECONDS):
            if asyncio.get_running_loop().time() > deadline:
                raise StoreUnavailable("learning is paused by a backup, restore, rebuild or upgrade")
            await asyncio.sleep(0.01)
        self._pause_token, self._pauser = token, asyncio.current_task()
        renewing = asyncio.create_task(renew())
        try:
            yield
        finally:
            renewing.cancel()
            self._pause_token = "-"
            with contextlib.suppress(StoreUnavailable):
                await hold(0)


def _slices(items: Sequence[bytes | int]) -> Iterator[Sequence[bytes]]:
    for at in range(0, len(items), MOST_FIELDS):
        yield items[at : at + MOST_FIELDS]  # type: ignore[misc]
