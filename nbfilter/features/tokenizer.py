"""The tokens of a message, for each model."""

import re
import string
from collections.abc import Collection, Iterable
from itertools import compress, islice, pairwise

from nbfilter.extraction.content import Content
from nbfilter.features.words import blocks, dictionary_words, ends, words
from nbfilter.mail.charsets import decode_header
from nbfilter.mail.domains import get_spellings
from nbfilter.mail.mime import Part
from nbfilter.mail.normalization import normalize
from nbfilter.tokens import Passage, Tokens

# Raise this when the same message would give other tokens: each journal entry and scan record has its version.
# Keep a token's spelling as long as its meaning is the same, since stores have learned it.
VERSION = 3

# Both ends are read, so that good text before or after a pitch cannot push it out of sight.
FIRST_WORDS, LAST_WORDS = 175, 150
END_CHARACTERS = 1500
ALTERNATIVE_WORDS, MIN_EXTRA_WORDS = 40, 5
HEADER_WORDS = 12
SHAPED_WORDS = 100
MOST_HOSTS = MOST_PARTS = 10
LAST_HOSTS = 5
PREHEADER_CHARACTERS = 600
BLOCK_WORDS, FEWEST_BLOCKS, MOST_BLOCKS = 50, 5, 400
TEXTBOOK_CHARACTERS = 16_000
UNREADABLE_TOKEN = b"part:unreadable"

# Only headers that the author's software writes. Nobody can list all that delivery, clients and filters add.
_WORDED = b"""from to cc reply-to sender errors-to organization message-id in-reply-to list-id list-unsubscribe
    precedence importance x-priority x-msmail-priority x-mailer user-agent x-mimeole x-accept-language mime-version
    content-type content-transfer-encoding content-disposition content-language"""
_ORDERED = b"""subject date references list-help list-post list-archive list-subscribe list-unsubscribe-post
    mailing-list x-beenthere x-mailman-version mail-followup-to thread-index thread-topic content-class feedback-id"""
_WORDED_HEADERS = frozenset(_WORDED.split())
_KNOWN_HEADERS = frozenset(_WORDED.split() + _ORDERED.split())
_SHAPED_HEADERS = (b"message-id", b"date", b"from", b"to", b"reply-to", b"content-type")

_SHAPES = bytes.maketrans(
    (string.ascii_letters + string.digits).encode() + bytes(range(128, 256)) + bytes(range(32)) + b"\x7f",
    b"a" * 26 + b"A" * 26 + b"0" * 10 + b"x" * 128 + b" " * 33,
)
_REPEATS = re.compile(rb"a(?<=aa)a*+|A(?<=AA)A*+|0(?<=00)0*+|x(?<=xx)x*+")


def default_tokens(message: Part, subject: str, content: Content, sender: Collection[bytes]) -> tuple[Tokens, Passage]:
    """Also return the text tokens that every client shows, as a passage, unless those are all."""
    shown = content.visible_text
    shown = shown if shown.isascii() else ends(shown, END_CHARACTERS)  # ASCII is cheap to read whole
    subject_words = words(subject, HEADER_WORDS)
    shaped_words = " ".join([word[:60] for word in shown.split(None, SHAPED_WORDS)[:SHAPED_WORDS]])
    shapes = set(shaped_words.encode(errors="replace").translate(_SHAPES).split())
    visible = {*words(shown, FIRST_WORDS, LAST_WORDS), *subject_words, *map(_word_shape, shapes)}
    other_texts = filter(None, (content.client_text, content.alternative_text))
    text = visible.union(*[words(ends(other_text, 400), ALTERNATIVE_WORDS) for other_text in other_texts])

    form = _header_tokens(message)
    form += map(b"subject:".__add__, subject_words)
    form.append(_header_shape(b"subject", subject[:80].encode(errors="replace")))
    hosts = list(dict.fromkeys(content.link_hosts))
    for host in hosts[:MOST_HOSTS] + hosts[MOST_HOSTS:][-LAST_HOSTS:]:
        form += _link_tokens(host)
    for part in content.parts[:MOST_PARTS]:
        form.append(_part_kind(part))
        if name := part.filename:
            form += _file_tokens(name)
    if not shown:
        form.append(b"part:no-text")
    if content.hidden_character_count:
        form.append(b"hidden:much" if content.hidden_character_count > PREHEADER_CHARACTERS else b"hidden:little")
    form += [b"exceeds:" + budget.encode() for budget in content.exceeded_budgets]
    if content.bugs:
        form.append(UNREADABLE_TOKEN)
    return Tokens(set(form), text, sender), [visible] if len(text) > len(visible) + MIN_EXTRA_WORDS else []


def passages(content: Content) -> list[Passage]:
    """For text that `default_tokens` reads only the ends of, or not at all."""
    is_cut = len(content.visible_text) > 2 * END_CHARACTERS and not content.visible_text.isascii()
    found = blocks(content.visible_text, BLOCK_WORDS, 1 if is_cut else FEWEST_BLOCKS, MOST_BLOCKS)
    for other_text in (content.client_text, content.hidden_text):
        found += blocks(other_text, BLOCK_WORDS, 1, MOST_BLOCKS // 4)
    return found


def textbook_tokens(subject: str, content: Content) -> Tokens:
    """The words of the subject and body, with their repeats."""
    text = f"{content.visible_text} {content.client_text}"
    return Tokens((), dictionary_words(f"{subject} {ends(text, TEXTBOOK_CHARACTERS)}"))


def _header_tokens(message: Part) -> list[bytes]:
    headers = message.headers
    known = compress(message.names, map(_KNOWN_HEADERS.__contains__, message.lower_names))
    tokens = _order_tokens(islice(known, 40))
    for name in _WORDED_HEADERS.intersection(headers):
        value = headers[name][:400]
        tokens += _header_words(name, value, message.charset_for(value))
    for name in _SHAPED_HEADERS:
        if name in headers:
            value = headers[name].partition(b"@")[0] if name == b"message-id" else headers[name]
            tokens.append(_header_shape(name, value[:120]))
    return tokens


def _order_tokens(names: Iterable[bytes]) -> list[bytes]:
    """The order and spelling of header names give away the software that wrote them."""
    return list(map(b"order:%b>%b".__mod__, pairwise([b"", *names, b""])))


def _header_words(name: bytes, value: bytes, charset: str) -> list[bytes]:
    return list(map((name + b":").__add__, words(normalize(decode_header(value, charset)), HEADER_WORDS)))


def _word_shape(shape: bytes) -> bytes:
    """`FREE!!!` gives `shape:A!!!` and `$4.99` gives `shape:$0.0`."""
    return b"shape:" + _REPEATS.sub(b"", shape)[:12]


def _header_shape(name: bytes, value: bytes) -> bytes:
    shape = value.translate(_SHAPES)
    return b"%b-shape:%b" % (name, b"_".join(_REPEATS.sub(b"", shape).split())[:30])


def _link_tokens(host: str) -> list[bytes]:
    names = [name.encode(errors="replace").split(b".") for name in get_spellings(host)]
    return [b"link:" + b"".join(b".".join(labels[-count:]).split()) for labels in names for count in (1, 2, 3)]


def _part_kind(part: Part) -> bytes:
    kind = b"part:%b;%b;%b" % (part.media_type, part.charset[:20].encode(), part.transfer_encoding[:20])
    return b"".join(kind.decode("ascii", "ignore").encode().split())


def _file_tokens(name: str) -> list[bytes]:
    stem, _, extension = normalize(name[-200:]).rpartition(".")
    return [b"file:" + word for word in words(stem, 4)[:20]] + [b"file:." + word for word in words(extension, 1)[:1]]
