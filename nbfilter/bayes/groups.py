"""Tokens in the groups that a person thinks in: words, links, sender and form."""

from collections.abc import Callable
from itertools import compress, repeat

from nbfilter.bayes.models import Model
from nbfilter.tokens import Tokens

GROUPS = ("words", "links", "sender", "form")

# For each section of `Tokens`: its group, and the prefixes of its tokens that belong to another.
_SECTIONS: list[tuple[str, dict[str, tuple[bytes, ...]]]] = [
    ("form", {"links": (b"link:",), "words": (b"subject:",), "sender": (b"from:", b"reply-to:", b"sender:")}),
    ("words", {"form": (b"shape:",)}),
    ("sender", {}),
]


def group_of(section: int, token: bytes) -> str:
    group, others = _SECTIONS[section]
    return next((other for other, prefixes in others.items() if token.startswith(prefixes)), group)


def weights_by_group(model: Model, tokens: Tokens, weight_of: Callable[[bytes], float]) -> dict[str, float]:
    totals = dict.fromkeys(GROUPS, 0.0)
    for number, section in enumerate(tokens):
        group, others = _SECTIONS[number]
        scale, weights = model.scale(number, len(section)), list(map(weight_of, section))
        totals[group] += scale * sum(weights)
        for other, prefixes in others.items():
            moved = scale * sum(compress(weights, map(bytes.startswith, section, repeat(prefixes))))
            totals[other] += moved
            totals[group] -= moved
    return totals
