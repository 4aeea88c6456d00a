"""The types that reading mail and weighing it share."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

Label = Literal["spam", "ham"]
OPPOSITE: dict[Label, Label] = {"spam": "ham", "ham": "spam"}
SIGN: dict[Label, int] = {"spam": 1, "ham": -1}
"""The direction in which each label moves a score."""
Proof = Literal["proved", "unproved", "unchecked"]
"""Whether the site's verifier found that the domain in From sent the message. Unchecked if no verifier saw it."""
# How two of the sender's tokens start: `author:PROOF:OWNER` and `author-name:NAME`.
AUTHOR, NAME = b"author:", b"author-name:"

Passage = Sequence[Collection[bytes]]
"""A text's words, in blocks that follow one another."""


class Tokens(NamedTuple):
    """UTF-8 tokens, none with white space in it. No token is in two sections."""

    form: Collection[bytes]
    """How the message is made: headers, links and parts."""
    text: Collection[bytes]
    """What it says."""
    sender: Collection[bytes] = ()
    """Who sent it, and how well the rest fits them."""
