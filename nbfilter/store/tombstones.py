"""Records that a message had a label, after its entry is gone. A tombstone has a part of the digest, and no name."""

from collections.abc import Iterable
from hashlib import sha256

from nbfilter.store.model_store import ModelStore, Table, Write
from nbfilter.store.records import State
from nbfilter.tokens import OPPOSITE, Label

# A field is the start of a digest. Its value lists the following characters of each digest, with a label's initial.
_FIELD_LENGTH, _SUFFIX_LENGTH, _MAX_PER_FIELD = 4, 11, 64


def _encode_tombstone(digest: str, label: Label) -> tuple[bytes, bytes]:
    suffix = digest[_FIELD_LENGTH : _FIELD_LENGTH + _SUFFIX_LENGTH]
    return digest[:_FIELD_LENGTH].encode(), f"{suffix}{label[0].upper()}".encode()


def get_owned_digest(digest: str, owner: str) -> str:
    """Return a digest of one owner's label. The domain is left out, since a mailbox's path may not have it."""
    return sha256(f"{owner.partition('@')[0]} {digest}".encode(errors="replace")).hexdigest()


class Tombstones:
    """A transaction's view of one table of tombstones."""

    def __init__(self, table: Table, state: State, model_store: ModelStore | None) -> None:
        self._table, self._state, self._model_store = table, state, model_store
        self._values: dict[bytes, bytes] = {}
        self._changed_fields: set[bytes] = set()

    async def load(self, digests: Iterable[str]) -> None:
        fields = list({digest[:_FIELD_LENGTH].encode() for digest in digests} - self._values.keys())
        if self._model_store and self._state.forgotten and fields:
            values = await self._model_store.get_fields(self._table, fields)
            self._values.update((field, value or b"") for field, value in zip(fields, values, strict=True))

    async def contains(self, digests: list[str], label: Label) -> bool:
        """Return whether any of `digests` has a tombstone with `label`."""
        if not self._state.forgotten:
            return False
        await self.load(digests)
        tombstones = (_encode_tombstone(digest, label) for digest in digests)
        return any(record in self._values.get(field, b"") for field, record in tombstones)

    async def add(self, digest: str, label: Label, *, replaces_opposite: bool = False) -> None:
        await self.load([digest])
        field, record = _encode_tombstone(digest, label)
        value = self._values.get(field, b"").replace(record, b"")
        if replaces_opposite:
            value = value.replace(_encode_tombstone(digest, OPPOSITE[label])[1], b"")
        self._values[field] = (value + record)[-_MAX_PER_FIELD * len(record) :]
        self._changed_fields.add(field)
        self._state.forgotten += 1

    def take_write(self) -> Write:
        changed_fields, self._changed_fields = self._changed_fields, set()
        return Write.fields(self._table, {field: self._values[field] for field in changed_fields})
