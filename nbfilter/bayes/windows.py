"""Finds a spam payload inside padding: the window of a long text that scores highest."""

from collections.abc import Callable, Collection, Iterator, Sequence
from operator import add

from nbfilter.bayes.models import Model
from nbfilter.tokens import Passage, Tokens


def find_max_score_window(
    model: Model, tokens: Tokens, passages: Sequence[Passage], get_weight: Callable[[bytes], float]
) -> tuple[Collection[bytes], float]:
    """Return the window's words with the subject's, and how much higher they score than `tokens.text`."""

    def score_text(words: Collection[bytes]) -> float:
        return model.scale(Tokens._fields.index("text"), len(words)) * sum(map(get_weight, words))

    subject = {token[8:] for token in tokens.form if token.startswith(b"subject:")}.intersection(tokens.text)
    candidates = [subject.union(*blocks) for passage in passages for blocks in _iter_max_runs(passage, get_weight)]
    window = max(candidates, key=score_text)
    return window, score_text(window) - score_text(tokens.text)


def _iter_max_runs(passage: Passage, get_weight: Callable[[bytes], float]) -> Iterator[Passage]:
    """Yield the run of one, two and four blocks with the greatest weight."""
    weights = [sum(map(get_weight, block)) for block in passage]
    for length in (1, 2, 4):
        if weights:
            start = weights.index(max(weights))
            yield passage[start : start + length]
        weights = list(map(add, weights, weights[length:]))
