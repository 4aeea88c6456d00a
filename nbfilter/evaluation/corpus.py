"""Labelled mail, in the order in which to replay it."""

import pickle
import random
import zlib
from collections.abc import Iterator, Sequence
from email.utils import mktime_tz, parsedate_tz
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nbfilter.errors import NbfilterError
from nbfilter.features.parsing import MessageParser, ParsedMessage
from nbfilter.mail.mime import parse
from nbfilter.mailboxes.files import read_index, read_messages
from nbfilter.mailboxes.formats import Stored
from nbfilter.mailboxes.parallel import read_all
from nbfilter.tokens import Label


class Sample(NamedTuple):
    name: str
    label: Label
    parsed: ParsedMessage


def from_index(index: Path, reader: MessageParser) -> Iterator[Sample]:
    mail = (
        ((stored.name, label), _data(stored))
        for label, path in read_index(index)
        for stored in read_messages(str(path))
        if not stored.is_left_out
    )
    return (Sample(name, label, parsed) for (name, label), parsed in read_all(reader.read, mail))


def from_mailboxes(paths: Sequence[tuple[Label, str]], reader: MessageParser) -> Iterator[Sample]:
    """By time of arrival. Equal times fall in the order of the messages' digests, which mixes the classes."""
    dated = []
    mail = (
        ((stored.name, label, _arrival(stored.data)), _data(stored))
        for label, path in paths
        for stored in read_messages(path, label)
        if stored.is_lost or not stored.problem
    )
    for (name, label, arrival), parsed in read_all(reader.read, mail):
        dated.append((arrival, parsed.identity, _packed(Sample(name, label, parsed))))
    dated.sort(key=lambda row: row[:2])
    return _unpacked([sample for _, _, sample in dated])


def shuffled_after(samples: Iterator[Sample], first: int, seed: int) -> Iterator[Sample]:
    yield from islice(samples, first)
    rest = list(map(_packed, samples))
    yield from _unpacked(random.Random(seed).sample(rest, len(rest)))


def _packed(sample: Sample) -> bytes:
    """As objects, its tokens take twenty times the memory."""
    return zlib.compress(pickle.dumps(sample), 1)


def _unpacked(samples: list[bytes]) -> Iterator[Sample]:
    return (pickle.loads(zlib.decompress(sample)) for sample in samples)


def _data(stored: Stored) -> bytes:
    if stored.is_lost:
        raise NbfilterError(f"cannot read {stored.name}: {stored.problem}")
    return stored.data


def _arrival(data: bytes) -> float:
    """Spam lies in Date, so the last server's Received comes first."""
    message = parse(data)
    for text in (message.header(b"received").rpartition(b";")[2], message.header(b"date")):
        try:
            if parsed := parsedate_tz(text.decode("latin-1")):
                return mktime_tz(parsed)
        except (ValueError, OverflowError):
            continue
    return 0
