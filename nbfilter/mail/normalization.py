"""Gives one spelling to text that looks the same, and makes text from mail safe to display."""

import functools
import re
import unicodedata

# Unicode's default-ignorable code points, and the blank Braille pattern.
_INVISIBLES = (
    "\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_INVISIBLE = re.compile(f"[{_INVISIBLES}]+")
# Accents that did not compose, and marks that underline, strike through or enclose any letter.
_DECORATIONS = "\u0300-\u036f\u0488\u0489\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f"
_DECORATION = re.compile(f"[{_DECORATIONS}]+")

# The alphabets of "fancy text" generators that NFKC leaves alone, or splits into several characters.
_STYLED_RANGES = (
    (0x1EB, 0x1EB),
    (0x250, 0x2AF),
    (0x1D00, 0x1D22),
    (0x249C, 0x24B5),
    (0xA730, 0xA7AF),
    (0x1F110, 0x1F189),
)
_STYLED_NAME = re.compile(
    r"(?:LATIN LETTER SMALL CAPITAL|(?:NEGATIVE \w+|PARENTHESIZED) LATIN \w+ LETTER|LATIN SMALL LETTER SCRIPT) (\w)"
)
_STYLED_LETTERS = {
    code: name[1].lower()
    for first, last in _STYLED_RANGES
    for code in range(first, last + 1)
    if (name := _STYLED_NAME.fullmatch(unicodedata.name(chr(code), "")))
} | {ord("ɑ"): "a", ord("ǫ"): "q"}
_STYLED_LETTER = re.compile(f"[{''.join(f'{first:c}-{last:c}' for first, last in _STYLED_RANGES)}]")
# Two regional indicators are a flag, so only more of them are letters.
_INDICATOR_RUN = re.compile("(?:[\U0001f1e6-\U0001f1ff] ?){3,}")
_INDICATOR_LETTERS = {0x1F1E6 + index: ord("a") + index for index in range(26)}

_SCRIPT_CHANGE = re.compile("[\u0391-\u045f\u0493](?:[a-zA-Z]|(?<=[a-zA-Z].))")
_LETTERS = re.compile("[a-zA-Z\u0391-\u045f\u0493]+")
_CYRILLIC, _CYRILLIC_AS_LATIN = "ғіјѕІЈЅаеорсухАВЕКМНОРСТХ", "fijsIJSaeopcyxABEKMHOPCTX"
_TO_LATIN = str.maketrans(_CYRILLIC + "οινρΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", _CYRILLIC_AS_LATIN + "oivpABEZHIKMNOPTYX")
_TO_CYRILLIC = str.maketrans(_CYRILLIC_AS_LATIN[7:], _CYRILLIC[7:])
# Shift_JIS as Windows has it and the other Japanese charsets give different characters for the same bytes.
_JAPANESE_VARIANTS = (("\u301c", "~"), ("\u2212", "-"), ("\u2016", "\u2225"))
_NEEDS_FOLDING = re.compile(f"[{_INVISIBLES}{_DECORATIONS}\u0370-\u045f\u0493\u301c\u2212\u2016\U0001f1e6-\U0001f1ff]")
_COMMON_VARIANTS = re.compile("[\xa0\u2026\u2122\u3000\uff01-\uff5e]")
_ASCII = bytes(range(128))
_normalize_nfkc = functools.partial(unicodedata.normalize, "NFKC")


def select_non_ascii(text: str) -> str:
    """Often a few characters, and searching only those is many times faster than searching `text`."""
    return text.encode(errors="replace").translate(None, _ASCII).decode()


def remove_invisible_characters(text: str) -> str:
    return text if text.isascii() or not _INVISIBLE.search(select_non_ascii(text)) else _INVISIBLE.sub("", text)


def normalize(text: str) -> str:
    """Fold widths, styled letters and look-alikes from another script, and remove invisible characters."""
    if text.isascii():
        return text
    non_ascii = select_non_ascii(text)
    if _STYLED_LETTER.search(non_ascii):
        text = text.translate(_STYLED_LETTERS)
    if not unicodedata.is_normalized("NFKC", text):
        # NFKC is twenty times faster on text that needs nothing, and most needs only these.
        for variant in set(_COMMON_VARIANTS.findall(non_ascii)):
            text = text.replace(variant, _normalize_nfkc(variant))
        text = _normalize_nfkc(text)
        non_ascii = select_non_ascii(text)
    if not _NEEDS_FOLDING.search(non_ascii):
        return text
    text = _DECORATION.sub("", unicodedata.normalize("NFC", _INVISIBLE.sub("", text)))
    text = _INDICATOR_RUN.sub(lambda run: run[0].translate(_INDICATOR_LETTERS), text)
    for variant, usual in _JAPANESE_VARIANTS:
        text = text.replace(variant, usual)
    return _LETTERS.sub(_convert_to_one_script, text) if _SCRIPT_CHANGE.search(text) else text


def _convert_to_one_script(word: re.Match[str]) -> str:
    latin = word[0].translate(_TO_LATIN)
    if latin.isascii():
        return latin if _SCRIPT_CHANGE.search(word[0]) else word[0]
    return word[0].translate(_TO_CYRILLIC)


def printable(text: str) -> str:
    """Return `text` with escape sequences, line breaks and changes of direction escaped."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
