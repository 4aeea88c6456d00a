"""The budgets in force. Hosts that share a Redis keep to the largest, so none destroys what another keeps."""

import contextlib
import hashlib
import socket
import time
from collections.abc import AsyncIterator

import msgspec

from nbfilter.config.schema import Config, Storage
from nbfilter.errors import StoreUnavailable
from nbfilter.sampling import fair_shares
from nbfilter.store.connection import MOST_FIELDS, Connection

_HOST_KEPT_SECONDS = 30 * 86400


class _Wish(msgspec.Struct):
    time: float
    storage: dict[str, float]


def get_host_id(config: Config) -> str:
    """Return what tells this installation from others that share its Redis."""
    return hashlib.sha256(f"{socket.gethostname()} {config.state_dir}".encode(errors="replace")).hexdigest()[:16]


async def agree_on_budgets(redis: Connection, config: Config) -> Storage:
    """Puts this host's settings on record too."""
    if redis.is_private:
        return config.storage
    key, own = f"{redis.prefix}:budgets", msgspec.structs.asdict(config.storage)
    with contextlib.suppress(StoreUnavailable):  # a full Redis refuses it, and only pruning makes room
        await redis.call("HSET", key, get_host_id(config), msgspec.json.encode(_Wish(time.time(), own)))
    wishes = {name: msgspec.json.decode(raw, type=_Wish) for name, raw in (await redis.call("HGETALL", key)).items()}
    for name in [name for name, wish in wishes.items() if wish.time < time.time() - _HOST_KEPT_SECONDS]:
        await redis.call("HDEL", key, name)
        del wishes[name]
    largest = {name: max([own[name], *(wish.storage.get(name, 0) for wish in wishes.values())]) for name in own}
    return msgspec.structs.replace(config.storage, **largest)


async def over_share(
    redis: Connection, prefix: str, size_command: str, most_items: float
) -> AsyncIterator[tuple[str, int]]:
    """The users' keys that must shrink for all of them to fit, each with its fair share of items."""
    keys = [key.decode() async for key in redis.keys_like(f"{prefix}*")]
    sizes: list[int] = []
    for at in range(0, len(keys), MOST_FIELDS):
        sizes += await redis.batch([(size_command, key) for key in keys[at : at + MOST_FIELDS]])
    for key, size, share in zip(keys, sizes, fair_shares(sizes, int(most_items)), strict=True):
        if share < size:
            yield key, share
