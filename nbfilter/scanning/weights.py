"""A process's cache of token weights, which is never behind the model in Redis."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from nbfilter.bayes import models
from nbfilter.memo import Memo
from nbfilter.store.connection import Command
from nbfilter.store.model_store import CHANGED_FIELD, STATE_FIELD
from nbfilter.store.opening import Store
from nbfilter.store.records import State, read_tally

# A larger cache saves no CPU, and freeing it stalls the worker for longer.
MOST_CACHED_WEIGHTS = 40_000


class Weights:
    """For one caller at a time. Every `load` reads the model's stamp too, so a report counts for the next message."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.model = models.MODELS[store.model.model_name]
        self.state = store.model.decode_state(None)
        self._raw_state: bytes | None = None
        self.by_token: dict[bytes, float] = {}
        # Most tokens share their counts with many others.
        self._of_tally = Memo(self._weigh, 4096)

    async def load(self, sections: Sequence[Collection[bytes]], also: Sequence[Command]) -> list[Any]:
        """Put these tokens in `by_token`. Returns the replies to `also`, which shares the round trip."""
        model_store, read = self._store.model, partial(self._store.redis.batch, is_for_scan=True)
        if len(self.by_token) > MOST_CACHED_WEIGHTS:
            self.by_token = {}
        wanted: set[bytes] = set()
        for section in sections:
            wanted |= (section if isinstance(section, set) else set(section)).difference(self.by_token)
        (raw_state, *tallies), *replies = await read([model_store.counts_command([STATE_FIELD, *wanted]), *also])
        if raw_state != self._raw_state:
            state = model_store.decode_state(raw_state)
            if state.stamp != self.state.stamp:
                # All of them, so that one reply is whole however often the model changes.
                wanted.update(*sections)
                command = model_store.counts_command([STATE_FIELD, CHANGED_FIELD, *wanted])
                [(raw_state, changed, *tallies)] = await read([command])
                state = model_store.decode_state(raw_state)
                self._drop_stale(state, changed)
            self._raw_state, self.state = raw_state, state
        self.by_token.update(zip(wanted, map(self._of_tally.__getitem__, tallies), strict=True))
        return replies

    def _weigh(self, value: bytes | None) -> float:
        tally = read_tally(value)
        return self.model.weight(tally.spam, tally.ham, self.state.totals)

    def _drop_stale(self, state: State, changed: bytes | None) -> None:
        if changed and state.previous_stamp == self.state.stamp and self.model.counts_as_needed:
            for token in changed.split():
                self.by_token.pop(token, None)
        else:
            self.by_token = {}
            self._of_tally.clear()
