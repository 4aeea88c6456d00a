"""The two models. In both, score = bias + the scaled weights of the tokens, and a score is the log-odds of spam."""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Protocol, TypeVar

import msgspec

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.memo import Memo
from nbfilter.tokens import SIGN, Label

T = TypeVar("T")

MAX_SCORE = 30.0


def exact_log(value: float) -> float:
    """Rounded to a binary fraction, so that sums are exact: a set's order, which varies, cannot change a score."""
    return round(math.log(value) * 2**32) / 2**32


smoothed_log = Memo[int, float](lambda count: exact_log(max(count, 0) + PARAMETERS.smoothing), 100_000).__getitem__


def log_ratio(spam: int, ham: int) -> float:
    """ln((spam + 10) / (ham + 10)). The 10 pulls a rare token toward neutral: seen once in spam, it weighs only 0.1."""
    return smoothed_log(spam) - smoothed_log(ham)


class Totals(msgspec.Struct):
    spam: int = 0
    ham: int = 0
    spam_words: int = 0
    ham_words: int = 0
    vocabulary: int = 0
    surplus_spam: int = 0
    """Messages from users past their share. The bias leaves them out, or one user's flood would move every score."""
    surplus_ham: int = 0
    corrections: int = 0
    spam_kinds: dict[str, int] = {}
    ham_kinds: dict[str, int] = {}

    def within_share(self, label: Label) -> int:
        return self.spam - self.surplus_spam if label == "spam" else self.ham - self.surplus_ham

    def add(self, label: Label, kind: str, messages: int, *, is_surplus: bool, is_correction: bool) -> None:
        for name in (label, f"surplus_{label}") if is_surplus else (label,):
            setattr(self, name, getattr(self, name) + messages)
        self.corrections += messages * is_correction
        if kind:
            kinds = self.spam_kinds if label == "spam" else self.ham_kinds
            kinds[kind] = kinds.get(kind, 0) + messages


class Model(Protocol):
    uses_plain_words: bool
    """Whether its tokens are just the words of the text, with their repeats."""
    counts_as_needed: bool
    """Whether it learns by `update_rule`. If not, it counts each message once, and each lesson changes every weight."""

    def weight(self, spam: int, ham: int, totals: Totals) -> float: ...

    def scale(self, section: int, size: int) -> float: ...

    def bias(self, totals: Totals) -> float: ...


class Textbook:
    """Multinomial Naive Bayes with Laplace smoothing, as taught."""

    uses_plain_words, counts_as_needed = True, False

    def weight(self, spam: int, ham: int, totals: Totals) -> float:
        """ln(P(word | spam) / P(word | ham)). Each count has 1 added, so that no word is impossible in a class."""
        if not spam and not ham:
            return 0.0
        in_spam = (spam + 1) / (totals.spam_words + totals.vocabulary)
        in_ham = (ham + 1) / (totals.ham_words + totals.vocabulary)
        return exact_log(in_spam / in_ham)

    def scale(self, section: int, size: int) -> float:
        return 1.0

    def bias(self, totals: Totals) -> float:
        return math.log(max(totals.spam, 1e-9) / max(totals.ham, 1e-9))


class Default:
    """Words are not independent, so n of them count as the square root of n."""

    uses_plain_words, counts_as_needed = False, True

    def weight(self, spam: int, ham: int, totals: Totals) -> float:
        return log_ratio(spam, ham)

    def scale(self, section: int, size: int) -> float:
        """Plain Naive Bayes adds up n weights, and is absurdly sure of a long text. Dividing by √n undoes that.

        Each section is divided on its own, so that 300 words cannot drown 20 tokens from the headers.
        """
        return PARAMETERS.section_weights[section] / math.sqrt(size + 1)

    def bias(self, totals: Totals) -> float:
        """Few examples say little about the rest of their class, so new mail looks like the class that has more.

        The error of a mean shrinks as 1/√n, and so does each term here: no number of further messages can tilt
        the model. The three constants were fitted, and lean toward good mail, which is the worse to lose.
        """
        bias = PARAMETERS.bias_offset
        for label, slope in PARAMETERS.bias_slopes.items():
            class_size = min(totals.within_share(label), PARAMETERS.max_class_size) + PARAMETERS.min_class_size
            bias += SIGN[label] * slope / math.sqrt(class_size)
        return bias


MODELS: dict[str, Model] = {"default": Default(), "textbook": Textbook()}


def score(model: Model, sections: Iterable[Collection[T]], weight_of: Callable[[T], float], totals: Totals) -> float:
    total = model.bias(totals)
    for number, section in enumerate(sections):
        total += model.scale(number, len(section)) * sum(map(weight_of, section))
    return total


def probability(log_odds: float) -> float:
    return 1 / (1 + math.exp(-max(log_odds, -700)))


def log_odds(probability: float) -> float:
    if not 0 < probability < 1:
        return math.copysign(MAX_SCORE, probability - 0.5)
    return math.log(probability / (1 - probability))
