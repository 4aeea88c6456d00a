import struct
import subprocess
import zlib

import pytest

from nbfilter.protocols.milter_wire import PacketReader
from support import mail
from support.clients import ALICE, SENDER, Client, Milter, frame, inserted, send, spamc
from support.mail import GTUBE, HAM, JAPANESE_SPAM, MISS, SPAM, header, report_of
from support.system import need


def test_every_front_door_gives_the_same_score(trained, hop):
    ports = trained.serve("smtp", "after_queue", "lmtp", "milter", "spamc", next_hop__smtp=hop.address).ports
    message = "X-Mailer: 郵便\r\n\tfolded\r\n".encode() + JAPANESE_SPAM
    for name, hello in (("smtp", "EHLO"), ("after_queue", "EHLO"), ("lmtp", "LHLO")):
        send(ports[name], b"Received: by mx.example.org\r\n" + message, hello=hello)
    with Milter(ports["milter"]) as milter:
        milter.send(message)
    delivered = f"Return-Path: <{SENDER}>\n".encode() + message.replace(b"\r\n", b"\n")
    spamc(ports["spamc"], "CHECK", delivered)
    assert [event["score"] for event in trained.events("message")] == [round(trained.score(delivered)["score"], 3)] * 5


@pytest.mark.parametrize("flags", [0x1FFFFF, 0])
def test_several_messages_and_an_abort_on_one_connection(trained, flags):
    path = trained.folder / "milter.sock"
    trained.serve(listen__milter=f"unix:{path}")
    assert path.stat().st_mode & 0o777 == 0o660
    with Milter(path, flags) as milter:
        assert inserted(milter.send(SPAM))["X-Spam-Flag"] == "YES"
        milter.step(b"M", b"<a@remote.test>\0")
        milter.step(b"B", GTUBE)
        milter.step(b"A")
        assert "X-Spam-Flag" not in inserted(milter.send(HAM))
    assert [event["queue_id"] for event in trained.events("message")] == ["4MILTER1"] * 2


def test_forged_headers_are_deleted_from_the_last(trained):
    forged = b"X-Spam-Flag: YES\r\nx-spam-flag: YES\r\nX-Nbfilter-Id: 1\r\nX-SPAM-FLAG:\r\n YES\r\n"
    with Milter(trained.serve("milter").ports["milter"]) as milter:
        replies = milter.send(forged + HAM)
    deleted = [(reply[5:], struct.unpack(">I", reply[1:5])[0]) for reply in replies if reply[:1] == b"m"]
    assert deleted == [*((b"x-spam-flag\0\0", index) for index in (3, 2, 1)), (b"x-nbfilter-id\0\0", 1)]


def test_reject_subject_tag_and_lists(trained):
    settings = {"policy__reject_above": 0.99, "policy__subject_tag": "[SPAM]", "policy__allow": ["198.51.100.0/24"]}
    port = trained.serve("milter", **settings).ports["milter"]
    with Milter(port) as milter:
        assert milter.send(SPAM)[0].startswith(b"y550 5.7.1")
        assert b"m\0\0\0\1Subject\0[SPAM] Claim your FREE $900 prize!\0" in milter.send(SPAM, ["abuse@example.org"])
        assert not any(b"Subject" in reply for reply in milter.send(mail.signed(SPAM), ["abuse@example.org"]))
    with Milter(port, client="198.51.100.7") as milter:
        assert inserted(milter.send(SPAM))["X-Nbfilter-Verdict"].endswith("allow_list")


def test_only_the_sasl_login_may_report(trained):
    login, to = b"{auth_authen}\0Alice@example.org\0", ["spam@example.org"]
    with Milter(trained.serve("milter", feedback__spam_addresses=to).ports["milter"]) as milter:
        assert milter.send(report_of(MISS), to, ALICE, b"{auth_author}\0alice@example.org\0")[0].startswith(b"y550")
        assert milter.send(report_of(MISS), to, "", login)[0].startswith(b"y550")
        assert milter.send(report_of(MISS), to, "any@remote.test", login) == [b"d"]
        assert milter.send(report_of(MISS), to, ALICE)[0].startswith(b"y550")  # the login does not linger
        assert milter.send(report_of(MISS), [*to, "bob@example.org"], ALICE, login) == [b"-<spam@example.org>\0", b"c"]
        assert milter.send(SPAM, macros=login) == [b"c"]
    assert [(event["reporter"], event["result"]) for event in trained.events("report")] == [
        (ALICE, "learned"),
        (ALICE, "known"),
    ]


def test_an_mta_that_hangs_up_during_a_report_is_no_bug(nbfilter):
    with Milter(nbfilter.serve("milter", feedback__spam_addresses=["spam@x"]).ports["milter"]) as milter:
        milter.step(b"D", b"M{auth_authen}\0alice\0")
        milter.step(b"M", b"<alice>\0")
        milter.step(b"R", b"<spam@x>\0")
        milter.link.sendall(frame(b"E", b"no original"))
    nbfilter.stop()
    assert not nbfilter.events("bug")


def test_packets_are_read_alike_however_they_are_split():
    packets = [(b"L", b"Subject\0x\0"), (b"N", b""), (b"B", bytes(300))]
    wire, reader = b"".join(frame(*packet) for packet in packets), PacketReader()
    runs = [run for at in range(len(wire)) for run in reader.feed(wire[at : at + 1])]
    assert runs == reader.feed(wire) == [(command, [payload]) for command, payload in packets]


def test_a_peer_that_is_no_mta_is_dropped(nbfilter):
    port = nbfilter.serve("milter").ports["milter"]
    for nonsense in (b"EHLO wrong port\r\n", frame(b"O", b"short"), frame(b"?"), bytes(4)):
        with Client(port) as client:
            client.link.sendall(nonsense)
            assert client.file.read() == b""
    assert len(nbfilter.events("milter_protocol_error")) == 4


def test_miltertest(nbfilter, tmp_path):
    need("miltertest")
    (tmp_path / "test.lua").write_text(f"""
        local link = mt.connect("inet:{nbfilter.serve("milter").ports["milter"]}@127.0.0.1")
        assert(mt.mailfrom(link, "<a@remote.test>") == nil)
        assert(mt.rcptto(link, "<alice@example.org>") == nil)
        assert(mt.header(link, "X-Spam-Status", "No") == nil)
        assert(mt.bodystring(link, "{mail.GTUBE_TEXT}") == nil)
        assert(mt.eom(link) == nil)
        assert(mt.eom_check(link, MT_HDRINSERT, "X-Spam-Flag", "YES"))
        assert(mt.eom_check(link, MT_HDRDELETE, "x-spam-status"))
        mt.echo("all held")
    """)
    assert subprocess.check_output(["miltertest", "-s", tmp_path / "test.lua"]) == b"all held\n"


def test_debians_spamc(trained):
    need("spamc")
    trained.learn("spam", [HAM], "--reporter", ALICE)
    port = trained.serve("spamc").ports["spamc"]

    def run(message, *flags):
        done = subprocess.run(
            ["spamc", "-x", "-d", "127.0.0.1", "-p", str(port), *flags], input=message, capture_output=True
        )
        return done.returncode, done.stdout

    assert run(b"", "-K")[0] == 0
    assert run(GTUBE, "-c") == (1, b"30.0/2.9\n")
    assert [run(mail.JAPANESE_HAM, "-c")[0], run(HAM, "-c", "-u", ALICE)[0]] == [0, 1]
    assert run(SPAM, "-y") == (0, b"NBFILTER_BAYES")
    assert b"X-Nbfilter-Verdict: spam" in run(SPAM, "-R")[1]
    for flags in ([], ["--headers"]):
        assert mail.without_our_headers(run(b"X-Spam-Flag: NO\r\n" + SPAM, *flags)[1]) == SPAM
    from_mbox = run(b"From a@remote.test Sat Jan  2 10:00:00 2027\n" + SPAM.replace(b"\r\n", b"\n"))[1]
    assert from_mbox.startswith(b"From a@remote.test")
    assert b"\r" not in from_mbox
    assert header(from_mbox, "X-Spam-Flag") == "YES"
    assert run(SPAM, "-L", "ham")[0] != 0


def test_spamc_as_exim_speaks_it_and_bad_requests(trained):
    port = trained.serve("spamc", limits__message_megabytes=1).ports["spamc"]
    assert spamc(port, "REPORT", GTUBE, version="1.2").startswith(
        b"SPAMD/1.1 0 EX_OK\r\nSpam: True ; 30.0 / 2.9\r\n\r\n"
    )
    assert b"Spam: True" in spamc(port, "CHECK", GTUBE, headers="")
    assert spamc(port, "CHECK", b"short", "Content-length: 99\r\n").startswith(b"SPAMD/1.5 76")
    assert spamc(port, "CHECK", b"", "Content-length: -1\r\n").startswith(b"SPAMD/1.5 76")
    assert spamc(port, "CHECK", b"", "Content-length: 2000000\r\n").startswith(b"SPAMD/1.5 65")
    assert spamc(port, "CHECK", zlib.compress(HAM), "Compress: zlib\r\n").startswith(b"SPAMD/1.5 76")


def test_exims_envelope_names_the_recipients(trained):
    port = trained.serve("spamc", policy__exempt=["alice@example.org"]).ports["spamc"]
    exim, to = (
        b"From a@remote.test Sat Jan  2 10:00:00 2027\nX-Envelope-From: <a@remote.test>\n",
        b"X-Envelope-To: %b\n",
    )
    for head, is_spam in (
        (exim + to % b"Alice@example.org", b"False"),
        (exim + to % b"bob@example.org" + to % b"alice@example.org", b"True"),
        (to % b"alice@example.org", b"True"),
    ):
        assert b"Spam: " + is_spam in spamc(port, "CHECK", head + SPAM, "User: nobody\r\n")


def test_a_client_that_only_lets_headers_be_added_still_gets_its_verdicts(trained):
    port = trained.serve("milter", feedback__spam_addresses=["spam@x"], policy__subject_tag="[SPAM]").ports["milter"]
    with Milter(port, actions=0x21) as milter:
        replies = milter.send(b"X-Spam-Flag: NO\r\n" + SPAM)
        assert ({reply[:1] for reply in replies}, inserted(replies)["X-Spam-Flag"]) == ({b"i", b"c"}, "YES")
        assert milter.send(SPAM, ["spam@x", "bob@x"], macros=b"{auth_authen}\0a@x\0")[0].startswith(b"y452")
