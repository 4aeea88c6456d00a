"""The limits on who may connect to a worker, and on how much mail it holds at once."""

import asyncio
import io
import time
from collections.abc import Callable
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Protocol

from nbfilter import metrics
from nbfilter.config.schema import Config

MEGABYTE = 1024 * 1024
_SLOW_SECONDS, _FAR_LARGER = 5, 8


class Session(Protocol):
    def leave_if_idle(self) -> None:
        """Close the connection, unless a message is on its way."""


class Peers:
    """The next hop trusts us, so a listener open to all would be an open relay."""

    def __init__(self, allowed: list[str]) -> None:
        self._networks = [ip_network(text, strict=False) for text in allowed]

    def includes(self, peer: object) -> bool:
        if not isinstance(peer, tuple):
            return isinstance(peer, str | bytes)  # a unix socket; None means that the peer is gone
        if peer[0] == "127.0.0.1":
            return True
        address = ip_address(peer[0].partition("%")[0])
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return address.is_loopback or any(address in network for network in self._networks)


class Limiter:
    def __init__(self, config: Config) -> None:
        self.sessions: set[Session] = set()
        self.message_bytes = int(config.limits.message_megabytes * MEGABYTE)
        self.free_bytes = int(config.limits.in_flight_megabytes * MEGABYTE)
        self.waiting_on_clients: set[MessageBuffer] = set()
        self._most_sessions = config.limits.connections
        self._peers = Peers(config.listen.allow)

    def admit_or_refusal(self, session: Session, transport: asyncio.BaseTransport) -> str:
        """Empty if the session may stay; otherwise why not."""
        peer = transport.get_extra_info("peername")
        if not self._peers.includes(peer):
            if peer:
                metrics.note_failure("peer", "peer_refused", peer=peer[0], fix="add it to listen.allow")
            return "This host may not connect"
        if len(self.sessions) >= self._most_sessions:
            metrics.note_failure("limit", "limit_reached", limit="limits.connections")
            return "Too many connections"
        self.sessions.add(session)
        return ""


class MessageBuffer:
    """One message's bytes as they arrive, on the worker's account until `release`."""

    def __init__(self, limiter: Limiter) -> None:
        self._limiter, self._buffer = limiter, io.BytesIO()
        self._size, self._began = 0, time.monotonic()
        self.is_too_big = self.is_out_of_room = False
        self.on_eviction: Callable[[], None] | None = None

    def add(self, piece: bytes) -> None:
        limiter = self._limiter
        if self.is_too_big or self.is_out_of_room:
            return
        if self._size + len(piece) > limiter.message_bytes:
            self.is_too_big = True
            metrics.note_failure("limit", "limit_reached", limit="limits.message_megabytes")
            return
        while len(piece) > limiter.free_bytes and not self.is_out_of_room:
            self._to_evict(len(piece))._evict()
        if not self.is_out_of_room:
            limiter.free_bytes -= len(piece)
            self._size += len(piece)
            limiter.waiting_on_clients.add(self)
            try:
                self._buffer.write(piece)
            except MemoryError:
                self._evict()

    def _to_evict(self, wanted: int) -> "MessageBuffer":
        """The largest that is slow, or far larger than this one. Among equals this one yields, so that some finish."""
        slow_since, large = time.monotonic() - _SLOW_SECONDS, _FAR_LARGER * (self._size + wanted)
        others = [each for each in self._limiter.waiting_on_clients if each is not self]
        others = [each for each in others if each._began < min(slow_since, self._began) or each._size > large]
        return max(others, key=lambda each: each._size, default=self)

    def _evict(self) -> None:
        self.release()
        self.is_out_of_room = True
        metrics.note_failure("limit", "limit_reached", limit="limits.in_flight_megabytes")
        if self.on_eviction:
            self.on_eviction()

    def take(self) -> bytes:
        """Not a copy. From now on it cannot be evicted."""
        if self.is_out_of_room:
            raise MemoryError("the message was evicted")
        self._limiter.waiting_on_clients.discard(self)
        data, self._buffer = self._buffer.getvalue(), io.BytesIO()
        return data

    def wait_on_client(self, on_eviction: Callable[[], None]) -> None:
        """For a reply that holds the message, which the client may be slow to read."""
        self.on_eviction = on_eviction
        self._limiter.waiting_on_clients.add(self)

    def release(self) -> None:
        self._limiter.waiting_on_clients.discard(self)
        self._limiter.free_bytes += self._size
        self._buffer, self._size = io.BytesIO(), 0
