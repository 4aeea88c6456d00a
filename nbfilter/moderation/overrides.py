"""Makes the operator's label on one message hold, together with the operator's earlier labels."""

from collections.abc import Sequence
from itertools import chain

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.bayes.similarity import get_domain_tokens
from nbfilter.features.kinds import is_bulk
from nbfilter.features.parsing import ParsedMessage
from nbfilter.moderation.neighbors import Neighbor, find_distinctive_tokens, find_neighbors
from nbfilter.moderation.precedence import find_regular_mail
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import OVERRIDES, Entry, LabelSource
from nbfilter.store.status_reasons import StatusReason
from nbfilter.tokens import OPPOSITE, Passage, Tokens
from nbfilter.training.impact import train_with_impact
from nbfilter.training.reverting import supersede
from nbfilter.training.runner import BATCH_SIZE
from nbfilter.training.trainer import Trainer


async def apply_override(trainer: Trainer, entry: Entry, message: ParsedMessage) -> list[Entry]:
    """Train on `entry` until `message` has its label, and return the earlier overrides that it had to replace."""
    opposing = await _find_opposing_examples(trainer, entry, message.tokens)
    regular, protected = find_regular_mail(entry, opposing), []
    for neighbor in opposing:
        other = neighbor.entry
        is_known_ham = other.label == "ham" and (other.source is LabelSource.IMPORT or neighbor in regular)
        if (is_known_ham or other.source is LabelSource.OVERRIDE) and _can_coexist(entry, message.tokens, neighbor):
            protected.append(neighbor)
        elif other.source is not LabelSource.IMPORT or other.identity == entry.identity:
            await _override_entry(trainer, other, entry)
    # Spam inside the template of a legitimate sender is trained on what it adds, or that sender's mail would be tagged.
    templates = [neighbor for neighbor in protected if neighbor.entry.sender_key == entry.sender_key]
    distinctive = find_distinctive_tokens(entry, message.tokens, templates) if entry.label == "spam" else set()
    if words := distinctive.intersection(message.tokens.text):
        await trainer.set_tokens(entry, message, Tokens(distinctive.intersection(message.tokens.form), words))
    await train_with_impact(trainer, entry, StatusReason.NONE)
    if entry.is_correction:
        await _enforce_label(trainer, entry, message.tokens, message.passages, entry)
        for other, tokens, _ in protected:
            if await _is_misclassified(trainer, other, tokens):
                await _enforce_label(trainer, other, tokens, (), entry, [message.tokens])
            if other.source is LabelSource.OVERRIDE and await _is_misclassified(trainer, other, tokens):
                await _override_entry(trainer, other, entry)
        await enforce_overrides(trainer, entry)
    return [other for other, _, _ in opposing if other.source is LabelSource.OVERRIDE and not other.is_example]


async def enforce_overrides(trainer: Trainer, cause: Entry | None) -> None:
    """Count again those of the latest overrides that later training has reversed."""
    overrides = await trainer.journal.get_entries_by_key([OVERRIDES], BATCH_SIZE)
    overrides = [entry for entry in overrides if entry.is_example and not entry.is_forgery]
    for entry, score in zip(overrides, await trainer.score_examples(overrides), strict=True):
        if trainer.is_misclassified(entry.label, score):
            opposing = await _find_opposing_examples(trainer, entry, tokens := unpack_tokens(entry.tokens))
            lookalikes = [other.tokens for other in opposing if other.entry.source is LabelSource.OVERRIDE]
            await _enforce_label(trainer, entry, tokens, (), cause or entry, lookalikes)


async def _find_opposing_examples(trainer: Trainer, entry: Entry, tokens: Tokens) -> list[Neighbor]:
    neighbors = await find_neighbors(trainer, entry, tokens, OPPOSITE[entry.label])
    return [neighbor for neighbor in neighbors if neighbor.entry.is_example]


def _can_coexist(entry: Entry, tokens: Tokens, neighbor: Neighbor) -> bool:
    """Return whether `entry` and `neighbor` can have opposite labels: their domains differ, or a template's content."""
    is_same_series = is_bulk(entry.category) and neighbor.entry.sender_key == entry.sender_key
    differs = get_domain_tokens(tokens) != get_domain_tokens(neighbor.tokens) or not neighbor.is_duplicate
    return differs and not is_same_series and neighbor.entry.identity != entry.identity


async def _enforce_label(
    trainer: Trainer,
    entry: Entry,
    tokens: Tokens,
    passages: Sequence[Passage],
    cause: Entry,
    lookalikes: Sequence[Tokens] = (),
) -> None:
    """Count `entry` until its message, with `tokens` and `passages`, is well past the threshold of its label.

    With `lookalikes`, count only tokens that neither they nor any example of their class has, so their scores stay.
    """
    [counts], total_weight = await trainer.transaction.get_entry_counts([entry]), 0
    unopposed = {count.token for count in chain(*counts) if not getattr(count, OPPOSITE[entry.label])}
    only_tokens = b" ".join(sorted(unopposed.difference(*chain(*lookalikes)))) if lookalikes else b""
    while total_weight < PARAMETERS.max_override_weight and (only_tokens or not lookalikes):
        if not await _is_misclassified(trainer, entry, tokens, passages, PARAMETERS.override_margin):
            break
        trainer.transaction.count(entry, counts, weight := 1 + total_weight // 4, cause, only_tokens)
        total_weight += weight


async def _is_misclassified(
    trainer: Trainer, entry: Entry, tokens: Tokens, passages: Sequence[Passage] = (), margin: float = 0
) -> bool:
    return trainer.is_misclassified(entry.label, (await trainer.score_message(tokens, passages)).score, margin)


async def _override_entry(trainer: Trainer, entry: Entry, override: Entry) -> None:
    await supersede(trainer, entry, "personal" if entry.has_sketch else "replaced", StatusReason.OVERRIDDEN, override)
