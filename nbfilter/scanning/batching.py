"""Under load, messages are scanned in small batches: they share a trip to Redis, and the processor's caches."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from nbfilter import metrics

T = TypeVar("T")

GATHER_SECONDS = 0.002
# This wait saves about 6% of the CPU of a message. Waiting for more saves no more.
ENOUGH = 8


class Batcher(Generic[T]):
    """One batch at a time. Items wait for others only while they overlap, so a lone client never waits."""

    def __init__(self, work: Callable[[list[T]], Awaitable[None]]) -> None:
        self._work = work
        self._waiting: dict[asyncio.Future[None], T] = {}
        self._running: asyncio.Task[None] | None = None
        self._gathering: asyncio.TimerHandle | None = None
        self._is_crowded = False

    def submit(self, item: T) -> asyncio.Future[None]:
        """Done when the item's batch is, even if that failed."""
        loop = asyncio.get_running_loop()
        self._waiting[done := loop.create_future()] = item
        if self._running is None:
            self._start_when_ready(loop)
        return done

    def _start_when_ready(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._is_crowded or len(self._waiting) >= ENOUGH:
            self._start(loop)
        elif self._gathering is None:
            self._gathering = loop.call_later(GATHER_SECONDS, self._start, loop)

    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._gathering is not None:
            self._gathering.cancel()
        self._gathering, self._running = None, loop.create_task(self._run(loop))

    async def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        batch, self._waiting = self._waiting, {}
        try:
            await self._work(list(batch.values()))
        except Exception as error:
            metrics.note_bug(error)
        finally:  # or no later item would ever be processed
            for done in batch:
                if not done.cancelled():
                    done.set_result(None)
            self._running, self._is_crowded = None, len(batch) + len(self._waiting) > 1
            if self._waiting:
                self._start_when_ready(loop)
