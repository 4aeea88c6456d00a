"""Settings that are more than a string: socket addresses, and entries of the allow and block lists."""

import os
import re
import socket
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from nbfilter.mail.addresses import unquote_address

Network = IPv4Network | IPv6Network


class Address(NamedTuple):
    """A unix socket has its path in `host`, and no port."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Address":
        if text.lower().startswith("unix:") and text[5:]:
            if len(text[5:].encode()) > 107:
                raise ValueError("the path of a unix socket can have at most 107 bytes")
            return cls(text[5:], None)
        host, _, port = text.rpartition(":")
        is_bracketed = host.startswith("[") and host.endswith("]")
        if not host or (":" in host and not is_bracketed) or not port.isdecimal() or not 0 < int(port) < 65536:
            raise ValueError("write HOST:PORT, [IPV6]:PORT or unix:PATH")
        host.encode("idna")  # raises a ValueError for what could never be looked up
        return cls(host.strip("[]").lower(), int(port))

    @property
    def is_local(self) -> bool:
        try:
            return self.port is None or self.host == "localhost" or ip_address(self.host).is_loopback
        except ValueError:
            return False

    def reaches(self, listener: "Address") -> bool:
        """Whether a connection to this address would arrive at that listener."""
        if self.port is None or self.port != listener.port:
            return self.port == listener.port and os.path.realpath(self.host) == os.path.realpath(listener.host)
        bound = listener._resolved()
        wildcards = {each.version for each in bound if each.is_unspecified}
        return self == listener or any(
            each in bound
            or (each.version in wildcards and _is_own(each))
            or (each.is_unspecified and any(own.is_loopback for own in bound))
            for each in self._resolved()
        )

    def _resolved(self) -> set[IPv4Address | IPv6Address]:
        try:
            return {ip_address(found[4][0]) for found in socket.getaddrinfo(self.host, self.port)}
        except OSError:
            return set()

    def __str__(self) -> str:
        if self.port is None:
            return f"unix:{self.host}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _is_own(address: IPv4Address | IPv6Address) -> bool:
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError:
        return False
    return True


class ListEntry(NamedTuple):
    sender: str
    """An address, a domain, or with a dot before it a domain and its subdomains. Empty for any."""
    network: Network | None = None
    must_be_proved: bool = False

    def __str__(self) -> str:
        words = [self.sender, "proved" * self.must_be_proved, "from" * bool(self.sender and self.network), self.network]
        return " ".join(map(str, filter(None, words)))

    @classmethod
    def parse(cls, text: str) -> "ListEntry":
        match text.lower().split():
            case [sender, "from", network]:
                return cls(_sender(sender), ip_network(network, strict=False))
            case [sender, "proved"]:
                return cls(_sender(sender), must_be_proved=True)
            case [word] if "@" not in word and (":" in word or "/" in word or word.replace(".", "").isdecimal()):
                return cls("", ip_network(word, strict=False))
            case [sender] if "." in sender:
                return cls(_sender(sender))
        raise ValueError(_LIST_FORMS)


_LIST_FORMS = "write an address, a domain, `.domain`, a network, `SENDER proved` or `SENDER from NETWORK`"


def _sender(text: str) -> str:
    sender = re.sub(r"^\*?@|^\*(?=\.)|\.$", "", unquote_address(text))
    if not re.fullmatch(r"(?:[^\s*,;<>@]+@|\.)?[\w-]+(?:\.[\w-]+)*", sender):
        raise ValueError(_LIST_FORMS)
    return sender
