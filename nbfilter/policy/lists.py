"""The allow and block lists."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Literal, NamedTuple

from nbfilter.config.values import ListEntry
from nbfilter.features.sender import Origin
from nbfilter.mail.addresses import find_forwarded_sender, unquote_address
from nbfilter.mail.domains import get_spellings

_NO_MATCH = (-1, 0, "")
_MOST_LABELS = 10


class Listing(NamedTuple):
    kind: Literal["allow_list", "block_list"]
    entry: str
    owner: str


class Lists:
    """Those of the site, of one domain or of one user."""

    def __init__(self, allow: Iterable[str], block: Iterable[str], owner: str = "") -> None:
        self._owner = owner
        self._allow, self._block = _by_sender(allow), _by_sender(block)
        every = [entry for entries in (*self._allow.values(), *self._block.values()) for entry in entries]
        self.is_empty, self.has_networks = not every, any(entry.network for entry in every)

    def listing(self, origin: Origin, client: str) -> Listing | None:
        """The closest entry wins, and on a tie `allow`."""
        try:
            address = ip_address(client) if self.has_networks else None
        except ValueError:
            address = None
        allowed = max(_matches(self._allow, origin, address, is_allowing=True), default=_NO_MATCH)
        blocked = max(_matches(self._block, origin, address, is_allowing=False), default=_NO_MATCH)
        if blocked[:2] > allowed[:2]:
            return Listing("block_list", blocked[2], self._owner)
        return Listing("allow_list", allowed[2], self._owner) if allowed > _NO_MATCH else None


def _by_sender(texts: Iterable[str]) -> dict[str, list[ListEntry]]:
    entries = defaultdict(list)
    for entry in map(ListEntry.parse, texts):
        for spelling in get_spellings(entry.sender) if "@" not in entry.sender else [entry.sender]:
            entries["." * entry.sender.startswith(".") + spelling].append(entry)
    return dict(entries)


def _matches(
    entries: dict[str, list[ListEntry]], origin: Origin, client: IPv4Address | IPv6Address | None, is_allowing: bool
) -> Iterator[tuple[int, int, str]]:
    """For each entry that matches: whether it asks for what cannot be forged, how closely it fits, and its text."""
    is_disproved = is_allowing and origin.fails_dmarc
    envelope_sender = unquote_address(origin.envelope_sender or "")
    senders = [(origin.author, origin.proof == "proved")]
    if not (forwarded_sender := find_forwarded_sender(envelope_sender)):
        senders.append((envelope_sender, origin.spf == "pass" and not is_disproved))
    elif not is_allowing:  # a forwarder does not vouch for what it forwards
        senders += [(envelope_sender, origin.spf == "pass"), (forwarded_sender, False)]
    for address, is_proved in senders:
        for closeness, name in enumerate(_names(address)):
            for entry in entries.get(name, ()):
                if entry.network:
                    if client is not None and client in entry.network:
                        yield 1, closeness, str(entry)
                elif is_proved if entry.must_be_proved else not is_disproved:
                    yield int(entry.must_be_proved), closeness, str(entry)


def _names(address: str) -> list[str]:
    """From the widest: anyone, `.org`, `.example.org`, `example.org`, and the address."""
    domain = address.rpartition("@")[2].removesuffix(".")
    labels = domain.split(".")[-_MOST_LABELS:]
    suffixes = ["." + ".".join(labels[-count:]) for count in range(1, len(labels) + 1)]
    unused = ["\0"] * (_MOST_LABELS - len(labels))  # so that an address is always closer than a domain
    return ["", *suffixes, *unused, domain, address] if domain else [""]
