"""A milter connection from Postfix or Sendmail. The MTA keeps the message, and we tell it what to change.

A session is in one of three states:

    IDLE ── MAIL ──▶ RECEIVING ── END_OF_MESSAGE ──▶ DECIDING ── our answer ──▶ IDLE
                         └── ABORT ──▶ IDLE

Packets that come while it is DECIDING wait until it has answered.
"""

import asyncio
import enum
import socket
from collections import Counter
from collections.abc import Container
from typing import cast

import msgspec
import structlog

from nbfilter import metrics
from nbfilter.mail.edits import MOST_FORGED_HEADERS, Edits, subject_field, tagged_subject, verdict_names
from nbfilter.policy.inputs import Envelope
from nbfilter.protocols import milter_wire as wire
from nbfilter.protocols.addresses import apparent_address, certain_address
from nbfilter.protocols.handling import DEFERRED, OK, TOO_FORGED, Services, handle_message
from nbfilter.protocols.limits import MessageBuffer
from nbfilter.protocols.milter_wire import Command
from nbfilter.protocols.relay import Reply
from nbfilter.tokens import Label

# The MTA holds its connection for as long as its own client stays, so only a dead peer is this quiet.
_IDLE_SECONDS = 7200
_WITHOUT = {
    wire.ADD_HEADERS: "tag mail",
    wire.CHANGE_HEADERS: "remove forged verdicts",
    wire.DELETE_RECIPIENTS: "take reports that have other recipients",
}


class _State(enum.Enum):
    IDLE = enum.auto()
    RECEIVING = enum.auto()
    DECIDING = enum.auto()


class _Message(msgspec.Struct):
    envelope: Envelope
    buffer: MessageBuffer
    is_in_body: bool = False
    verdict_headers: list[bytes] = msgspec.field(default_factory=list)
    report_label: Label | None = None
    report_recipients: list[bytes] = msgspec.field(default_factory=list)
    has_too_many_recipients: bool = False


class MilterListener:
    """Makes a listener's sessions, and holds what they share."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.loop = asyncio.get_running_loop()
        self._has_warned = False
        self._drop_idle_sessions()

    def __call__(self) -> "MilterSession":
        return MilterSession(self)

    def _drop_idle_sessions(self) -> None:
        for session in list(self.services.limiter.sessions):
            if isinstance(session, MilterSession) and session.listener is self:
                session.check_idle()
        self.loop.call_later(_IDLE_SECONDS, self._drop_idle_sessions)

    def negotiate(self, offer: bytes) -> tuple[bytes, int, frozenset[bytes]]:
        """Our reply, what we may do to a message, and the commands that the MTA will then expect an answer to."""
        if len(offer) < wire.OPTIONS.size:
            raise wire.MilterError("the negotiation is too short")
        version, actions, offered = wire.OPTIONS.unpack(offer)
        if version < 2:
            raise wire.MilterError("the MTA's version of the protocol is too old")
        actions &= wire.WANTED_ACTIONS
        if actions != wire.WANTED_ACTIONS and not self._has_warned:
            self._has_warned, lacking = True, [loss for action, loss in _WITHOUT.items() if not actions & action]
            structlog.get_logger().warning(
                "milter_limited", cause=f"the MTA does not let nbfilter {' or '.join(lacking)}"
            )
        flags = wire.NO_HELO | wire.NO_END_OF_HEADERS | wire.NO_UNKNOWN | wire.NO_DATA | sum(wire.NO_REPLY.values())
        if not self.services.scanner.policy.needs_client:
            flags |= wire.NO_CONNECT
        if self.services.report_handler.has_addresses:
            flags &= ~wire.NO_REPLY[Command.RECIPIENT]
        flags &= offered
        answered = frozenset(command for command, flag in wire.NO_REPLY.items() if not flags & flag)
        return (
            wire.packet(Command.NEGOTIATE, wire.OPTIONS.pack(min(version, wire.VERSION), actions, flags)),
            actions,
            answered,
        )


class MilterSession(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, listener: MilterListener) -> None:
        self.listener, self._services = listener, listener.services
        self._packets = wire.PacketReader()
        self._answered: Container[bytes] = wire.NO_REPLY
        self._actions = wire.WANTED_ACTIONS
        self._client = ""
        self._macros: dict[bytes, bytes] = {}
        self._message: _Message | None = None
        self._deciding: asyncio.Task[None] | None = None
        self._early: list[wire.Run] = []
        self._is_active = True

    @property
    def _state(self) -> _State:
        return _State.DECIDING if self._deciding else _State.RECEIVING if self._message else _State.IDLE

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._services.limiter.admit_or_refusal(self, transport):
            transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._services.limiter.sessions.discard(self)
        if self._deciding is not None:
            self._deciding.cancel()
        self._end_message()

    def pause_writing(self) -> None:
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def check_idle(self) -> None:
        if not self._is_active:
            self._transport.abort()
        self._is_active = False

    def leave_if_idle(self) -> None:
        if self._state is _State.IDLE:
            self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._is_active = True
        try:
            has_replied = self._handle(self._packets.feed(data))
        except wire.MilterError as error:
            metrics.note_failure("peer", "milter_protocol_error", cause=str(error))
            self._transport.abort()
            return
        if not has_replied and self._state is not _State.DECIDING and not self._transport.is_closing():
            link = self._transport.get_extra_info("socket")
            if link.family != socket.AF_UNIX:
                # With no reply to carry it, our ACK would be delayed by 40 ms, and the MTA's next write with it.
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _handle(self, runs: list[wire.Run]) -> bool:
        replies: list[bytes] = []
        for command, payloads in runs:
            if (
                command == Command.HEADER and self._state is not _State.DECIDING
            ):  # most packets are headers, so they go in bulk
                self._on_headers(payloads)
                if command in self._answered:
                    replies += [wire.CONTINUE] * len(payloads)
                continue
            for payload in payloads:
                if self._state is _State.DECIDING:
                    self._early.append((command, [payload]))
                    self._transport.pause_reading()
                elif (reply := self._on_packet(command, payload)) or command in self._answered:
                    replies.append(reply or wire.CONTINUE)
        if replies and not self._transport.is_closing():
            self._transport.write(b"".join(replies))
        return bool(replies)

    def _on_packet(self, command: bytes, payload: bytes) -> bytes:
        match command:
            case Command.MACROS:
                names_and_values = payload[1:10_000].split(b"\0")
                for name, value in zip(names_and_values[::2], names_and_values[1::2], strict=False):
                    name = name.strip(b"{}")
                    if name == b"i" or (name == b"auth_authen" and payload[:1] == Command.MAIL):
                        self._macros[name] = value
            case Command.BODY:
                self._on_body(payload)
            case Command.MAIL:
                macros = self._macros
                self._end_message()
                login = macros.pop(b"auth_authen", b"").decode(errors="replace")
                self._macros = macros
                envelope = Envelope(apparent_address(_path(payload)), [], self._client, login, is_outgoing=bool(login))
                self._message = _Message(envelope, MessageBuffer(self._services.limiter))
            case Command.RECIPIENT:
                return self._on_recipient(payload)
            case Command.END_OF_MESSAGE:
                self._on_body(payload)
                self._deciding = self.listener.loop.create_task(self._answer(self._current()))
                self._deciding.add_done_callback(self._abort_if_unanswered)
            case Command.NEGOTIATE:
                reply, self._actions, self._answered = self.listener.negotiate(payload[: wire.OPTIONS.size])
                return reply
            case Command.CONNECT:
                address = payload.partition(b"\0")[2][3:].partition(b"\0")[0]
                self._client = address.decode("latin-1").lower().removeprefix("ipv6:")
            case Command.ABORT:
                self._end_message()
            case Command.NEW_CLIENT:
                self._end_message()
                self._client = ""
            case Command.QUIT:
                self._transport.close()
            case Command.HELO | Command.DATA | Command.END_OF_HEADERS | Command.UNKNOWN:
                pass
            case _:
                raise wire.MilterError("a command is unknown")
        return b""

    def _current(self) -> _Message:
        if self._message is None:
            self._message = _Message(Envelope(client=self._client), MessageBuffer(self._services.limiter))
        return self._message

    def _end_message(self) -> None:
        if self._message is not None:
            self._message.buffer.release()
        self._message, self._macros = None, {}

    def _on_recipient(self, payload: bytes) -> bytes:
        message, report_handler, address = (
            self._current(),
            self._services.report_handler,
            certain_address(_path(payload)),
        )
        if len(message.envelope.recipients) + len(message.report_recipients) >= self._services.config.limits.recipients:
            if Command.RECIPIENT in self._answered:
                return wire.smtp_reply(b"452 4.5.3 Too many recipients")
            message.has_too_many_recipients = True
        elif not self._actions & wire.DELETE_RECIPIENTS and (
            message.envelope.recipients if report_handler.label_of(address) else message.report_recipients
        ):
            return wire.smtp_reply(b"452 4.5.3 Send a report apart from other mail")
        elif label := report_handler.label_of(address):
            if refusal := report_handler.refusal(message.envelope, label, message.report_label):
                return wire.smtp_reply(f"{refusal.code} {refusal.text}".encode())
            message.report_label = label
            message.report_recipients.append(payload.partition(b"\0")[0][:1000])
        else:
            message.envelope.recipients.append(address)
        return b""

    def _on_headers(self, payloads: list[bytes]) -> None:
        message, joined = self._current(), b"".join(payloads)
        names_and_values = joined.split(b"\0")
        if len(names_and_values) != 2 * len(payloads) + 1:
            raise wire.MilterError("a header is not a name and a value")
        message.buffer.add(b"%b: %b\r\n" * len(payloads) % tuple(names_and_values[:-1]))
        if len(message.verdict_headers) <= MOST_FORGED_HEADERS:
            message.verdict_headers += verdict_names(names_and_values[::2])

    def _on_body(self, payload: bytes) -> None:
        message = self._current()
        if not message.is_in_body:
            message.is_in_body = True
            message.buffer.add(b"\r\n")
        message.buffer.add(payload)

    def _abort_if_unanswered(self, task: asyncio.Task[None]) -> None:
        """The MTA then applies its default action at once, and does not wait for its timeout."""
        if self._deciding is task:
            self._transport.abort()

    async def _answer(self, message: _Message) -> None:
        queue_id = self._macros.get(b"i", b"")
        message.envelope.queue_id = queue_id.decode() if queue_id.isalnum() and len(queue_id) <= 40 else ""
        try:
            answer = await self._decide(message)
        except MemoryError:
            metrics.note_failure("limit", "limit_reached", limit="memory")
            answer = wire.smtp_reply(b"452 4.3.1 Out of memory; try again later")
        except Exception as error:
            metrics.note_bug(error)
            answer = wire.smtp_reply(DEFERRED.lines)
        self._end_message()
        self._deciding = None
        if not self._transport.is_closing():
            self._transport.write(answer)
            if self._early:
                early, self._early = self._early, []
                self._transport.resume_reading()
                try:
                    self._handle(early)
                except wire.MilterError:
                    self._transport.abort()

    async def _decide(self, message: _Message) -> bytes:
        """A message over the size limit is scored on its first part: the MTA has its own limit."""
        services, envelope = self._services, message.envelope
        if message.buffer.is_out_of_room or len(message.verdict_headers) > MOST_FORGED_HEADERS:
            if services.scanner.shadow.is_on and not message.report_label:
                return wire.CONTINUE
            return wire.smtp_reply(
                b"452 4.3.1 Too much mail at once" if message.buffer.is_out_of_room else TOO_FORGED.lines
            )
        data = message.buffer.take()
        if message.report_label and message.buffer.is_too_big:
            return wire.smtp_reply(b"552 5.3.4 Report too big")
        changes = list(map(wire.delete_recipient, message.report_recipients))

        async def ask_for_edits(edits: Edits) -> Reply:
            changes.extend(
                each for each in _header_changes(message, data, edits) if wire.is_allowed(each, self._actions)
            )
            return OK

        reply = await handle_message(
            services,
            data,
            envelope,
            report_label=message.report_label,
            listener="milter",
            # A recipient that we did not keep may be one whose mail is never rejected.
            may_reject=not message.has_too_many_recipients,
            pass_on=ask_for_edits,
        )
        if reply.code >= 300:
            return wire.smtp_reply(reply.lines)
        is_only_a_report = message.report_label and not envelope.recipients
        return wire.DISCARD if is_only_a_report else b"".join([*changes, wire.CONTINUE])


def _header_changes(message: _Message, data: bytes, edits: Edits) -> list[bytes]:
    # From the last occurrence down, because each deletion renumbers those behind it.
    changes: list[bytes] = []
    for name, count in (
        Counter(filter(edits.removes, message.verdict_headers)).items() if message.verdict_headers else ()
    ):
        changes += [wire.change_header(name, occurrence, b"") for occurrence in range(count, 0, -1)]
    if edits.subject_tag:
        old = subject_field(data)
        new = tagged_subject(old or b"", edits.subject_tag)
        changes.append(wire.insert_header(b"Subject", new) if old is None else wire.change_header(b"Subject", 1, new))
    return changes + [wire.insert_header(name.encode(), value.encode()) for name, value in reversed(edits.headers)]


def _path(payload: bytes) -> str:
    return payload.partition(b"\0")[0][:1000].decode(errors="replace").strip()
