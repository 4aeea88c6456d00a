"""The kind of a message, such as "Japanese HTML bulk": its script and its form.

A model that has learned no good mail of a kind takes the kind itself for a sign of spam, and cannot know better.
"""

from operator import itemgetter

from nbfilter.tokens import Tokens

# The first byte of a character in UTF-8 tells its script.
_SCRIPTS = {
    "Greek": range(0xCE, 0xD0),
    "Cyrillic": range(0xD0, 0xD5),
    "Hebrew": range(0xD7, 0xD8),
    "Arabic": range(0xD8, 0xDC),
    "Indic or Thai": range(0xE0, 0xE1),
    "Japanese": range(0xE3, 0xE4),
    "Chinese": range(0xE4, 0xEA),
    "Korean": range(0xEA, 0xEE),
}
_ASCII = bytes(range(128))
# Shares of the tokens. Mail in any script has Latin letters in its links, and Japanese has Chinese characters.
_LEAST_OF_SCRIPT, _LEAST_KANA = 0.2, 0.2


def kind_of(tokens: Tokens) -> str:
    """From tokens alone, since the journal keeps nothing else."""
    form = b" " + b" ".join(tokens.form).lower()
    is_discussion = b" in-reply-to:" in form or b">list-post" in form
    is_bulk = (b">list-unsubscribe" in form or b" precedence:bulk" in form) and not is_discussion
    return f"{_script(tokens)} {'HTML' if b' part:text/html' in form else 'plain'}{' bulk' if is_bulk else ''}"


def is_bulk(kind: str) -> bool:
    return kind.endswith("bulk")


def is_bounce(tokens: Tokens) -> bool:
    """Return whether the message has the null envelope sender."""
    return b"fit:envelope=none" in tokens.sender


def _script(tokens: Tokens) -> str:
    starts = bytes(map(itemgetter(0), tokens.text)).translate(None, _ASCII)
    least = _LEAST_OF_SCRIPT * len(tokens.text)
    if len(starts) <= least:
        return "Latin"
    found = {script: sum(map(starts.count, first_bytes)) for script, first_bytes in _SCRIPTS.items()}
    is_japanese = found["Japanese"] > _LEAST_KANA * found["Chinese"]
    found["Japanese" if is_japanese else "Chinese"] += found.pop("Chinese" if is_japanese else "Japanese")
    script = max(found, key=found.__getitem__)
    return script if found[script] > least else "Latin"
