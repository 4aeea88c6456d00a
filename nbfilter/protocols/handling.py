"""What the milter and the proxies do with a whole message: take it as a report, or scan it and pass it on."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from nbfilter.bayes.decision import Decision
from nbfilter.config.schema import Config
from nbfilter.feedback.report_handler import ReportHandler
from nbfilter.mail.edits import Edits
from nbfilter.policy.inputs import Envelope
from nbfilter.protocols.limits import Limiter
from nbfilter.protocols.relay import Reply
from nbfilter.scanning.scanner import Scanner
from nbfilter.tokens import Label

PassOn = Callable[[Edits], Awaitable[Reply]]

OK = Reply.of(250, "2.0.0 Ok")
DEFERRED = Reply.of(451, "4.7.1 The spam filter is unavailable; try again later")
TOO_MUCH_SPAM = Reply.of(451, "4.7.1 Too much of your mail looks like spam; ask your postmaster")
TOO_FORGED = Reply.of(552, "5.6.0 Too many X-Spam headers")


@dataclass
class Services:
    """Shared by all of a worker's listeners."""

    config: Config
    limiter: Limiter
    scanner: Scanner
    report_handler: ReportHandler


async def handle_message(
    services: Services,
    data: bytes,
    envelope: Envelope,
    *,
    report_label: Label | None,
    listener: str,
    may_reject: bool,
    pass_on: PassOn,
) -> Reply:
    """Returns the reply for the sender. `pass_on` is called only if the message is to reach `envelope.recipients`."""
    handler = services.report_handler
    answer = await handler.take(data, envelope, report_label) if report_label else None
    # A report that cannot be used still goes to its other recipients.
    if answer and (answer.is_temporary_failure or not envelope.recipients):
        reply = Reply.of(answer.code, answer.text)
    else:
        reply = await _filter(services, data, envelope, listener, may_reject, pass_on)
    if reply.code < 300 and answer:
        handler.notify(answer)
    elif reply.code < 300:
        handler.note_outgoing(data, envelope)
    return reply


async def _filter(
    services: Services, data: bytes, envelope: Envelope, listener: str, may_reject: bool, pass_on: PassOn
) -> Reply:
    scan = await services.scanner.scan(data, envelope)
    decision, edits = services.scanner.decide(scan, envelope.recipients, may_reject)
    reply = _refusal(decision, scan.id, services.config.policy.contact)
    try:
        reply = reply or await pass_on(edits)
    finally:
        services.scanner.finish(scan, listener, reply.code if reply else None)
    return reply


def _refusal(decision: Decision, scan_id: str, contact: str) -> Reply | None:
    if decision.action == "defer":
        return TOO_MUCH_SPAM if decision.verdict == "outgoing" else DEFERRED
    if decision.action == "reject":
        advice = f"; if it is not, tell {contact}" if contact else ""
        return Reply.of(550, f"5.7.1 Message refused as spam (id {scan_id}){advice}")
    return None
