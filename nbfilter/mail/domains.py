"""Host names, and who stands behind an address: the owner of its registered domain, or of a mailbox at a provider."""

import functools
import re
from typing import Any

# Anyone can have an address at these, in each country where they have a domain.
_PROVIDERS = "aol gmail gmx googlemail hotmail icloud outlook protonmail yahoo yandex ymail"
_SHARED_DOMAINS = """126.com 163.com au.com biglobe.ne.jp comcast.net daum.net docomo.ne.jp ezweb.ne.jp fastmail.com
    foxmail.com free.fr goo.jp laposte.net libero.it live.com live.jp mac.com mail.com mail.ru me.com msn.com naver.com
    nifty.com ocn.ne.jp orange.fr plala.or.jp pm.me posteo.de proton.me qq.com sina.com so-net.ne.jp softbank.jp
    softbank.ne.jp t-online.de tutanota.com web.de ymobile.ne.jp zoho.com zohomail.com"""
_SHARED = frozenset(_SHARED_DOMAINS.split()), frozenset(_PROVIDERS.split())
# Each customer of Microsoft 365 has a subdomain of these, which the public suffix list does not know.
_TENANT_DOMAIN = re.compile(r"([^.]+)(?:\.mail)?(\.(?:onmicrosoft\.(?:com|us|de)|partner\.onmschina\.cn))\Z")
_CANONICAL_HOST = re.compile(r"(?![a-z0-9_.-]*xn--)[a-z0-9_.-]*\.[a-z]+")


@functools.cache
def _public_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList  # slow to load

    return PublicSuffixList()


def get_spellings(host: str) -> list[str]:
    """Return `host` as a browser looks it up, and then, if it is an international name, as it displays it."""
    host = host.lower().strip(".")
    return [host] if _CANONICAL_HOST.fullmatch(host) else _convert_host(host[:253])


@functools.lru_cache(1024)
def _convert_host(host: str) -> list[str]:
    from turbohtml.extract import normalize_url  # slow to load

    try:
        ascii_host = normalize_url(f"http://{host}/").split("/")[2].strip(".")
        labels = [
            label[4:].encode().decode("punycode") if label.startswith("xn--") else label
            for label in ascii_host.split(".")
        ]
    except ValueError:
        return [host]
    return list(dict.fromkeys([ascii_host, ".".join(labels)]))


@functools.lru_cache(4096)
def registered_domain(host: str) -> str:
    """`shop.co.jp` for `mail.shop.co.jp`, in its ASCII spelling."""
    host = get_spellings(host)[0]
    if ".onm" in host and (tenant := _TENANT_DOMAIN.search(host)):
        return tenant[1] + tenant[2]
    return _public_suffixes().privatesuffix(host) or host


def domain_of(address: str) -> str:
    return registered_domain(address.rpartition("@")[2][:253]) if "@" in address else ""


def is_shared(domain: str) -> bool:
    return domain in _SHARED[0] or domain.partition(".")[0] in _SHARED[1]


def is_tenant(domain: str) -> bool:
    """Return whether DMARC's relaxed alignment takes other customers' domains for `domain`."""
    return bool(_TENANT_DOMAIN.search(domain))


def owner_of(address: str) -> str:
    return address if is_shared(domain := domain_of(address)) else domain
