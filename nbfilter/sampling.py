"""Fair shares and samples, so that no user and no folder outweighs the others."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def fair_shares(sizes: Sequence[int], total: int) -> list[int]:
    """Equal shares of `total`. What a small one cannot use goes to the others."""
    shares = [0] * len(sizes)
    for done, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[at] = min(sizes[at], -(-total // (len(sizes) - done)))
        total -= shares[at]
    return shares


def sample_of(oldest_first: Sequence[T], size: int) -> list[T]:
    """Half of it is the newest, which are most like tomorrow's mail. The rest is spread over all the years."""
    if size >= len(oldest_first):
        return list(oldest_first)
    spread, older = size // 2, len(oldest_first) - (size - size // 2)
    return [oldest_first[at * older // spread] for at in range(spread)] + list(oldest_first[older:])
