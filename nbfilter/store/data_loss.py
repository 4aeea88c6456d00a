"""Detects a model that has vanished or rolled back. The high-water mark is a file, since it must outlive Redis."""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec

from nbfilter.config.schema import Config
from nbfilter.errors import StoreUnavailable
from nbfilter.store.model_store import ModelStore
from nbfilter.store.records import State


class HighWaterMark(msgspec.Struct, frozen=True):
    """It is stored by field name."""

    last_entry: int = msgspec.field(name="lessons")
    messages: int
    restored: str
    journal_commits: int = 0
    revision: str = ""
    is_lost: bool = False
    """Set once a loss is detected, so that later training cannot hide it. The return of `revision` clears it."""

    @classmethod
    def from_state(cls, state: State) -> "HighWaterMark":
        return cls(
            state.last_entry,
            state.totals.spam + state.totals.ham,
            state.restored,
            state.journal_commits,
            state.revision,
        )

    def is_behind(self, earlier: "HighWaterMark") -> bool:
        """Return whether writes that `earlier` includes are missing, other than through a restore."""
        is_restored = self.restored not in ("", earlier.restored)
        is_lower = self.last_entry < earlier.last_entry or self.journal_commits < earlier.journal_commits
        return (is_lower or (earlier.is_lost and self.revision != earlier.revision)) and not is_restored


class DataLossDetector:
    def __init__(self, config: Config) -> None:
        store = f"{config.redis.url.rpartition('@')[2]} {config.redis.prefix}"
        self.file = Path(config.state_dir, f"model-size-{hashlib.sha256(store.encode()).hexdigest()[:8]}")

    async def record_state(self, model_store: ModelStore) -> None:
        """Advance the high-water mark to the current state, or record that the state is behind it."""
        recorded, raw_state = self._read_mark(), await model_store.raw_state()
        current = HighWaterMark.from_state(model_store.decode_state(raw_state))
        with contextlib.suppress(OSError, StoreUnavailable):
            if recorded and current.is_behind(recorded):
                if not recorded.is_lost and self._read_mark() == recorded:
                    self._write_mark(msgspec.structs.replace(recorded, is_lost=True))
            # A failover may drop a write that no replica has confirmed. The empty commit waits for the replicas.
            elif current.last_entry and current != recorded and await model_store.commit(raw_state, []):
                self._write_mark(current)

    async def describe_loss(self, model_store: ModelStore) -> str:
        """Return an empty string if nothing is lost."""
        recorded = self._read_mark()  # before the state, or another process could advance it in between
        current = HighWaterMark.from_state(await model_store.state())
        if recorded and current.is_behind(recorded):
            change = (
                "vanished" if not current.last_entry else "shrunk" if current.messages < recorded.messages else None
            )
            sizes = f"it had {recorded.messages:,} messages, and has {current.messages:,}"
            return f"the model has {change or 'been rolled back'}: {sizes}"
        return "a part of the model has vanished from Redis" if await model_store.lacks_tables() else ""

    def _read_mark(self) -> HighWaterMark | None:
        try:
            return msgspec.json.decode(self.file.read_bytes(), type=HighWaterMark)
        except (OSError, msgspec.DecodeError):
            return None

    def _write_mark(self, mark: HighWaterMark) -> None:
        (temporary := self.file.with_suffix(f".{os.getpid()}")).touch(0o600)
        temporary.write_bytes(msgspec.json.encode(mark))
        if os.geteuid() == 0:  # the daemon must be able to read it
            os.chown(temporary, self.file.parent.stat().st_uid, -1)
        temporary.replace(self.file)
