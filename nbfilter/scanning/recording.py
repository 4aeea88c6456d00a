"""Writes scan records and verdict counts after the mail has gone on, in batches. Losing some loses no mail."""

import asyncio
import time
from collections import Counter, deque

from nbfilter import metrics
from nbfilter.errors import StoreUnavailable
from nbfilter.store import history
from nbfilter.store.opening import Store
from nbfilter.store.scan_records import ScanRecord

DELAY_SECONDS, _RETRY_SECONDS = 0.1, 2
_BATCH = 100
# While Redis is away, records wait here. Only the first few keep their tokens.
_MOST_WAITING, _MOST_WITH_TOKENS = 20_000, 2000


class Recorder:
    def __init__(self, store: Store, keeps_scans: bool) -> None:
        self._store, self.keeps_scans = store, keeps_scans
        self._scans: deque[tuple[ScanRecord, bytes]] = deque()
        self._events: Counter[str] = Counter()
        self._kinds: Counter[str] = Counter()
        self._writer: asyncio.Task[None] | None = None
        self._is_closing = False

    def note(self, record: ScanRecord, kind: str, tokens: bytes) -> None:
        self._events[record.verdict] += 1
        if record.action != "pass":
            self._events[history.ACTION + record.action] += 1
        if record.other_filter:
            self._events[f"{history.SHADOW}{'spam' if record.verdict == 'spam' else 'ham'}:{record.other_filter}"] += 1
        if kind:
            self._kinds[kind] += 1
        if self.keeps_scans and len(self._scans) < _MOST_WAITING:
            self._scans.append((record, tokens if len(self._scans) < _MOST_WITH_TOKENS else b""))
        if self._writer is None:
            self._writer = asyncio.create_task(self._keep_writing())

    async def _keep_writing(self) -> None:
        has_failed = False
        try:
            while self._events or self._scans:
                await asyncio.sleep(_RETRY_SECONDS if has_failed else DELAY_SECONDS)
                try:
                    await self._write()
                    has_failed = False
                except StoreUnavailable as error:
                    if not has_failed:
                        metrics.note_failure("store", "scans_not_recorded", cause=str(error))
                    if self._is_closing:
                        return
                    has_failed = True
        finally:
            self._writer = None

    async def _write(self) -> None:
        for _ in range(0, len(self._scans), _BATCH):
            batch = [self._scans[at] for at in range(min(_BATCH, len(self._scans)))]
            try:
                await self._store.scans.add(batch)
            except ValueError as error:  # one record that cannot be stored must not block all later ones
                metrics.note_bug(error)
            for _ in batch:
                self._scans.popleft()
        events, kinds = self._events.copy(), self._kinds.copy()
        await self._store.history.add(time.time(), events, kinds)
        self._events, self._kinds = self._events - events, self._kinds - kinds

    async def flush(self) -> None:
        self._is_closing = True
        if self._writer is not None:
            await self._writer
