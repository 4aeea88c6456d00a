"""Makes backups and restores them. Either can be killed at any moment, and leaves the old or the new, whole."""

import asyncio
import contextlib
import gzip
import os
import time
import zlib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import IO

import msgspec

from nbfilter.errors import DamagedStore, DiskFull, NbfilterError, StoreUnavailable
from nbfilter.store.backup_file import (
    Correspondents,
    End,
    Forgotten,
    Header,
    Journal,
    Layer,
    Line,
    Reporters,
    TokenCounts,
    Undone,
    header_of,
    is_sound,
    read_lines,
)
from nbfilter.store.data_loss import HighWaterMark
from nbfilter.store.model_store import STATE_FIELD, Table, Write
from nbfilter.store.opening import Store
from nbfilter.store.records import FORMAT, TALLY_FORMAT, State, decode_entry, encode_record, index_member, read_tally
from nbfilter.tokens import OPPOSITE

_DATED_NAME, _DATED_NAMES = "nbfilter-%Y%m%d-%H%M%S.gz", "nbfilter-[0-9]*-[0-9]*.gz"
# Its presence shows that the layers are yet to be put in place, even where the backup has none. No user has this name.
_NO_USER = b" "


def holds_more(backup: Path, state: State) -> bool:
    """Whether it has a model that has since been lost, or mostly undone."""
    if not (header := header_of(backup)):
        return False
    earlier, now = HighWaterMark.from_state(header.state), HighWaterMark.from_state(state)
    return now.is_behind(earlier) or now.messages < earlier.messages / 2


async def write_dated_backup(store: Store, folder: Path, keep: int) -> tuple[State, list[Path]]:
    """Also gives the older files that were spared, because they hold more."""
    state = await write_backup(store, folder / time.strftime(_DATED_NAME, time.gmtime()))
    spared = []
    for old in sorted(folder.glob(_DATED_NAMES))[:-keep]:
        if holds_more(old, state):
            spared.append(old)
        else:
            old.unlink()
    return state, spared


async def write_backup(store: Store, path: Path, may_shrink: bool = False) -> State:
    if path.exists() and not path.is_file():
        raise NbfilterError(f"{path} is not a regular file")
    async with contextlib.AsyncExitStack() as stack:
        with contextlib.suppress(DiskFull):  # then nobody can write anyway
            await stack.enter_async_context(store.model.paused())
        raw_state = await store.model.raw_state()
        state = store.model.decode_state(raw_state)
        if not raw_state:  # most likely the wrong store
            raise NbfilterError(f"{store.redis.place} holds no model: check --config, --state-dir and --redis")
        if not may_shrink and await store.model.lacks_tables():
            raise NbfilterError(
                "a part of the model has vanished from Redis, so no backup was made: restore one, or add --force"
            )
        if not may_shrink and holds_more(path, state):
            raise NbfilterError(
                f"{path} holds more than the model does now, so it was kept: restore it, or replace it with --force"
            )
        with _appearing_whole(path) as file, gzip.GzipFile("", "wb", 3, file) as packed:
            count = 0
            async for line in _contents(store, state):
                packed.write(msgspec.json.encode(line) + b"\n")
                count += 1
            if await store.model.raw_state() != raw_state:
                raise StoreUnavailable("the model changed during the backup: try again")
            packed.write(msgspec.json.encode(End(count)) + b"\n")
    return state


async def check_contents(store: Store) -> None:
    """Raises DamagedStore if a backup could not be made."""
    async for _ in _contents(store, await store.model.state()):
        pass


async def _contents(store: Store, state: State) -> AsyncIterator[Line]:
    """Redis does not check its values, and a backup with one that is damaged could not be restored."""
    try:
        async for line in _unchecked_contents(store, state):
            if not is_sound(line):
                raise ValueError("an impossible value")
            yield line
    except (ValueError, zlib.error) as error:
        raise DamagedStore(f"a record in {store.redis.place} is damaged ({type(error).__name__})") from None


async def _unchecked_contents(store: Store, state: State) -> AsyncIterator[Line]:
    yield Header(FORMAT, state)
    tables: tuple[Table, ...] = ("counts", "journal", "forgotten", "undone")
    for table in tables:
        cursor = None
        while cursor != 0:
            cursor, fields = await store.model.scan(table, cursor or 0, 2000 if table == "counts" else 200)
            if table == "counts":
                yield TokenCounts({token.decode(): read_tally(value) for token, value in fields.items()})
            elif table == "journal":
                yield Journal([decode_entry(raw) for raw in fields.values()])
            elif fields:
                tombstones = {name.decode(): value.decode() for name, value in fields.items()}
                yield Forgotten(tombstones) if table == "forgotten" else Undone(tombstones)
    yield Reporters(await store.model.get_reporter_records())
    async for user in store.layers.users():
        yield Layer(user, await store.layers.layer(user))
    async for user, digests in store.correspondents.of_each_user():
        yield Correspondents(user, digests)


@contextlib.contextmanager
def _appearing_whole(path: Path) -> Iterator[IO[bytes]]:
    """Only its owner can read it. It has no name while it is written; on NFS, one that the next backup clears away."""
    temporary, folder = path.with_name(".nbfilter-backup.partial"), os.open(path.parent, os.O_RDONLY)
    temporary.unlink(missing_ok=True)
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except OSError:
        descriptor = os.open(temporary, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
            if not os.fstat(descriptor).st_nlink:
                os.link(f"/proc/self/fd/{descriptor}", temporary.name, dst_dir_fd=folder, follow_symlinks=True)
        temporary.replace(path)
        os.fsync(folder)
    finally:
        temporary.unlink(missing_ok=True)
        os.close(folder)


async def restore_backup(store: Store, path: Path, overwrite: bool) -> State:
    """Learning is paused from the start, so that reports wait in the spool for the restored model."""
    with path.open("rb") as file:

        def lines() -> Iterator[Line]:
            file.seek(0)
            return read_lines(file, str(path))

        async with store.model.paused():
            raw_state = await store.model.raw_state()
            for line in lines():
                if isinstance(line, Header):
                    state = line.state
                await asyncio.sleep(0)  # the pause must be renewed
            store.model.decode_state(msgspec.json.encode(state))  # refuses a backup of the other model
            if raw_state and not overwrite:
                raise NbfilterError("this store already holds a model; nothing was changed. --overwrite replaces it")
            state.revision = state.stamp = state.restored = os.urandom(8).hex()
            state.previous_stamp = ""
            for line in lines():
                if isinstance(line, Correspondents):
                    await store.correspondents.put(line.user, line.digests)
                await asyncio.sleep(0)
            await store.model.replace(raw_state, _writes(lines(), state))
            await finish_restore(store)
    return state


async def finish_restore(store: Store, timeout: float = 60) -> None:
    """Puts a restored backup's personal layers in place, if that is yet to be done. Nothing is learned until then."""
    model_store, key = store.model, store.model.keys["restoring"]
    if not await store.redis.call("EXISTS", key):
        return
    async with model_store.paused(timeout):
        if not (users := {name.decode() for name in await store.redis.call("HKEYS", key)}):
            return
        for user in users - {_NO_USER.decode()}:
            await store.layers.replace(user, msgspec.msgpack.decode(await store.redis.call("HGET", key, user)))
        async for user in store.layers.users():
            if user not in users:
                await store.layers.erase(user)
        await store.imported.clear()
        await store.redis.call("UNLINK", key)


def _writes(lines: Iterator[Line], state: State) -> Iterator[Write]:
    for line in lines:
        match line:
            case TokenCounts(tokens=tokens):
                yield Write.fields("counts", {token.encode(): TALLY_FORMAT % tally for token, tally in tokens.items()})
            case Forgotten(digests=digests) | Undone(digests=digests):
                table: Table = "forgotten" if isinstance(line, Forgotten) else "undone"
                yield Write.fields(table, {name.encode(): value.encode() for name, value in digests.items()})
            case Reporters(records=records):
                yield Write.fields(
                    "reporters", {name.encode(): encode_record(record) for name, record in records.items()}
                )
            case Layer(user=user, sketches=sketches):
                yield Write.fields("restoring", {user.encode(): msgspec.msgpack.encode(sketches)})
            case Journal(entries=entries):
                yield Write.fields("journal", {b"%d" % entry.id: encode_record(entry) for entry in entries})
                index = [index_member(*position) for entry in entries for position in entry.get_index_positions()]
                yield Write.members("index", index)
                for label in OPPOSITE:
                    members = [entry.order_member for entry in entries if entry.label == label]
                    yield Write.members(label, filter(None, members))
    yield Write.fields("restoring", {_NO_USER: b""})
    yield Write("HSET", "counts", [STATE_FIELD, msgspec.json.encode(state)])
