"""Finds the hosts that a message's links lead to, through gateways and redirects."""

import binascii
import re
from collections.abc import Iterable
from itertools import islice

from nbfilter.mail.charsets import decode_base64

_MAX_URLS, _MAX_URL_LENGTH, _MAX_NESTING, _MAX_HOSTS_PER_URL = 400, 4000, 4, 8

# A browser ignores everything up to the last @, and takes any number of slashes, in either direction.
_AUTHORITY = re.compile(r"\s*+(?:https?:[/\\]*+|[/\\]{2,}+|(?=www\.))([^/\\?#]++)", re.IGNORECASE)
_HOST = re.compile(r"[^:\s\"'<>&,;()*!|\[\]{}]{1,253}+")
_URL_IN_TEXT = re.compile(r"://[^\s<>\"]++|ww(?<![\w./@-]ww)w\.[^\s<>\"]++")
# Unspaced scripts put the next word, or punctuation, right after a link.
_HOST_IN_TEXT = re.compile(
    r"[a-zA-Z0-9_.-]{1,200}\.[a-zA-Z]{2,}+(?=[\u3000-\ud7ff])(?![\w\u3002]*+\.\w)|[\w.%\u3002\uff0e\uff61-]{1,253}+"
)
_IGNORED_IN_URL = re.compile("[\t\r\n]")
# The target of a redirect: a URL at any depth of percent-encoding, in Proofpoint's or in base64, or a named host.
_NESTED_URL = re.compile(
    r"http(?i:s?(?::/|%(?:25){0,3}3A(?:%(?:25){0,3}2F|/)|-3A__))[^\s&]++"
    r"|aHR0c(?P<base64>[HD])[\w+/%-]++"
    r"|=(?:(?<=[?&]domain=)|(?<=[?&]url=)|(?<=[?&]q=))(?P<bare>[\w-]++\.[\w.-]++)|/amp/s/(?P<amp>[\w.-]++)"
)
# Gateways that rewrite each link to pass through themselves. Any other host that wraps a link is evidence itself.
_GATEWAYS = r"""safelinks\.protection\.outlook\.com|urldefense\.(?:proofpoint\.)?com|linkprotect\.cudasvc\.com
    |secure-web\.cisco\.com|mimecast(?:protect)?\.com|protection\.sophos\.com|clicktime\.symantec\.com|trendmicro\.com"""
_GATEWAY_URL = re.compile(
    rf"""https?://(?:[\w-]{{1,40}}+\.){{0,3}}(?:{_GATEWAYS})(?::\d{{1,5}})?[/?][^\s<>"]{{1,{_MAX_URL_LENGTH}}}""",
    re.VERBOSE,
)
_SOPHOS_HOST = re.compile(r"[?&]d=([\w.-]++)")


def unwrap_gateway_links(text: str) -> str:
    """Return `text` with each link that a gateway rewrote as its sender wrote it."""
    for _ in range(_MAX_NESTING):  # mail can pass several gateways
        if "://" not in text or (unwrapped := _GATEWAY_URL.sub(_unwrap_gateway_link, text, _MAX_URLS)) == text:
            break
        text = unwrapped
    return text


def _unwrap_gateway_link(link: re.Match[str]) -> str:
    """Return every URL nested in `link`, since a sender can put a decoy before the one that the gateway follows."""
    if nested_urls := list(islice(_NESTED_URL.finditer(link[0], len("https://")), _MAX_HOSTS_PER_URL)):
        return " ".join(map(_decode_nested_url, nested_urls))
    return f"https://{host[1]}" if (host := _SOPHOS_HOST.search(link[0])) else link[0]


def _decode_nested_url(nested: re.Match[str]) -> str:
    if host := nested["bare"] or nested["amp"]:
        return f"https://{host}"
    if nested["base64"]:
        encoded = _decode_percent_escapes(nested[0]).replace("-", "+").replace("_", "/")
        return decode_base64(encoded.encode(errors="ignore")).decode(errors="ignore")
    url = nested[0].partition("__;")[0]
    if "-3A__" in url[:12]:
        url = url.replace("-", "%").replace("_", "/")
    for _ in range(_MAX_NESTING):
        url = _decode_percent_escapes(url) if "%" in url[:8] else url
    return re.sub(":/+", "://", url, count=1)


def _decode_percent_escapes(url: str) -> str:
    """As `urllib.parse.unquote` does, which is too slow for a message that is full of escapes."""
    return binascii.a2b_qp(url.replace("=", "=3D").replace("%", "=").encode(errors="replace")).decode(errors="replace")


def find_hosts_in_text(text: str) -> list[str]:
    urls = ("http" + url if url[0] == ":" else url for url in _URL_IN_TEXT.findall(text))
    return _find_hosts(urls, _HOST_IN_TEXT)


def find_hosts_in_attributes(urls: Iterable[str]) -> list[str]:
    return _find_hosts((unwrap_gateway_links(_IGNORED_IN_URL.sub("", url)) for url in _limit_urls(urls)), _HOST)


def _limit_urls(urls: Iterable[str]) -> list[str]:
    """Return the first and the last distinct `urls`, so that decoys on one side cannot displace the others."""
    distinct = list(dict.fromkeys(urls))
    del distinct[_MAX_URLS // 2 : -_MAX_URLS // 2]
    return distinct


def _find_hosts(urls: Iterable[str], host_pattern: re.Pattern[str]) -> list[str]:
    """Return the host of each of `urls`, followed by those of the URLs nested in it."""
    hosts: list[str] = []
    for outer_url in _limit_urls(urls):
        pending = [outer_url]
        for url in islice(pending, _MAX_HOSTS_PER_URL):
            path_start = 0
            if authority := _AUTHORITY.match(url):
                path_start = authority.end()
                if host := host_pattern.match(authority[1].rpartition("@")[2]):
                    hosts.append(host[0])
            nested_urls = _NESTED_URL.finditer(url, path_start, path_start + _MAX_URL_LENGTH)
            pending += map(_decode_nested_url, islice(nested_urls, _MAX_HOSTS_PER_URL - len(pending)))
    return hosts
