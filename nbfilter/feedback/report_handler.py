"""Where a report by mail arrives. It says yes only once the report is in Redis or in the spool."""

import asyncio
import contextlib
import re
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

import structlog

from nbfilter import metrics
from nbfilter.config.users import Users, plain_address
from nbfilter.errors import NbfilterError
from nbfilter.features.parsing import MessageParser
from nbfilter.feedback import attachments, receipts
from nbfilter.feedback.attachments import UnusableReport
from nbfilter.feedback.deliveries import Delivery
from nbfilter.feedback.forwards import find_forwarded, is_inline
from nbfilter.feedback.intake import ReportIntake
from nbfilter.feedback.quotes import Quote, read_quote
from nbfilter.feedback.replies import find_answered
from nbfilter.feedback.spool import Spooled
from nbfilter.mail.automatic import is_automatic
from nbfilter.mail.mime import Part, parse
from nbfilter.moderation.events import LabelEvent, LabelResult
from nbfilter.policy.inputs import Envelope
from nbfilter.scanning import recording
from nbfilter.scanning.explaining import recall
from nbfilter.store.records import LabelSource
from nbfilter.tokens import Label
from nbfilter.training.runner import TransactionRunner

T = TypeVar("T")
SendMail = Callable[[str, bytes], Coroutine[Any, Any, None]]

# How long a reporter waits for Redis before their report goes to the spool.
PATIENCE_SECONDS = 10
_LARGE_BYTES = 1024 * 1024
_NO_ORIGINAL = "No message that you received matches this report; forward the message as an attachment"


class Answer(NamedTuple):
    code: int
    text: str
    """Starts with an enhanced status code."""
    notice: tuple[str, bytes] | None = None
    """A mail for the reporter, to send once their message has been accepted. Their client may yet have to try again."""

    @property
    def is_temporary_failure(self) -> bool:
        return self.code // 100 == 4


class ReportHandler:
    def __init__(self, runner: TransactionRunner, reader: MessageParser, send_mail: SendMail | None) -> None:
        self._store, self._reader, self._send_mail = runner.store, reader, send_mail
        self._settings = settings = runner.config.feedback
        self._most_messages = runner.config.limits.report_messages
        self._users = Users(settings)
        self._intake = ReportIntake(runner, reader)
        self._labels: dict[str, Label] = dict.fromkeys(map(str.lower, settings.spam_addresses), "spam")
        self._labels.update(dict.fromkeys(map(str.lower, settings.ham_addresses), "ham"))
        self._tasks: set[asyncio.Task[Any]] = set()
        self._large_reports = asyncio.Lock()
        self.has_addresses = bool(self._labels)

    def label_of(self, recipient: str) -> Label | None:
        """Not by alias: the mailbox that a report address is an alias of must keep its mail."""
        if not self._labels:
            return None
        address = plain_address(recipient)
        return self._labels.get(address) or self._labels.get(re.sub(r"\+[^@]*", "", address))

    def refusal(self, envelope: Envelope, label: Label, earlier_label: Label | None) -> Answer | None:
        """Why a report address is not accepted as a recipient."""
        if not envelope.login or not envelope.sender:
            return Answer(550, "5.7.1 Only authenticated users can report mail")
        if earlier_label not in (None, label):
            return Answer(550, "5.7.1 A report cannot be both spam and ham")
        return None

    async def take(self, data: bytes, envelope: Envelope, label: Label) -> Answer:
        """`envelope.recipients` are the others that the report goes to. They get it even if it cannot be used."""
        report, user = parse(data), self._users.resolve_owner(envelope.login)
        try:
            # The client may hang up, which must not stop learning half way.
            summary, details = await asyncio.shield(self._start(self._take_in_turn(data, report, user, label)))
        except UnusableReport as error:
            metrics.reports.labels("mail", "refused").inc()
            structlog.get_logger().info("report_refused", reporter=user, cause=str(error))
            # If it has other recipients, it is accepted for their sake, and the reporter hears of this only by mail.
            notice = self._notice(report, user, "Your spam report could not be used", f"{error}.")
            return Answer(550, f"5.6.0 {error}", notice)
        except (NbfilterError, TimeoutError) as error:
            metrics.note_failure("store", "report_deferred", reporter=user, cause=str(error))
        except OSError as error:
            metrics.note_failure("spool", "report_deferred", reporter=user, cause=f"spool: {error.strerror}")
        except MemoryError:
            metrics.note_failure("limit", "limit_reached", limit="memory")
        except Exception as error:
            metrics.note_bug(error, reporter=user)
        else:
            receipt = (
                self._notice(report, user, "Your report to the spam filter", details)
                if self._settings.receipts
                else None
            )
            return Answer(250, f"2.0.0 Report taken: {summary}", receipt)
        return Answer(451, "4.3.0 The report cannot be stored now; try again later")

    async def _take_in_turn(self, data: bytes, report: Part, user: str, label: Label) -> tuple[str, str]:
        """Taking a report apart copies it, so only one large one is handled at a time."""
        async with self._large_reports if len(data) > _LARGE_BYTES else contextlib.nullcontext():
            return await self._take(data, report, user, label)

    async def _take(self, data: bytes, report: Part, user: str, label: Label) -> tuple[str, str]:
        now = time.time()
        if attachments.is_redirected(report):
            originals, route = [data], "redirect"
        else:
            parts = attachments.report_parts(report, self._most_messages)
            originals, route = attachments.attached_messages(parts), "attachment"
            said = attachments.arf_label(report, parts)
            quote, label = read_quote(report, parts, self._reader, is_arf=bool(said)), said or label
            if not originals or await is_inline(self._store.scans, report, originals, quote, user, self._reader):
                summary, details = await self._take_forward(quote, user, label)
                ignored = f"; {len(originals)} attached to it ignored" if originals else ""
                return summary + ignored, details + (ignored and "\nMessages attached to it were not learned.")
        spooled = [Spooled(label, route, user, now, original) for original in originals]
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return _format_results(
                    await self._intake.submit([await self._intake.create_event(report) for report in spooled])
                )
        except (NbfilterError, TimeoutError) as error:
            metrics.note_failure("store", "report_spooled", reporter=user, cause=str(error))
        except MemoryError:
            raise
        except Exception as error:  # the spool submits each message separately, and quarantines the one that fails
            metrics.note_bug(error, reporter=user)
        for each in spooled:
            await asyncio.to_thread(self._intake.spool.put, each)
            metrics.reports.labels(route, "spooled").inc()
        return f"{len(spooled)} queued", "Your report is stored, and will be learned shortly."

    async def _take_forward(self, quote: Quote, user: str, label: Label) -> tuple[str, str]:
        match = await find_forwarded(self._store.scans, quote, user)
        if match is None:
            await asyncio.sleep(3 * recording.DELAY_SECONDS)  # its record may still be on the way
            match = await find_forwarded(self._store.scans, quote, user)
        if match is None or (parsed := await recall(self._store, match.record)) is None:
            raise UnusableReport(_NO_ORIGINAL)
        event = LabelEvent(
            parsed, label, time.time(), user, LabelSource.REPORT, "forward", is_uncertain=not match.is_certain
        )
        return _format_results(await self._intake.submit([(event, Delivery.recorded(match.record, user))]))

    def note_outgoing(self, data: bytes, envelope: Envelope) -> None:
        if self._settings.replies_are_ham and envelope.login and envelope.sender:
            self._start_quietly(self._learn_answered(parse(data), envelope))

    async def _learn_answered(self, message: Part, envelope: Envelope) -> None:
        user = self._users.resolve_owner(envelope.login)
        record = await find_answered(self._store.scans, message, user, envelope.recipients)
        if record and (parsed := await recall(self._store, record)):
            event = LabelEvent(parsed, "ham", time.time(), user, LabelSource.FOLDER, "reply")
            await self._intake.submit([(event, Delivery())])

    def _notice(self, report: Part, user: str, subject: str, text: str) -> tuple[str, bytes] | None:
        is_address = re.fullmatch(r"[\w.+=/-]+@(?:[\w-]{1,60}\.)*[\w-]{1,60}", user) and not self.label_of(user)
        is_by_machine = is_automatic(report) and not attachments.is_redirected(report)
        return (user, receipts.compose(user, subject, text)) if is_address and not is_by_machine else None

    def notify(self, answer: Answer) -> None:
        if self._send_mail and answer.notice:
            self._start_quietly(self._send_mail(*answer.notice))

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # if its client has hung up, nobody else will ask

    def _start_quietly(self, work: Coroutine[Any, Any, None]) -> None:
        """For work that nobody was promised."""

        async def logged() -> None:
            try:
                await work
            except NbfilterError as error:
                structlog.get_logger().warning("feedback_skipped", cause=str(error))
            except Exception as error:
                metrics.note_bug(error)

        self._start(logged())

    async def finish(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)


def _format_results(results: list[LabelResult]) -> tuple[str, str]:
    """A line for the SMTP reply, and the text of a receipt."""
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items()), receipts.describe(results)
