"""The filter's state at a glance, as `status`, `doctor`, the dashboard and the metrics all show it."""

import contextlib
import time
from collections import Counter
from dataclasses import dataclass

from nbfilter.config.schema import Config
from nbfilter.feedback.spool import Spool
from nbfilter.moderation.suspension import is_active
from nbfilter.policy.decisions import Policy
from nbfilter.scanning.switches import bypass_switch, shadow_switch
from nbfilter.store.data_loss import DataLossDetector
from nbfilter.store.history import incoming_in
from nbfilter.store.opening import Store
from nbfilter.store.records import TOKEN_BYTES
from nbfilter.training.self_check import SelfCheck, SelfCheckResult, UndertrainedCategory


@dataclass
class SpoolStatus:
    waiting: int
    oldest_seconds: float
    set_aside: int


@dataclass
class Status:
    model: str
    store: str
    trained: bool
    shortfall: str
    spam: int
    ham: int
    tokens: int
    model_bytes: int
    journal_entries: int
    journal_bytes: int
    held: int
    last_learned: float | None
    bypass: bool
    spool: SpoolStatus
    last_24_hours: dict[str, int]
    known_mail: SelfCheckResult
    unfamiliar_kinds: list[UndertrainedCategory]
    is_upgrading: bool
    shadow: bool
    loss: str
    """What has vanished of the model. Empty if nothing."""
    suspended_reporters: list[str]


def spool_status(config: Config) -> SpoolStatus:
    spool = Spool(config.feedback.spool_dir)
    waiting, age = spool.list_waiting(), 0.0
    with contextlib.suppress(IndexError, FileNotFoundError):
        age = time.time() - waiting[0].lstat().st_mtime
    return SpoolStatus(len(waiting), age, len(spool.list_quarantined()))


async def get_suspended_reporters(store: Store) -> list[str]:
    reporters = await store.model.get_reporter_records()
    return sorted(name for name, reporter in reporters.items() if is_active(reporter, time.time()))


async def read_status(store: Store, config: Config, self_check: SelfCheck | None = None) -> Status:
    self_check = self_check or SelfCheck(store, config)
    state = await store.model.state()
    hours = await store.history.hours(time.time() - 23 * 3600, time.time())
    shortfall = Policy(config).shortfall(state.totals)
    return Status(
        state.model,
        store.redis.place,
        not shortfall,
        shortfall,
        state.totals.spam,
        state.totals.ham,
        state.totals.vocabulary,
        state.totals.vocabulary * TOKEN_BYTES,
        state.entries,
        state.journal_bytes,
        state.held,
        state.last_learned or None,
        bypass_switch(config).is_on,
        spool_status(config),
        incoming_in(sum(hours.values(), Counter())),
        await self_check.check_examples(state),
        [] if shortfall or state.format == 1 else await self_check.find_undertrained_categories(state),
        state.is_upgrading,
        shadow_switch(config).is_on,
        await DataLossDetector(config).describe_loss(store.model),
        await get_suspended_reporters(store),
    )
