"""The SMTP and LMTP session of a proxy. Commands go to the next hop as they came, and its replies come back."""

import asyncio
import contextlib
import re
import ssl
from typing import cast

from aiosmtpd.smtp import SMTP, TLSSetupException

from nbfilter import metrics
from nbfilter.policy.inputs import Envelope
from nbfilter.protocols.addresses import apparent_address, certain_address
from nbfilter.protocols.aiosmtpd_adapter import SmtpSession
from nbfilter.protocols.handling import OK, Services
from nbfilter.protocols.limits import MessageBuffer
from nbfilter.protocols.relay import OUR_NAME, Link, NextHopClosed, NextHopError, Reply
from nbfilter.protocols.smtp_data import DataReader
from nbfilter.protocols.transaction import NO_NEXT_HOP, ProxyMode, Transaction

MAX_COMMAND_BYTES = 4096

_BEFORE_PATH = re.compile(r"(?i:FROM|TO) ?: *+")
_SIZE = re.compile(r"(?i) SIZE=(\d{1,20})\b")
_FORWARDED = re.compile(r"(?i)(?<!\S)(ADDR|IDENT)=(?:IPV6:)?([\w.:-]{1,60})(?!\S)", re.ASCII)
_XFORWARD_NAMES = b"NAME ADDR PROTO HELO SOURCE PORT IDENT"
# We may promise these only if the next hop does.
_PASSED_ON = (b"8BITMIME", b"DSN", b"SMTPUTF8")
_VERBS = ["MAIL", "RCPT", "DATA", "RSET", "NOOP", "QUIT", "VRFY", "XFORWARD", "STARTTLS"]


class ProxyListener:
    """Makes a listener's sessions, and holds what they share."""

    def __init__(self, services: Services, mode: ProxyMode, tls: ssl.SSLContext | None) -> None:
        self.services, self.mode = services, mode
        self.verbs = frozenset([*_VERBS, *(["LHLO"] if mode.name == "lmtp" else ["EHLO", "HELO"])])
        self.template = SMTP(
            None,
            hostname=OUR_NAME,
            ident="LMTP" if mode.name == "lmtp" else "ESMTP",
            enable_SMTPUTF8=True,
            tls_context=tls,
            timeout=services.config.limits.idle_seconds,
            loop=asyncio.get_running_loop(),
        )

    def __call__(self) -> "ProxySession":
        return ProxySession(self)


class ProxySession(SmtpSession):
    command_size_limit = MAX_COMMAND_BYTES

    def __init__(self, listener: ProxyListener) -> None:
        super().__init__(listener.template, listener.verbs)
        self._services, self._mode = listener.services, listener.mode
        self._link: Link | None = None
        self._transaction: Transaction | None = None
        self._forwarded: list[bytes] = []
        self._promised: list[bytes] = []
        self._is_greeted = self._is_answering = False
        self._active_at = 0.0

    async def _handle_client(self) -> None:
        assert self.transport is not None
        if refusal := self._services.limiter.admit_or_refusal(self, self.transport):
            self._hang_up(f"421 4.7.0 {refusal}")
            return
        try:
            await super()._handle_client()
        except OSError:
            pass  # the client is gone
        finally:
            self._services.limiter.sessions.discard(self)
            self._drop_link()

    def _reset_timeout(self, duration: float | None = None) -> None:
        self._active_at = self.loop.time()
        if self._timeout_handle is None:
            self._timeout_handle = self.loop.call_later(self._timeout_duration, self._timeout_cb)

    def _timeout_cb(self) -> None:
        left = (
            self._timeout_duration
            if self._is_answering
            else self._active_at + self._timeout_duration - self.loop.time()
        )
        if left > 0.01:
            self._timeout_handle = self.loop.call_later(left, self._timeout_cb)
        else:
            self._hang_up("421 4.4.2 Idle for too long")
            if transport := cast(asyncio.Transport | None, self.transport):
                self._timeout_handle = self.loop.call_later(1, transport.abort)  # it may not be reading

    def leave_if_idle(self) -> None:
        if self._transaction is None and not self._is_answering:
            self._hang_up("421 4.3.2 Shutting down; try again")

    def _hang_up(self, farewell: str | bytes) -> None:
        transport = cast(asyncio.Transport | None, self.transport)
        if self._tls_protocol and self.session and not self.session.ssl:
            # In the middle of a handshake nothing can be said, and TLS would not tell us of the connection's end.
            cast(asyncio.Transport, self._original_transport).abort()
            self.connection_lost(None)
        elif transport is not None and not transport.is_closing():
            transport.write((farewell.encode() if isinstance(farewell, str) else farewell) + b"\r\n")
            transport.close()

    async def push(self, status: str | bytes) -> None:
        """A reply of our own."""
        if isinstance(status, str):
            status = status.encode()
        if status.startswith(b"5") and not self._mode.may_reject:
            status = re.sub(rb"^5\d\d (?:5\.\d+\.\d+ )?", b"451 4.5.0 ", status)
        await self._say(status)

    async def _say(self, lines: bytes) -> None:
        self._is_answering = False
        transport = self._writer.transport
        if transport.is_closing():
            raise ConnectionResetError
        if lines.startswith(b"421"):
            self._hang_up(lines)
            return
        transport.write(lines + b"\r\n")
        if transport.get_write_buffer_size():
            await self._writer.drain()

    async def handle_exception(self, error: Exception) -> str:
        if isinstance(error, NextHopError):
            self._note_next_hop(error)
        elif isinstance(error, MemoryError):
            metrics.note_failure("limit", "limit_reached", limit="memory")
            return "421 4.3.1 Out of memory; try again later"
        elif not isinstance(error, TLSSetupException | OSError | asyncio.IncompleteReadError):
            metrics.note_bug(error)
            return "421 4.3.0 Local error; try again later"
        if self._transaction is not None:
            # Recipients that were accepted are lost with the link, so the client must start again.
            return "421 4.4.2 The next hop is unavailable; try again later"
        self._drop_link()
        if self._forwarded:
            return "421 4.4.2 The next hop is unavailable; try again later"
        return NO_NEXT_HOP.lines.decode()

    def _note_next_hop(self, error: NextHopError) -> None:
        metrics.note_failure("next_hop", "next_hop_failed", next_hop=str(self._mode.next_hop.address), cause=str(error))

    def _drop_link(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            self._mode.next_hop.release(link)

    async def _reset(self) -> None:
        self._transaction, self._forwarded = None, []
        if self._link is not None and not self._link.is_clean:
            with contextlib.suppress(NextHopError):
                await self._link.ask(b"RSET")
            self._drop_link()  # whether it has forgotten XFORWARD too, only a new connection makes sure

    async def _ask_before_mail(self, command: bytes) -> Reply:
        """A link that sat idle may have been closed, so the first command on it gets a second try."""
        link = self._link
        if link is not None and (not link.is_clean or link.is_reusable):
            is_first = link.is_clean
            try:
                reply = await self._ask_link(link, command)
                if reply.code != 421 or not is_first:
                    return reply
            except NextHopClosed:
                if not is_first:
                    raise
        self._drop_link()
        self._link = link = await self._mode.next_hop.connect()
        if not self._mode.may_reject and any(name not in link.extensions for name in self._promised):
            return Reply(421, b"421 4.4.2 The next hop has changed; connect again")
        return await self._ask_link(link, command)

    async def _ask_link(self, link: Link, command: bytes) -> Reply:
        if command.startswith(b"XFORWARD") and b"XFORWARD" not in link.extensions:
            return OK
        return await link.ask(command)

    async def _command(self, verb: str, arg: str | None, is_in_order: bool) -> bytes | None:
        """The line to pass on; None if the client has been told why not."""
        if not self._is_greeted or not is_in_order:
            await self.push("503 5.5.1 Bad sequence of commands")
        elif not arg or "\r" in arg or "\0" in arg:
            await self.push("501 5.5.4 Bad syntax")
        else:
            self._is_answering = True
            return f"{verb} {arg}".encode(errors="surrogateescape")
        return None

    async def _begin(self, hostname: str | None) -> bool:
        if hostname:
            await self._reset()
            self._is_greeted = self._is_answering = True
        else:
            await self.push("501 5.5.4 A host name is needed")
        return bool(hostname)

    async def smtp_HELO(self, hostname: str) -> None:
        if await self._begin(hostname):
            await self.push(f"250 {OUR_NAME}")

    async def smtp_EHLO(self, hostname: str) -> None:
        if not await self._begin(hostname):
            return
        try:
            self._link = self._link or await self._mode.next_hop.link()
            theirs = self._link.extensions
        except NextHopError:
            theirs = dict.fromkeys(_PASSED_ON, b"")  # MAIL will get a 4xx, where a missing offer would bounce
        self._promised = [name for name in _PASSED_ON if name in theirs]
        offers = [OUR_NAME.encode(), b"PIPELINING", *self._promised]
        offers.append(b"XFORWARD " + (theirs.get(b"XFORWARD") or _XFORWARD_NAMES))
        if self._mode.may_reject:
            ours, size = self._services.limiter.message_bytes, theirs.get(b"SIZE", b"")[:15]
            offers.append(b"SIZE %d" % min(ours, (int(size) if size.isdigit() else 0) or ours))
        if self.tls_context and not self._tls_protocol:
            offers.append(b"STARTTLS")
        await self._say(b"250-%b\r\n250 ENHANCEDSTATUSCODES" % b"\r\n250-".join(offers))

    smtp_LHLO = smtp_EHLO

    async def smtp_STARTTLS(self, arg: str) -> None:
        if self._tls_protocol or self._transaction:
            await self.push("503 5.5.1 Bad sequence of commands")
            return
        if self.tls_context and not arg:
            await self._reset()
            self._is_greeted = False
        await super().smtp_STARTTLS(arg)

    async def smtp_RSET(self, arg: str) -> None:
        await self._reset()
        await self._say(OK.lines)

    async def smtp_QUIT(self, arg: str) -> None:
        self._hang_up("221 2.0.0 Bye")
        raise ConnectionResetError  # how aiosmtpd is told to stop reading

    async def smtp_VRFY(self, arg: str) -> None:
        await self.push("252 2.0.0 Send some mail and see")

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        if command := await self._command("XFORWARD", arg, not self._transaction and len(self._forwarded) < 20):
            reply = await self._ask_before_mail(command)
            if reply.code < 300:
                self._forwarded.append(command)
            await self._say(reply.lines)

    async def smtp_MAIL(self, arg: str | None) -> None:
        if not (command := await self._command("MAIL", arg, not self._transaction)):
            return
        if (path := _path_in(arg)) is None:
            await self.push("501 5.5.4 Syntax: MAIL FROM:<address>")
            return
        size = _SIZE.search(path, len(certain_address(path) or apparent_address(path)))
        if size and int(size[1]) > self._services.limiter.message_bytes:
            await self.push("552 5.3.4 Message too big")
            return
        reply = await self._ask_before_mail(command)
        if reply.code < 300 and self._link is not None:
            sender = apparent_address(path)
            forwarded = b" ".join(self._forwarded).decode("latin-1")
            told = {name.upper(): value for name, value in _FORWARDED.findall(forwarded)}
            is_outgoing = self._mode.name == "submission"
            login = certain_address(path) if is_outgoing else ""
            envelope = Envelope(sender, [], told.get("ADDR", ""), login, told.get("IDENT", ""), is_outgoing)
            opening = [*self._forwarded, command] if b"XFORWARD" in self._link.extensions else [command]
            self._transaction = Transaction(self._services, self._mode, self._link, envelope, opening)
        await self._say(reply.lines)

    async def smtp_RCPT(self, arg: str | None) -> None:
        transaction = self._transaction
        if (command := await self._command("RCPT", arg, bool(transaction))) and transaction:
            if (path := _path_in(arg)) is not None:
                await self._say((await transaction.add_recipient(certain_address(path), command)).lines)
            else:
                await self.push("501 5.5.4 Syntax: RCPT TO:<address>")

    async def smtp_DATA(self, arg: str) -> None:
        transaction = self._transaction
        if transaction is None or not transaction.has_recipients:
            await (self._say if self._mode.name == "lmtp" else self.push)(
                b"503 5.5.1 No valid recipients"
            )  # RFC 2033, 4.2
            return
        await self._say(b"354 End data with <CR><LF>.<CR><LF>")
        buffer = MessageBuffer(self._services.limiter)
        try:
            await self._read_message(buffer)
            if buffer.is_too_big or buffer.is_out_of_room:
                problem = "552 5.3.4 Message too big" if buffer.is_too_big else "452 4.3.1 Too much mail at once"
                await self._reset()
                for _ in transaction.envelope.recipients if self._mode.name == "lmtp" else [""]:
                    await self.push(problem)
                return
            data, self._is_answering = buffer.take(), True
            if self._link is not None and not self._link.is_listening:
                self._drop_link()
                self._link = await self._mode.next_hop.connect()
                await transaction.resume(self._link)
            replies = await transaction.deliver(data)
        finally:
            buffer.release()
        if transaction.failure:
            self._note_next_hop(transaction.failure)
        self._transaction, self._forwarded = None, []
        if self._link is not None and not self._link.is_clean:
            self._drop_link()
        self._reset_timeout()
        await self._say(b"\r\n".join([reply.lines for reply in replies]))

    async def _read_message(self, buffer: MessageBuffer) -> None:
        reader, rest = DataReader(), None
        while rest is None:
            chunk = await self._reader.read(256 * 1024)
            if not chunk:
                raise ConnectionResetError
            self._reset_timeout()
            piece, rest = reader.feed(chunk)
            buffer.add(piece)
        self.put_back(rest)  # commands that were pipelined behind the dot


def _path_in(arg: str | None) -> str | None:
    """With its parameters."""
    start = _BEFORE_PATH.match(arg or "")
    return start.string[start.end() :] if start else None
