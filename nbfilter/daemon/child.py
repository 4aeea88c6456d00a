"""What every child of the supervisor does: show that it is alive, and stop when told or orphaned."""

import asyncio
import ctypes
import os
import shutil
import signal
import time
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop

from nbfilter import metrics

RETIRE = signal.SIGUSR1
"""Stop taking connections, and let open ones end by themselves: a successor is running."""


class Life:
    def __init__(self, heartbeat: ctypes.c_double, supervisor: int) -> None:
        self._heartbeat, self._supervisor = heartbeat, supervisor
        self.ending = asyncio.Event()
        self.is_hurried = False

    def _end(self, is_hurried: bool) -> None:
        self.is_hurried |= is_hurried
        self.ending.set()

    def _beat(self) -> None:
        self._heartbeat.value = time.monotonic()
        if os.getppid() != self._supervisor:
            self._end(True)
        asyncio.get_running_loop().call_later(0.25, self._beat)

    def ready(self) -> None:
        self._beat()

    async def pause(self, seconds: float) -> bool:
        """False, at once, when it is time to stop."""
        try:
            await asyncio.wait_for(self.ending.wait(), seconds)
        except TimeoutError:
            return True
        return False

    def run(self, work: Callable[["Life"], Awaitable[None]]) -> None:
        async def main() -> None:
            loop = asyncio.get_running_loop()
            loop.set_exception_handler(_on_stray_error)
            loop.add_signal_handler(signal.SIGTERM, self._end, True)
            loop.add_signal_handler(RETIRE, self._end, False)
            # SIGHUP and a terminal's SIGINT stay blocked: they are the supervisor's.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM, RETIRE])
            await work(self)

        metrics.open_files()  # the first orphan to exit deletes their directory
        uvloop.run(main())
        if os.getppid() != self._supervisor:
            shutil.rmtree(os.environ["PROMETHEUS_MULTIPROC_DIR"], ignore_errors=True)


def _on_stray_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if isinstance(error, OSError):
        metrics.note_failure("peer", "connection_failed", cause=error.strerror or type(error).__name__)
    elif isinstance(error, RuntimeError) and "the handler is closed" in str(error):
        # uvloop, when a Redis that was frozen answers a TLS handshake that we have given up on.
        metrics.note_failure("peer", "connection_failed", cause="it was closed during the TLS handshake")
    elif error is not None:
        metrics.note_bug(error)
