"""The limits on what one user's labels may do to the shared model, whichever route they came by.

That the model disagrees with a report says nothing against it: those are the reports that it needs most. What counts
is how many there are, what other users have said, and what the label does to their mail.
"""

from nbfilter.bayes.impersonation import Claim
from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.features.kinds import is_bulk
from nbfilter.moderation import suspension
from nbfilter.moderation.neighbors import get_sender_labels
from nbfilter.moderation.precedence import Resolution, count_owners
from nbfilter.store.records import Entry, LabelSource, by_spam_sender, corrections
from nbfilter.store.status_reasons import StatusReason
from nbfilter.tokens import OPPOSITE, Tokens
from nbfilter.training.impact import Impact
from nbfilter.training.trainer import Trainer


async def validate_update(trainer: Trainer, entry: Entry, tokens: Tokens, resolution: Resolution) -> Resolution:
    """Return `resolution`, or a stricter one if `entry` is past a limit of its owner."""
    limits = trainer.config.feedback
    if entry.source is LabelSource.OPENED and entry.is_correction and not await _is_widely_kept(trainer, entry, tokens):
        return Resolution("personal", StatusReason.UNCONFIRMED)
    if entry.source < LabelSource.REPORT and resolution.status != "shared":
        return resolution
    if suspension.is_active(await trainer.journal.get_reporter(entry.reporter), entry.time):
        return Resolution("held", StatusReason.SUSPENDED)
    burst = await _get_full_window(trainer, entry, corrections(entry.reporter), limits.hourly_corrections, 3600)
    if entry.is_correction and burst:
        return Resolution("held", StatusReason.BURST, earlier=list(filter(suspension.is_revocable, burst)))
    if entry.quota_key and await _get_full_window(trainer, entry, entry.quota_key, limits.daily_quota, 86400):
        return Resolution("held", StatusReason.OVER_QUOTA)
    # A mail client's own filter files newsletters into Junk, one at a time.
    is_junked_newsletter = entry.source is LabelSource.FOLDER and entry.is_correction and is_bulk(entry.category)
    if is_junked_newsletter and entry.label == "spam" and not await _is_junked_by_others(trainer, entry):
        return Resolution("personal", StatusReason.BULK_MOVE)
    if resolution.status == "shared" and (moved := await _find_bulk_move(trainer, entry)):
        return Resolution("personal", StatusReason.BULK_MOVE, earlier=[other for other in moved if other.is_example])
    return resolution


async def get_related_examples(trainer: Trainer, entry: Entry) -> list[Entry]:
    """Return the examples that show the sender of `entry` to have the other label, for the impact test."""
    examples = [other for other in await get_sender_labels(trainer, entry, OPPOSITE[entry.label]) if other.is_example]
    return examples if entry.label == "spam" and not entry.is_forgery and len(examples) > 1 else []


def is_harmful(trainer: Trainer, entry: Entry, impact: Impact) -> bool:
    """Return whether ham would be tagged, or spam classified as ham. A new category of ham may make spam unsure."""
    tag, unsure = trainer.thresholds["spam"], trainer.thresholds["ham"]
    if entry.label == "spam":
        return any(before < unsure and after >= tag for before, after in impact.scores)
    return sum(before >= tag and after < unsure for before, after in impact.scores) > 1


async def _is_widely_kept(trainer: Trainer, entry: Entry, tokens: Tokens) -> bool:
    """Return whether the sender is authenticated, kept by several users and junked by none."""
    if Claim.of(tokens.sender).proof != "proved" or await get_sender_labels(trainer, entry, "spam"):
        return False
    return count_owners([entry, *await get_sender_labels(trainer, entry, "ham")]) >= PARAMETERS.min_sender_history


async def _find_bulk_move(trainer: Trainer, entry: Entry) -> list[Entry]:
    """Return the owner's earlier spam labels on this sender, if they are many, and nothing else calls it spam."""
    if entry.label != "spam" or not entry.sender_key:
        return []
    key = by_spam_sender(entry.reporter, entry.sender_key)
    moved = await _get_full_window(trainer, entry, key, PARAMETERS.bulk_move_size - 1, 86400)
    # Later messages of a move are classified as spam only because its first ones were trained.
    return (
        moved if any(other.is_correction for other in moved) and not await _is_junked_by_others(trainer, entry) else []
    )


async def _is_junked_by_others(trainer: Trainer, entry: Entry) -> bool:
    return any(not other.is_owned_by(entry.reporter) for other in await get_sender_labels(trainer, entry, "spam"))


async def _get_full_window(trainer: Trainer, entry: Entry, key: bytes, size: int, seconds: int) -> list[Entry]:
    """Return the last `size` other entries under `key` if all are within `seconds` of `entry`, and otherwise none."""
    [ids] = await trainer.journal.get_newest_ids([key], size + 1)
    ids = [entry_id for entry_id in ids if entry_id != entry.id][-size:]
    oldest = await trainer.journal.get_entries(ids[:1]) if len(ids) == size else []
    # The absolute value keeps a time from a wrong clock from counting for ever.
    return await trainer.journal.get_entries(ids) if oldest and abs(entry.time - oldest[0].time) < seconds else []
