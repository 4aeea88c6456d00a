"""Extracts the text, links and parts of a message's body, within fixed budgets."""

import functools
import re
from typing import TYPE_CHECKING

import msgspec

from nbfilter.errors import BugReport
from nbfilter.extraction import links
from nbfilter.extraction.document import BudgetExceeded, Document
from nbfilter.extraction.multipart import flatten_multipart
from nbfilter.mail.charsets import decode_text
from nbfilter.mail.mime import CONTAINERS, Part, leaves
from nbfilter.mail.normalization import remove_invisible_characters
from nbfilter.mail.parameters import parameter

if TYPE_CHECKING:
    from nbfilter.extraction.html import HtmlExtractor

# White space and markup count only toward the first, which is far larger than an honest message needs.
MAX_SOURCE_BYTES = 1536 * 1024
MAX_TEXT_CHARACTERS = 256 * 1024
_MAX_ALTERNATIVE_BYTES = 8192
_HASHED_BYTES_PER_SOURCE_BYTE = 40

_TEXT_TYPES = (b"text/", *CONTAINERS)
_HTML_TYPES = (b"text/html", b"application/xhtml+xml", b"image/svg+xml")
_HTML_EXTENSIONS = (".htm", ".html", ".shtml", ".xhtml", ".svg")
_SOFT_BREAK = re.compile(r" \n(?<!\n-- \n)(?:>+ ?)?")


class Content(msgspec.Struct):
    visible_text: str = ""
    client_text: str = ""
    """Text that only some mail clients show."""
    alternative_text: str = ""
    """Plain alternatives to an HTML part, which a sender can fill with anything."""
    hidden_text: str = ""
    """Text that most clients do not show. It can count against a message, but not for it."""
    hidden_character_count: int = 0
    """Of the text that styles hide, without extra white space and invisible characters."""
    link_hosts: list[str] = []
    parts: list[Part] = []
    exceeded_budgets: set[str] = set()
    bugs: list[BugReport] = []
    """One for each extractor that raised an exception. Its part was read as plain markup."""


def extract_content(message: Part) -> Content:
    """Never raises. If the structure of `message` cannot be read, its body is taken for plain text."""
    try:
        return _extract_parts(message)
    except Exception as error:
        text = message.content(MAX_TEXT_CHARACTERS).decode(errors="replace")
        return Content(text, parts=[message], bugs=[BugReport.from_exception(error)])


def _extract_parts(message: Part) -> Content:
    parts = list(leaves(message))
    html_parts = set(filter(_is_html, parts))
    containers_with_html = set(map(_find_alternative_container, html_parts)) - {None}
    text_parts = [part for part in parts if part in html_parts or part.media_type.startswith(_TEXT_TYPES)]
    alternatives = [
        part
        for part in text_parts
        if part not in html_parts and part.media_type.startswith(b"text/")
        if _find_alternative_container(part) in containers_with_html
    ]
    reader = _BodyReader(Content(parts=parts))
    # A huge message has used much of its time on being received and hashed.
    budget = max(MAX_SOURCE_BYTES - message.body_size // _HASHED_BYTES_PER_SOURCE_BYTE, MAX_TEXT_CHARACTERS)
    main_parts = [part for part in text_parts if part not in alternatives]
    for part, byte_limit in _allocate_source_bytes(main_parts, budget).items():
        reader.read_part(part, byte_limit, part in html_parts)
    for part in alternatives:
        reader.read_alternative(part)
    return reader.finish()


def _allocate_source_bytes(parts: list[Part], budget: int) -> dict[Part, int]:
    """Return the bytes to read of each of `parts`, in order. Small ones are read whole, however large the others."""
    limits, remaining_bytes = dict.fromkeys(parts, 0), budget
    for index, part in enumerate(sorted(parts, key=lambda part: part.body_size)):
        limits[part] = min(part.body_size, remaining_bytes // (len(parts) - index))
        remaining_bytes -= limits[part]
    return limits


class _BodyReader:
    def __init__(self, content: Content) -> None:
        self._content = content
        self._documents: list[Document] = []

    @functools.cached_property
    def _html(self) -> "HtmlExtractor":
        from nbfilter.extraction.html import HtmlExtractor  # slow to load, and much mail is plain

        return HtmlExtractor()

    def read_part(self, part: Part, byte_limit: int, is_html: bool) -> None:
        sections = part.decode_ends(byte_limit)
        if len(sections) > 1:
            self._content.exceeded_budgets.add("text")
        self._documents += [self._extract_safely(part, data, is_html, len(sections) == 1) for data in sections]

    def read_alternative(self, part: Part) -> None:
        if len(self._content.alternative_text) < _MAX_ALTERNATIVE_BYTES:
            document = self._extract_safely(part, part.content(_MAX_ALTERNATIVE_BYTES), False, False)
            self._content.alternative_text += " " + links.unwrap_gateway_links(document.visible_text)

    def _extract_safely(self, part: Part, data: bytes, is_html: bool, is_complete: bool) -> Document:
        try:
            return self._extract(part, data, is_html, is_complete)
        except Exception as error:
            self._content.bugs.append(BugReport.from_exception(error))
        return _read_unknown_text(data.decode(errors="replace"))

    def _extract(self, part: Part, data: bytes, is_html: bool, is_complete: bool) -> Document:
        if part.media_type.startswith(CONTAINERS):
            if part.parent:
                self._content.exceeded_budgets.add("parts")
            return _read_unknown_text(flatten_multipart(data))
        text = _decode_text(part, data)
        if not is_html:
            return Document(text)
        try:
            document = self._html.extract(text) if is_complete else _read_markup(text)
        except BudgetExceeded as error:
            self._content.exceeded_budgets.add(str(error))
            return _read_markup(text)
        if self._html.styles.is_over_budget:
            self._content.exceeded_budgets.add("styles")
        return document

    def finish(self) -> Content:
        content, documents = self._content, self._documents
        content.visible_text = self._join_text([document.visible_text for document in documents])
        content.client_text = self._join_text([document.client_text for document in documents])
        content.alternative_text = content.alternative_text.strip()
        hidden_text = _truncate_middle(" ".join([document.hidden_text for document in documents]))
        auxiliary_text = _truncate_middle(" ".join([document.auxiliary_text for document in documents]))
        content.hidden_text = f"{hidden_text} {auxiliary_text}"
        content.hidden_character_count = len(" ".join(remove_invisible_characters(hidden_text).split()))
        content.link_hosts = links.find_hosts_in_attributes(url for document in documents for url in document.urls)
        content.link_hosts += links.find_hosts_in_text(content.visible_text)
        return content

    def _join_text(self, texts: list[str]) -> str:
        text = " ".join(texts).strip()
        text = _truncate_middle(remove_invisible_characters(text)) if len(text) > MAX_TEXT_CHARACTERS else text
        if len(text) > MAX_TEXT_CHARACTERS:
            self._content.exceeded_budgets.add("text")
        return links.unwrap_gateway_links(text)


def _truncate_middle(text: str) -> str:
    """Return half of MAX_TEXT_CHARACTERS from each end of `text`, or all of it if it fits without extra white space."""
    if len(text) <= MAX_TEXT_CHARACTERS:
        return text
    half = MAX_TEXT_CHARACTERS // 2
    first_words = text.split(None, half // 2)
    if len(first_words) <= half // 2 and len(text := " ".join(first_words)) <= MAX_TEXT_CHARACTERS:
        return text
    return f"{' '.join(first_words)[:half]} {' '.join(text.rsplit(None, half // 2))[-half:]}"


def _read_markup(source: str) -> Document:
    from nbfilter.extraction.markup import read_markup  # slow to load

    return read_markup(source)


def _read_unknown_text(text: str) -> Document:
    """`text` may be markup, plain text or a mixture, so what looks like a tag is kept as auxiliary text."""
    return msgspec.structs.replace(_read_markup(text), auxiliary_text=text) if "<" in text else Document(text)


def _decode_text(part: Part, data: bytes) -> str:
    text = decode_text(data, part.charset)
    if parameter(part.header(b"content-type"), b"delsp").lower() == b"yes":  # RFC 3676
        return _SOFT_BREAK.sub("", text.replace("\r", ""))
    return text


def _is_html(part: Part) -> bool:
    """A reader opens an attachment by its name, whatever its type says."""
    if part.media_type in _HTML_TYPES:
        return True
    is_named = b"content-disposition" in part.headers or not part.media_type.startswith((b"text/", b"image/"))
    return is_named and part.filename.lower().rstrip(". ").endswith(_HTML_EXTENSIONS)


def _find_alternative_container(part: Part) -> Part | None:
    container = part.parent
    while container is not None and container.media_type == b"multipart/related":
        container = container.parent
    return container if container is not None and container.media_type == b"multipart/alternative" else None
