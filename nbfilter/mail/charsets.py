"""From the bytes of a header or a text part to text."""

import binascii
import codecs
import functools
import importlib
import re
from collections.abc import Callable

ESCAPE = 0x1B
"""Marks ISO-2022 text, which is otherwise ASCII. `in` finds a number many times faster than bytes."""

# Labels that mail uses and the web does not: Windows code pages, and the charsets that browsers have dropped.
_WEB_LABELS = {
    **dict.fromkeys(
        ("iso-2022-jp-1", "iso-2022-jp-2", "iso-2022-jp-ms", "cp50220", "cp50221", "cp50222"), "iso-2022-jp"
    ),
    **dict.fromkeys(("cp51932", "cp20932", "eucjp", "eucjp-ms", "eucjp-win"), "euc-jp"),
    **dict.fromkeys(("cp932", "sjis-win"), "shift_jis"),
    **dict.fromkeys(("cp949", "ks_c_5601-1987"), "euc-kr"),
    "cp936": "gbk",
    "cp54936": "gbk",
    "cp950": "big5",
    "cp65001": "utf-8",
    "cp28591": "latin1",
    "cp20866": "koi8-r",
}
_PYTHON_CODECS = {
    **dict.fromkeys(("utf-7", "unicode-1-1-utf-7", "cp65000"), "utf_7"),
    "utf-8": "utf_8",
    "utf-16": "utf_16",
    "iso-2022-kr": "iso2022_kr",
    "hz-gb-2312": "hz",
}
_SEVEN_BIT_LABELS = ("utf-7", "unicode-1-1-utf-7", "hz", "cp65000")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Where pieces of ISO-2022-JP were joined, a switch follows a switch. The web's decoder takes that for an error.
_IDLE_SWITCH = re.compile(rb"\x1b[($][BJI@](?=\x1b)")
_DETECTED_BYTES = 256 * 1024
_ENCODED_WORD = re.compile(rb"=\?([\w.:-]{1,40})(?:\*[\w-]{1,20})?\?([bBqQ])\?([^?]*+)\?=")
_NOT_BASE64 = bytes(set(range(256)) - set(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"))


def decode_text(data: bytes, label: str = "") -> str:
    """By the label as browsers read it. Without a usable one, by Firefox's detector."""
    is_ascii, has_escapes = data.isascii(), ESCAPE in data
    if is_ascii and not has_escapes and 0 not in data[:200] and not label.startswith(_SEVEN_BIT_LABELS):
        return data.decode("ascii")
    codec = None if data.startswith(_BYTE_ORDER_MARKS) else _codec(label)
    if has_escapes and codec in (None, "whatwg-iso-2022-jp"):
        data = _IDLE_SWITCH.sub(b"", data.replace(b"\x0e", b"\x1b(I").replace(b"\x0f", b"\x1b(B"))
    if codec is None or (codec == "whatwg-iso-2022-jp" and not has_escapes):
        from turbohtml.detect import detect

        codec = "whatwg-iso-2022-jp" if is_ascii and b"\x1b$" in data else detect(data[:_DETECTED_BYTES]).codec
    if codec == "utf_7" and len(data) > _DETECTED_BYTES:  # its decoder is slow on errors, and no browser has it
        codec = "utf_8"
    text = codecs.decode(data, codec or "cp1252", "replace")
    return text.encode(errors="replace").decode() if codec == "utf_7" else text  # which lets lone surrogates through


def is_known_charset(label: str) -> bool:
    return _codec(label) is not None


@functools.lru_cache(256)
def _codec(label: str) -> str | None:
    """A label from mail never reaches `bytes.decode`: some of Python's codecs raise whatever `errors` says."""
    if label in _PYTHON_CODECS or label in ("", "us-ascii", "ascii"):
        return _PYTHON_CODECS.get(label)
    from turbohtml import parse  # slow to load, and most mail is ASCII or UTF-8

    label = _WEB_LABELS.get(label, label)
    try:
        name = parse(b"", encoding=label).encoding if label.isascii() and label.isprintable() else None
    except (LookupError, ValueError):
        return None
    importlib.import_module("turbohtml.detect")  # which registers the codecs
    return f"whatwg-{name.lower()}" if name and name not in ("replacement", "x-user-defined") else None


def decode_base64(data: bytes) -> bytes:
    """Lenient: junk is skipped, padding may be missing, and it may also stand in the middle."""
    decoded = []
    for run in filter(None, data.split(b"=", min(len(data) // 50 + 8, 2000))):
        try:
            decoded.append(binascii.a2b_base64(run.replace(b"=", b"") + b"=="))
        except binascii.Error:  # one character is left over
            decoded.append(binascii.a2b_base64(run.translate(None, _NOT_BASE64)[:-1]))
    return b"".join(decoded)


def decode_header(value: bytes, label: str = "", decode: Callable[[bytes, str], str] = decode_text) -> str:
    """Undo RFC 2047 encoded words. `label` is the charset to assume for raw 8-bit text."""
    if value.find(b"=?") < 0:
        return decode(value, label)
    # Neighbouring words are joined before decoding, because senders split characters across them.
    runs: list[tuple[str, bytes]] = []
    position = 0
    for word in _ENCODED_WORD.finditer(value):
        between = value[position : word.start()]
        if between and not (position and between.isspace()):
            runs.append((label, between))
        charset = word[1].decode("ascii").lower()
        data = decode_base64(word[3]) if word[2] in b"bB" else binascii.a2b_qp(word[3], header=True)
        if runs and runs[-1][0] == charset:
            data = runs.pop()[1] + data
        runs.append((charset, data))
        position = word.end()
    runs.append((label, value[position:]))
    return "".join([decode(data, charset) for charset, data in runs if data])
