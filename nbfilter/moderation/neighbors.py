"""Finds the labels on a message and on mail similar to it."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.bayes.similarity import (
    MIN_COMPARABLE_WORDS,
    Similarity,
    UserLabel,
    build_sketch,
    compute_text_keys,
    get_distinctive_tokens,
)
from nbfilter.features.kinds import is_bulk
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import Entry, LabelSource, anonymous, get_neighbor_keys
from nbfilter.tokens import Label, Tokens
from nbfilter.training.reverting import get_labels
from nbfilter.training.trainer import Trainer


class Neighbor(NamedTuple):
    entry: Entry
    tokens: Tokens
    is_duplicate: bool
    """Whether the texts are the same or nearly so, as opposed to sharing a template or a series."""


async def find_neighbors(trainer: Trainer, entry: Entry, tokens: Tokens, label: Label) -> list[Neighbor]:
    """Return the other entries with `label` on the message of `entry`, which has `tokens`, or on a similar one."""
    text_keys = (
        entry.text_keys if entry.source < LabelSource.REPORT else compute_text_keys(tokens)
    )  # see `index_report`
    keys = get_neighbor_keys(label, text_keys, entry.sender_key)
    indexed = await trainer.journal.get_entries_by_key(keys, PARAMETERS.neighbor_count)
    candidates = {other.id: other for other in (*await get_labels(trainer, [entry.identity]), *indexed)}
    if not (others := [other for other in candidates.values() if other.label == label and other is not entry]):
        return []
    suspicion = await trainer.detect_spoofing(tokens)
    similarity = Similarity(tokens, anonymous(entry.author), is_bulk(entry.category), suspicion)
    words, neighbors = set(tokens.text), []
    # A first import has no model to consult, and a few words in common are no reason to leave a message out.
    is_comparable = len(words) >= MIN_COMPARABLE_WORDS or entry.is_validated or entry.source >= LabelSource.REPORT
    for other in others:
        other_tokens = unpack_tokens(other.tokens)
        if other.identity == entry.identity and other.is_forgery == entry.is_forgery:
            neighbors.append(Neighbor(other, other_tokens, True))
        elif is_comparable and similarity.compare(
            build_sketch(other_tokens, anonymous(other.author), UserLabel(label, 0))
        ):
            jaccard = len(words.intersection(other_tokens.text)) / max(len(words.union(other_tokens.text)), 1)
            neighbors.append(Neighbor(other, other_tokens, jaccard >= PARAMETERS.min_jaccard_duplicate))
    return neighbors


async def get_sender_labels(trainer: Trainer, entry: Entry, label: Label) -> list[Entry]:
    """Return the other entries with `label` from the sender of `entry`, whatever their text."""
    keys = get_neighbor_keys(label, (), entry.sender_key)
    return [
        other
        for other in await trainer.journal.get_entries_by_key(keys, PARAMETERS.neighbor_count)
        if other is not entry
    ]


async def index_report(trainer: Trainer, entry: Entry, tokens: Tokens) -> None:
    """Index `entry` only under keys where its owner has few reports, so that copies cannot hide other users' labels."""
    text_keys = compute_text_keys(tokens)
    keys = get_neighbor_keys(entry.label, text_keys, entry.sender_key)
    await trainer.journal.get_entries_by_key(keys, PARAMETERS.neighbor_count)  # in one round trip
    has_capacity = []
    for key in keys:
        indexed = await trainer.journal.get_entries_by_key([key], PARAMETERS.neighbor_count)
        own_count = sum(
            other is not entry and (other.reporter, other.source) == (entry.reporter, entry.source) for other in indexed
        )
        has_capacity.append(own_count < PARAMETERS.quorum)
    with trainer.journal.editing(entry):
        entry.text_keys = tuple(compress(text_keys, has_capacity))
        entry.is_indexed_by_sender = all(has_capacity[len(text_keys) :])


def find_distinctive_tokens(entry: Entry, tokens: Tokens, similar_ham: Sequence[Neighbor]) -> set[bytes]:
    """Return what tells the spam `entry` from `similar_ham`. A label on a newsletter applies to the whole series."""
    is_series = is_bulk(entry.category) and any(ham.entry.sender_key == entry.sender_key for ham in similar_ham)
    templates = [ham.tokens for ham in similar_ham if ham.entry.identity != entry.identity]
    return set() if is_series else get_distinctive_tokens(tokens, templates)


async def build_report_sketch(trainer: Trainer, entry: Entry, tokens: Tokens) -> bytes:
    """Return the sketch that applies the report `entry` to its owner's mail, without the template of similar ham."""
    similar_ham = await find_neighbors(trainer, entry, tokens, "ham") if entry.label == "spam" else []
    distinctive = find_distinctive_tokens(entry, tokens, similar_ham)
    return build_sketch(tokens, entry.author, UserLabel.from_entry(entry.label, entry.id), distinctive)
