"""The record of recent scans, bounded by age and bytes.

New records wait in a list. `tidy` moves them into segments, which hold the records and each column to search them by,
compressed apart. So a search reads only the columns that it needs, and Redis is never busy with one for long.
Tokens take twenty times the room, so they are kept for as many of the latest messages as the budget leaves room for.
"""

import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

import msgspec

from nbfilter.compression import zstd
from nbfilter.config.schema import Storage
from nbfilter.store.connection import Connection
from nbfilter.store.packing import split_tokens
from nbfilter.store.scan_records import COLUMNS, Query, ScanRecord, column_of, rows_with
from nbfilter.tokens import Passage, Tokens

SEGMENT_RECORDS = 500
# However much mail there is, this share of the budget is left for tokens.
_LEAST_FOR_TOKENS = 0.2
# Redis rounds each allocation up, by about this much on average, and adds its own bookkeeping.
_ROUNDING, _TOKENS_OVERHEAD_BYTES = 1.125, 150
_SEGMENTS_AT_ONCE = 8
_EXPIRY_SLACK_SECONDS = 3600
_TABLES = ("new", "segments", "parts", "tokens", "batches")
_PARTS = ("records", *COLUMNS)
_FIRST_FORMATS_SHARDS = "0123456789abcdef"

_KEYS = f"local {', '.join(_TABLES)} = unpack(KEYS)\n"
# ARGV: which end of `batches`, the batch's time, size and ids, then each id with its tokens.
_ADD_TOKENS = f"""{_KEYS}
redis.call('HSET', tokens, unpack(ARGV, 5))
redis.call(ARGV[1], batches, table.concat(ARGV, ' ', 2, 4))
redis.call('HINCRBY', tokens, 'bytes', ARGV[3])
"""
# ARGV: the oldest time to keep, and the most bytes. Returns whether there may be more to drop.
_DROP_TOKENS = f"""{_KEYS}
local used = tonumber(redis.call('HGET', tokens, 'bytes') or 0)
for _ = 1, 20 do
  local added, size, ids = (redis.call('LINDEX', batches, 0) or ''):match('^(%d+) (%d+) (.*)')
  if not added or (used <= tonumber(ARGV[2]) and tonumber(added) >= tonumber(ARGV[1])) then return 0 end
  redis.call('LPOP', batches)
  for id in ids:gmatch('%S+') do redis.call('HDEL', tokens, id) end
  used = redis.call('HINCRBY', tokens, 'bytes', -tonumber(size))
end
return 1
"""
# ARGV: the segment's name, its heading as it was read and as it becomes, how many new records it takes, the last of
# those, and its parts. It does nothing if another process has changed either.
_PUT_SEGMENT = f"""{_KEYS}
local taken = tonumber(ARGV[4])
if (redis.call('HGET', segments, ARGV[1]) or '') ~= ARGV[2] then return 0 end
if taken > 0 and redis.call('LINDEX', new, taken - 1) ~= ARGV[5] then return 0 end
redis.call('HDEL', segments, ARGV[1])
for at = 6, #ARGV, 2 do redis.call('HDEL', parts, ARGV[at]) end
if taken > 0 then redis.call('LTRIM', new, taken, -1) end
if ARGV[3] ~= '' then
  redis.call('HSET', segments, ARGV[1], ARGV[3])
  redis.call('HSET', parts, unpack(ARGV, 6))
end
return 1
"""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(ScanRecord).decode
_decode_rows = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


class _Segment(NamedTuple):
    newest: float
    oldest: float
    records: int
    size: int
    name: str = ""
    heading: bytes = b""


class Extent(NamedTuple):
    records: int
    oldest: float | None
    oldest_with_tokens: float | None


def new_scan_id() -> str:
    return os.urandom(10).hex()


class Scans:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._keys = {table: f"{{{redis.prefix}:scans}}:{table}" for table in _TABLES}
        self._is_upgraded = False

    async def _script(self, source: str, *arguments: bytes | str | float) -> bool:
        return bool(await self._redis.script(source, list(self._keys.values()), arguments))

    async def add(self, scans: Sequence[tuple[ScanRecord, bytes]]) -> None:
        """Each record comes with its joined tokens, if it has any."""
        encoded = [_encode(record) for record, _ in scans]
        await self._add_tokens(scans, "RPUSH")
        await self._redis.batch([("RPUSH", self._keys["new"], *encoded)])

    async def _add_tokens(self, scans: Sequence[tuple[ScanRecord, bytes]], push: str) -> None:
        if tokens := {record.id: joined for record, joined in scans if joined}:
            size = int(_ROUNDING * sum(map(len, tokens.values()))) + _TOKENS_OVERHEAD_BYTES * len(tokens)
            pairs: list[str | bytes] = [item for pair in tokens.items() for item in pair]
            await self._script(_ADD_TOKENS, push, int(scans[-1][0].time), size, " ".join(tokens), *pairs)

    async def tokens(self, record: ScanRecord) -> tuple[Tokens, list[Passage]] | None:
        joined = await self._redis.call("HGET", self._keys["tokens"], record.id)
        return split_tokens(joined) if joined else None

    async def extent(self) -> Extent:
        new, segments = await self._contents()
        oldest = min([*(record.time for record in new), *(each.oldest for each in segments)], default=None)
        return Extent(len(new) + sum(each.records for each in segments), oldest, await self.oldest_with_tokens())

    async def oldest_with_tokens(self) -> float | None:
        await self._upgrade()
        batch = await self._redis.call("LINDEX", self._keys["batches"], 0)
        return float(batch.split()[0]) if batch else None

    async def search(self, query: Query, most: int) -> list[ScanRecord]:
        """The newest first."""
        found: dict[str, ScanRecord] = {}
        async for records, next_newest in self._matches(query):
            found |= {record.id: record for record in records if query.confirms(record)}
            if len(found) >= most and sum(record.time > next_newest for record in found.values()) >= most:
                break
        return sorted(found.values(), key=lambda record: -record.time)[:most]

    async def _matches(self, query: Query) -> AsyncIterator[tuple[list[ScanRecord], float]]:
        """In groups, each with the latest time that a later group can have."""
        words, (new, segments) = query.words(), await self._contents()
        segments = [each for each in segments if each.newest >= query.since and each.oldest <= query.until]
        for name, own in words.items():
            new = [new[row] for row in rows_with(own, column_of(name, new), range(len(new)))]
        done, step = 0, 1
        while True:
            yield new, segments[done].newest if done < len(segments) else 0
            if not (some := segments[done : done + step]):
                return
            new, done, step = await self._matches_in(some, words), done + step, min(2 * step, _SEGMENTS_AT_ONCE)

    async def _matches_in(self, segments: list[_Segment], words: dict[str, list[bytes]]) -> list[ScanRecord]:
        """It reorders `words`, so that the column that rules out most is read first next time."""
        rows: dict[str, Sequence[int]] = {each.name: range(each.records) for each in segments}
        for name, own in list(words.items()):
            columns, before = await self._parts(list(rows), name), sum(map(len, rows.values()))
            rows = {each: left for each, text in columns.items() if (left := rows_with(own, text, rows[each]))}
            if sum(map(len, rows.values())) > before / 10:
                words[name] = words.pop(name)
        found = []
        for each, packed in (await self._parts(list(rows), "records")).items():
            records = _decode_rows(packed)
            found += [_decode(records[row]) for row in rows[each] if row < len(records)]  # `erase` may have shrunk it
        return found

    async def _parts(self, segments: list[str], part: str) -> dict[str, bytes]:
        if not segments:
            return {}
        [packed] = await self._redis.batch([("HMGET", self._keys["parts"], *(f"{each} {part}" for each in segments))])
        return {name: zstd.decompress(each) for name, each in zip(segments, packed, strict=True) if each}

    async def _contents(self) -> tuple[list[ScanRecord], list[_Segment]]:
        """The new records first, so that none is missed as it moves into a segment."""
        await self._upgrade()
        new = await self._redis.call("LRANGE", self._keys["new"], 0, -1)
        return list(map(_decode, new)), await self._segments()

    async def _segments(self) -> list[_Segment]:
        """The newest first."""
        headings = await self._redis.call("HGETALL", self._keys["segments"])
        segments = [
            _Segment._make([*msgspec.json.decode(each), name.decode(), each]) for name, each in headings.items()
        ]
        return sorted(segments, reverse=True)

    async def _put(self, name: str, records: list[ScanRecord], was: bytes = b"", taken: Sequence[bytes] = ()) -> bool:
        """With no records, it removes the segment."""
        parts = [zstd.compress(each) for each in (_encode(records), *(column_of(each, records) for each in COLUMNS))]
        times, size = [record.time for record in records], int(_ROUNDING * sum(map(len, parts)))
        heading = msgspec.json.encode([max(times), min(times), len(times), size]) if times else b""
        fields: list[str | bytes] = [
            item for part, each in zip(_PARTS, parts, strict=True) for item in (f"{name} {part}", each)
        ]
        return await self._script(_PUT_SEGMENT, name, was, heading, len(taken), taken[-1] if taken else b"", *fields)

    async def tidy(self, budget: Storage) -> None:
        """Packs new records into segments, and drops what is too old or too much."""
        await self._upgrade()
        if not budget.scan_days and not self._redis.is_private:  # another host may keep them. If not, they expire
            return
        oldest_kept, most_bytes = time.time() - budget.scan_days * 86400, budget.scan_megabytes * 1e6
        while await self._redis.call("LLEN", self._keys["new"]) >= SEGMENT_RECORDS:
            if taken := await self._redis.call("LRANGE", self._keys["new"], 0, SEGMENT_RECORDS - 1):
                records = list(map(_decode, taken))
                await self._put(records[0].id, records, taken=taken)
        first = await self._redis.call("LINDEX", self._keys["new"], 0)
        if first and _decode(first).time < oldest_kept:
            await self._remove_new(lambda record: record.time < oldest_kept)
        used = 0
        for segment in await self._segments():
            if used + segment.size > most_bytes * (1 - _LEAST_FOR_TOKENS) or segment.newest < oldest_kept:
                await self._put(segment.name, [], segment.heading)
                continue
            used += segment.size
            if segment.oldest < oldest_kept - _EXPIRY_SLACK_SECONDS:
                await self._remove_from(segment, lambda record: record.time < oldest_kept)
        while await self._script(_DROP_TOKENS, oldest_kept, most_bytes - used):
            pass
        # So that a shared Redis forgets them when no daemon is left to.
        await self._redis.batch([("EXPIRE", key, int(budget.scan_days * 86400) + 1) for key in self._keys.values()])

    async def erase(self, is_unwanted: Callable[[ScanRecord], bool]) -> int:
        await self._upgrade()
        removed = await self._remove_new(is_unwanted)
        for segment in await self._segments():
            removed += await self._remove_from(segment, is_unwanted)
        for at in range(0, len(removed), SEGMENT_RECORDS):
            await self._redis.call("HDEL", self._keys["tokens"], *removed[at : at + SEGMENT_RECORDS])
        return len(set(removed))

    async def _remove_new(self, is_unwanted: Callable[[ScanRecord], bool]) -> list[str]:
        new = {raw: _decode(raw) for raw in await self._redis.call("LRANGE", self._keys["new"], 0, -1)}
        unwanted = {raw: record.id for raw, record in new.items() if is_unwanted(record)}
        await self._redis.batch([("LREM", self._keys["new"], 1, raw) for raw in unwanted])
        return list(unwanted.values())

    async def _remove_from(self, segment: _Segment, is_unwanted: Callable[[ScanRecord], bool]) -> list[str]:
        heading = segment.heading
        while heading:
            records = await self._matches_in([segment], {})
            unwanted = {record.id for record in records if is_unwanted(record)}
            if not unwanted or await self._put(
                segment.name, [each for each in records if each.id not in unwanted], heading
            ):
                return list(unwanted)
            heading = await self._redis.call("HGET", self._keys["segments"], segment.name)
        return []

    async def _upgrade(self) -> None:
        """Version 0.1.0 kept a hash of records and their tokens in each of 16 shards. This can be done twice."""
        if self._is_upgraded:
            return
        shards = [f"{{{self._redis.prefix}:scans:{shard}}}" for shard in _FIRST_FORMATS_SHARDS]
        sizes = await self._redis.batch([("HLEN", f"{shard}:records") for shard in shards])
        if any(sizes):
            records = []
            for key in (f"{shard}:records" for shard in shards):
                ids = [field for field in await self._redis.call("HKEYS", key) if len(field) == 20]
                records += [_decode(raw) for raw in (await self._redis.call("HMGET", key, *ids) if ids else ()) if raw]
            records.sort(key=lambda record: record.time)
            for at in reversed(range(0, len(records), SEGMENT_RECORDS)):
                some = records[at : at + SEGMENT_RECORDS]
                places = [(f"{{{self._redis.prefix}:scans:{each.id[0]}}}:records", f"{each.id}+") for each in some]
                tokens = await self._redis.batch([("HGET", *place) for place in places])
                await self._add_tokens(list(zip(some, tokens, strict=True)), "LPUSH")
                await self._redis.batch([("HDEL", *place) for place in places])
                await self._put(some[0].id, some)
            await self._redis.batch(
                [("UNLINK", f"{each}:records", f"{each}:index", f"{each}:batches") for each in shards]
            )
        self._is_upgraded = True
