"""Recognizes a label event that needs no new entry: one that is known, outdated, or has been undone."""

from nbfilter.bayes.impersonation import Claim
from nbfilter.config.users import OPERATOR
from nbfilter.features.parsing import ParsedMessage
from nbfilter.moderation.events import LabelEvent, Outcome
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import Entry, LabelSource, anonymous
from nbfilter.store.status_reasons import StatusReason
from nbfilter.training.reverting import get_labels
from nbfilter.training.trainer import Trainer


async def find_current_labels(trainer: Trainer, event: LabelEvent) -> tuple[list[Entry], list[Entry]]:
    """Return the owner's entries on the message of `event`, and the other owners'. Both are oldest first.

    An entry that was imported from a mailbox in the operator's name goes to the user in whose mailbox it is found.
    """
    labels = [
        entry for entry in await get_labels(trainer, event.message.identities) if not _is_forged_copy(entry, event)
    ]
    if event.owner != OPERATOR and not any(entry.is_owned_by(event.owner) for entry in labels):
        for entry in labels:
            if entry.route == event.route and entry.route in ("site", "imap") and entry.is_owned_by(OPERATOR):
                assign_owner(trainer, entry, event.owner)
    own_labels = [entry for entry in labels if entry.is_owned_by(event.owner)]
    return own_labels, [entry for entry in labels if not entry.is_owned_by(event.owner)]


def assign_owner(trainer: Trainer, entry: Entry, owner: str) -> None:
    with trainer.journal.editing(entry):
        entry.reporter = anonymous(owner) if entry.status == "folded" else owner
        entry.source = min(entry.source, LabelSource.FOLDER)


async def handle_repeat(
    trainer: Trainer, event: LabelEvent, is_correction: bool, own_labels: list[Entry], other_labels: list[Entry]
) -> tuple[Outcome | None, Entry | None]:
    """Return the outcome of `event` with the entry that makes it redundant, or None twice if it needs an entry."""
    digests = event.message.identities
    if event.source is LabelSource.OVERRIDE and is_correction:
        return None, None
    if own_labels and _is_redundant(event, latest := own_labels[-1]):
        if latest.label == event.label and event.source > latest.source and event.source is not LabelSource.IMPORT:
            with trainer.journal.editing(latest):
                latest.source = event.source
        return "refreshed" if await _refresh_tokens(trainer, latest, event.message) else "known", latest
    if event.respects_undo and await trainer.journal.undone.contains(event.get_undo_digests(), event.label):
        return "undone", None
    if own_labels or event.source is LabelSource.REPORT:
        return None, None
    # The operator's import and a folder's are one example. Between two users, each needs an entry of their own.
    for other in other_labels if event.source is not LabelSource.OVERRIDE else ():
        is_import_pair = OPERATOR in (event.owner, other.reporter) and other.source is not LabelSource.REPORT
        if other.is_example and other.label == event.label and is_import_pair:
            return "refreshed" if await _refresh_tokens(trainer, other, event.message) else "known", other
    return "known" if await trainer.journal.evicted.contains(digests, event.label) else None, None


def _is_redundant(event: LabelEvent, latest: Entry) -> bool:
    if latest.source > max(event.source, LabelSource.FOLDER):
        return True
    if latest.label != event.label:
        # Arrival gives the order, whatever the clocks say, unless `latest` came while `event` was in the spool.
        return latest.source is event.source and event.time < latest.time <= event.time + event.spool_delay
    if latest.status_reason == StatusReason.UNCERTAIN_MATCH:
        return event.is_uncertain
    if event.source is LabelSource.REPORT:
        return latest.source is LabelSource.REPORT
    return latest.status != "ignored" or latest.source >= event.source


async def _refresh_tokens(trainer: Trainer, entry: Entry, message: ParsedMessage) -> bool:
    """Replace the tokens of `entry` if a newer tokenizer or a verifier's results change them. Return whether it did."""
    is_newly_checked = (
        Claim.of(message.tokens.sender).is_checked and not Claim.of(unpack_tokens(entry.tokens).sender).is_checked
    )
    if entry.tokenizer >= message.tokenizer and not is_newly_checked:
        return False
    entry.tokenizer = trainer.state.tokenizer = message.tokenizer
    trainer.journal.touch(entry)
    if list(map(sorted, unpack_tokens(entry.tokens))) == list(map(sorted, message.tokens)):
        return False
    await trainer.replace_tokens(entry, message)
    return True


def _is_forged_copy(entry: Entry, event: LabelEvent) -> bool:
    """An exact copy has the digest of the original, but a label on one does not replace a label on the other."""
    if entry.label == event.label or not entry.sender_counters:
        return False
    proofs = {
        entry.label: Claim.of(unpack_tokens(entry.tokens).sender).proof,
        event.label: Claim.of(event.message.tokens.sender).proof,
    }
    return proofs == {"ham": "proved", "spam": "unproved"}
