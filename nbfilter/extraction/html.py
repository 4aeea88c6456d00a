"""Extracts the text and links of an HTML or SVG part, as mail clients show it."""

import re
from itertools import accumulate, islice
from typing import cast

import turbohtml
from turbohtml import Comment, Element, Node

from nbfilter.extraction.css import find_generated_text
from nbfilter.extraction.document import BudgetExceeded, Document
from nbfilter.extraction.markup import read_markup
from nbfilter.extraction.visibility import BLOCK_TAGS, StyleResolver

# Budgets for all HTML parts of one message. The parser repeats an unclosed formatting element, with its attributes,
# in every later block, so the last two apply to the parsed tree.
MAX_TAGS = 8000
MAX_ELEMENTS = 12_000
MAX_TREE_CHARACTERS = 3 * 1024 * 1024
_TAGS_PER_PART = 20

_INLINE_ELEMENTS = f":not({','.join(sorted(BLOCK_TAGS))})"
_AUXILIARY_ELEMENTS = "title,template:not([shadowrootmode]),svg desc,svg metadata"
# Browsers replace these, and Gmail and Outlook show their content. Of a shadow root, it is the reverse.
_FALLBACK_ELEMENTS = "video,audio,iframe,noembed,noframes,datalist,rp,template,style[style]"
_OUTLOOK_CONDITION = re.compile(r"\[if(?!\s*+!\s*+(?:mso|ie)\s*+\])[^\]]*+\]>", re.IGNORECASE)
_CLICKABLE_URLS = turbohtml.XPath("//a[node()]/@href | //area/@href | //form/@action")
_OTHER_URLS = turbohtml.XPath("//@src | //@href | //@background | //meta[@http-equiv]/@content")
_SVG_URLS = turbohtml.XPath("//@*[contains(name(), ':href')]")
_ATTRIBUTE_TEXT = turbohtml.XPath("//@alt | //input/@value | //input/@placeholder")
_COMMENTS = turbohtml.XPath("//comment() | //processing-instruction()")


class HtmlExtractor:
    """For the HTML parts of one message, which share its budgets."""

    def __init__(self) -> None:
        self._remaining_tags, self._remaining_elements = MAX_TAGS, MAX_ELEMENTS
        self._remaining_characters = MAX_TREE_CHARACTERS
        self.styles = StyleResolver()

    def extract(self, source: str) -> Document:
        """Return what `source` shows. Raise BudgetExceeded if its tree would be too large."""
        page = self._parse(source)
        if page.root is None or page.select_one("frameset"):  # the parser drops text that webmail would show
            return read_markup(source)
        urls = cast(list[str], _CLICKABLE_URLS(page)) + cast(list[str], _OTHER_URLS(page))
        urls += cast(list[str], _SVG_URLS(page)) if page.select_one("svg") else []
        attribute_text = cast(list[str], _ATTRIBUTE_TEXT(page))
        outlook_source = _remove_comments(page)
        page.remove("script")
        auxiliary_text = [text for element in _detach(page, _AUXILIARY_ELEMENTS) for text in element.strings]
        sheets = list(map(_get_sheet, _detach(page, "style:not([style])")))
        fallback_source = "<p>".join(element.inner_html for element in _detach(page, _FALLBACK_ELEMENTS))
        client = read_markup(outlook_source + fallback_source)
        hidden_text = self.styles.remove_hidden_text(page, sheets)
        root = page.root.strip_tags(_INLINE_ELEMENTS)
        root.normalize()
        return Document(
            "\n".join(root.stripped_strings),
            client.visible_text,
            hidden_text,
            " ".join([*attribute_text, *auxiliary_text, *find_generated_text(" ".join(sheets))]),
            urls + client.urls,
        )

    def _parse(self, source: str) -> turbohtml.Document:
        tag_count = source.count("<") + _TAGS_PER_PART
        if tag_count > self._remaining_tags:
            raise BudgetExceeded("markup")
        self._remaining_tags -= tag_count
        page = turbohtml.parse(source, positions=False, allow_declarative_shadow_roots=False)
        self._remaining_elements -= len(list(islice(page.iter_elements(), max(self._remaining_elements + 1, 0))))
        tree_size = 0
        for tree_size in accumulate(map(len, page.serialize_iter())):
            if tree_size > self._remaining_characters:
                break
        self._remaining_characters -= tree_size
        if self._remaining_elements < 0 or self._remaining_characters < 0:
            self._remaining_tags = 0
            raise BudgetExceeded("markup")
        return page


def _remove_comments(page: turbohtml.Document) -> str:
    """Remove every comment from `page`, and return the markup of those that Outlook shows."""
    outlook_sections = []
    for node in cast(list[Node], _COMMENTS(page)):
        if isinstance(node, Comment) and (condition := _OUTLOOK_CONDITION.match(node.data)):
            outlook_sections.append(node.data[condition.end() :] + "><p>")
        node.extract()
    return "".join(outlook_sections)


def _get_sheet(style: Element) -> str:
    if (style.attr("type") or "text/css").lower() != "text/css":
        return ""
    return f"@media {media}{{{style.text}}}" if (media := style.attr("media")) else style.text


def _detach(page: turbohtml.Document, selector: str) -> list[Element]:
    """Remove the elements that match `selector` from `page`, and return them. None contains another."""
    return [element.extract() for element in reversed(page.select(selector))][::-1]
