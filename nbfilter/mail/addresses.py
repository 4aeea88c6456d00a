"""The addresses and message ids in headers."""

import re

from nbfilter.mail.charsets import decode_header
from nbfilter.mail.mime import Part

_ADDRESS = re.compile(r"""(?<![^\s<>"(),;:\[\]])(?:[^\s<>"(),;:@\[\]]++|"(?:[^"\\<>@]|\\.){1,64}")@[\w.-]++""")
_QUOTING = re.compile(r'\\(.)|"')
# SRS0 and SRS1 as postsrsd and Exim write them, Microsoft 365's SRS, and Gmail's forwarding.
_FORWARDED_SENDER = re.compile(r"(?:srs[01][=+-]|[^@]*?\+srs=|[^@]*?\+caf_=)(?:[^@]*=)?([^=@]*)=([^=@]*)@[^@]*")
_COMMENT = re.compile(r"\([^()<>]*+\)")
_MESSAGE_ID = re.compile(rb"<([!-;=?-~]{1,250})>")


def header_text(message: Part, name: bytes) -> str:
    value = message.header(name)
    return decode_header(value, message.charset_for(value))


def author_of(message: Part, pattern: re.Pattern[str] = _ADDRESS) -> str:
    """An encoded word could pass for the address, so it counts only where there is no other."""
    raw_value = message.header(b"from").decode(errors="replace")
    return address_in(raw_value, pattern) or address_in(header_text(message, b"from"), pattern)


def address_in(text: str, pattern: re.Pattern[str] = _ADDRESS) -> str:
    """The last address, since a display name or a comment can imitate one."""
    found: list[str] = pattern.findall(_COMMENT.sub(" ", text))
    return unquote_address(found[-1])[:254] if found else ""


def unquote_address(address: str) -> str:
    """Return `address` without what no mail server tells apart: letter case and quoting."""
    return (_QUOTING.sub(r"\1", address) if '"' in address else address).lower()


def find_forwarded_sender(envelope_sender: str) -> str:
    """Return the address that a forwarder rewrote into `envelope_sender`, or an empty string if none did."""
    match = _FORWARDED_SENDER.fullmatch(unquote_address(envelope_sender[:320]))
    return f"{match[2]}@{match[1]}" if match else ""


def message_ids(value: bytes) -> list[str]:
    return [found.decode("ascii") for found in _MESSAGE_ID.findall(value)]
