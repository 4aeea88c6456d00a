"""Reads markup in linear time, without a parser or styles: the fallback for a part that its extractor cannot read.

A parser may disagree on where a comment or a script ends, so their content is kept as auxiliary text.
"""

import re
from itertools import islice

from turbohtml import unescape

from nbfilter.extraction.document import Document

_NON_TEXT = re.compile(
    r"<(?=[!sStTxXpP])(?:!--(.*?)(?:--!?>|\Z)|(?i:(style|script|title|xml|xmp|textarea|plaintext)\b(.*?)(?=</\2|\Z)))",
    re.DOTALL,
)
# A tag ends at the first `>` even inside quotes, so that text is never taken for an attribute.
_TAG = re.compile(r"<[a-zA-Z/!?][^>]*+>?")
_BLOCK_TAG_STARTS = ("<p", "<P", "<d", "<D", "<t", "<T", "<l", "<L", "<h", "<H", "<br", "<BR", "</p", "</d", "</h")
_URL_ATTRIBUTE = re.compile(r"""=\s*+["']?\s*+((?i:https?:|//|www\.)[^"'<>\s]++)""")
_MAX_URLS = 5000


def read_markup(source: str) -> Document:
    """Return the text and link targets of `source`, an HTML document or fragment."""
    pieces = _NON_TEXT.split(source, len(source) // 40 + 20)
    auxiliary_text = " ".join(filter(None, [_strip_tags(">".join(filter(None, pieces[1::4]))), *pieces[3::4]]))
    urls = [unescape(match[1]) for match in islice(_URL_ATTRIBUTE.finditer(source), _MAX_URLS)]
    return Document(_strip_tags("<!>".join(pieces[::4])), auxiliary_text=auxiliary_text, urls=urls)


def _strip_tags(source: str) -> str:
    for start in _BLOCK_TAG_STARTS if "<" in source else ():  # several times faster than a pattern for the names
        source = source.replace(start, f"\n{start}")
    return unescape(_TAG.sub("", source))
