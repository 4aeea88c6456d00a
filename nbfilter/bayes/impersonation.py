"""Whether a message poses as a sender whose good mail has always been proved.

A forgery has the words of the real thing, so words cannot tell them apart, and its report must not count them.
The sender's history can: tallies that stand among the counts, and that each example adds to exactly once.
"""

import math
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.tokens import AUTHOR, NAME, Label, Proof

COUNTER_PREFIX = b"seen:"


class Claim(NamedTuple):
    """Who a message says it is from."""

    owner: bytes = b""
    name: bytes = b""
    proof: Proof = "unchecked"

    @classmethod
    def of(cls, sender_tokens: Collection[bytes]) -> "Claim":
        owner, name, proof = b"", b"", b""
        for token in sender_tokens:
            if token.startswith(AUTHOR):
                proof, _, owner = token[len(AUTHOR) :].partition(b":")
            elif token.startswith(NAME):
                name = token[len(NAME) :]
        return cls(owner, name, "proved" if proof == b"proved" else "unproved" if proof == b"unproved" else "unchecked")

    @property
    def tallies(self) -> "_Tallies":
        owner, name = self.owner, self.name
        return _Tallies(
            b"seen:proved:" + owner,
            b"seen:unproved:" + owner,
            b"seen:forged:" + owner,
            b"seen:cleared:" + owner,
            b"seen:name:" + name,
            b"seen:name-of:%b:%b" % (owner, name),
            b"seen:borrowed:" + name,
            b"seen:shared-name:" + name,
        )

    @property
    def is_checked(self) -> bool:
        return bool(self.owner) and self.proof != "unchecked"


class _Tallies(NamedTuple):
    proved: bytes
    unproved: bytes
    forged: bytes
    cleared: bytes
    name: bytes
    """Proved good mail with this display name."""
    own_name: bytes
    """Good mail with it from this owner."""
    borrowed: bytes
    shared_name: bytes
    """Good mail with it from someone whose name it was not, as happens with a name such as "Support"."""


class Suspicion(NamedTuple):
    poses_as: Literal["", "author", "name"] = ""
    certainty: float = 0.0
    """From 0 to 1: how long and how even the sender's history is."""
    reports: int = 0
    is_known_sender: bool = False
    """Proved, and with good mail learned."""
    is_cleared: bool = False
    """Such mail has turned out to be good since a forgery was reported."""

    def __bool__(self) -> bool:
        return bool(self.poses_as and (self.certainty or self.reports))

    def weight(self, score: float, fails_dmarc: bool) -> float:
        """Return the addition to `score`. After a reported forgery, resembling the sender earns no credit."""
        evidence = PARAMETERS.spoofed_name_weight
        if self.poses_as == "author":
            evidence = PARAMETERS.spoofed_address_weight + PARAMETERS.failed_dmarc_weight * fails_dmarc
        if not self.reports:
            return evidence * self.certainty
        credit = 0 if self.is_cleared else max(-score, 0)
        return evidence + credit + PARAMETERS.forgery_report_weight * min(self.reports, PARAMETERS.min_sender_history)


def suspect(claim: Claim, weight_of: Callable[[bytes], float]) -> Suspicion:
    if not claim.is_checked:
        return Suspicion()
    # A sender counter has one non-zero class, so count = smoothing * (exp(|weight|) - 1).
    proved, unproved, forged, cleared, name, own_name, borrowed, shared_name = (
        round(PARAMETERS.smoothing * math.expm1(abs(weight_of(tally)))) for tally in claim.tallies
    )
    min_share, min_history = PARAMETERS.min_authenticated_share, PARAMETERS.min_sender_history
    if proved and claim.proof == "proved":
        return Suspicion(is_known_sender=True)
    if proved and (share := proved / (proved + unproved)) >= min_share:
        certainty = (share - min_share) / (1 - min_share) if proved >= min_history else 0
        return Suspicion("author", certainty, forged, is_cleared=bool(cleared))
    if claim.name and name >= min_history and not own_name and not shared_name:
        return Suspicion("name", 1, borrowed)
    return Suspicion()


def tallies_to_add(claim: Claim, label: Label, suspicion: Suspicion) -> tuple[bytes, ...]:
    tallies, is_proved = claim.tallies, claim.proof == "proved"
    if not claim.is_checked:
        return ()
    if label == "spam":
        return {"author": (tallies.forged,), "name": (tallies.borrowed,), "": ()}[suspicion.poses_as]
    added = {
        tallies.proved: is_proved,
        tallies.unproved: not is_proved,
        tallies.cleared: suspicion.poses_as == "author" and suspicion.reports > 0,
        tallies.name: is_proved and bool(claim.name),
        tallies.own_name: bool(claim.name),
        tallies.shared_name: suspicion.poses_as == "name",
    }
    return tuple(tally for tally, is_added in added.items() if is_added)
