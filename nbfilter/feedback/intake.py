"""Turns reported messages into label events and submits them, directly or from the spool."""

import asyncio
import time
from collections import Counter
from pathlib import Path

import structlog

from nbfilter import metrics
from nbfilter.config.users import Users
from nbfilter.errors import ConfigError, StoreUnavailable
from nbfilter.features.parsing import MessageParser
from nbfilter.feedback.deliveries import Delivery
from nbfilter.feedback.forwards import received_by
from nbfilter.feedback.spool import InvalidSpoolFile, Spool, Spooled
from nbfilter.mail.mime import parse
from nbfilter.moderation.admission import run_pending_audits
from nbfilter.moderation.events import LabelEvent, LabelResult
from nbfilter.moderation.processor import submit_labels
from nbfilter.scanning.explaining import recall
from nbfilter.store.data_loss import DataLossDetector
from nbfilter.store.records import LabelSource
from nbfilter.store.selection import Selection, select_entries
from nbfilter.tokens import Label
from nbfilter.training.runner import TransactionRunner

DeliveredEvent = tuple[LabelEvent, Delivery]

_DRAIN_BATCH_SIZE = 20


class ReportIntake:
    def __init__(self, runner: TransactionRunner, parser: MessageParser) -> None:
        self._runner, self._store, self._parser = runner, runner.store, parser
        self._users, self._loss_detector = Users(runner.config.feedback), DataLossDetector(runner.config)
        self.spool = Spool(runner.config.feedback.spool_dir)

    async def create_event(self, report: Spooled, was_spooled: bool = False) -> DeliveredEvent:
        """Clients rebuild messages, so the scan that our id header names is preferred to the reported copy."""
        user, message = self._users.resolve_owner(report.reporter), self._parser.read(report.message)
        for bug in message.bugs:
            metrics.log_bug(bug, reporter=user)
        headers = parse(report.message)
        delivery = Delivery.by_headers(headers)
        if scan_id := headers.header(b"x-nbfilter-id").decode("latin-1"):
            for record in await received_by(self._store.scans, user, 1, id=scan_id):
                if (record.author, record.subject) == (message.author, message.subject):
                    message, delivery = await recall(self._store, record) or message, Delivery.recorded(record, user)
        await asyncio.sleep(0)
        delay = max(time.time() - report.time, 0) if was_spooled else 0
        return LabelEvent(
            message, report.label, report.time, user, LabelSource.REPORT, report.route, spool_delay=delay
        ), delivery

    async def submit(self, delivered: list[DeliveredEvent]) -> list[LabelResult]:
        await self._check_store()
        results = await submit_labels(self._runner, [event for event, _ in delivered])
        await self._loss_detector.record_state(self._store.model)
        history: Counter[str] = Counter()
        for (event, delivery), result in zip(delivered, results, strict=True):
            history += delivery.events(event) if result.outcome not in ("known", "refreshed") else Counter()
            log_report(event.owner, event.label, event.route, result)
        if history:
            await self._store.history.add(time.time(), history, {})
        if len(delivered) > 1:  # so many at once could do much harm before the next periodic audit
            await self._runner.run(run_pending_audits)
        return results

    async def drain_spool(self) -> None:
        """Submit the spooled reports. A file is deleted only afterwards, since submitting it again changes nothing."""
        waiting = self.spool.list_waiting()
        for start in range(0, len(waiting), _DRAIN_BATCH_SIZE):
            await self._check_store()
            batch = waiting[start : start + _DRAIN_BATCH_SIZE]
            try:
                await self._submit_files(batch)
            except Exception:
                await self._submit_separately(batch)

    async def _check_store(self) -> None:
        if loss := await self._loss_detector.describe_loss(self._store.model):  # the restore would drop new reports
            raise StoreUnavailable(f"{loss}; reports wait until it is restored")

    async def _submit_separately(self, paths: list[Path]) -> None:
        """A report that fails must not block the others. If all fail for lack of the store, that error is raised."""
        store_errors = []
        for path in paths:
            try:
                await self._submit_files([path])
            except FileNotFoundError:
                continue  # another daemon on this spool has taken it
            except (StoreUnavailable, ConfigError) as error:
                await self._check_store()  # raises if Redis is unreachable, so that each file does not wait for it
                store_errors.append(error)
            except Exception as error:
                # The text of another exception may quote the message.
                cause = str(error) if isinstance(error, OSError | InvalidSpoolFile) else type(error).__name__
                metrics.note_failure("spool", "report_set_aside", file=path.name, cause=cause)
                path.rename(path.with_suffix(".bad"))
        if len(store_errors) == len(paths):
            raise store_errors[0]

    async def _submit_files(self, paths: list[Path]) -> None:
        delivered: list[DeliveredEvent] = []
        for path in paths:
            event, delivery = await self.create_event(self.spool.read(path), was_spooled=True)
            if await self._is_explicit_report(event, delivery, [earlier for earlier, _ in delivered]):
                delivered.append((event, delivery))
        if delivered:
            await self.submit(delivered)
        for path in paths:
            path.unlink(missing_ok=True)

    async def _is_explicit_report(self, event: LabelEvent, delivery: Delivery, earlier: list[LabelEvent]) -> bool:
        """Clients' rules and imapsync file mail by its verdict. That counts only if it reverses the user's report."""
        verdict = delivery.other_filter or delivery.ours
        is_filing = event.route in ("move", "append") and event.label == "spam" and verdict == "spam"
        is_copying = event.route == "append" and event.label == "ham" and verdict != "spam"
        key = event.owner, event.message.identity
        if not (is_filing or is_copying) or any((other.owner, other.message.identity) == key for other in earlier):
            return True
        entries = select_entries(self._store.model, Selection(event.owner, event.message.identities))
        return any([entry.source is LabelSource.REPORT async for entry in entries])


def log_report(reporter: str, label: Label, route: str, result: LabelResult) -> None:
    metrics.reports.labels(route, result.outcome).inc()
    entry_id = result.entry and result.entry.id
    structlog.get_logger().info(
        "report", entry=entry_id, result=result.outcome, reporter=reporter, label=label, route=route
    )
