"""All of one site's tables, over one connection."""

import contextlib
from collections.abc import AsyncIterator

from nbfilter.config.schema import Config
from nbfilter.store.budgets import get_host_id
from nbfilter.store.connection import Connection
from nbfilter.store.correspondents import Correspondents
from nbfilter.store.embedded.server import PrivateRedis
from nbfilter.store.history import History
from nbfilter.store.imported import Imported
from nbfilter.store.layers import Layers
from nbfilter.store.model_store import ModelStore
from nbfilter.store.outgoing_counts import OutgoingCounts
from nbfilter.store.scans import Scans


class Store:
    def __init__(self, config: Config, private: PrivateRedis | None) -> None:
        self.redis = Connection(config, private)
        self.model = ModelStore(self.redis, config.model)
        self.layers = Layers(self.redis)
        self.scans = Scans(self.redis)
        self.correspondents = Correspondents(self.redis)
        self.imported = Imported(self.redis)
        self.outgoing_counts = OutgoingCounts(self.redis, get_host_id(config))
        self.history = History(self.redis)


@contextlib.asynccontextmanager
async def open_store(config: Config, private: PrivateRedis | None) -> AsyncIterator[Store]:
    store = Store(config, private)
    try:
        yield store
    finally:
        await store.redis.close()
