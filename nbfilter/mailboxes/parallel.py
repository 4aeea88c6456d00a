"""Reads a mailbox in other processes, while this one learns from it."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

import msgspec

from nbfilter.errors import NbfilterError
from nbfilter.features.parsing import ParsedMessage
from nbfilter.store.packing import pack_tokens, unpack_tokens
from nbfilter.tokens import Tokens

T = TypeVar("T")
Read = Callable[[bytes], ParsedMessage]

CHUNK_MESSAGES = 200
_CHUNK_BYTES = 16 * 1024 * 1024
# Learning is one process's work, and this many readers keep it busy.
_MOST_HELPERS = 3
# Huge messages are read faster than they are sent to another process.
_FEWEST_WORTH_SENDING = 20

_helpers_read: Read


def read_all(read: Read, mail: Iterable[tuple[T, bytes]]) -> Generator[tuple[T, ParsedMessage], None, None]:
    """In order, each with the tag that it came with. If `mail` fails, all that it gave comes out first."""
    helpers = min(len(os.sched_getaffinity(0)) - 1, _MOST_HELPERS)
    pending: deque[tuple[list[T], Callable[[], list[ParsedMessage]]]] = deque()
    failures: list[Exception] = []

    def oldest() -> Iterator[tuple[T, ParsedMessage]]:
        tags, result = pending.popleft()
        return zip(tags, result(), strict=True)

    pool = ProcessPoolExecutor(max(helpers, 1), multiprocessing.get_context("fork"), _start_helper, (read,))
    try:
        for number, (tags, messages) in enumerate(_in_chunks(mail, failures.append)):
            if helpers and number and len(messages) >= _FEWEST_WORTH_SENDING:
                pending.append((tags, partial(_unpacked, pool.submit(_read_packed, messages))))
            else:
                pending.append((tags, partial(_read, read, messages)))
            if len(pending) > 2 * helpers + 2:  # enough that neither side waits for the other
                yield from oldest()
        while pending:
            yield from oldest()
    except BrokenProcessPool:
        raise NbfilterError("a process that was reading mail was killed: run the command again") from None
    finally:
        pool.shutdown(cancel_futures=True)
    if failures:
        raise failures[0]


def _in_chunks(
    mail: Iterable[tuple[T, bytes]], on_failure: Callable[[Exception], None]
) -> Iterator[tuple[list[T], list[bytes]]]:
    tags, messages, size = [], [], 0
    try:
        for tag, data in mail:
            tags.append(tag)
            messages.append(data)
            size += len(data)
            if len(messages) == CHUNK_MESSAGES or size > _CHUNK_BYTES:
                yield tags, messages
                tags, messages, size = [], [], 0
    except Exception as error:
        on_failure(error)
    if messages:
        yield tags, messages


def _read(read: Read, messages: list[bytes]) -> list[ParsedMessage]:
    return list(map(read, messages))


def _read_packed(messages: list[bytes]) -> list[ParsedMessage]:
    """The journal needs the tokens packed anyway, and so they are quick to send."""
    return [
        msgspec.structs.replace(each, packed_tokens=pack_tokens(each.tokens), tokens=Tokens((), ()))
        for each in map(_helpers_read, messages)
    ]


def _unpacked(packed: Future[list[ParsedMessage]]) -> list[ParsedMessage]:
    return [msgspec.structs.replace(each, tokens=unpack_tokens(each.packed_tokens)) for each in packed.result()]


def _start_helper(read: Read) -> None:
    global _helpers_read
    _helpers_read = read

    def end_with_parent() -> None:
        """A helper that outlived a killed `learn` would keep the private Redis running."""
        cast(BaseProcess, multiprocessing.parent_process()).join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
