"""What a decision is made from."""

from typing import Literal

import msgspec

from nbfilter.bayes.decision import Contributions
from nbfilter.bayes.models import Totals
from nbfilter.bayes.scoring import ScoreBreakdown
from nbfilter.bayes.similarity import UserLabel
from nbfilter.features.parsing import ParsedMessage
from nbfilter.features.sender import Origin

Relation = Literal["reply", "correspondent", "bounce"]


class Envelope(msgspec.Struct):
    sender: str | None = None
    """Empty for the null sender. None where the protocol does not tell."""
    recipients: list[str] = msgspec.field(default_factory=list)
    client: str = ""
    """The IP address that sent the message to the MTA, if known."""
    login: str = ""
    """Who authenticated, by a signal that can be trusted."""
    queue_id: str = ""
    is_outgoing: bool = False
    """From an authenticated user, even if we cannot tell which."""


class Assessment(msgspec.Struct):
    score: float
    """By the shared model."""
    totals: Totals
    opinions: dict[str, UserLabel]
    """Of the users who reported a message like this one."""
    kind: str = ""
    is_familiar: bool = True
    """Whether the model has learned good mail of this kind."""
    judgement: ScoreBreakdown | None = None
    relations: dict[str, Relation] = {}
    """Of the users who have written to its author, or who sent the message that it returns."""
    contributions: Contributions = ()


class ScanResult(msgspec.Struct):
    """What is known of a message before any recipient's settings apply."""

    assessment: Assessment | None
    is_gtube: bool = False
    problem: Literal["", "store", "error", "bypass"] = ""
    origin: Origin | None = None
    client: str = ""
    mailboxes: dict[str, tuple[str, ...]] = {}
    """Behind each recipient that is an alias."""
    are_mailboxes_known: bool = True

    @classmethod
    def of(cls, parsed: ParsedMessage, assessment: Assessment) -> "ScanResult":
        return cls(assessment, parsed.is_gtube, origin=parsed.origin)
