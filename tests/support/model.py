"""Lessons to give the store, and ways to read back all that it holds."""

import random
import time
from collections import Counter
from itertools import chain

from nbfilter.config.users import OPERATOR
from nbfilter.features.parsing import MessageParser
from nbfilter.moderation.events import LabelEvent
from nbfilter.store import records
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import LabelSource
from support.mail import message

WORDS = [f"word{number}" for number in range(60)]


def reading(number, model="default"):
    return MessageParser(model).read(message(" ".join(random.Random(number).choices(WORDS, k=15)), f"about {number}"))


def make_event(number, label, owner=OPERATOR, age=0, model="default", **fields):
    """Return an import by the operator, or a user's report that skips validation."""
    defaults = {"source": LabelSource.REPORT, "is_bootstrap": True} if owner != OPERATOR else {}
    return LabelEvent(reading(number, model), label, time.time() - age, owner, **(defaults | fields))


async def stored_counts(store):
    counts, cursor = Counter(), None
    while cursor != 0:
        cursor, fields = await store.model.scan("counts", cursor or 0)
        for token, value in fields.items():
            tally = records.read_tally(value)
            assert min(tally[:2]) >= 0
            assert max(tally[:2]) > 0
            counts["spam", token], counts["ham", token] = tally[:2]
    return +counts


async def journal(store):
    return [entry async for entry in store.model.walk(records.ALL)]


async def folded(store):
    return [entry async for entry in store.model.walk(records.FOLDED)]


async def journalled_counts(store):
    counts = Counter()
    for entry in await journal(store) + await folded(store):
        for example in (entry, *entry.evicted_examples):
            for update in example.updates:
                for token in update.only_tokens.split() or chain(*unpack_tokens(example.tokens)):
                    counts[example.label, token] += update.sample_weight
        for counter in entry.sender_counters if entry.is_example else ():
            counts[entry.label, counter] += 1
    return +counts
