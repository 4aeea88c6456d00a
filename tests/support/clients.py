"""Clients that send exactly the bytes they are given."""

import re
import socket
import struct

from support.system import connect

SENDER, ALICE, BOB = "sender@remote.test", "alice@example.org", "bob@example.org"


class Client:
    def __init__(self, address):
        self.link = connect(address)
        self.file = self.link.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.link.close()


class Smtp(Client):
    def __init__(self, address, hello="EHLO"):
        super().__init__(address)
        self.greeting = self.reply()
        self.offers = self.ask(f"{hello} client.remote.test") if hello else ""

    def reply(self):
        """Empty once the server has hung up."""
        lines = [self.file.readline()]
        while lines[-1][3:4] == b"-":
            lines.append(self.file.readline())
        return b"".join(lines).decode().strip()

    def ask(self, line):
        self.link.sendall((line.encode() if isinstance(line, str) else line) + b"\r\n")
        return self.reply()

    def begin(self, to=(ALICE,), sender=SENDER):
        """Up to the 354, or the first refusal."""
        for line in (f"MAIL FROM:<{sender}>", *(f"RCPT TO:<{each}>" for each in to), "DATA"):
            if (reply := self.ask(line))[:1] not in ("2", "3"):
                break
        return reply

    def send(self, message, to=(ALICE,), sender=SENDER):
        reply = self.begin(to, sender)
        return self.ask(stuff(message) + b".") if reply.startswith("354") else reply

    def start_tls(self, context):
        assert self.ask("STARTTLS").startswith("220")
        self.link = context.wrap_socket(self.link, server_hostname="localhost")
        self.file = self.link.makefile("rb")


def stuff(message):
    return (b"\r\n" + message).replace(b"\r\n.", b"\r\n..")[2:]


def send(address, message, to=(ALICE,), sender=SENDER, hello="EHLO"):
    with Smtp(address, hello) as client:
        return client.send(message, to, sender)


def frame(command, payload=b""):
    return struct.pack(">I", len(payload) + 1) + command + payload


class Milter(Client):
    """The MTA's side. It offers the no-reply flags unless `flags` says otherwise."""

    NO_REPLY = ((b"C", 0x1000), (b"M", 0x4000), (b"R", 0x8000), (b"L", 0x80), (b"N", 0x40000), (b"B", 0x80000))

    def __init__(self, address, flags=0x1FFFFF, client="192.0.2.1", actions=0x1FF):
        super().__init__(address)
        self.link.sendall(frame(b"O", struct.pack(">III", 6, actions, flags)))
        agreed = struct.unpack(">III", self.reply()[1:])[2]
        self.unanswered = {command for command, flag in self.NO_REPLY if agreed & flag}
        self.unsent = []
        self.step(b"C", b"client.remote.test\0004\0\x19%b\0" % client.encode())

    def reply(self):
        return self.file.read(struct.unpack(">I", self.file.read(4))[0])

    def step(self, command, payload=b""):
        self.unsent.append(frame(command, payload))
        if command in self.unanswered or command in b"DA":
            return b"c"
        self.link.sendall(b"".join(self.unsent))
        self.unsent = []
        return self.reply()

    def send(self, message, to=(ALICE,), sender=SENDER, macros=b""):
        """The changes asked for, then the final answer; or the refusal of a recipient."""
        self.step(b"D", b"M" + macros)
        self.step(b"M", b"<%b>\0" % sender.encode())
        for recipient in to:
            if (reply := self.step(b"R", b"<%b>\0" % recipient.encode())) != b"c":
                self.step(b"A")
                return [reply]
        head, _, body = message.partition(b"\r\n\r\n")
        for field in re.split(rb"\r\n(?![ \t])", head):
            name, _, value = field.replace(b"\r\n", b"\n").replace(b"\0", b"").partition(b":")
            self.step(b"L", b"%b\0%b\0" % (name, value.lstrip(b" ")))
        for at in range(0, len(body), 65535):
            self.step(b"B", body[at : at + 65535])
        self.step(b"D", b"Ei\x004MILTER1\0")
        replies = [self.step(b"E")]
        while replies[-1][:1] not in b"acdrty":
            replies.append(self.reply())
        return replies


def inserted(replies):
    return dict(reply[5:].decode().split("\0")[:2] for reply in replies if reply[:1] == b"i")


def spamc(address, verb, message, headers=None, version="1.5"):
    headers = f"Content-length: {len(message)}\r\n" if headers is None else headers
    with Client(address) as client:
        client.link.sendall(f"{verb} SPAMC/{version}\r\n{headers}\r\n".encode() + message)
        client.link.shutdown(socket.SHUT_WR)
        return client.file.read()
