"""A transaction's view of the journal: entries, their index, the examples' priority order, reporters and tombstones."""

import contextlib
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nbfilter.store.model_store import ModelStore, Table, Write
from nbfilter.store.records import ID_LIMIT, Entry, Reporter, State, decode_reporter, encode_record, id_in, index_member
from nbfilter.store.tombstones import Tombstones
from nbfilter.tokens import Label


class JournalTransaction:
    def __init__(self, state: State, model_store: ModelStore | None) -> None:
        self._state, self._model_store = state, model_store
        self.evicted, self.undone = (
            Tombstones("forgotten", state, model_store),
            Tombstones("undone", state, model_store),
        )
        self._entries: dict[int, Entry | None] = {}
        self._reporters: dict[str, Reporter] = {}
        self._newest: dict[bytes, tuple[int, list[int]]] = {}
        """For each key, the limit with which it was read, and the positions."""
        self._orders: dict[Label, list[bytes]] = {} if model_store else {"spam": [], "ham": []}
        self._changed_entries: set[int] = set()
        self._changed_reporters: set[str] = set()
        self._changed_index: defaultdict[bytes, dict[int, bool]] = defaultdict(dict)
        self._changed_orders: dict[Label, dict[bytes, bool]] = {"spam": {}, "ham": {}}

    @property
    def is_changed(self) -> bool:
        return bool(self._changed_entries or self._changed_reporters)

    @property
    def cached_entry_count(self) -> int:
        return len(self._entries)

    async def get_entries(self, ids: Sequence[int]) -> list[Entry]:
        """Return those of the entries that still exist."""
        if missing_ids := [entry_id for entry_id in ids if entry_id not in self._entries]:
            stored = await self._model_store.entries(missing_ids) if self._model_store else []
            self._entries.update(dict.fromkeys(missing_ids))
            self._entries.update((entry.id, entry) for entry in stored)
        return [entry for entry_id in ids if (entry := self._entries[entry_id])]

    async def get_newest_ids(self, keys: Sequence[bytes], limit: int) -> list[list[int]]:
        """Return the ids at the last `limit` positions of each index key, in ascending order of position."""
        if missing_keys := [key for key in keys if key not in self._newest or self._newest[key][0] < limit]:
            stored: list[list[int]] = [[] for _ in missing_keys]
            if self._model_store:
                change_count = max(len(self._changed_index.get(key, ())) for key in missing_keys)
                stored = await self._model_store.newest(missing_keys, limit + change_count)
            for key, positions in zip(missing_keys, stored, strict=True):
                present = dict.fromkeys(positions, True) | self._changed_index.get(key, {})
                self._newest[key] = limit, sorted(filter(present.__getitem__, present))[-limit:]
        return [[position % ID_LIMIT for position in self._newest[key][1][-limit:]] for key in keys]

    async def get_entries_by_key(self, keys: Sequence[bytes], limit: int) -> list[Entry]:
        """Return the last `limit` entries of every key in `keys` as one list, oldest first."""
        return await self.get_entries(sorted(set[int]().union(*await self.get_newest_ids(keys, limit))))

    async def load_orders(self) -> None:
        """Cache the priority orders. Without this, each lookup goes to Redis, which lacks uncommitted changes."""
        for label, changes in self._changed_orders.items():
            if self._model_store and label not in self._orders:
                [stored] = await self._model_store.examples([(label, 0, -1)])
                present = dict.fromkeys(stored, True) | changes
                self._orders[label] = sorted(filter(present.__getitem__, present))

    async def get_priority_sample(self, label: Label, size: int) -> list[bytes]:
        """Return the first `size` members of the priority order of `label`."""
        if self._model_store and not self._orders:
            return (await self._model_store.examples([(label, 0, size - 1)]))[0]
        return self._orders[label][:size]

    async def get_example_ids(self, indexes: Sequence[tuple[Label, int]]) -> list[int]:
        """Return the ids at `indexes` of the priority orders."""
        if self._model_store and not self._orders:
            ranges = await self._model_store.examples([(label, index, index) for label, index in indexes])
        else:
            ranges = [self._orders[label][index : index + 1] for label, index in indexes]
        return [id_in(member) for members in ranges for member in members]

    async def get_reporter(self, name: str) -> Reporter:
        if name not in self._reporters:
            [raw] = await self._model_store.get_fields("reporters", [name.encode()]) if self._model_store else [None]
            self._reporters[name] = decode_reporter(raw)
        return self._reporters[name]

    def put_reporter(self, name: str, reporter: Reporter) -> None:
        """Store `reporter`, or delete the record if it has only default values."""
        self._reporters[name] = reporter
        self._changed_reporters.add(name)

    def add(self, entry: Entry) -> None:
        self._entries[entry.id] = entry
        self._account(entry, 1)
        self._update_index(entry.get_index_positions(), True)

    def remove(self, entry: Entry) -> None:
        self._entries[entry.id] = None
        self._account(entry, -1)
        self._update_index(entry.get_index_positions(), False)

    def touch(self, entry: Entry) -> None:
        """Mark `entry` as changed in a way that alters neither its size nor its index keys."""
        self._changed_entries.add(entry.id)

    @contextlib.contextmanager
    def editing(self, entry: Entry) -> Iterator[None]:
        old_positions = set(entry.get_index_positions())
        self._account(entry, -1)
        yield
        self._account(entry, 1)
        new_positions = set(entry.get_index_positions())
        self._update_index(old_positions - new_positions, False)
        self._update_index(new_positions - old_positions, True)

    def _update_index(self, positions: Iterable[tuple[bytes, int]], is_present: bool) -> None:
        for key, position in positions:
            self._changed_index[key][position] = is_present
            if not is_present:
                self._newest.pop(key, None)
            elif key in self._newest:
                insort(self._newest[key][1], position)

    def _account(self, entry: Entry, sign: int) -> None:
        state, size = self._state, sign * entry.size
        self._changed_entries.add(entry.id)
        state.journal_bytes += size
        if entry.status == "folded":
            state.folded[entry.label] += sign
            state.folded_bytes += size
        elif entry.status not in ("replaced", "ignored"):
            state.entries += sign
            state.held += sign * (entry.status == "held")
        if member := entry.order_member:
            state.examples[entry.label] += sign
            self._changed_orders[entry.label][member] = sign > 0
            if (order := self._orders.get(entry.label)) is not None:
                index = bisect_left(order, member)
                order[index : index + (sign < 0)] = [member] if sign > 0 else []

    def take_writes(self) -> tuple[list[Write], list[Write]]:
        """Return the deletions and the additions since the last call."""
        hashes: dict[Table, dict[bytes, Entry | Reporter | None]] = {
            "journal": {b"%d" % entry_id: self._entries[entry_id] for entry_id in self._changed_entries},
            "reporters": {
                name.encode(): None if self._reporters[name] == Reporter() else self._reporters[name]
                for name in self._changed_reporters
            },
        }
        index = {
            index_member(key, position): is_present
            for key, changes in self._changed_index.items()
            for position, is_present in changes.items()
        }
        deletions, additions = [], [self.evicted.take_write(), self.undone.take_write()]
        for table, records in hashes.items():
            deletions.append(Write("HDEL", table, [field for field, record in records.items() if record is None]))
            additions.append(
                Write.fields(table, {field: encode_record(record) for field, record in records.items() if record})
            )
        sets: list[tuple[Table, dict[bytes, bool]]] = [("index", index), *self._changed_orders.items()]
        for table, changes in sets:
            deletions.append(Write("ZREM", table, [member for member, is_present in changes.items() if not is_present]))
            additions.append(Write.members(table, [member for member, is_present in changes.items() if is_present]))
        self._changed_entries, self._changed_reporters, self._changed_index = set(), set(), defaultdict(dict)
        self._changed_orders = {"spam": {}, "ham": {}}
        return deletions, additions
