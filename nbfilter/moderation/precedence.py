"""Resolves a user's label against the other labels on the same or similar mail. `docs/feedback.md` has the table."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nbfilter.bayes.impersonation import Claim
from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.bayes.similarity import get_domain_tokens
from nbfilter.features.kinds import is_bulk
from nbfilter.moderation.neighbors import Neighbor
from nbfilter.store.records import Entry, EntryStatus, LabelSource
from nbfilter.store.status_reasons import StatusReason

_DISCREDITED = (StatusReason.SUSPENDED, StatusReason.DROPPED, StatusReason.BURST, StatusReason.UNCERTAIN_MATCH)


class Resolution(NamedTuple):
    status: EntryStatus
    reason: StatusReason = StatusReason.NONE
    peers: Sequence[Entry] = ()
    """Other users' reports that get the same status and reason."""
    outranked: Sequence[Entry] = ()
    """Examples with the opposite label and a weaker source, which leave the model."""
    earlier: Sequence[Entry] = ()
    """The owner's earlier entries that get the same status and reason."""


def resolve_label(
    entry: Entry, domains: set[bytes], opposing: Sequence[Neighbor], agreeing: Sequence[Neighbor]
) -> Resolution:
    """Decide whether `entry` may reach the shared model. `domains` are its tokens that name a sender or a link."""
    if any(other.source is LabelSource.OVERRIDE and other.is_example for other, _, _ in opposing):
        return Resolution("personal", StatusReason.OVERRIDDEN)
    outranked = [other for other, _, _ in opposing if other.is_example and other.source <= LabelSource.FOLDER]
    # Between folders, several users outweigh as many or fewer.
    supporter_count = count_owners([entry, *(other for other, _, _ in agreeing)])
    is_majority = entry.source < LabelSource.REPORT and supporter_count >= max(2, count_owners(_get_kept(opposing)))
    if entry.source is LabelSource.REPORT:
        if resolution := _count_votes(entry, _get_reports(opposing, entry), _get_reports(agreeing, entry)):
            return resolution._replace(outranked=outranked if resolution.status == "shared" else ())
    elif any(_is_outranked_by(entry, neighbor, is_majority) for neighbor in opposing):
        return Resolution("personal", StatusReason.OUTRANKED)
    # Ham is not contradicted by imported spam that imitates it from another domain.
    comparable = (
        other
        for other, tokens, _ in opposing
        if other.label == "ham" or get_domain_tokens(tokens) <= domains or other.sender_key == entry.sender_key
    )
    imported_count = sum(other.is_example and other.source is LabelSource.IMPORT for other in comparable)
    is_regular = not is_majority and find_regular_mail(entry, opposing)
    if is_regular or imported_count > sum(other.is_example for other, _, _ in agreeing):
        return Resolution("personal", StatusReason.CONTRADICTED)
    return Resolution("shared", outranked=outranked)


def find_regular_mail(entry: Entry, neighbors: Sequence[Neighbor]) -> list[Neighbor]:
    """Return the `neighbors` from senders whose mail users keep habitually, which the spam `entry` does not overturn.

    Opened copies of one message prove little, since people open spam. So it takes different messages, or several
    users; and against a report, several users who each kept more than one.
    """
    by_sender: defaultdict[str, list[Neighbor]] = defaultdict(list)
    for neighbor in neighbors:
        by_sender[neighbor.entry.sender_key] += [neighbor] if _get_kept([neighbor]) else []

    def is_regular(sender_key: str, kept: list[Neighbor]) -> bool:
        is_folder, user_count = entry.source < LabelSource.REPORT, count_owners(_get_kept(kept))
        is_repeated = is_folder or len(kept) >= min(2 * user_count, PARAMETERS.neighbor_count)
        different = {other.identity: other for other, _, is_duplicate in kept if not is_duplicate}.values()
        is_confirmed = any(other.source is LabelSource.FOLDER for other in different)
        required_count = PARAMETERS.min_sender_history
        if sender_key == entry.sender_key and (is_confirmed or is_bulk(entry.category)):
            required_count = 1 if is_confirmed or is_folder else 2
        return len(different) >= required_count or (user_count >= PARAMETERS.min_sender_history and is_repeated)

    return [neighbor for sender_key, kept in by_sender.items() if is_regular(sender_key, kept) for neighbor in kept]


def _get_kept(neighbors: Iterable[Neighbor]) -> list[Entry]:
    """Return the ham labels from folders that the shared model has accepted, or whose sender is authenticated."""
    kept = []
    for other, tokens, _ in neighbors:
        is_authenticated = other.status_reason == StatusReason.UNCONFIRMED and Claim.of(tokens.sender).proof == "proved"
        is_accepted = other.is_example or other.status_reason == StatusReason.DUPLICATE
        if other.label == "ham" and other.source <= LabelSource.FOLDER and (is_accepted or is_authenticated):
            kept.append(other)
    return kept


def count_owners(entries: Iterable[Entry]) -> int:
    return len({entry.reporter for entry in entries})


def _is_outranked_by(entry: Entry, neighbor: Neighbor, is_majority: bool) -> bool:
    """`entry` is from a folder. On a tie ham wins, because tagging ham is the worse error."""
    other = neighbor.entry
    if other.source is LabelSource.REPORT:
        return other.is_example or (neighbor.is_duplicate and other.status_reason != StatusReason.SUSPENDED)
    if not other.is_example or other.source > LabelSource.FOLDER or (is_majority and entry.label == "spam"):
        return False
    if other.identity == entry.identity:
        return other.label == "ham"
    return (other.source, other.label == "ham") > (entry.source, entry.label == "ham")


def _get_reports(neighbors: Sequence[Neighbor], entry: Entry) -> list[Entry]:
    """Return the credible reports of users other than the owner of `entry`."""
    reports = (other for other, _, _ in neighbors if other.source is LabelSource.REPORT)
    return [
        other for other in reports if other.status_reason not in _DISCREDITED and not other.is_owned_by(entry.reporter)
    ]


def _count_votes(entry: Entry, opposing: list[Entry], agreeing: list[Entry]) -> Resolution | None:
    """Return None if no other user has reported such mail."""
    latest_ids = {(other.reporter, other.identity): other.id for other in agreeing}
    opposing = [other for other in opposing if other.id > latest_ids.get((other.reporter, other.identity), 0)]
    supporter_count, opponent_count = count_owners(agreeing) + 1, count_owners(opposing)
    if opponent_count >= PARAMETERS.quorum * supporter_count:
        return Resolution("personal", StatusReason.OUTVOTED)
    if supporter_count < PARAMETERS.quorum * opponent_count:
        shared = (other for other in opposing + agreeing if other.status == "shared")
        peers = [other for other in shared if other.status_reason != StatusReason.RELEASED]
        return Resolution("personal", StatusReason.DISPUTED, peers)
    if agreeing:
        return Resolution("shared", StatusReason.AGREED, [other for other in agreeing if not other.is_example])
    return None
