"""Mail whose structure would cost a careless parser seconds or gigabytes."""

from support.mail import encoded_part, message, multipart

_NEST = b'Content-Type: multipart/mixed; boundary="%d"\r\n\r\n--%d\r\n'
_MIXED = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n"


def _html(body):
    return b"Content-Type: text/html\r\n\r\n" + body + b"\r\n"


HOSTILE = {
    "nested 50,000 deep": lambda: b"".join(_NEST % (level, level) for level in range(50_000)) + b"\r\ntext\r\n",
    "nested around 30 MB": lambda: (
        b"".join(_NEST % (level, level) for level in range(50)) + b"\r\n-" * 10_000_000 + b"\r\n"
    ),
    "messages nested 50,000 deep": lambda: b"Content-Type: message/rfc822\r\n\r\n" * 50_000,
    "100,000 parts": lambda: _MIXED + b"--b\r\n\r\npart\r\n" * 100_000,
    "parts full of headers": lambda: _MIXED + (b"--b\r\n" + b"a:\r\n" * 20_000 + b"\r\n") * 200,
    "false delimiters": lambda: _MIXED + b"--bb\r\n" * 1_000_000,
    "1 MB encoded subject": lambda: message(subject="=?utf-8?b?5b2T6YG4?= " * 50_000),
    "1,000,000 headers": lambda: b"To: a\r\n" * 1_000_000 + b"\r\ntext\r\n",
    "200,000 semicolons": lambda: b'Content-Type: multipart/mixed; a="' + b";" * 200_000 + b"\r\n\r\ntext\r\n",
    "60 MB of text": lambda: message(b"") + b"many words on a line\r\n" * 2_800_000,
    "60 MB on one line": lambda: message(b"") + b"a" * 60_000_000 + b"\r\n",
    "60 MB of blank lines": lambda: message(b"") + b"\r\n" * 30_000_000,
    "25 MB attachment first": lambda: multipart(encoded_part(bytes(18_000_000), "image/png"), "\ntext"),
    "unclosed tags": lambda: _html(b"<" * 200_000),
    "unclosed scripts": lambda: _html(b"<script>" * 50_000),
    "unclosed inline tags": lambda: _html(b"<b " * 100_000),
    "nested hidden elements": lambda: _html(b'<div style="display:none">' * 20_000),
    "hiding classes": lambda: _html(b"".join(b".c%d{display:none}<p class=c%d>" % (n, n) for n in range(10_000))),
    "open formatting elements": lambda: _html(b"".join(b"<b id=%d>" % n for n in range(4000)) + b"<p>x" * 8000),
    "a huge link in every paragraph": lambda: _html(b"<p><a href=%b>" % (b"x" * 100_000) + b"<p>x" * 7000),
    "many selectors and a huge class": lambda: _html(
        b"<style>%b</style>" % b"".join(b".c%d{top:0}" % n for n in range(3000))
        + b"<p class='%b'>x" % (b"a " * 650_000)
    ),
    "nested shadow roots": lambda: _html(b"<template shadowrootmode=open>" * 400 + b"x " * 600_000),
    "long selector lists": lambda: _html(b"<style>%b</style>" % ((b"a," * 1500 + b"a{color:red}") * 190)),
    "many styles": lambda: _html(
        b"".join(b"<p style='color:rgb(%d,1,1);font:%dpx a'>x" % (n, n) for n in range(11_000))
    ),
    "many rules": lambda: _html(
        b"<style>%b</style>" % (b"* * p{color:#fff}" * 3000) + b"<div>" * 400 + b"<p>x " * 5000
    ),
    "sibling selectors": lambda: _html(
        b"<style>%b</style>" % (b"q~p:nth-last-child(3n){top:0}" * 99) + b"<p>x" * 11_000
    ),
    "unclosed comments in CSS": lambda: _html(b"<style>@" + b"/*@media a{'" * 50_000),
    "huge styles": lambda: _html(b"".join(b"<p style='%b'>" % (b"color:#%06x;" % n * 1000) for n in range(200))),
    "many pages": lambda: _MIXED + (b"--b\r\n" + _html(b"<style>p{color:red}</style>" + b"<p>x" * 50)) * 1000,
    "distinct words": lambda: message(b" ".join(b"w%x" % n for n in range(500_000))),
    "distinct characters": lambda: message("".join(chr(0x4E00 + n * n % 20_011) for n in range(500_000))),
    "wrapped links": lambda: message(b"https://urldefense.com/v3/__" * 100_000),
    "international hosts": lambda: _html(b"".join(b"<a href=//xn--%b%d>x</a>" % (b"a" * 50, n) for n in range(5000))),
    "a wrapper's report": lambda: multipart(
        "\n" + "Content preview:" * 2000, "Content-Type: a/b; x-spam-type=original"
    ),
    "entities": lambda: _html(b"&#" + b"1" * 10_000 + b"&amp" * 60_000),
    "unknown entities and many headers": lambda: b"a:\r\n" * 30_000 + _html(b"&a" * 130_000),
    "numeric entities": lambda: _html(b"".join(b"&#%d;" % number for number in range(40_000))),
    "links": lambda: message(b"://" * 100_000),
    "combining marks": lambda: message("a" + "\u0316\u0301" * 100_000),
    "expanding characters": lambda: message("\ufdfa" * 100_000, subject="\ufdfa" * 1000),
    "unlabelled 8-bit parts": lambda: _MIXED + (b"--b\r\n\r\n" + bytes(range(128, 256)) * 100 + b"\r\n") * 200,
    "base64 of padding": lambda: b"Content-Transfer-Encoding: base64\r\n\r\n" + b"QQ==" * 200_000 + b"\r\n",
}
