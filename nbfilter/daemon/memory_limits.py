"""Derives memory limits from the settings. They are ceilings for a fault, and normal use stays far below them."""

import os
import resource

from nbfilter.config.schema import Config
from nbfilter.protocols.limits import MEGABYTE

# The interpreter, its libraries and caches, the connections' buffers, and reading one message.
_BASE_MEGABYTES = 400


def get_worker_count(config: Config) -> int:
    return config.workers or len(os.sched_getaffinity(0))


def get_worker_bytes(config: Config) -> int:
    return int((_BASE_MEGABYTES + config.limits.in_flight_megabytes + config.limits.message_megabytes) * MEGABYTE)


def get_service_bytes(config: Config) -> int:
    """Return the limit for all processes together. The supervisor and the maintenance process count as one worker."""
    storage = config.storage
    budgets = storage.model_megabytes + storage.journal_megabytes + storage.personal_megabytes + storage.scan_megabytes
    redis_megabytes = 0 if config.redis.url else 2 * budgets  # Redis forks to rewrite its file
    return (get_worker_count(config) + 1) * get_worker_bytes(config) + int(redis_megabytes * MEGABYTE)


def limit_worker_memory(config: Config) -> None:
    """An extractor that runs away then gets a MemoryError, and its part is read as plain markup."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if soft_limit == resource.RLIM_INFINITY or soft_limit > get_worker_bytes(config):
        resource.setrlimit(resource.RLIMIT_DATA, (get_worker_bytes(config), hard_limit))
