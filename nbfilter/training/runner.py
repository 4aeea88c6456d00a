"""The only way in which the live model changes: read it into a transaction, update that, and commit."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from nbfilter.config.schema import Config
from nbfilter.errors import StoreUnavailable
from nbfilter.store.backup import finish_restore
from nbfilter.store.migration import migrate_store
from nbfilter.store.opening import Store
from nbfilter.store.records import FORMAT
from nbfilter.store.transaction import ModelTransaction
from nbfilter.tokens import Tokens
from nbfilter.training.trainer import Trainer

T = TypeVar("T")
Work = Callable[[Trainer], Awaitable[T]]

BATCH_SIZE = 200
"""Entries in one transaction of a long job, so that other writers and scans are not kept waiting."""


class Runner(Protocol):
    async def run(self, work: Work[T]) -> T:
        """Run `work` on a transaction, and keep its changes."""


class InMemoryRunner:
    """For a transaction that is a whole model of its own."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    async def run(self, work: Work[T]) -> T:
        await asyncio.sleep(0)  # lets a write lock be renewed
        return await work(self.trainer)


class TransactionRunner:
    def __init__(self, store: Store, config: Config, *, is_bulk: bool = False) -> None:
        """With `is_bulk`, it keeps what it has read between transactions, and waits for a backup to end."""
        self.store, self.config, self.is_bulk = store, config, is_bulk
        self._lock = asyncio.Lock()
        self._token_cache: dict[bytes, Tokens] = {}
        self._cached: tuple[bytes, ModelTransaction] | None = None

    async def run(self, work: Work[T], must_commit: bool = False) -> T:
        """Run `work` on a transaction and commit it. After two write conflicts, take the write lock."""
        async with self._lock:
            for _ in range(2):
                if result := await self._attempt(work, must_commit):
                    return result[0]
            async with self.store.model.paused(timeout=600 if self.is_bulk else 1):
                await finish_restore(self.store)
                await migrate_store(self.store.model)
                if result := await self._attempt(work, must_commit):
                    return result[0]
        raise StoreUnavailable("other processes kept changing the model: try again")

    async def _attempt(self, work: Work[T], must_commit: bool) -> tuple[T] | None:
        model_store = self.store.model
        raw_state = await model_store.raw_state()
        cached, self._cached = self._cached, None
        is_cached = cached is not None and cached[0] == raw_state
        transaction = (
            cached[1] if cached and is_cached else ModelTransaction(model_store.decode_state(raw_state), model_store)
        )
        if transaction.state.format < FORMAT:
            return None
        try:
            result = await work(Trainer(transaction, self.config, self._token_cache))
        except (ArithmeticError, LookupError, ValueError):
            if await model_store.raw_state() == raw_state:
                raise
            return None  # another writer came between two reads, so they were inconsistent
        if transaction.is_changed:
            based_on, (raw_state, writes) = raw_state, transaction.take_writes(time.time())
            if not await model_store.commit(based_on, writes):
                return None
        elif not (
            await model_store.commit(raw_state, []) if must_commit else await model_store.raw_state() == raw_state
        ):
            return None  # "nothing to do" may have come from an inconsistent view
        if self.is_bulk and not transaction.is_large:
            self._cached = raw_state, transaction
        return (result,)
