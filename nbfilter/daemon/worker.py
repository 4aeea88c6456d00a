"""A process that filters mail."""

import asyncio
import ctypes
import gc
import socket
from collections.abc import Callable

from nbfilter.config.loading import PROXIES, next_hop_of
from nbfilter.config.schema import Config
from nbfilter.daemon.child import Life
from nbfilter.daemon.listeners import BACKLOG, Sockets, server_tls
from nbfilter.daemon.memory_limits import limit_worker_memory
from nbfilter.feedback.report_handler import ReportHandler
from nbfilter.protocols.handling import Services
from nbfilter.protocols.limits import MEGABYTE, Limiter
from nbfilter.protocols.milter import MilterListener
from nbfilter.protocols.relay import NextHop
from nbfilter.protocols.smtp import ProxyListener
from nbfilter.protocols.spamc import SpamcSession
from nbfilter.protocols.transaction import TIMEOUTS_AFTER_QUEUE, ProxyMode
from nbfilter.scanning.scanner import Scanner
from nbfilter.store.embedded.server import PrivateRedis
from nbfilter.store.opening import open_store
from nbfilter.training.runner import TransactionRunner

# Less than the MTA's 100 s for a proxy, and than the unit's TimeoutStopSec.
STOP_SECONDS = 85
_M_MMAP_THRESHOLD = -3
_IDLE_GRACE_SECONDS, _HURRIED_GRACE_SECONDS = 60, 0.5


async def filter_mail(config: Config, private: PrivateRedis | None, sockets: Sockets, life: Life) -> None:
    loop = asyncio.get_running_loop()
    limit_worker_memory(config)
    # Large messages then grow without being copied, and their memory goes back to the system.
    if tune_malloc := getattr(ctypes.CDLL(None), "mallopt", None):
        tune_malloc(_M_MMAP_THRESHOLD, MEGABYTE)
    async with open_store(config, private) as store:
        scanner = Scanner(store, config)
        send_mail = NextHop(config.next_hop.smtp, config.next_hop).send_notice if config.next_hop.smtp else None
        services = Services(
            config, Limiter(config), scanner, ReportHandler(TransactionRunner(store, config), scanner.reader, send_mail)
        )
        servers = [await _serve(link, _session_maker(name, services)) for name, link in sockets]
        gc.freeze()
        gc.set_threshold(10_000)
        life.ready()
        await life.ending.wait()

        for server in servers:
            server.close()
        began = loop.time()
        await asyncio.sleep(0.02)  # connections just accepted are not yet sessions
        # After a reload nobody is waiting for us, so even the slowest next hop gets its time.
        patience = STOP_SECONDS if life.is_hurried else STOP_SECONDS + TIMEOUTS_AFTER_QUEUE * config.next_hop.timeout
        while services.limiter.sessions and (waited := loop.time() - began) < patience:
            if waited > (_HURRIED_GRACE_SECONDS if life.is_hurried else _IDLE_GRACE_SECONDS):
                for session in list(services.limiter.sessions):
                    session.leave_if_idle()
            await asyncio.sleep(0.02)
        await services.report_handler.finish()
        await scanner.recorder.flush()


def _session_maker(name: str, services: Services) -> Callable[[], asyncio.BaseProtocol]:
    config = services.config
    if name in PROXIES:
        mode = ProxyMode(name, NextHop(next_hop_of(config, name), config.next_hop, is_lmtp=name == "lmtp"))
        return ProxyListener(services, mode, server_tls(config.listen))
    if name == "milter":
        return MilterListener(services)
    return lambda: asyncio.StreamReaderProtocol(
        asyncio.StreamReader(), lambda reader, writer: SpamcSession(services, reader, writer).run()
    )


async def _serve(link: socket.socket, make_session: Callable[[], asyncio.BaseProtocol]) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    if link.family == socket.AF_UNIX:  # its path is the supervisor's to remove
        return await loop.create_unix_server(make_session, sock=link, backlog=BACKLOG, cleanup_socket=False)  # type: ignore[call-arg]
    return await loop.create_server(make_session, sock=link, backlog=BACKLOG)
