"""From text to words, in any script."""

import functools
import re
import string
from collections.abc import Callable
from operator import add

from nbfilter.errors import ConfigError
from nbfilter.mail.normalization import normalize, remove_invisible_characters, select_non_ascii
from nbfilter.tokens import Passage

MAX_WORD_BYTES = 40

_WORD_BYTES = (string.ascii_letters + string.digits + "$").encode() + bytes(range(128, 256))
_SEPARATE_WORDS = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256)).lower()
_MASK_WORDS = bytes(32 if byte == 32 else 120 for byte in range(256))
_LONG_WORD = b"x" * (MAX_WORD_BYTES + 1)

# Thai, kana, Han and Hangul: no spaces between words, or endings glued to them.
_UNSPACED = re.compile("([\u0e01-\u0e4e\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0002ffff]+)")
# Vowel signs of Indic scripts are not \w, but belong to their word.
_SYMBOL = re.compile("([^\\w\\s\x00-\x7f\u0900-\u0dff])")
_MOST_REPLACED, _PIECE = 30, 500


def ends(text: str, characters: int) -> str:
    """The start and the end of a long text, normalized. Blank and invisible padding does not count."""
    if len(text) > 2 * characters:
        text = _single_spaced_ends(remove_invisible_characters(text), characters)
    return normalize(_ends_of(text, characters))


def _single_spaced_ends(text: str, characters: int) -> str:
    """The middle is left out, if each end has enough without it."""
    window = characters * 3 // 2
    if len(text) > 2 * window:
        start, end = " ".join(text[:window].split()), " ".join(text[-window:].split())
        if len(start) > characters < len(end):
            return f"{start} {end}"
    return " ".join(text.split())


def words(text: str, first: int, last: int = 0) -> list[bytes]:
    """The first and last words of normalized text. Unspaced scripts give characters and pairs of them."""
    spaced, run = _by_spacing(text)
    found = spaced.split(None, first)
    if len(found) > first:
        rest = found.pop()
        found += rest.rsplit(None, last)[-last:] if last else ()
    if run:
        head, tail = max(first * 2 // 3, 60), last // 3  # each character gives two tokens, so fewer are read
        found += _grams(f"{run[:head]} {run[len(run) - tail :]}" if len(run) > head + tail else run)
    return found


def blocks(text: str, size: int, fewest: int, most: int) -> list[Passage]:
    """A text's words in sets of about `size`: a list for spaced scripts, and one for unspaced ones.

    A list with under `fewest` is left out, unless there are two. Of one with over `most` only the ends are kept.
    """
    if len(text) < 4 * size * fewest if text.isascii() else len(text) < size:
        return []
    spaced, run = _by_spacing(text if text.isascii() else _normalize_long(text, most * size * 2))
    passages: list[Passage] = []
    found, step = spaced.split(), size // 2
    if len(found) >= size // 2 and len(run) >= step:  # each script would dilute the other
        fewest = 1
    if len(found) >= size * (fewest - 0.5):
        if len(found) > (half := most * size // 2) * 2:
            found = found[:half] + found[-half:]
        passages.append([set(found[at : at + size]) for at in range(0, len(found), size)])
    if len(run) >= step * (fewest - 0.5):
        run = _ends_of(run, most * step // 4).replace(" ", "")
        singles, pairs = " ".join(run).encode().split(), " ".join(map(add, run, run[1:])).encode().split()
        passages.append([{*singles[at : at + step], *pairs[at : at + step]} for at in range(0, len(run), step)])
    return passages


def _normalize_long(text: str, end_length: int) -> str:
    """In pieces: a long run of combining marks takes quadratic time, and U+FDFA grows eighteen times."""
    text = _ends_of(remove_invisible_characters(text), end_length).replace("\ufdfa", " ")
    return "".join([normalize(text[at : at + _PIECE])[: 2 * _PIECE] for at in range(0, len(text), _PIECE)])


def _ends_of(text: str, characters: int) -> str:
    return f"{text[:characters]} {text[-characters:]}" if len(text) > 2 * characters else text


def _by_spacing(text: str) -> tuple[bytes, str]:
    """The words of spaced scripts, in lower case and with spaces between them, and the runs of unspaced ones."""
    run = ""
    if not text.isascii():
        beyond_ascii = select_non_ascii(text)
        if _UNSPACED.search(beyond_ascii):
            pieces = _UNSPACED.split(text)
            run, text = " ".join(pieces[1::2]), " ".join(pieces[::2])
            beyond_ascii = select_non_ascii(text)
        # ASCII letters are lowered below.
        if (folded := beyond_ascii.casefold()) != beyond_ascii:
            text = text.casefold()
        if len(symbols := set(_SYMBOL.findall(folded))) > _MOST_REPLACED:
            text = " ".join(_SYMBOL.split(text))
        else:
            for symbol in symbols:
                text = text.replace(symbol, f" {symbol} ")
    spaced = text.encode(errors="replace").translate(_SEPARATE_WORDS)
    if len(spaced) > MAX_WORD_BYTES and _LONG_WORD in (mask := spaced.translate(_MASK_WORDS)):
        spaced = _with_short_words(spaced, mask)
    return spaced, run


def _grams(run: str) -> list[bytes]:
    return " ".join([*run, *map(add, run, run[1:])]).encode().split()


def _with_short_words(spaced: bytes, mask: bytes) -> bytes:
    pieces, at = [], 0
    while (start := mask.find(_LONG_WORD, at)) >= 0:
        pieces += [spaced[at:start], spaced[start : start + MAX_WORD_BYTES].decode(errors="ignore").encode()]
        at = mask.find(b" ", start) % (len(mask) + 1)
    return b"".join([*pieces, spaced[at:]])


def dictionary_words(text: str) -> list[bytes]:
    """Every word, with Japanese split as a dictionary would."""
    pieces = _UNSPACED.split(text.casefold())
    pieces[1::2] = map(japanese_splitter(), pieces[1::2])
    found = _SYMBOL.sub(" ", " ".join(pieces)).encode(errors="replace").translate(_SEPARATE_WORDS).split()
    return [word for word in found if len(word) <= MAX_WORD_BYTES]


@functools.cache
def japanese_splitter() -> Callable[[str], str]:
    try:
        import fugashi
        import ipadic
    except ImportError:
        raise ConfigError(
            "the textbook model needs a Japanese dictionary: run deploy/install.sh again, which adds it, "
            "or install nbfilter with its `ja` extra"
        ) from None
    return fugashi.GenericTagger(f"{ipadic.MECAB_ARGS} -Owakati").parse  # type: ignore[no-any-return]
