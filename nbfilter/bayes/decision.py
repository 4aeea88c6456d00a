"""A verdict, with the named parts of its score. Headers, logs, `explain` and the dashboard all show this one value."""

from typing import Literal

import msgspec

from nbfilter.bayes.models import probability

Action = Literal["pass", "tag", "reject", "defer"]
Verdict = Literal["ham", "unsure", "spam", "untrained", "unscored", "outgoing"]
Contributions = tuple[tuple[str, float], ...]


class Decision(msgspec.Struct, frozen=True, array_like=True):
    """The record of scans stores this, so new fields go at the end, with defaults."""

    verdict: Verdict
    action: Action
    score: float
    required: float
    reason: str
    contributions: Contributions = ()
    """They add up to the score."""
    list_entry: str = ""
    """The entry of the allow or block list that decided."""
    list_owner: str = ""
    """The recipient or domain whose list that is. Empty for the site's."""
    report: int = 0
    """The journal's entry for the personal report that decided."""
    is_shadow: bool = False
    decided_for: str = ""
    """In records of version 0.2.0: the recipient whose mildest treatment all who shared the copy got."""

    @property
    def probability(self) -> float:
        return probability(self.score)

    @property
    def is_spam(self) -> bool:
        return self.action in ("tag", "reject")

    @property
    def has_score(self) -> bool:
        return bool(self.contributions) or self.verdict not in ("unscored", "outgoing")

    def fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("verdict", "probability", "score", "action", "reason")}

    def causes(self) -> dict[str, object]:
        named = {"list_entry": self.list_entry, "list_owner": self.list_owner, "report": self.report}
        named["decided_for"] = self.decided_for
        return {"contributions": dict(self.contributions)} | {name: value or None for name, value in named.items()}
