"""From a message's tokens to its score, as a sum of named parts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from nbfilter.bayes import models
from nbfilter.bayes.impersonation import Claim, Suspicion, suspect
from nbfilter.bayes.models import Model, Totals
from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.bayes.windows import find_max_score_window
from nbfilter.tokens import Passage, Tokens

DEFAULT_SPAM_THRESHOLD = models.log_odds(0.95)


class ScoreBreakdown(NamedTuple):
    score: float
    tokens: Tokens
    """The tokens that were weighted."""
    adjustments: Mapping[str, float] = {}
    """The parts of `score` other than the bias and the token weights."""
    suspicion: Suspicion = Suspicion()


def get_required_tokens(tokens: Tokens, passages: Sequence[Passage]) -> list[Collection[bytes]]:
    """Return every group of tokens whose weights `score_message` may look up."""
    claim = Claim.of(tokens.sender)
    return [*tokens, *(block for passage in passages for block in passage), claim.tallies if claim.is_checked else ()]


def score_message(
    model: Model, tokens: Tokens, passages: Sequence[Passage], get_weight: Callable[[bytes], float], totals: Totals
) -> ScoreBreakdown:
    """Score `tokens`, or the window of `passages` that would make the message spam."""
    score, adjustments = models.score(model, tokens, get_weight, totals), {}
    if model.counts_as_needed and passages and min(totals.spam, totals.ham) >= PARAMETERS.min_class_size:
        window, gain = find_max_score_window(model, tokens, passages, get_weight)
        # The maximum of many windows overstates the score, so it is penalized, and counts only past the threshold.
        if (gain := gain - PARAMETERS.window_penalty) > 0 and score + gain >= DEFAULT_SPAM_THRESHOLD:
            score, tokens = score + gain, tokens._replace(text=window)
            adjustments["stretch"] = -PARAMETERS.window_penalty
    adjusted = adjust_score(model, score, tokens, get_weight, totals)
    return adjusted._replace(adjustments={**adjustments, **adjusted.adjustments}) if adjustments else adjusted


def adjust_score(
    model: Model, score: float, tokens: Tokens, get_weight: Callable[[bytes], float], totals: Totals
) -> ScoreBreakdown:
    """Add impersonation and calibration to `score`, the bias plus the weights of `tokens`."""
    if not model.counts_as_needed:
        return ScoreBreakdown(score, tokens)
    adjustments = {}
    if suspicion := suspect(Claim.of(tokens.sender), get_weight):
        adjustments["impersonation"] = suspicion.weight(score, b"auth:dmarc=fail" in tokens.sender)
        score += adjustments["impersonation"]
    # Where most examples are corrections, ordinary ham is never trained and drifts up to just below the threshold.
    if score < DEFAULT_SPAM_THRESHOLD and totals.corrections:
        correction_share = totals.corrections / max(totals.spam + totals.ham, 1)
        slope = PARAMETERS.calibration_slope * correction_share**2
        adjustments["calibration"] = (score - DEFAULT_SPAM_THRESHOLD) * slope
        score += adjustments["calibration"]
    return ScoreBreakdown(score, tokens, adjustments, suspicion)


def is_trained_category(category: str, totals: Totals) -> bool:
    """Return whether enough ham of `category` is trained for a high score to mean spam."""
    return totals.ham_kinds.get(category, 0) >= PARAMETERS.min_category_ham
