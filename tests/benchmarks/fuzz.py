"""Fuzz our own parsers, with atheris installed: python -m benchmarks.fuzz TARGET [-max_total_time=600]

TARGET is mime, html, milter, smtp, spamc, report or backup. A finding is saved as crash-* or timeout-* in this folder.
"""

import asyncio
import contextlib
import gzip
import random
import re
import socket
import sys
import tempfile
from itertools import chain
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nbfilter"]):
    from nbfilter import metrics
    from nbfilter.config.loading import load_config
    from nbfilter.daemon.logs import start_logging
    from nbfilter.errors import NbfilterError
    from nbfilter.extraction import html as _  # noqa: F401  # loaded here, or it would not be instrumented
    from nbfilter.features.parsing import MessageParser
    from nbfilter.feedback.report_handler import ReportHandler
    from nbfilter.mail.edits import Edits, edit_head
    from nbfilter.mailboxes import files
    from nbfilter.policy.inputs import Envelope
    from nbfilter.protocols.handling import Services
    from nbfilter.protocols.limits import Limiter
    from nbfilter.protocols.milter import MilterListener
    from nbfilter.protocols.smtp_data import DataReader, stuffed
    from nbfilter.protocols.spamc import SpamcSession
    from nbfilter.scanning.scanner import Scanner
    from nbfilter.store.backup import restore_backup, write_backup
    from nbfilter.store.embedded.server import PrivateRedis
    from nbfilter.store.opening import Store
    from nbfilter.training.runner import TransactionRunner

from support import mail
from support.clients import ALICE, frame
from support.pages import MARKUP, nested

READERS = [MessageParser("default", "[SPAM]", ["mx"]), MessageParser("textbook")]


def mime(data):
    for reader in READERS:
        reading = reader.read(data)
        assert not reading.bugs
        assert all(
            token.split() == [token] and token.decode() for token in chain(*reading.tokens, *chain(*reading.passages))
        )
    head, rest = edit_head(data, Edits((("A", "b"),), "【迷惑】"))
    assert not re.search(rb"(?im)^x-spam-flag:", re.split(rb"\n\r?\n", head + data[rest:])[0])
    (path := folder / "message").write_bytes(data)
    list(files.read_file(str(path)))


def html(data):
    mime(b"Content-Type: text/html\n\n" + data)


def smtp(data):
    wire, size = data + b"\r\n.\r\n", 1 + len(data) % 7
    whole, reader, pieces = DataReader().feed(wire)[0], DataReader(), []
    for at in range(0, len(wire), size):
        piece, rest = reader.feed(wire[at : at + size])
        pieces.append(piece)
        if rest is not None:
            break
    assert b"".join(pieces) == whole
    head, start = edit_head(whole, Edits())
    sent = b"".join(stuffed(head, whole, start))
    assert not re.search(rb"(?<!\r)\n|(?:\A|\n)\.\r?\n", sent)
    assert DataReader().feed(sent + b".\r\n") == (head + whole[start:], b"")


async def converse(data, make_session):
    ours, theirs = socket.socketpair()
    await loop.connect_accepted_socket(make_session, theirs)
    ours.setblocking(False)
    with ours, contextlib.suppress(ConnectionError):
        await loop.sock_sendall(ours, data)
        await asyncio.sleep(0.0005)
        ours.shutdown(socket.SHUT_WR)
        while await loop.sock_recv(ours, 65536):
            pass


async def milter(data):
    await converse(data, MilterListener(services))


async def spamc(data):
    def run(reader, writer):
        return SpamcSession(services, reader, writer).run()

    await converse(data, lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), run))


async def report(data):
    answer = await services.report_handler.take(data, Envelope(ALICE, login=ALICE), "spam")
    assert answer.code in (250, 550)
    assert answer.text.isascii() and answer.text.isprintable()


async def backup(data):
    """Whatever restore accepts must be a model that can be used and saved again."""
    (folder / "in").write_bytes(gzip.compress(data, 0))
    try:
        await restore_backup(store, folder / "in", overwrite=True)
    except NbfilterError:
        return
    await services.scanner.scan(mail.GTUBE, Envelope(recipients=[ALICE]))
    await services.report_handler.take(mail.report_of(mail.message("other")), Envelope(ALICE, login=ALICE), "ham")
    await write_backup(store, folder / "out")


async def seeds():
    rich = mail.multipart(
        "Content-Type: text/html; charset=euc-jp\n\n<style>.a{display:none}</style><p class=a hidden>&#65; http://a.b",
        mail.encoded_part(mail.JAPANESE_SPAM, "message/rfc822; name*0*=utf-8''a%20.eml"),
        "Content-Transfer-Encoding: quoted-printable\n\n=E5=BD=93 From: a@b\nSubject: =?utf-8?q?x?=",
        headers='Authentication-Results: mx; dkim=pass (a) header.i="a"@b.c; spf=pass smtp.mailfrom=b.c\n'
        "X-Spam-Flag: YES\nReferences: <a@b>\n",
    )
    await services.report_handler.take(mail.report_of(mail.GTUBE), Envelope(ALICE, login=ALICE), "spam")
    await write_backup(store, folder / "out")
    packets = [
        (b"O", b"\0\0\0\6\0\0\1\xff\0\x1f\xff\xff"),
        (b"C", b"h\x004\0\x191.2.3.4\0"),
        (b"D", b"M{auth_authen}\0a\0i\0Q\0"),
    ]
    packets += [
        (b"M", b"<a@b>\0"),
        (b"R", b"<spam@x>\0"),
        (b"R", b"<c@d>\0"),
        (b"L", b"X-Spam\0y\0"),
        (b"B", mail.GTUBE),
        (b"E", b""),
    ]
    return {
        "milter": [b"".join(frame(*packet) for packet in some) for some in (packets, packets[3:])],
        "spamc": [
            b"%b SPAMC/1.5\r\nUser: a\r\nContent-length: 5\r\n\r\nA:b\n\n" % verb for verb in (b"HEADERS", b"REPORT")
        ],
        "backup": [gzip.decompress((folder / "out").read_bytes())],
        "html": [
            *(template.encode() for template in MARKUP if len(template) < 200),
            *(nested(random.Random(seed)).encode() for seed in range(100)),
            mail.JAPANESE_SPAM,
            b"<a href='https://urldefense.com/v3/__https://xn--bcher-kva.example/%2F__;'>www.a.b \xa4\xa2</a>",
        ],
        "smtp": [b"X-Spam: a\r\n\r\n..\r\n\n.\n"],
    }.get(sys.argv[1], [rich, mail.JAPANESE_HAM, mail.report_of(rich)])


def run_one(data):
    if asyncio.iscoroutine(result := target(data)):
        loop.run_until_complete(result)
    if bugs:
        raise bugs[0]


if __name__ == "__main__":
    target, bugs, loop = globals()[sys.argv[1]], [], asyncio.new_event_loop()
    metrics.note_bug = lambda error, **_: bugs.append(error)
    loop.set_exception_handler(lambda _, context: bugs.append(context.get("exception") or RuntimeError(context)))
    start_logging("error")
    with tempfile.TemporaryDirectory() as scratch:
        folder, server = Path(scratch), PrivateRedis(scratch, print)  # it ends by itself, since libFuzzer just exits
        server.wait_until_ready()
        settings = {
            "state_dir": scratch,
            "policy.subject_tag": "[SPAM]",
            "policy.block": ["1.2.3.0/24"],
        }
        config = load_config("/dev/null", settings | {"feedback.spam_addresses": ["spam@x"]})
        store = Store(config, server)
        scanner = Scanner(store, config)
        services = Services(
            config, Limiter(config), scanner, ReportHandler(TransactionRunner(store, config), scanner.reader, None)
        )
        sys.modules["nbfilter.scanning.recording"].DELAY_SECONDS = 0  # an unmatched forward would wait for it
        (folder / "seeds").mkdir()
        for number, seed in enumerate(loop.run_until_complete(seeds())):
            (folder / "seeds" / str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], f"{folder}/seeds", "-timeout=5", *sys.argv[2:]], run_one)
        atheris.Fuzz()
