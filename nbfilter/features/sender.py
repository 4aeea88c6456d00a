"""Who sent a message, whether that is proved, and how well the rest of it fits them."""

import re
from collections.abc import Collection, Sequence

import msgspec

from nbfilter.extraction.content import Content
from nbfilter.mail.addresses import address_in, header_text
from nbfilter.mail.alignment import authenticate, has_dmarc_failure
from nbfilter.mail.authentication import Result
from nbfilter.mail.domains import domain_of, is_shared, owner_of, registered_domain
from nbfilter.mail.mime import Part
from nbfilter.mail.normalization import normalize
from nbfilter.tokens import AUTHOR, NAME, Proof

_BRACKETED, _NOT_IN_NAME = re.compile(r"<[^<>]*>"), re.compile(r"[\W_]+")
# A name made of these belongs to nobody.
_GENERIC_NAME = re.compile(
    "support|customer|service|team|info(?:rmation)?|admin(?:istrator)?|no?t?reply|billing|sales|help|desk|security|accounts?"
    "|notifications?|news(?:letter)?|mail(?:er)?|delivery|system|daemon|office|contact|orders?|alerts?|web|post|master|care"
    "|サポート|カスタマー|センター|サービス|お知らせ|事務局|管理者|運営|窓口|お客様"
)
_ENVELOPE_HEADERS = (b"x-envelope-from", b"return-path")
_MOST_SIGNERS, _MOST_HOSTS = 3, 10
_SHORT_TEXT_CHARACTERS = 128


class Origin(msgspec.Struct, frozen=True):
    """What the allow and block lists go by."""

    author: str = ""
    envelope_sender: str | None = None
    """Empty for the null sender, and None if it is not known."""
    proof: Proof = "unchecked"
    fails_dmarc: bool = False
    spf: str = ""
    """The outcome for the envelope sender, if any."""
    name: str = ""
    """The author's, as a reader sees it."""


def read_sender(
    message: Part,
    as_received: Part,
    author: str,
    envelope_sender: str | None,
    content: Content,
    verifiers: Collection[str],
) -> tuple[Origin, set[bytes]]:
    """With its tokens. Results count only on the outside of a wrapper, since a sender can write all that is inside."""
    if envelope_sender is None:
        envelope_sender = _recorded_envelope_sender(as_received) or _recorded_envelope_sender(message)
    if envelope_sender is not None:
        envelope_sender = envelope_sender.strip("<>")
    proof, results = authenticate(as_received, author, envelope_sender or "", verifiers)
    outcomes, domain = {result.method: result.outcome for result in reversed(results)}, domain_of(author)
    spf = _spf_outcome(results, envelope_sender)
    origin = Origin(author, envelope_sender, proof, has_dmarc_failure(results), spf, display_name(message, author))
    if not author and proof == "unchecked":
        return origin, set()

    tokens = [f"{AUTHOR.decode()}{proof}:{owner_of(author)}", f"author-tld:{domain.rpartition('.')[2]}"]
    if proof != "unchecked":
        signers = [registered_domain(each.domain) for each in results if each[:2] == ("dkim", "pass")][:_MOST_SIGNERS]
        tokens += [f"auth:{proof}", *(f"signer:{signer}" for signer in signers)]
        outcomes |= {"dkim": "pass"} if signers else {}
        tokens += [f"auth:{method}={outcome}" for method, outcome in outcomes.items()]
    tokens += _fit(message, origin, domain, content)
    return origin, {"".join(token.split()).encode(errors="replace") for token in tokens}


def display_name(message: Part, author: str) -> str:
    return _BRACKETED.sub("", normalize(header_text(message, b"from")[:200]).replace(author, "")).strip(' \t\n"()')


def _recorded_envelope_sender(message: Part) -> str | None:
    """Delivery writes Return-Path, and Exim gives a scanner X-Envelope-From. Either stands above the sender's own."""
    if names := [name for name in _ENVELOPE_HEADERS if name in message.headers]:
        value = message.header(min(names, key=message.lower_names.index)).decode(errors="replace")
        return value[:320] if '"' in value else address_in(value) or "<>"
    return None


def _spf_outcome(results: Sequence[Result], envelope_sender: str | None) -> str:
    """A result for the HELO name, or for another address, says nothing of this one."""
    domain = (envelope_sender or "").rpartition("@")[2].lower()
    return next((each.outcome for each in results if each.method == "spf" and domain and each.domain == domain), "")


def _fit(message: Part, origin: Origin, domain: str, content: Content) -> list[str]:
    def fit(other: str) -> str:
        return "none" if not other else "same" if other == domain else "shared" if is_shared(other) else "other"

    name = _NOT_IN_NAME.sub("", origin.name).casefold()[:40]
    reply_to = address_in(message.header(b"reply-to").decode(errors="replace"))
    brand = domain.partition(".")[0].replace("-", "")
    hosts = {registered_domain(host) for host in content.link_hosts[:_MOST_HOSTS]}
    links = "none" if not hosts else "other" if domain not in hosts else "some" if len(hosts) > 1 else "same"
    ends = content.visible_text[:2000] + content.visible_text[-1000:]
    tokens = [
        f"fit:author={'shared' if is_shared(domain) else 'own'}",
        f"fit:reply-to={'author' if reply_to == origin.author else fit(domain_of(reply_to))}",
        f"fit:links={links}",
        f"fit:name={'none' if not name else 'same' if brand in name or name in brand else 'other'}",
        f"fit:text={'same' if brand in ends.lower() else 'other'}",
    ]
    if len(content.visible_text) < _SHORT_TEXT_CHARACTERS:  # a token for long text would reward padding
        tokens.append(f"length:{len(content.visible_text).bit_length() // 2}")
    if len(_GENERIC_NAME.sub("", name)) > 1:
        tokens.append(f"{NAME.decode()}{name}")
    if origin.envelope_sender is not None:
        envelope_domain = domain_of(origin.envelope_sender.lower())
        tokens += [f"fit:envelope={fit(envelope_domain)}", f"envelope:{envelope_domain}"]
    if b"list-unsubscribe-post" in message.headers:
        tokens.append("fit:one-click")
    return tokens
