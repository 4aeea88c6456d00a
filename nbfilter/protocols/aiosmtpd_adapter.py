"""An aiosmtpd session that is cheap to make, and answers only the commands that it is given."""

import asyncio
from collections.abc import Container
from typing import Any, NamedTuple, cast

from aiosmtpd.smtp import SMTP

_READ_BUFFER_BYTES = 128 * 1024


class SmtpSession(SMTP):
    def __init__(self, template: SMTP, verbs: Container[str]) -> None:
        # aiosmtpd's constructor inspects its own methods, which takes 0.14 ms a connection. So copy one.
        self.__dict__ = vars(template).copy()
        reader = asyncio.StreamReader(_READ_BUFFER_BYTES, self.loop)
        asyncio.StreamReaderProtocol.__init__(self, reader, self._cb_client_connected, self.loop)
        self._smtp_methods = _Commands(self, verbs)  # type: ignore[assignment]

    def put_back(self, data: bytes) -> None:
        """What was read too early, for the next command."""
        cast(Any, self._reader)._buffer[:0] = data

    async def refuse_unknown(self, arg: str | None) -> None:
        await self.push("500 5.5.2 Command not recognized")


class _Commands(NamedTuple):
    session: SmtpSession
    verbs: Container[str]

    def get(self, verb: str) -> Any:
        """aiosmtpd would quote an unknown command back, and hang up at the fifth, which RFC 5321 forbids."""
        return getattr(self.session, f"smtp_{verb}") if verb in self.verbs else self.session.refuse_unknown
