"""One JSON object a line on standard output. JSON escapes whatever text from mail could do to a terminal."""

import json
import logging
import os
from collections.abc import MutableMapping
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog


class _Output:
    def write(self, line: bytes) -> None:
        try:
            os.write(1, line + b"\n")
        except OSError:  # a full disk or a closed pipe must not stop mail
            return

    info = warning = error = write


_encode = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False).encode


def _render(_logger: object, level: str, fields: MutableMapping[str, Any]) -> bytes:
    now = msgspec.to_builtins(datetime.now(UTC))
    return _encode({"event": None, **fields, "level": level, "time": now}).encode()


def start_logging(level: str) -> None:
    structlog.configure(
        processors=[_render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_Output,
    )
    for name in ("mail.log", "aiohttp"):  # these would log commands and URLs, with addresses and tokens
        logging.getLogger(name).disabled = True
        logging.getLogger(name).setLevel(logging.CRITICAL)
