"""One message's way through a proxy.

The sender owns the message until we say 250, and we say that only by passing on the next hop's 250.
nbfilter has no queue: on any failure the sender hears 4xx, or nothing, and keeps the message.
"""

import re
from dataclasses import dataclass

from nbfilter.bayes.decision import Decision
from nbfilter.mail.edits import Edits, TooManyForgedHeaders, edit_head
from nbfilter.policy.inputs import Envelope
from nbfilter.protocols.handling import DEFERRED, OK, TOO_FORGED, Services, handle_message
from nbfilter.protocols.relay import Link, NextHop, NextHopError, Reply
from nbfilter.protocols.smtp_data import stuffed
from nbfilter.scanning.scanner import Scan
from nbfilter.tokens import Label

NO_NEXT_HOP = Reply.of(451, "4.4.1 The next hop is unavailable; try again later")

# Giving up after the dot makes a second copy. Postfix waits 100 s for a proxy, but 600 s after the queue.
TIMEOUTS_AFTER_QUEUE = 7

_QUEUE_ID = re.compile(rb"(?:queued as |\bid=)([\w-]{4,40})")


@dataclass(frozen=True)
class ProxyMode:
    name: str
    next_hop: NextHop

    @property
    def may_reject(self) -> bool:
        """After the queue, a 5xx becomes a bounce to a sender who may be forged."""
        return self.name in ("smtp", "submission")

    @property
    def takes_reports(self) -> bool:
        """Only where a report that cannot be used can be refused."""
        return self.may_reject


class Transaction:
    def __init__(
        self, services: Services, mode: ProxyMode, link: Link, envelope: Envelope, opening: list[bytes]
    ) -> None:
        """`opening` has the XFORWARD and MAIL commands that the next hop has accepted."""
        self._services, self._mode, self._link, self._opening = services, mode, link, opening
        self.envelope = envelope
        self._commands: list[bytes] = []
        self._report_label: Label | None = None
        self.failure: NextHopError | None = None

    @property
    def has_recipients(self) -> bool:
        return bool(self._commands or self._report_label)

    async def add_recipient(self, address: str, command: bytes) -> Reply:
        report_handler = self._services.report_handler
        if self._mode.takes_reports and (label := report_handler.label_of(address)):
            if refusal := report_handler.refusal(self.envelope, label, self._report_label):
                return Reply.of(refusal.code, refusal.text)
            self._report_label = label
            return OK
        if len(self._commands) >= self._services.config.limits.recipients:
            return Reply.of(452, "4.5.3 Too many recipients")
        reply = await self._link.ask(command)
        if reply.code < 300:
            self.envelope.recipients.append(address)
            self._commands.append(command)
        return reply

    async def resume(self, link: Link) -> None:
        """On a new link, because the next hop tired of waiting for a slow sender."""
        self._link = link
        refused = await self._start_again(list(range(len(self._commands))), link.deadline())
        if refused:
            raise NextHopError("it refused a recipient that it had accepted")

    async def deliver(self, data: bytes) -> list[Reply]:
        """The final replies: one, or for LMTP one per recipient."""
        deadline = self._link.deadline(1 if self._mode.may_reject else TIMEOUTS_AFTER_QUEUE)
        if self._mode.name == "lmtp":
            return await self._deliver_to_each(await self._services.scanner.scan(data, self.envelope), data, deadline)

        async def relay(edits: Edits) -> Reply:
            [reply] = await self._send(data, edits, 1, deadline)
            if not self.envelope.queue_id and (queued := _QUEUE_ID.search(reply.lines)):
                self.envelope.queue_id = queued[1].decode()
            return reply

        reply = await handle_message(
            self._services,
            data,
            self.envelope,
            report_label=self._report_label,
            listener=self._mode.name,
            may_reject=self._mode.may_reject,
            pass_on=relay,
        )
        return [reply]

    async def _deliver_to_each(self, scan: Scan, data: bytes, deadline: float) -> list[Reply]:
        """Recipients whose headers differ get their copies in separate transactions."""
        scanner = self._services.scanner
        decisions: list[Decision] = []
        copies: dict[Edits, list[int]] = {}
        for position, recipient in enumerate(self.envelope.recipients):
            decision, edits = scanner.decide(scan, [recipient], may_reject=False)
            decisions.append(decision)
            if decision.action != "defer":
                copies.setdefault(edits, []).append(position)
        replies: dict[int, Reply] = {}
        try:
            for edits, positions in copies.items():
                if len(positions) < len(decisions):
                    refused = await self._start_again(positions, deadline)
                    replies |= refused
                    positions = [position for position in positions if position not in refused]
                if positions and not self.failure:
                    replies |= zip(positions, await self._send(data, edits, len(positions), deadline), strict=True)
        except NextHopError as error:
            self.failure = error
        finally:
            scanner.finish(scan, "lmtp", max((reply.code for reply in replies.values()), default=None))
        missing = NO_NEXT_HOP if self.failure else DEFERRED
        return [replies.get(position, missing) for position in range(len(decisions))]

    async def _start_again(self, positions: list[int], deadline: float) -> dict[int, Reply]:
        """The refusals, by recipient."""
        for command in (b"RSET", *self._opening):
            if (await self._link.ask(command, deadline)).code >= 300:
                self._link.abort()
                raise NextHopError("it refused a sender that it had accepted")
        replies = {position: await self._link.ask(self._commands[position], deadline) for position in positions}
        return {position: reply for position, reply in replies.items() if reply.code >= 300}

    async def _send(self, data: bytes, edits: Edits, expected: int, deadline: float) -> list[Reply]:
        """Replies that came before a failure still count: those recipients have the message."""
        link = self._link
        replies: list[Reply] = []
        try:
            head, body_start = edit_head(data, edits)
        except TooManyForgedHeaders:
            return [TOO_FORGED if self._mode.may_reject else Reply.of(451, "4.6.0 Too many X-Spam headers")] * expected
        try:
            if (reply := await link.ask(b"DATA", deadline)).code != 354:
                return [reply] * expected
            await link.send_message(stuffed(head, data, body_start), deadline)
            while len(replies) < expected:
                replies.append(await link.reply(deadline))
            link.is_clean = True
        except NextHopError as error:
            self.failure = error
        except BaseException:
            link.abort()
            raise
        return replies + [NO_NEXT_HOP] * (expected - len(replies))
