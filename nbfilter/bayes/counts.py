"""A token's counts in memory, for learning. A message points at them, so that rehearsing it looks nothing up."""

from collections.abc import Iterable

import msgspec

from nbfilter.bayes.models import log_ratio
from nbfilter.tokens import Label


class Count(msgspec.Struct, eq=False, gc=False):
    token: bytes
    spam: int = 0
    ham: int = 0
    born: int | None = None
    """None while the model does not have the token."""
    weight: float = 0.0
    """In the default model, whose rule weighs a message many times for each time that it counts one."""

    def set(self, spam: int, ham: int, born: int | None) -> None:
        self.spam, self.ham, self.born, self.weight = spam, ham, born, log_ratio(spam, ham)


Counts = list[list[Count]]
"""Those of a message's tokens, by section."""


def add(counts: Iterable[Count], label: Label, times: int) -> None:
    spam, ham = (times, 0) if label == "spam" else (0, times)
    for count in counts:
        count.set(count.spam + spam, count.ham + ham, count.born)
