"""The process that does all but filter mail: the spool, audits, the store's budgets, and HTTP."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import structlog

from nbfilter import metrics
from nbfilter.config.schema import Config
from nbfilter.daemon.child import Life
from nbfilter.daemon.listeners import Sockets
from nbfilter.errors import NbfilterError
from nbfilter.feedback.intake import ReportIntake
from nbfilter.moderation.admission import run_pending_audits
from nbfilter.scanning.personal_verdicts import PersonalVerdicts
from nbfilter.store.backup import finish_restore
from nbfilter.store.budgets import agree_on_budgets
from nbfilter.store.data_loss import DataLossDetector
from nbfilter.store.embedded.server import PrivateRedis
from nbfilter.store.opening import open_store
from nbfilter.store.topologies import Cluster
from nbfilter.training.eviction import Evictor
from nbfilter.training.replay import replay_pending_epochs
from nbfilter.training.runner import TransactionRunner


async def run_maintenance(config: Config, private: PrivateRedis | None, sockets: Sockets, life: Life) -> None:
    async with open_store(config, private) as store, contextlib.AsyncExitStack() as stack:
        runner = TransactionRunner(store, config)
        intake = ReportIntake(runner, config.reader())
        evictor, loss_detector, known_loss = Evictor(runner), DataLossDetector(config), ""
        if sockets:
            from nbfilter.web.server import serve_http

            await stack.enter_async_context(serve_http(runner, [link for _, link in sockets]))

        async def keep_to_budgets() -> None:
            await finish_restore(store, timeout=1)
            if await replay_pending_epochs(TransactionRunner(store, config, is_bulk=True)):
                structlog.get_logger().info("store_upgraded")
            while await evictor.run_step() and await life.pause(0.01):
                pass

        async def audit_reporters() -> None:
            if (await store.model.state()).pending_audits:
                await runner.run(run_pending_audits)

        async def tidy_scans() -> None:
            await store.scans.tidy(await agree_on_budgets(store.redis, config))

        async def watch_for_loss() -> None:
            nonlocal known_loss
            if (loss := await loss_detector.describe_loss(store.model)) and not known_loss:
                structlog.get_logger().error("model_lost", cause=loss, fix="nbfilter restore")
            known_loss = loss
            await loss_detector.record_state(store.model)
            if isinstance(store.redis.topology, Cluster):
                store.redis.topology.remember_nodes()

        async def trim_users_data() -> None:
            intake.spool.delete_stale_temporaries()
            PersonalVerdicts(config.feedback).delete_expired()
            budget = (await agree_on_budgets(store.redis, config)).personal_megabytes * 1e6
            await store.layers.keep_within(budget / 2)
            await store.correspondents.keep_within(budget / 2)

        life.ready()
        tasks = [
            asyncio.create_task(_repeat(job, seconds, life))
            for job, seconds in (
                (intake.drain_spool, 0.25),
                (audit_reporters, 0.25),
                (keep_to_budgets, 2),
                (tidy_scans, 1),
                (watch_for_loss, 1),
                (trim_users_data, 60),
            )
        ]
        await life.ending.wait()
        for task in tasks:
            task.cancel()  # each can be cut off anywhere, and done again
        await asyncio.wait(tasks)


async def _repeat(job: Callable[[], Awaitable[None]], seconds: float, life: Life) -> None:
    while True:
        wait = max(seconds, 2)
        try:
            await job()
            wait = seconds
        except NbfilterError as error:
            metrics.note_failure("store", "maintenance_failed", job=job.__name__, cause=str(error))
        except OSError as error:
            metrics.note_failure("spool", "maintenance_failed", job=job.__name__, cause=str(error))
        except Exception as error:
            metrics.note_bug(error)
        if not await life.pause(wait):
            return
