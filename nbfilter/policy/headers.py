"""Formats a decision as header edits."""

from nbfilter.bayes.decision import Decision
from nbfilter.mail.edits import Edits
from nbfilter.mail.verdicts import SHADOW_MARK

ID_HEADER = "X-Nbfilter-Id"


def build_edits(decision: Decision, scan_id: str, subject_tag: str) -> Edits:
    if decision.verdict == "outgoing":
        return Edits(is_shadow=decision.is_shadow)
    headers = (("X-Nbfilter-Verdict", format_verdict(decision)), (ID_HEADER, scan_id))
    if decision.is_shadow:
        return Edits(headers, is_shadow=True)
    status = ("X-Spam-Status", format_status(decision))
    return (
        Edits((("X-Spam-Flag", "YES"), status, *headers), subject_tag)
        if decision.is_spam
        else Edits((status, *headers))
    )


def format_verdict(decision: Decision) -> str:
    """Return the value of X-Nbfilter-Verdict."""
    probability = "" if decision.verdict == "unscored" else f" probability={decision.probability:.4f};"
    return f"{decision.verdict};{probability} {decision.reason}{f'; {SHADOW_MARK}' if decision.is_shadow else ''}"


def format_status(decision: Decision) -> str:
    """Return the value of X-Spam-Status."""
    scores = f"score={get_displayed_score(decision):.1f} required={decision.required:.1f}"
    return f"{'Yes' if decision.is_spam else 'No'}, {scores} tests={get_test_name(decision)}"


def get_test_name(decision: Decision) -> str:
    """Return the verdict's cause, in the style of SpamAssassin."""
    cause = decision.verdict if decision.verdict in ("untrained", "unscored") else decision.reason
    return "GTUBE" if cause == "gtube" else f"NBFILTER_{cause.upper()}"


def get_displayed_score(decision: Decision) -> float:
    """To one decimal, and on the verdict's side of the threshold: Exim and Sieve rules compare the two."""
    if decision.verdict == "untrained" or decision.is_shadow:
        return min(0.0, round(decision.required, 1) - 0.1)
    score = round(max(-999.0, min(decision.score, 999.0)), 1)
    return score if decision.is_spam else min(score, round(decision.required, 1) - 0.1)
