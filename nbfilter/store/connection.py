"""Sends commands to Redis, in time. Every failure leaves here as StoreUnavailable."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import hiredis
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from nbfilter.config.schema import Config
from nbfilter.errors import ConfigError, StoreUnavailable
from nbfilter.store.embedded.server import PrivateRedis
from nbfilter.store.topologies import COMMAND_SECONDS, Cluster, Line, topology_of

Command = tuple[bytes | str | int | float, ...]
T = TypeVar("T")

MOST_FIELDS = 2000
"""Fields in one command, so that none keeps Redis busy for long."""

READS = frozenset(
    {
        "EXISTS",
        "GET",
        "HEXISTS",
        "HGET",
        "HGETALL",
        "HKEYS",
        "HLEN",
        "HMGET",
        "HSCAN",
        "HVALS",
        "INFO",
        "LINDEX",
        "LLEN",
        "LRANGE",
        "ZCARD",
        "ZMSCORE",
        "ZRANGE",
        "ZRANGEBYLEX",
        "ZREVRANGEBYLEX",
    }
)
_REPLICA_MILLISECONDS = 2000
_MOST_RESTARTS = 3
_LATE_SECONDS = 0.1


class Connection:
    def __init__(self, config: Config, private: PrivateRedis | None) -> None:
        settings = config.redis
        self.prefix, self._scan_seconds, self._private = settings.prefix, settings.timeout, private
        self.is_private = private is not None
        self.place = (
            f"the private Redis at {private.socket}" if private else f"Redis at {_without_secrets(settings.url)}"
        )
        try:
            self.topology = topology_of(config, private.socket if private else None)
        except (ValueError, TypeError, RedisClusterException) as error:
            raise ConfigError(
                f"bad value for `redis.url` ({type(error).__name__}): check its port and options"
            ) from None
        self._client, self._is_cluster = self.topology.client, isinstance(self.topology, Cluster)
        self._spare_lines: list[Line] = []
        self.outlasts_restarts = False
        """Whether a command that loses the private server is sent again. That is safe for the command line's."""

    async def call(self, *command: bytes | str | int | float) -> Any:
        """One command, with its reply as the library converts it."""
        self._check_disk([command])
        return await self._in_time(lambda: self._client.execute_command(*command))

    async def batch(self, commands: Sequence[Command], *, is_for_scan: bool = False) -> list[Any]:
        """Any number, in one round trip. A scan's are reads, and have the deadline of `redis.timeout`."""
        if is_for_scan and not self.outlasts_restarts:
            return await self._read_for_scan(commands)
        self._check_disk(commands)
        return await self._in_time(lambda: self._send(commands, may_repeat=False))

    async def _read_for_scan(self, commands: Sequence[Command]) -> list[Any]:
        send, began = partial(self._send, commands, may_repeat=True), time.monotonic()
        try:
            return await self._in_time(send, self._scan_seconds)
        except StoreUnavailable:
            if time.monotonic() - began < self._scan_seconds + _LATE_SECONDS:
                raise
        return await self._in_time(send, self._scan_seconds)  # even the timer was late: we were busy, not Redis

    async def script(
        self,
        source: str,
        keys: Sequence[str],
        arguments: Sequence[bytes | str | int | float],
        *,
        must_last: bool = False,
    ) -> Any:
        """With `must_last`, it returns only once every replica that could become the primary has what it wrote."""
        command = ("EVAL", source, len(keys), *keys, *arguments)

        async def send() -> Any:
            async with self.topology.primary(keys[0]) as line:
                successors = await self.topology.successors(line) if must_last else 0
                wait: list[Command] = [("WAIT", successors, _REPLICA_MILLISECONDS)] if successors else []
                reply, *confirmed = await _exchange(line, [command, *wait])
            if confirmed and confirmed[0] < successors:
                raise StoreUnavailable(
                    f"only {confirmed[0]} of the {successors} replicas of {self.place} confirmed a write"
                )
            return reply

        self._check_disk([command])
        return await self._in_time(send)

    async def keys_like(self, pattern: str) -> AsyncIterator[bytes]:
        with self._failures():
            async for key in self._client.scan_iter(match=pattern, count=1000):
                yield key

    async def info(self, key: str) -> dict[str, Any]:
        """Of the server that holds `key`."""

        async def ask() -> Any:
            if not self._is_cluster:
                return await self._client.info()
            await self._client.initialize()
            return await self._client.info(target_nodes=self._client.get_node_from_key(key))

        return dict(await self._in_time(ask))

    async def rewrite_files(self) -> None:
        """Deleted data stays in the append-only file until Redis rewrites it."""
        await self._wait_for_rewrite()
        await self.call("BGREWRITEAOF")
        await self._wait_for_rewrite()
        if (await self.info(""))["aof_last_bgrewrite_status"] != "ok":
            raise StoreUnavailable(f"{self.place} failed to rewrite its append-only file; its log has the cause")

    async def _wait_for_rewrite(self) -> None:
        while (info := await self.info(""))["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]:
            await asyncio.sleep(0.05)

    def _check_disk(self, commands: Sequence[Command]) -> None:
        if self._private and any(command[0] not in READS for command in commands):
            self._private.check_disk()

    async def _in_time(self, send: Callable[[], Awaitable[T]], seconds: float = COMMAND_SECONDS) -> T:
        with self._failures():
            for _ in range(_MOST_RESTARTS if self.outlasts_restarts else 0):
                try:
                    return await _within(seconds, send())
                except (RedisConnectionError, ConnectionError):
                    assert self._private is not None
                    await self._client.connection_pool.disconnect(inuse_connections=False)
                    self._private.wait_for_restart()
            return await _within(seconds, send())

    async def _send(self, commands: Sequence[Command], may_repeat: bool) -> list[Any]:
        if self._is_cluster:
            return await self._send_to_cluster(commands)
        if not may_repeat:
            async with self.topology.primary("") as line:
                return await _exchange(line, commands)
        # A scan's connection is kept aside, because the pool's bookkeeping costs more than the lookup.
        pool, is_fresh = self._client.connection_pool, not self._spare_lines
        line = await pool.get_connection() if is_fresh else self._spare_lines.pop()
        try:
            replies = await _exchange(line, commands)
        except BaseException as error:
            await pool.release(line)
            if is_fresh or not isinstance(error, RedisConnectionError):
                raise
            return await self._send(commands, may_repeat)  # the server had closed an idle connection
        if self._spare_lines:
            await pool.release(line)
        else:
            self._spare_lines.append(line)
        return replies

    async def _send_to_cluster(self, commands: Sequence[Command]) -> list[Any]:
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        replies: list[Any] = await pipeline.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply  # the library's own error would quote the command, and so words from mail
        return replies

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise StoreUnavailable(f"{self.place} did not answer in time") from None
        except ResponseError as error:
            raise StoreUnavailable(f"{self.place} refused: {str(error)[:200]}") from None
        except (RedisError, RedisClusterException, OSError) as error:
            raise StoreUnavailable(f"{self.place} is unavailable: {str(error).partition(' : ')[0][:200]}") from None

    async def close(self) -> None:
        with contextlib.suppress(StoreUnavailable), self._failures():
            await self.topology.close()


def as_dict(reply: list[bytes] | dict[bytes, bytes]) -> dict[bytes, bytes]:
    """A hash in a batch's reply, which only a Cluster's client converts."""
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))


async def _within(seconds: float, work: Awaitable[T]) -> T:
    """In a task of its own: while a failover tears connections down, a cancellation can get lost, or go astray."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        if is_late := not task.done():
            task.cancel()
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    if is_late or task.cancelled():
        raise TimeoutError
    return task.result()


async def _exchange(line: Line, commands: Sequence[Command]) -> list[Any]:
    """Raw replies. The library's own way would pass each of thousands of arguments through Python code."""
    try:
        await line.send_packed_command(list(map(hiredis.pack_command, commands)), check_health=False)  # type: ignore[arg-type]
        return [await line.read_response() for _ in commands]
    except BaseException:
        await line.disconnect(nowait=True)  # unread replies would answer its next user
        raise


def _without_secrets(url: str) -> str:
    return url.partition("://")[2].rpartition("@")[2].partition("?")[0]
