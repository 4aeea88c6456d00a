"""Changes to the shared model, made in memory and written in one step.

A transaction reads what it needs from the store on demand. With no store it is a whole model of its own,
which is how `eval` and `rebuild` run the daemon's training code without touching the live model.
"""

import os
from collections.abc import Iterable, Sequence
from itertools import chain, compress, islice

import msgspec

from nbfilter.bayes.counts import Count, Counts, add
from nbfilter.memo import Memo
from nbfilter.store.journal_transaction import JournalTransaction
from nbfilter.store.model_store import CHANGED_FIELD, STATE_FIELD, ModelStore, Write
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import TALLY_FORMAT, CountUpdate, Entry, State, read_tally
from nbfilter.tokens import Label

# About 2 KB each. The default journal holds no more, so replay epochs unpack each example once.
_MAX_UNPACKED_ENTRIES = 60_000
_MAX_LISTED_CHANGES = 5000

_tallies = Memo[bytes | None, tuple[int, int, int]](lambda value: read_tally(value)[:3], 4096)


class _CountTable(dict[bytes, Count]):
    def __missing__(self, token: bytes) -> Count:
        count = self[token] = Count(token)
        return count


class ModelTransaction:
    def __init__(self, state: State, model_store: ModelStore | None = None) -> None:
        self.state = state
        self.journal = JournalTransaction(state, model_store)
        self._model_store, self._state_as_read = model_store, msgspec.json.encode(state)
        self._counts = _CountTable()
        self._unpacked: dict[int, Counts] = {}
        self._changed_counts: set[Count] = set()

    @property
    def is_changed(self) -> bool:
        has_writes = self.journal.is_changed or bool(self._changed_counts)
        return has_writes or msgspec.json.encode(self.state) != self._state_as_read

    @property
    def is_large(self) -> bool:
        return len(self._counts) > 600_000 or self.journal.cached_entry_count > _MAX_UNPACKED_ENTRIES

    async def load_counts(self, messages: Iterable[Iterable[Iterable[bytes]]]) -> list[Counts]:
        """Return the counts of each message's tokens. A token has one `Count` for the transaction's lifetime."""
        table = self._counts
        cached_count, get_count = len(table), table.__getitem__
        loaded = [[list(map(get_count, section)) for section in tokens] for tokens in messages]
        if self._model_store and (new_counts := list(islice(reversed(table.values()), len(table) - cached_count))):
            values = await self._model_store.counts([count.token for count in new_counts])
            for count, value in compress(zip(new_counts, values, strict=True), values):
                count.set(*_tallies[value])
        return loaded

    def get_loaded_count(self, token: bytes) -> Count:
        """`token` must have been passed to `load_counts`."""
        return self._counts[token]

    def cache_entry_counts(self, entry: Entry, counts: Counts) -> None:
        self._unpacked[entry.id] = counts

    async def get_entry_counts(self, entries: Sequence[Entry]) -> list[Counts]:
        if len(self._unpacked) > _MAX_UNPACKED_ENTRIES:
            self._unpacked.clear()
        if packed := {entry.id: entry.tokens for entry in entries if entry.id not in self._unpacked}:
            self._unpacked.update(zip(packed, await self.load_counts(map(unpack_tokens, packed.values())), strict=True))
        return [self._unpacked[entry.id] for entry in entries]

    async def count_message(self, entry: Entry, sign: int) -> None:
        """Add `entry` to the totals and its sender's counters, or with a negative `sign`, subtract it."""
        self.state.totals.add(
            entry.label, entry.category, sign, is_surplus=entry.is_over_share, is_correction=entry.is_correction
        )
        if entry.sender_counters:
            [[counters]] = await self.load_counts([[entry.sender_counters]])
            if sign > 0:
                self._add(entry.label, counters, 1)
            else:
                self.subtract(entry.label, [counters], [CountUpdate(entry.id, 1, self.state.epoch)])

    def count(self, entry: Entry, counts: Counts, weight: int, cause: Entry | None, only_tokens: bytes = b"") -> None:
        """Count the tokens of `entry`, or `only_tokens` of them, `weight` times. Undoing `cause` reverts that."""
        self._add(entry.label, _select_counts(counts, only_tokens), weight)
        entry.updates += (CountUpdate(cause.id if cause else 0, weight, self.state.epoch, only_tokens),)
        self.journal.touch(entry)
        if cause and cause is not entry and entry.id not in cause.replayed_ids:
            cause.replayed_ids += (entry.id,)
            self.journal.touch(cause)

    def uncount(self, entry: Entry, counts: Counts, updates: Sequence[CountUpdate]) -> None:
        self.subtract(entry.label, counts, updates)
        entry.updates = tuple(update for update in entry.updates if update not in updates)
        self.journal.touch(entry)

    def subtract(self, label: Label, counts: Counts, updates: Sequence[CountUpdate]) -> None:
        for _, weight, prune_generation, only_tokens in updates:
            selected = _select_counts(counts, only_tokens)
            surviving = [count for count in selected if count.born is not None and count.born <= prune_generation]
            add(surviving, label, -weight)
            deleted = {count for count in surviving if not count.spam and not count.ham}
            for count in deleted:
                count.born = None
            self._record_change(label, surviving, -weight, -len(deleted))

    async def prune(self, tokens: Iterable[bytes]) -> None:
        [[counts]] = await self.load_counts([[tokens]])
        totals = self.state.totals
        self.state.epoch += 1
        for count in counts:
            if count.born is not None:
                totals.spam_words -= count.spam
                totals.ham_words -= count.ham
                totals.vocabulary -= 1
                count.set(0, 0, None)
                self._changed_counts.add(count)

    def _add(self, label: Label, counts: list[Count], weight: int) -> None:
        add(counts, label, weight)
        created = {count for count in counts if count.born is None}
        for count in created:
            count.born = self.state.epoch
        self._record_change(label, counts, weight, len(created))

    def _record_change(self, label: Label, counts: list[Count], weight: int, new_token_count: int) -> None:
        totals = self.state.totals
        setattr(totals, f"{label}_words", getattr(totals, f"{label}_words") + weight * len(counts))
        totals.vocabulary += new_token_count
        self._changed_counts.update(counts)

    def take_writes(self, now: float) -> tuple[bytes, list[Write]]:
        """Return the new state and the writes since the last call. Deletions lead, so a full Redis allows the rest."""
        state, counts, day = self.state, self._changed_counts, int(now // 86400)
        state.revision = os.urandom(8).hex()
        state.journal_commits += self.journal.is_changed
        deleted_tokens = [count.token for count in counts if count.born is None]
        fields: list[bytes] = []
        if counts:
            # Listing a deleted token would keep it in Redis after `erase`. With no list, workers drop their caches.
            is_listed = len(counts) <= _MAX_LISTED_CHANGES and not deleted_tokens
            state.previous_stamp, state.stamp = state.stamp if is_listed else "", state.revision
            fields += [CHANGED_FIELD, b" ".join([count.token for count in counts]) if is_listed else b""]
        for count in counts:
            if count.born is not None:
                fields += [count.token, TALLY_FORMAT % (count.spam, count.ham, count.born, day)]
        self._state_as_read = raw_state = msgspec.json.encode(state)
        deletions, additions = self.journal.take_writes()
        self._changed_counts = set()
        updated = Write("HSET", "counts", [*fields, STATE_FIELD, raw_state])
        return raw_state, [Write("HDEL", "counts", deleted_tokens), *deletions, updated, *additions]


def _select_counts(counts: Counts, only_tokens: bytes) -> list[Count]:
    if not only_tokens:
        return list(chain(*counts))
    selected = set(only_tokens.split())
    return [count for count in chain(*counts) if count.token in selected]
