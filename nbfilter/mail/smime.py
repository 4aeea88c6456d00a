"""The message inside an opaque S/MIME signature, which is not encrypted (RFC 8551, 3.5.2)."""

_SIGNED_DATA, _DATA = bytes.fromhex("06092a864886f70d010702"), bytes.fromhex("06092a864886f70d010701")
_OCTET_STRING, _CONSTRUCTED = 0x04, (0xA0, 0x24)
_MOST_PIECES = 5000


def signed_content(data: bytes) -> bytes:
    """Empty if there is none. An ASN.1 library would refuse what the budget has cut short, so this reads BER itself."""
    if _SIGNED_DATA not in data[:32] or (at := data.find(_DATA, 0, 512)) < 0:
        return b""
    at, pieces = at + len(_DATA), []
    for _ in range(_MOST_PIECES):
        if at + 2 > len(data) or data[at] not in (_OCTET_STRING, *_CONSTRUCTED):
            break
        tag, length, at = data[at], data[at + 1], at + 2
        if length > 0x80:  # it gives the size of the length
            length, at = int.from_bytes(data[at : at + length - 0x80]), at + length - 0x80
        if tag == _OCTET_STRING:
            pieces.append(data[at : at + length])
            at += length
    return b"".join(pieces)
