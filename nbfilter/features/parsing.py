"""One pass over a message that gives all that scanning and learning need."""

import hashlib
import re
from collections.abc import Collection

import msgspec

from nbfilter.bayes.models import MODELS
from nbfilter.errors import BugReport
from nbfilter.extraction.content import extract_content
from nbfilter.extraction.links import find_hosts_in_text
from nbfilter.features.sender import Origin, display_name, read_sender
from nbfilter.features.tokenizer import (
    FIRST_WORDS,
    LAST_WORDS,
    UNREADABLE_TOKEN,
    VERSION,
    default_tokens,
    passages,
    textbook_tokens,
)
from nbfilter.features.words import japanese_splitter, words
from nbfilter.mail import wrappers
from nbfilter.mail.addresses import address_in, author_of, header_text, message_ids
from nbfilter.mail.identity import Identifier
from nbfilter.mail.mime import Part, parse
from nbfilter.mail.normalization import normalize
from nbfilter.tokens import Passage, Tokens

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"

_QUOTED_MESSAGE_ID = re.compile(rb"(?i)message-id:\s{0,100}<([!-;=?-~]{1,250})>")
_BOUNCE_SEARCH_BYTES = _RAW_BODY_BYTES = 128 * 1024


class ParsedMessage(msgspec.Struct):
    tokens: Tokens
    identity: str
    """A digest of the content that survives delivery, so that one message is learned once."""
    author: str
    """The address in From, in lower case."""
    subject: str
    message_id: str = ""
    is_gtube: bool = False
    packed_tokens: bytes = b""
    """`tokens` as the journal keeps them, where that work has been done already."""
    passages: list[Passage] = []
    """The words of a long or hidden text, in blocks. `bayes.windows` looks among them for a payload."""
    former_identities: list[str] = []
    """The other digests that earlier releases gave it."""
    tokenizer: int = VERSION
    origin: Origin = msgspec.field(default_factory=Origin)
    answers: list[str] = []
    """The ids of the messages that it says it answers."""
    returned_ids: list[str] = []
    """If it is a bounce, the ids of the messages that it says it returns."""
    bugs: list[BugReport] = []
    """The exceptions that kept parts of it from being read properly."""
    exceeded_budgets: list[str] = []

    @property
    def identities(self) -> list[str]:
        return [self.identity, *self.former_identities]


class MessageParser:
    def __init__(self, model: str, subject_tag: str = "", verifiers: Collection[str] = ()) -> None:
        self._verifiers = {name.lower() for name in verifiers}
        self._uses_plain_words = MODELS[model].uses_plain_words
        if self._uses_plain_words:
            japanese_splitter()  # fail at the start, not at the first Japanese message
        own_tag = re.escape(normalize(subject_tag).strip())
        tags = "|".join(filter(None, [own_tag, wrappers.SUBJECT_TAG]))
        self._tags = re.compile(rf"(?:(?:^|(?<=[\s:\]]))(?:{tags}) ?)+", re.IGNORECASE)
        self._identifier = Identifier(re.compile(rf"^(?:(?:{tags}) ?)+", re.IGNORECASE), own_tag)

    def read(self, data: bytes, envelope_sender: str | None = None, *, with_passages: bool = True) -> ParsedMessage:
        """Never raises, or a sender could choose not to be scored. What fails is read as raw text, and is in `bugs`."""
        try:
            return self._read(data, envelope_sender, with_passages)
        except Exception as error:
            return _read_raw(data, envelope_sender, BugReport.from_exception(error))

    def _read(self, data: bytes, envelope_sender: str | None, with_passages: bool) -> ParsedMessage:
        as_received = parse(data)
        message, report = wrappers.spamassassin_original(as_received) or (as_received, "")
        content = extract_content(message)
        if report:
            content.hidden_text += f" {report}"
            content.visible_text += f" {(report := wrappers.without_boilerplate(report))}"
            content.link_hosts += find_hosts_in_text(report)
        subject, author = self.subject(message), author_of(message)
        if message is not as_received and (outer_subject := self.subject(as_received)) != subject:
            content.visible_text = f"{outer_subject} {content.visible_text}"
        message_id = message_ids(message.header(b"message-id"))
        origin, sender = read_sender(message, as_received, author, envelope_sender, content, self._verifiers)
        identity, *former_identities = self._identifier.identities(message, as_received)
        if self._uses_plain_words:
            tokens, candidates = textbook_tokens(subject, content), []
        else:
            tokens, visible_passage = default_tokens(message, subject, content, sender)
            candidates = list(filter(None, [visible_passage, *passages(content)])) if with_passages else []
        return ParsedMessage(
            tokens,
            identity,
            author,
            subject[:200],
            message_id[0] if message_id else "",
            any(GTUBE in text for text in (content.visible_text, content.alternative_text, subject)),
            passages=candidates,
            former_identities=former_identities,
            origin=origin,
            answers=_answered(message),
            returned_ids=_find_returned_ids(message, content.visible_text) if origin.envelope_sender == "" else [],
            bugs=content.bugs,
            exceeded_budgets=sorted(content.exceeded_budgets),
        )

    def compute_digests(self, data: bytes) -> list[str]:
        """Return the `identities` that `read` would, without extracting the text."""
        as_received = parse(data)
        message, _ = wrappers.spamassassin_original(as_received) or (as_received, "")
        return self._identifier.identities(message, as_received)

    def read_headers(self, data: bytes) -> ParsedMessage:
        """Only what a message is found by. It has no tokens and no identity."""
        message = parse(data)
        author, ids = author_of(message), message_ids(message.header(b"message-id"))
        origin = Origin(author, name=display_name(message, author))
        return ParsedMessage(
            Tokens((), ()), "", author, self.subject(message)[:200], ids[0] if ids else "", origin=origin
        )

    def subject(self, message: Part) -> str:
        return self.plain_subject(header_text(message, b"subject"))

    def plain_subject(self, subject: str) -> str:
        """Without filters' tags, wherever a reply has moved them, which a model must not learn."""
        return self._tags.sub("", " ".join(normalize(subject).split())).rstrip()


def _read_raw(data: bytes, envelope_sender: str | None, bug: BugReport) -> ParsedMessage:
    """Return the author and the undecoded words of `data`, by as little code as possible."""
    message = parse(data)
    author = address_in(message.header(b"from").decode(errors="replace"))
    subject = message.header(b"subject")[:200].decode(errors="replace")
    text = message.content(_RAW_BODY_BYTES).decode(errors="replace")
    return ParsedMessage(
        Tokens([UNREADABLE_TOKEN], set(words(f"{subject} {text}", FIRST_WORDS, LAST_WORDS))),
        hashlib.sha256(memoryview(data)[message.body_start :]).hexdigest()[:24],
        author,
        subject,
        origin=Origin(author, envelope_sender),
        bugs=[bug],
    )


def _find_returned_ids(bounce: Part, shown_text: str) -> list[str]:
    """Mail servers attach the original, quote its headers in their text, or name it in In-Reply-To."""
    body = bounce.data[bounce.body_start : bounce.body_start + _BOUNCE_SEARCH_BYTES]
    quoted = _QUOTED_MESSAGE_ID.findall(body + shown_text[:_BOUNCE_SEARCH_BYTES].encode(errors="replace"))
    ids = [message_id.decode() for message_id in quoted[:2]] + message_ids(bounce.header(b"in-reply-to"))[:1]
    return list(dict.fromkeys(ids))


def _answered(message: Part) -> list[str]:
    thread = message_ids(message.headers.get(b"references", b"")[:10_000])
    return list(dict.fromkeys(message_ids(message.header(b"in-reply-to"))[:1] + thread[-4:] + thread[:1]))
