"""The digest that a message is known by, so that it is learned once. It survives delivery and subject tags.

Stores keep these digests, so this must not change with the tokens. `tests/tokens` pins some.
"""

import codecs
import hashlib
import re
import unicodedata

from nbfilter.mail.addresses import author_of
from nbfilter.mail.charsets import ESCAPE, decode_header, decode_text, is_known_charset
from nbfilter.mail.mime import Part
from nbfilter.mail.normalization import normalize

# Formats 1 and 2 hashed only this much of the body, out of its first three times as many bytes.
_LEGACY_BODY_BYTES = 4 * 1024 * 1024
_CHUNK_BYTES = 256 * 1024

# mbox files quote "From " with ">", and delivery refolds long lines.
_NOT_IDENTITY = b" \t\r\n\0>"
# Stored digests take an author with a quoted local part for none.
_UNQUOTED_ADDRESS = re.compile(r"(?<![^\s<>\"(),;:\[\]])[^\s<>\"(),;:@\[\]]++@[\w.-]++")
_FORMER_TAGS = r"\[spam\??\]|\*+ ?spam ?\*+|\{spam\??\}"
_FORMER_CODECS = {"iso-2022-jp": "iso2022_jp_ext", "euc-jp": "euc_jp", "unicode-1-1-utf-7": "ascii", "utf-7": "ascii"}


class Identifier:
    def __init__(self, tags: re.Pattern[str], own_tag: str) -> None:
        self._tags = tags
        former_tags = "|".join(filter(None, [own_tag, _FORMER_TAGS]))
        self._former_tags = re.compile(rf"^(?:(?:{former_tags}) ?)+", re.IGNORECASE)

    def identities(self, message: Part, as_received: Part) -> list[str]:
        """Return the message's digest, and then any other digests that earlier releases gave it."""
        author = author_of(message, _UNQUOTED_ADDRESS)
        raw, former_raw = message.header(b"subject"), as_received.header(b"subject")
        is_plain = raw.isascii() and raw.find(b"=?") < 0 and ESCAPE not in raw and message is as_received
        if is_plain and not self._tags.match(subject := " ".join(raw.decode().split())):
            return _compute_digests(message, author, subject.replace(" ", ""))
        subject = unicodedata.normalize("NFKC", decode_header(raw, message.charset_for(raw), _decode_as_labelled))
        subject = self._tags.sub("", " ".join(subject.split())).replace(" ", "")
        former = normalize(decode_header(former_raw, as_received.charset, _decode_as_formerly))
        former = self._former_tags.sub("", " ".join(former.split())).replace(" ", "")
        is_same = former == subject and message is as_received
        return _compute_digests(message, author, subject) + (
            [] if is_same else _compute_digests(as_received, author, former)[-1:]
        )


def _decode_as_labelled(data: bytes, label: str) -> str:
    """With no guess at the charset, since guesses improve."""
    return decode_text(data, label if is_known_charset(label) else "windows-1252")


def _decode_as_formerly(data: bytes, label: str) -> str:
    return (
        codecs.decode(data, _FORMER_CODECS[label], "replace") if label in _FORMER_CODECS else decode_text(data, label)
    )


def _compute_digests(message: Part, author: str, subject: str) -> list[str]:
    """Return the digest of the whole body, and for a long body also that of the part which earlier releases hashed."""
    digest, legacy_digest = hashlib.sha256(f"{author}\n{subject}\n".encode(errors="replace")), None
    hashed_bytes = 0
    for start in range(message.body_start, message.end, _CHUNK_BYTES):
        chunk = message.data[start : start + _CHUNK_BYTES].translate(None, _NOT_IDENTITY)
        remaining = 0 if start - message.body_start >= 3 * _LEGACY_BODY_BYTES else _LEGACY_BODY_BYTES - hashed_bytes
        if legacy_digest is None and len(chunk) > remaining:
            legacy_digest = digest.copy()
            legacy_digest.update(chunk[:remaining])
        digest.update(chunk)
        hashed_bytes += len(chunk)
    return [hashed.hexdigest()[:24] for hashed in (digest, legacy_digest) if hashed]
