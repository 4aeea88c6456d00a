"""Parses what the site's own verifiers found: SPF, DKIM, DMARC and ARC, from Authentication-Results (RFC 8601).

Anyone can write that header, in a verifier's name too. The mail server must remove those that arrive, and what this
module checks besides is for a server that does not. Verifiers put their headers on top, the DMARC verifier's above
the DKIM verifier's, so a pass counts only down to the latter's header.
"""

import binascii
import re
from collections.abc import Collection
from typing import NamedTuple

from nbfilter.mail.addresses import unquote_address
from nbfilter.mail.mime import MAX_VALUE_BYTES, Part

MICROSOFT_365 = "microsoft365"
"""Stands in `authserv_ids` for Exchange Online, whose header names no verifier."""

_METHODS = ("dkim", "dmarc", "spf", "arc")
_OUTCOMES = ("pass", "fail", "softfail", "neutral", "none", "policy", "temperror", "permerror")
_AUTHOR_HEADERS = (b"from", b"subject")
_MAX_HEADERS, _MAX_RESULTS = 10, 20
# OpenDKIM skips a message with 64 KB of headers. The margin is for those that it sees and a filter does not.
_MAX_VERIFIED_HEADER_BYTES = 60_000
_MAX_VERIFIED_SIGNATURES = 20  # Exim skips a message with more

_PIECES = re.compile(r'\\.|[()"]|[^()"\\]+', re.DOTALL)
_RESULT = re.compile(r"\s*([a-z]+)(?:\s*/\s*\d+)?\s*=\s*([a-z]+)")
_IDENTITIES = {
    "dkim": (r"header\.d", r"header\.i"),
    "dmarc": (r"header\.from",),
    "spf": (r"smtp\.mailfrom",),
    "arc": (),
}
_DOMAINS = {
    method: [re.compile(rf"\s{name}\s*=\s*(?:\S*@)?([\w.-]+)") for name in names]
    for method, names in _IDENTITIES.items()
}
_SIGNATURE_TAG = re.compile(rb"\s*+([a-zA-Z]\w*+)\s*+=([\t\n -:<-~]*+)")
_REQUIRED_TAGS = {b"v", b"a", b"b", b"bh", b"d", b"h", b"s"}
_DNS_NAME, _BASE64 = re.compile(rb"(?=.{1,120}\Z)[\w-]{1,63}(?:\.[\w-]{1,63})*"), re.compile(rb"[\w+/=]+")
_TAG_VALUES = {b"d": _DNS_NAME, b"s": _DNS_NAME, b"a": _DNS_NAME, b"b": _BASE64, b"bh": _BASE64}
# What would end a value, or begin a comment, where a verifier copies it into its header unquoted.
_DELIMITER = re.compile(rb'[\x00-\x20;()"\\]')
_INJECTED_RESULT = re.compile(r";[^=]*+=")


class Result(NamedTuple):
    method: str
    outcome: str
    domain: str
    """That the outcome is about; empty if the verifier names none."""


def find_trusted_results(message: Part, verifiers: Collection[str]) -> list[Result] | None:
    """Return the results in the top headers of `verifiers`, or None if `message` has no such header."""
    if not verifiers or b"authentication-results" not in message.headers:
        return None
    headers: list[list[Result]] = []
    for name, (_, value) in zip(message.lower_names[:200], message.fields, strict=False):
        if name in _AUTHOR_HEADERS or len(headers) == _MAX_HEADERS:
            break
        if name == b"authentication-results" and (results := _parse_header(value, verifiers)) is not None:
            headers.append(results)
    if not headers:
        return None
    methods = [{result.method for result in results} for results in headers]
    dkim_index = next((index for index, header_methods in enumerate(methods) if "dkim" in header_methods), -1)
    trusted: list[Result] = []
    seen_methods: set[str] = set()
    for index, results in enumerate(headers):
        if methods[index] & seen_methods:  # a verifier reports each method once
            break
        trusted += [result for result in results if index <= dkim_index or result.outcome != "pass"]
        seen_methods |= methods[index]
    return trusted


def can_mislead_verifiers(message: Part, envelope_sender: str) -> bool:
    """Return whether `message` has what makes a verifier skip it, or write the sender's text as a result."""
    signatures = message.get_all(b"dkim-signature")
    if message.body_start > _MAX_VERIFIED_HEADER_BYTES or len(signatures) >= _MAX_VERIFIED_SIGNATURES:
        return True
    if _DELIMITER.search(unquote_address(envelope_sender).encode(errors="replace")):
        return True
    if _INJECTED_RESULT.search(message.header(b"from").rpartition(b"@")[2].decode("latin-1")):
        return True
    return not all(map(_parse_signing_domain, signatures))


def find_signing_domains(message: Part) -> list[str]:
    """Return the domains that claim to have signed `message`."""
    return list(filter(None, map(_parse_signing_domain, message.get_all(b"dkim-signature"))))


def _parse_signing_domain(signature: bytes) -> str:
    """Return the `d=` tag of a DKIM-Signature (RFC 6376, 3.5), or an empty string if `signature` is malformed."""
    matches = [_SIGNATURE_TAG.fullmatch(tag) for tag in signature.rstrip().removesuffix(b";").split(b";", 50)]
    tags = {match[1]: match[2].strip() for match in matches if match}
    if len(tags) < len(matches) or not tags.keys() >= _REQUIRED_TAGS:
        return ""
    values = {name: b"".join(value.split()) if name in (b"b", b"bh") else value for name, value in tags.items()}
    if not all(pattern.fullmatch(values[name]) for name, pattern in _TAG_VALUES.items() if name in values):
        return ""
    return (
        "" if _DELIMITER.search(binascii.a2b_qp(b"".join(tags.get(b"i", b"").split()))) else tags[b"d"].decode().lower()
    )


def _parse_header(value: bytes, verifiers: Collection[str]) -> list[Result] | None:
    statements = _remove_comments(value[: 2 * MAX_VALUE_BYTES].decode("latin-1").lower()).split(";")
    # OpenDKIM can add "/" and the queue id to its name.
    verifier = MICROSOFT_365 if _RESULT.match(statements[0]) else (statements[0].split() or [""])[0].partition("/")[0]
    if verifier not in verifiers:
        return None
    results = []
    for statement in statements[: _MAX_RESULTS + 1]:
        if (match := _RESULT.match(statement)) and (method := match[1]) in _METHODS:
            domains = (named[1].strip(".") for pattern in _DOMAINS[method] if (named := pattern.search(statement)))
            results.append(Result(method, match[2] if match[2] in _OUTCOMES else "other", next(domains, "")))
    return results


def _remove_comments(value: str) -> str:
    """Also disarm quoted strings. Senders choose what stands in both, so that must not pass for a result."""
    if "(" not in value and '"' not in value:
        return value
    kept, depth, is_quoted = [], 0, False
    for piece in _PIECES.findall(value):
        if piece == '"' and not depth:
            is_quoted = not is_quoted
        elif is_quoted:
            kept.append(re.sub(r"[\s;=]", "_", piece))
        elif piece in ("(", ")"):
            depth = max(depth + (1 if piece == "(" else -1), 0)
            kept.append(" ")
        elif not depth:
            kept.append(piece)
    return "".join(kept)
