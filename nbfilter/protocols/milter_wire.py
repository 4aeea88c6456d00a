"""Packets of the milter protocol, version 6: a 4-byte length, a command byte, and a payload."""

import struct
from typing import Final

VERSION = 6
MAX_PACKET_BYTES = 4 * 1024 * 1024


class Command:
    """What the MTA sends, in the usual order."""

    NEGOTIATE: Final = b"O"
    MACROS: Final = b"D"
    CONNECT: Final = b"C"
    HELO: Final = b"H"
    MAIL: Final = b"M"
    RECIPIENT: Final = b"R"
    DATA: Final = b"T"
    HEADER: Final = b"L"
    END_OF_HEADERS: Final = b"N"
    BODY: Final = b"B"
    END_OF_MESSAGE: Final = b"E"
    ABORT: Final = b"A"
    NEW_CLIENT: Final = b"K"
    QUIT: Final = b"Q"
    UNKNOWN: Final = b"U"


_CONTINUE, _DISCARD, _SMTP_REPLY, _INSERT_HEADER, _CHANGE_HEADER, _DELETE_RECIPIENT = b"c", b"d", b"y", b"i", b"m", b"-"

ADD_HEADERS, DELETE_RECIPIENTS, CHANGE_HEADERS = 0x01, 0x08, 0x10
WANTED_ACTIONS = ADD_HEADERS | DELETE_RECIPIENTS | CHANGE_HEADERS
NO_CONNECT, NO_HELO, NO_END_OF_HEADERS, NO_UNKNOWN, NO_DATA = 0x1, 0x2, 0x40, 0x100, 0x200
# For each command that can have a reply, the flag that says it will have none.
NO_REPLY = {
    Command.CONNECT: 0x1000,
    Command.HELO: 0x2000,
    Command.MAIL: 0x4000,
    Command.RECIPIENT: 0x8000,
    Command.DATA: 0x10000,
    Command.UNKNOWN: 0x20000,
    Command.HEADER: 0x80,
    Command.END_OF_HEADERS: 0x40000,
    Command.BODY: 0x80000,
}

NUMBER = struct.Struct(">I")
OPTIONS = struct.Struct(">III")
_HEAD = struct.Struct(">Ic")

Run = tuple[bytes, list[bytes]]
"""A command, and the payloads of its packets in a row."""


class MilterError(ValueError):
    """The peer does not speak the protocol."""


class PacketReader:
    def __init__(self) -> None:
        self._unread = b""

    def feed(self, data: bytes) -> list[Run]:
        data, position, runs, previous = self._unread + data, 0, [], None
        length, head_at = len(data), _HEAD.unpack_from
        while (start := position + 5) <= length:
            size, command = head_at(data, position)
            if not start <= (end := start + size - 1) <= length:
                break
            if command != previous:
                payloads: list[bytes] = []
                runs.append((previous := command, payloads))
            payloads.append(data[start:end])
            position = end
        self._unread = data[position:]
        if length - position >= 4 and not 0 < NUMBER.unpack_from(data, position)[0] <= MAX_PACKET_BYTES:
            raise MilterError("a packet has an impossible length")
        return runs


def packet(command: bytes, payload: bytes = b"") -> bytes:
    return NUMBER.pack(len(payload) + 1) + command + payload


CONTINUE, DISCARD = packet(_CONTINUE), packet(_DISCARD)


def smtp_reply(lines: bytes) -> bytes:
    return packet(_SMTP_REPLY, lines.replace(b"%", b"%%") + b"\0")


def insert_header(name: bytes, value: bytes) -> bytes:
    """At the top."""
    return packet(_INSERT_HEADER, b"\0\0\0\0%b\0%b\0" % (name, value))


def change_header(name: bytes, occurrence: int, value: bytes) -> bytes:
    """Occurrences count from 1. An empty value deletes the header."""
    return packet(_CHANGE_HEADER, b"%b%b\0%b\0" % (NUMBER.pack(occurrence), name, value))


def is_allowed(header_change: bytes, actions: int) -> bool:
    return bool(actions & (ADD_HEADERS if header_change[4:5] == _INSERT_HEADER else CHANGE_HEADERS))


def delete_recipient(recipient: bytes) -> bytes:
    return packet(_DELETE_RECIPIENT, recipient + b"\0")
