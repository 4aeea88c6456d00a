"""One server, Sentinel or Cluster: how each is reached, and which replicas could take over from its primary."""

import contextlib
import hashlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from redis import asyncio as aioredis
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError, ResponseError

from nbfilter.config import schema
from nbfilter.config.values import Address

COMMAND_SECONDS = 5.0

Line = Any
"""One of the library's connections."""


def _options(settings: schema.Redis) -> dict[str, Any]:
    # A retry after a lost reply would run a write twice.
    options = {"retry": Retry(NoBackoff(), 0), "protocol": 2, "socket_timeout": None, "driver_info": None}
    tls = {"ssl_check_hostname": True, "ssl_ca_certs": settings.ca_file or None}
    return options | (tls if settings.url.startswith("rediss://") else {})


async def _ask(line: Line, *command: str) -> Any:
    await line.send_command(*command)
    return await line.read_response()


class OneServer:
    def __init__(self, client: Any) -> None:
        self.client = client

    @contextlib.asynccontextmanager
    async def primary(self, key: str) -> AsyncIterator[Line]:
        """Of the server that holds `key`."""
        line = await self.client.connection_pool.get_connection()
        try:
            yield line
        finally:
            await self.client.connection_pool.release(line)

    async def successors(self, line: Line) -> int:
        """How many replicas must have a write before it would survive a failover."""
        try:
            return int((await _ask(line, "INFO", "replication")).count(b"state=online"))
        except ResponseError:  # its ACL lacks INFO, of which `doctor` warns
            return 0

    async def close(self) -> None:
        await self.client.aclose()


class PrivateServer(OneServer):
    def __init__(self, settings: schema.Redis, socket: str) -> None:
        options: dict[str, Any] = _options(settings) | {
            "connection_class": aioredis.UnixDomainSocketConnection,
            "path": socket,
        }
        super().__init__(aioredis.Redis.from_pool(aioredis.BlockingConnectionPool(**options)))

    async def successors(self, line: Line) -> int:
        return 0


class Sentinel(OneServer):
    def __init__(self, settings: schema.Redis) -> None:
        options: dict[str, Any] = _options(settings) | ({"ssl": True} if settings.url.startswith("rediss://") else {})
        quick = {"socket_timeout": 0.3, "socket_connect_timeout": 0.3, "password": settings.sentinel_password or None}
        sentinels = [(host, port or 0) for host, port in map(Address.parse, settings.sentinels)]
        self._sentinel: Any = aioredis.Sentinel(sentinels, sentinel_kwargs=options | quick)
        login: dict[str, Any] = {
            key: value for key, value in parse_url(settings.url).items() if key in ("username", "password", "db")
        }
        self._service = urlsplit(settings.url).netloc.rpartition("@")[2]
        super().__init__(self._sentinel.master_for(self._service, max_connections=10_000, **login, **options))

    async def successors(self, line: Line) -> int:
        """A primary that was frozen goes on taking writes for some seconds after it has been replaced."""
        replicas = await self._sentinel.discover_slaves(self._service)
        if await self.client.connection_pool.get_master_address() != (line.host, line.port):
            await line.disconnect(nowait=True)
            raise RedisConnectionError("another server has become the primary")
        return max(len(replicas), await super().successors(line))

    async def close(self) -> None:
        await super().close()
        for sentinel in self._sentinel.sentinels:
            await sentinel.aclose()


class Cluster(OneServer):
    def __init__(self, settings: schema.Redis, state_dir: str) -> None:
        place = settings.url.rpartition("@")[2].partition("?")[0]
        self._nodes_file = Path(state_dir, f"cluster-nodes-{hashlib.sha256(place.encode()).hexdigest()[:8]}")
        self._remembered: list[Address] = []
        with contextlib.suppress(OSError, ValueError):
            self._remembered = list(map(Address.parse, self._nodes_file.read_text().split()))
        first = Address((url := parse_url(settings.url)).get("host", ""), url.get("port", 6379))
        known = dict.fromkeys([first, *map(Address.parse, settings.cluster_nodes), *self._remembered])
        options = _options(settings) | {"socket_timeout": COMMAND_SECONDS / 2, "socket_connect_timeout": 0.5}
        nodes = [ClusterNode(host, port or 0) for host, port in known]
        super().__init__(
            aioredis.RedisCluster.from_url(settings.url, startup_nodes=nodes, require_full_coverage=False, **options)
        )

    @contextlib.asynccontextmanager
    async def primary(self, key: str) -> AsyncIterator[Line]:
        await self.client.initialize()
        node = self.client.get_node_from_key(key)
        line = node.acquire_connection()
        try:
            yield line
        except RedisError:
            await self.client.nodes_manager.initialize()  # the key may have moved
            raise
        finally:
            node.release(line)

    async def successors(self, line: Line) -> int:
        """Each range of slots lists its primary, and then its replicas that are not known to have failed."""
        own_id = await _ask(line, "CLUSTER", "MYID")
        listed = [len(nodes) - 1 for _, _, *nodes in await _ask(line, "CLUSTER", "SLOTS") if nodes[0][2] == own_id]
        return max([*listed, await super().successors(line)])

    def remember_nodes(self) -> None:
        """For the next start, when those in the settings may be down."""
        nodes = sorted(Address(node.host, node.port) for node in self.client.get_nodes())
        if nodes and nodes != self._remembered:
            with contextlib.suppress(OSError):
                (temporary := self._nodes_file.with_suffix(f".{os.getpid()}")).write_text("\n".join(map(str, nodes)))
                temporary.chmod(0o644)
                temporary.replace(self._nodes_file)
                self._remembered = nodes

    async def close(self) -> None:
        self.remember_nodes()
        await super().close()


def topology_of(config: schema.Config, private_socket: str | None) -> OneServer:
    settings = config.redis
    if private_socket:
        return PrivateServer(settings, private_socket)
    if settings.cluster:
        return Cluster(settings, config.state_dir)
    if settings.sentinels:
        return Sentinel(settings)
    return OneServer(
        aioredis.Redis.from_pool(aioredis.BlockingConnectionPool.from_url(settings.url, **_options(settings)))
    )
