"""The protocol of SpamAssassin's spamd, for Exim's `spam` condition and for `spamc`. One request a connection."""

import asyncio
import re
from typing import NamedTuple

from nbfilter import metrics
from nbfilter.bayes.decision import Decision
from nbfilter.mail.edits import Edits, TooManyForgedHeaders, edit_head
from nbfilter.policy.headers import get_displayed_score, get_test_name
from nbfilter.policy.inputs import Envelope
from nbfilter.protocols.handling import Services
from nbfilter.protocols.limits import MessageBuffer

_REQUEST = re.compile(rb"([A-Z_]{1,20}) SPAMC/(\d)\.(\d)\r?\n\Z")
_SCANS = ("CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", "HEADERS", "PROCESS")
# Exim writes these lines above the message. Anywhere else, a sender may have.
_EXIM_ENVELOPE = re.compile(rb"From .*\n(?:X-Envelope-From: .*\n)?X-Envelope-To: (.*(?:\n[ \t].*)*)")
_MOST_HEADERS = 50
_CHUNK_BYTES = 256 * 1024


class Refusal(Exception):
    """Its text is a status from sysexits.h, then a reason."""


class Request(NamedTuple):
    verb: str
    version: tuple[int, int]
    headers: dict[str, str]


class SpamcSession:
    def __init__(self, services: Services, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._services, self._reader, self._writer = services, reader, writer
        self._has_begun = False

    def leave_if_idle(self) -> None:
        if not self._has_begun:
            self._writer.close()

    async def run(self) -> None:
        limiter = self._services.limiter
        buffer = MessageBuffer(limiter)
        try:
            try:
                if refusal := limiter.admit_or_refusal(self, self._writer.transport):
                    raise Refusal(f"75 {refusal}")
                async with asyncio.timeout(self._services.config.limits.idle_seconds):
                    response = await self._respond(buffer)
            except Refusal as error:
                response = [f"SPAMD/1.5 {error}\r\n".encode()]
            buffer.wait_on_client(asyncio.current_task().cancel)  # type: ignore[union-attr, arg-type]
            async with asyncio.timeout(self._services.config.limits.idle_seconds):
                for part in response:
                    for at in range(0, len(part), _CHUNK_BYTES):
                        self._writer.write(part[at : at + _CHUNK_BYTES])
                        await self._writer.drain()
        except (OSError, RuntimeError, asyncio.CancelledError):  # the client is gone, or has stalled
            self._writer.transport.abort()
        except Exception as error:
            metrics.note_bug(error)
        finally:
            buffer.release()
            limiter.sessions.discard(self)
            self._writer.close()

    async def _respond(self, buffer: MessageBuffer) -> list[bytes | memoryview]:
        request = await self._read_request()
        if request is None or request.verb == "SKIP":
            return []
        if request.verb == "PING":
            return [b"SPAMD/1.5 0 PONG\r\n"]
        await self._read_message(request, buffer)
        if request.verb not in _SCANS:
            raise Refusal("77 Not supported; nbfilter learns only from authenticated users and its operator")
        data, scanner = buffer.take(), self._services.scanner
        user = request.headers.get("user")
        recipients = _recipients_from_exim(data) or ([user] if user else [])
        envelope = Envelope(recipients=recipients[: self._services.config.limits.recipients])
        scan = await scanner.scan(data, envelope)
        decision, edits = scanner.decide(scan, envelope.recipients, may_reject=False)
        scanner.finish(scan, "spamc")
        if decision.action == "defer":
            raise Refusal("75 The spam filter is unavailable")
        try:
            body = _body(request.verb, decision, edits, data)
        except TooManyForgedHeaders:
            raise Refusal("65 Too many X-Spam headers") from None
        # Exim reads the reply by its shape, and under its version 1.2 there is no length.
        has_length = request.verb in ("HEADERS", "PROCESS") or (request.verb != "CHECK" and request.version >= (1, 3))
        length = f"Content-length: {sum(map(len, body))}\r\n" if has_length else ""
        spam = f"Spam: {decision.is_spam} ; {get_displayed_score(decision):.1f} / {decision.required:.1f}\r\n"
        return [f"SPAMD/1.1 0 EX_OK\r\n{length}{spam}\r\n".encode(), *body]

    async def _read_line(self) -> bytes:
        try:
            return await self._reader.readline()
        except ValueError:
            raise Refusal("76 A header line is too long") from None

    async def _read_request(self) -> Request | None:
        line = await self._read_line()
        self._has_begun = True
        if not line:
            return None
        if not (start := _REQUEST.match(line)):
            raise Refusal("76 Bad request line")
        request = Request(start[1].decode(), (int(start[2]), int(start[3])), {})
        for _ in range(0 if request.verb in ("PING", "SKIP") else _MOST_HEADERS):
            if not (line := (await self._read_line()).strip()):
                return request
            name, _, value = line.decode(errors="replace").partition(":")
            request.headers[name.lower()] = value.strip()
        if request.verb not in ("PING", "SKIP"):
            raise Refusal("76 Too many headers")
        return request

    async def _read_message(self, request: Request, buffer: MessageBuffer) -> None:
        declared = request.headers.get("content-length")
        if declared is not None and not re.fullmatch(r"[0-9]{1,15}", declared):
            raise Refusal("76 Bad Content-length")
        left = int(declared) if declared else 1 << 60
        if declared and left > self._services.limiter.message_bytes:
            raise Refusal("65 Message too big")
        while left and (chunk := await self._reader.read(min(left, _CHUNK_BYTES))):
            left -= len(chunk)
            buffer.add(chunk)
            if buffer.is_too_big or buffer.is_out_of_room:
                raise Refusal("65 Message too big" if buffer.is_too_big else "75 Too much mail at once")
        if buffer.is_out_of_room:
            raise Refusal("75 Too much mail at once")
        if declared and left:
            raise Refusal("76 The message is shorter than its Content-length")
        if "compress" in request.headers:
            raise Refusal("76 Compression is not supported")


def _recipients_from_exim(data: bytes) -> list[str]:
    found = _EXIM_ENVELOPE.match(data, 0, 300_000)
    return found[1].decode(errors="replace").replace(",", " ").split() if found else []


def _body(verb: str, decision: Decision, edits: Edits, data: bytes) -> list[bytes | memoryview]:
    if verb == "CHECK" or (verb == "REPORT_IFSPAM" and not decision.is_spam):
        return []
    if verb == "SYMBOLS":
        return [get_test_name(decision).encode()]
    if verb.startswith("REPORT"):
        return ["".join(f"{name}: {value}\n" for name, value in edits.headers).encode()]
    start = data.find(b"\n") + 1 if data.startswith(b"From ") else 0  # an mbox line stays first
    head, body_start = edit_head(data[start:], edits)
    body_start += start
    end = data.find(b"\n", body_start) + 1 if verb == "HEADERS" else len(data)
    return [data[:start], head, memoryview(data)[body_start:end]]
