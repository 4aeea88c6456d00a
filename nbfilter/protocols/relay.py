"""The SMTP and LMTP client that talks to the next hop. It changes no byte of what it is given."""

import asyncio
import math
import re
import socket
import ssl
from collections import deque
from collections.abc import Container, Iterable
from typing import cast

import msgspec

from nbfilter.config import schema
from nbfilter.config.loading import PROXIES, next_hop_of
from nbfilter.config.values import Address
from nbfilter.errors import ConfigError, NbfilterError
from nbfilter.protocols.smtp_data import stuffed

# Not the MTA's own name, or it would take us for itself and see a mail loop.
OUR_NAME = "nbfilter." + (re.sub(r"[^A-Za-z0-9.-]", "", socket.gethostname()) or "localhost")

_CONNECT_SECONDS = 10
# Each idle connection ties up a process of the MTA.
_IDLE_SECONDS = 1.0
_MOST_REPLY_BYTES = 64 * 1024
_ACCEPTANCES = {b"RCPT": (250, 251, 252), b"DATA": (354,), b"STAR": (220,), b"QUIT": (221, 250)}
_REPLY = re.compile(rb"(?>(?:[2-5]\d\d-[^\n]*+\n)*)([2-5]\d\d)(?: [^\n]*+|\r?)\n")
_REPLY_SO_FAR = re.compile(rb"(?>(?:[2-5]\d\d-[^\n]*+\n)*)[^\n]*+\Z")


class NextHopError(NbfilterError):
    """The connection is closed, and the next hop has not said that it took the message."""


class NextHopClosed(NextHopError):
    """It hung up, as it may do to a connection that has been idle."""


class Reply(msgspec.Struct, frozen=True):
    code: int
    lines: bytes
    """As they came, without the last line end."""

    @classmethod
    def of(cls, code: int, text: str) -> "Reply":
        return cls(code, f"{code} {text}".encode())


class Link(asyncio.Protocol):
    """One connection to the next hop."""

    _transport: asyncio.Transport

    def __init__(self, timeout: float) -> None:
        self.extensions: dict[bytes, bytes] = {}
        self.is_open = True
        self.is_clean = True
        """No transaction is under way, and no XFORWARD is in force."""
        self.idle_since = 0.0
        self._loop = asyncio.get_running_loop()
        self._timeout = timeout
        self._unread = b""
        self._replies: deque[Reply] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = self._deadline = math.inf
        self._is_full = False
        self._failure: NextHopError = NextHopClosed("it closed the connection")

    @property
    def is_listening(self) -> bool:
        return self.is_open and not self._replies and not self._unread

    @property
    def is_reusable(self) -> bool:
        return self.is_clean and self.is_listening

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        unread, position = self._unread + data, 0
        while position < len(unread) and (reply := _REPLY.match(unread, position)):
            lines = reply[0].replace(b"\r", b"")[:-1].replace(b"\n", b"\r\n")
            self._replies.append(Reply(int(reply[1]), lines))
            position = reply.end()
        self._unread = unread = unread[position:]
        if unread and (len(unread) > _MOST_REPLY_BYTES or not _REPLY_SO_FAR.match(unread)):
            self.abort("it does not speak SMTP")
        elif len(self._replies) > 10_000:
            self.abort("it sends replies that nothing asked for")
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self._set_alarm(math.inf)
        self._wake()

    def pause_writing(self) -> None:
        self._is_full = True

    def resume_writing(self) -> None:
        self._is_full = False
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _wait(self, deadline: float) -> asyncio.Future[None]:
        if not self.is_open:
            raise self._failure
        self._deadline = deadline
        if deadline < self._alarm_at:
            self._set_alarm(deadline)
        self._waiter = self._loop.create_future()
        return self._waiter

    def _set_alarm(self, when: float) -> None:
        """One timer serves many waits, because nearly all of them end in time."""
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm_at, self._alarm = when, self._loop.call_at(when, self._on_alarm) if when < math.inf else None

    def _on_alarm(self) -> None:
        is_waiting = self._waiter is not None and not self._waiter.done()
        if is_waiting and self._deadline <= self._alarm_at:
            self.abort("it did not answer in time")
        else:
            self._set_alarm(self._deadline if is_waiting else math.inf)

    def deadline(self, timeouts: int = 1) -> float:
        return self._loop.time() + timeouts * self._timeout

    async def reply(self, deadline: float, expected: Container[int] = (250,)) -> Reply:
        """A refusal, or what is `expected`. Passed on, any other reply could be taken for acceptance."""
        while not self._replies:
            await self._wait(deadline)
        if (reply := self._replies.popleft()).code < 400 and reply.code not in expected:
            self.abort(f"it answered {reply.code} out of turn")
            raise self._failure
        return reply

    def _write(self, data: bytes) -> None:
        if not self.is_open or self._transport.is_closing():
            raise self._failure
        self.is_clean = False
        self._transport.write(data)

    async def ask(self, command: bytes, deadline: float | None = None) -> Reply:
        self._write(command + b"\r\n")
        return await self.reply(deadline or self.deadline(), _ACCEPTANCES.get(command[:4].upper(), (250,)))

    async def send_message(self, slices: Iterable[bytes], deadline: float) -> None:
        """After a 354. If this is cancelled or fails, the final dot has not been sent."""
        last = b""
        for piece in slices:
            if last:
                self._write(last)
                await asyncio.sleep(0)
                while self._is_full:
                    await self._wait(deadline)
            last = piece
        if self._replies:  # it would be mistaken for the answer to the dot
            self.abort("it answered before the end of the message")
        self._write(last + b".\r\n")

    async def greet(self, verb: bytes, deadline: float) -> None:
        reply = await self.ask(b"%b %b" % (verb, OUR_NAME.encode()), deadline)
        if reply.code != 250:
            raise NextHopError(f"it answered {verb.decode()} with {reply.code}")
        offers = (line[4:].upper().partition(b" ") for line in reply.lines.split(b"\r\n")[1:])
        self.extensions = {name: value for name, _, value in offers}

    async def start_tls(self, context: ssl.SSLContext, host: str, deadline: float) -> None:
        if b"STARTTLS" not in self.extensions or (await self.ask(b"STARTTLS", deadline)).code != 220:
            raise NextHopError("it does not offer STARTTLS, which `next_hop.tls` requires")
        if self._replies or self._unread:
            raise NextHopError("it sent plain text after agreeing to TLS")
        secure = await self._loop.start_tls(self._transport, self, context, server_hostname=host)
        self._transport = cast(asyncio.Transport, secure)

    def abort(self, why: str = "") -> None:
        self.is_open, self._failure = False, NextHopError(why) if why else self._failure
        self._transport.abort()
        self._wake()

    def quit(self) -> None:
        """Only between commands."""
        if self.is_open and not self._transport.is_closing():
            self.is_open = False
            self._transport.write(b"QUIT\r\n")
            self._loop.call_later(0.2, self._transport.close)  # time for its 221, or it would log a lost connection


class NextHop:
    """Makes links, and keeps clean ones for a moment, since the MTA opens a connection per message."""

    def __init__(self, address: str, settings: schema.NextHop, is_lmtp: bool = False) -> None:
        self.address = Address.parse(address)
        self._timeout = settings.timeout
        self._greeting = b"LHLO" if is_lmtp else b"EHLO"
        self._tls = None
        if settings.tls == "always" or (settings.tls == "auto" and not self.address.is_local):
            try:
                self._tls = ssl.create_default_context(cafile=settings.ca_file or None)
            except OSError as error:
                raise ConfigError(f"cannot use `next_hop.ca_file`, {settings.ca_file}: {error.strerror}") from None
        self._idle: deque[Link] = deque()
        self._sweeper: asyncio.TimerHandle | None = None

    async def link(self) -> Link:
        while self._idle:
            if (link := self._idle.pop()).is_reusable:
                return link
            link.abort()
        return await self.connect()

    async def connect(self) -> Link:
        loop, link, (host, port) = asyncio.get_running_loop(), Link(self._timeout), self.address
        is_made = False
        try:
            async with asyncio.timeout(min(_CONNECT_SECONDS, self._timeout)):
                if port is None:
                    await loop.create_unix_connection(lambda: link, host)
                else:
                    await loop.create_connection(lambda: link, host, port)
                is_made, deadline = True, link.deadline()
                if (code := (await link.reply(deadline, (220,))).code) != 220:
                    raise NextHopError(f"it greeted with {code}")
                await link.greet(self._greeting, deadline)
                if self._tls:
                    await link.start_tls(self._tls, host if port else "localhost", deadline)
                    await link.greet(self._greeting, deadline)
        except BaseException as error:
            if is_made:
                link.abort()
            if isinstance(error, OSError):
                raise NextHopError(error.strerror or str(error) or "it did not answer in time") from None
            raise
        link.is_clean = True
        return link

    def release(self, link: Link) -> None:
        if not link.is_reusable:
            link.quit()
            return
        loop = asyncio.get_running_loop()
        link.idle_since = loop.time()
        self._idle.append(link)
        if self._sweeper is None:
            self._sweeper = loop.call_later(_IDLE_SECONDS / 2, self._sweep)

    def _sweep(self) -> None:
        loop = asyncio.get_running_loop()
        while self._idle and self._idle[0].idle_since < loop.time() - _IDLE_SECONDS / 2:
            self._idle.popleft().quit()
        self._sweeper = loop.call_later(_IDLE_SECONDS / 2, self._sweep) if self._idle else None

    async def send_notice(self, recipient: str, message: bytes) -> None:
        """Mail of our own, from the null sender."""
        link = await self.connect()
        try:
            mail = b"MAIL FROM:<>" + (b"" if recipient.isascii() else b" SMTPUTF8")
            for command in (mail, b"RCPT TO:<%b>" % recipient.encode(), b"DATA"):
                if (code := (await link.ask(command)).code) >= 400:
                    raise NextHopError(f"the next hop refused a receipt with {code}")
            await link.send_message(stuffed(b"", message, 0), link.deadline())
            if (code := (await link.reply(link.deadline())).code) >= 400:
                raise NextHopError(f"the next hop refused a receipt with {code}")
        finally:
            link.quit()


def next_hops(config: schema.Config) -> dict[str, NextHop]:
    """For each proxy that is set to listen."""
    names = [name for name in PROXIES if getattr(config.listen, name)]
    return {name: NextHop(next_hop_of(config, name), config.next_hop, is_lmtp=name == "lmtp") for name in names}
