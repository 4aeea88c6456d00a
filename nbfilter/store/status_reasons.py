"""Why an entry has its status. The codes are stored, so they never change."""

from enum import StrEnum


class StatusReason(StrEnum):
    NONE = ""
    UNCERTAIN_MATCH = "uncertain_match"
    AGREED = "agreed"
    DISPUTED = "disputed"
    OUTVOTED = "outvoted"
    CONTRADICTED = "contradicted"
    OVERRIDDEN = "overridden"
    OUTRANKED = "outranked"
    UNCONFIRMED = "unconfirmed"
    DUPLICATE = "duplicate"
    BULK_MOVE = "bulk_move"
    HARMFUL = "harmful"
    SUSPENDED = "suspended"
    BURST = "burst"
    OVER_QUOTA = "over_quota"
    RELEASED = "released"
    DROPPED = "dropped"
    AGAINST_MODEL = "against_model"
    """Only format 1 held a report for this reason."""


# Formats 1 and 2 stored these sentences.
_LEGACY_SENTENCES = {
    "matched by author and subject only": StatusReason.UNCERTAIN_MATCH,
    "users agree": StatusReason.AGREED,
    "users disagree": StatusReason.DISPUTED,
    "most users disagree": StatusReason.OUTVOTED,
    "known mail like it has the other label": StatusReason.CONTRADICTED,
    "the operator has ruled otherwise": StatusReason.OVERRIDDEN,
    "it would misjudge other people's mail": StatusReason.HARMFUL,
    "its reporter's reports keep doing harm": StatusReason.SUSPENDED,
    "its reporter often goes against strong evidence": StatusReason.SUSPENDED,
    "a burst of corrections": StatusReason.BURST,
    "over the daily quota": StatusReason.OVER_QUOTA,
    "against strong evidence": StatusReason.AGAINST_MODEL,
}


def parse_legacy_reason(sentence: str) -> StatusReason:
    """Raises ValueError if no release stored `sentence`."""
    return _LEGACY_SENTENCES.get(sentence) or StatusReason(sentence)
