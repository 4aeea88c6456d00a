"""Whether two messages are similar. It matches mail against a user's own reports, and labels against each other.

Per-user counts would let one report shift all of that user's mail. Similarity affects only mail like the report.
"""

import struct
from bisect import bisect_right
from collections.abc import Collection, Iterable
from itertools import chain
from typing import NamedTuple
from zlib import crc32

from nbfilter.bayes.impersonation import Claim, Suspicion
from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.tokens import AUTHOR, Label, Tokens

# The stored format: label, order, hash of the From address and the sizes of two sections; then the hashes of those
# sections; then the hashes of the distinctive tokens, if any.
_HEAD = struct.Struct("<?dIBB")
_SECTION_HASHES = 48
_FLAG = 0x80
"""In the first size it marks an authenticated sender, and in the second an unauthenticated one."""
# Format 1 ordered a user's reports by time, and every such time is below this.
_FIRST_ORDER = 2**32
MIN_COMPARABLE_WORDS = 16


class UserLabel(NamedTuple):
    label: Label
    order: float
    """Higher for a later report."""

    @classmethod
    def from_entry(cls, label: Label, entry_id: int) -> "UserLabel":
        return cls(label, _FIRST_ORDER + entry_id)

    @property
    def entry_id(self) -> int:
        """The report's id in the journal, or 0 if it is unknown."""
        return max(int(self.order) - _FIRST_ORDER, 0)


def _hash_tokens(tokens: Iterable[bytes]) -> list[int]:
    return sorted(set(map(crc32, tokens)))


def _hash_address(address: str) -> int:
    return crc32(address.encode(errors="replace"))


def build_sketch(tokens: Tokens, address: str, user_label: UserLabel, distinctive: Collection[bytes] = ()) -> bytes:
    """Return the smallest hashes of each section, in about 400 bytes. A match must have half of `distinctive`."""
    form, text, required = (_hash_tokens(group)[:_SECTION_HASHES] for group in (tokens.form, tokens.text, distinctive))
    proof = Claim.of(tokens.sender).proof
    sizes = len(form) | _FLAG * (proof == "proved"), len(text) | _FLAG * (proof == "unproved")
    head = _HEAD.pack(user_label.label == "spam", user_label.order, _hash_address(address), *sizes)
    return head + struct.pack(f"<{len(form) + len(text) + len(required)}I", *form, *text, *required)


def is_valid_sketch(data: bytes) -> bool:
    hash_count, remainder = divmod(len(data) - _HEAD.size, 4)
    return hash_count >= 0 and not remainder and hash_count >= sum(size % _FLAG for size in _HEAD.unpack_from(data)[3:])


def compute_text_keys(tokens: Tokens) -> tuple[int, ...]:
    """Return index keys that near-duplicates probably share, and other texts rarely do (MinHash in three bands)."""
    hashes = _hash_tokens(tokens.text)
    bands = ([value for value in hashes if value % 3 == band][:3] for band in range(3))
    return tuple(crc32(struct.pack(f"<{len(band)}I", *band)) for band in bands if band)


def get_domain_tokens(tokens: Tokens) -> set[bytes]:
    """Return the tokens that name the sender's domain or a link's."""
    links = (token for token in tokens.form if token.startswith(b"link:") and b"." in token)
    return {*links, *(token for token in tokens.sender if token.startswith(AUTHOR))}


def get_distinctive_tokens(tokens: Tokens, similar_ham: Collection[Tokens]) -> set[bytes]:
    """Return the words and domains of `tokens` that no message in `similar_ham` has: what is left of a template.

    The result is empty if there are only a few words and no domain, since the label then applies to the template.
    """
    template = set(chain.from_iterable(chain.from_iterable(similar_ham)))
    words = {token for token in tokens.text if not token.startswith(b"shape:")} - template
    domains = get_domain_tokens(tokens) - template
    return domains | (words if len(words) >= PARAMETERS.min_distinctive_words else set()) if similar_ham else set()


class Similarity:
    """Compares one message with sketches."""

    def __init__(self, tokens: Tokens, address: str, is_bulk: bool, suspicion: Suspicion) -> None:
        self._tokens, self._proof, self._suspicion = tokens, Claim.of(tokens.sender).proof, suspicion
        self._address_hash, self._is_bulk = _hash_address(address) if address else None, is_bulk
        self._sorted = [_hash_tokens(tokens.form), _hash_tokens(tokens.text)]
        self._sets = [set(hashes) for hashes in self._sorted]

    def find_label(self, sketches: Iterable[bytes]) -> UserLabel | None:
        """Return the label of the most similar sketch. Of near equals the latest wins, so a user can correct one."""
        matches = [(value, _HEAD.unpack_from(sketch)) for sketch in sketches if (value := self.compare(sketch))]
        if not matches:
            return None
        best = max(value for value, _ in matches)
        order, is_spam = max((order, is_spam) for value, (is_spam, order, *_) in matches if value > best - 0.15)
        return UserLabel("spam" if is_spam else "ham", order)

    def compare(self, sketch: bytes) -> float:
        """Return the similarity, or 0 below the thresholds.

        An account can be forged or stolen, and all of its mail has one structure, so neither is ever sufficient.
        """
        is_spam, _, address_hash, form_size, text_size = _HEAD.unpack_from(sketch)
        (is_proved, form_size), (is_unproved, text_size) = divmod(form_size, _FLAG), divmod(text_size, _FLAG)
        is_same_sender = address_hash == self._address_hash
        if self._is_forgery_pair(is_spam, is_same_sender, bool(is_proved), bool(is_unproved)):
            return 0.0
        hashes = struct.unpack_from(f"<{(len(sketch) - _HEAD.size) // 4}I", sketch, _HEAD.size)
        text = self._compute_jaccard(1, hashes[form_size : form_size + text_size])
        if is_same_sender:
            form = self._compute_jaccard(0, hashes[:form_size])
            is_series = self._is_bulk and form >= PARAMETERS.min_structure_jaccard_bulk
            threshold = PARAMETERS.min_jaccard_bulk if is_series else PARAMETERS.min_jaccard_same_sender
            is_similar = text >= threshold or (not text_size and form >= PARAMETERS.min_jaccard_any_sender)
            value = (text + form) / 2 + 0.2
        else:
            is_similar, value = text >= PARAMETERS.min_jaccard_any_sender and text_size >= MIN_COMPARABLE_WORDS, text
        return value if is_similar and self._contains_half(hashes[form_size + text_size :]) else 0.0

    def _contains_half(self, hashes: tuple[int, ...]) -> bool:
        return not hashes or 2 * len(set(map(crc32, chain(*self._tokens))).intersection(hashes)) >= len(hashes)

    def _is_forgery_pair(self, is_spam: bool, is_same_sender: bool, is_proved: bool, is_unproved: bool) -> bool:
        """A forgery resembles the original, but a label on one says nothing about the other."""
        if not is_spam:
            return bool(self._suspicion) or (is_proved and self._proof == "unproved")
        return self._proof == "proved" and (is_unproved if is_same_sender else self._suspicion.is_known_sender)

    def _compute_jaccard(self, section: int, other_hashes: tuple[int, ...]) -> float:
        """Return the Jaccard index over the range of hashes that the sketch covers."""
        common, hashes = len(self._sets[section].intersection(other_hashes)), self._sorted[section]
        in_range = bisect_right(hashes, other_hashes[-1]) if len(other_hashes) == _SECTION_HASHES else len(hashes)
        return common / (len(other_hashes) + in_range - common) if common else 0.0
