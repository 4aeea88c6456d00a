import re
import signal
import socket
import ssl
import time

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.protocols.limits import Peers
from nbfilter.protocols.smtp_data import DataReader, stuffed
from support import mail
from support.clients import ALICE, BOB, Milter, Smtp, send, stuff
from support.mail import GTUBE, HAM, JAPANESE_HAM, JAPANESE_SPAM, SPAM, header, verdict, without_our_headers
from support.servers import NextHop
from support.system import free_port, wait_for


@pytest.fixture
def proxy(trained, hop):
    return trained.serve("smtp", next_hop__smtp=hop.address).ports["smtp"]


def test_spam_is_tagged_and_each_message_is_logged_once(proxy, hop, trained):
    with Smtp(proxy) as client:
        for message in (HAM, JAPANESE_HAM, SPAM, JAPANESE_SPAM):
            assert client.send(message) == "250 Ok: queued as 4QUEUE1"
    assert [header(each.data, "X-Spam-Flag") for each in hop.deliveries] == [None, None, "YES", "YES"]
    assert re.match(r"Yes, score=\d+\.\d required=2\.9 tests=\w+$", header(hop.deliveries[2].data, "X-Spam-Status"))
    events = trained.events("message")
    assert [event["id"] for event in events] == [header(each.data, "X-Nbfilter-Id") for each in hop.deliveries]
    assert [event["action"] for event in events] == ["pass", "pass", "tag", "tag"]
    assert events[2]["queue_id"] == "4QUEUE1"
    assert {"verdict", "score", "duration_ms"} <= events[2].keys()
    assert "prize" not in (trained.folder / "log").read_text()


def test_the_message_arrives_byte_for_byte(proxy, hop):
    body = b".\r\n..two\r\n" + b"x" * 70_000 + b"\r\n\xff\x00 bare\rcr \r\n" + b".dots\r\n" * 100_000
    messages = [mail.message(body), b"", b".\r\n", mail.signed(SPAM)]
    with Smtp(proxy) as client:
        assert all(client.send(message, sender="").startswith("250") for message in messages)
    assert [without_our_headers(each.data) for each in hop.deliveries] == messages
    assert mail.verifies(hop.deliveries[-1].data)


def test_commands_go_upstream_as_they_came_and_replies_come_back(proxy, hop):
    commands = [
        "XFORWARD NAME=[UNAVAILABLE] ADDR=192.0.2.7",
        "XFORWARD IDENT=4EARLIER",
        'MAIL FROM:<"a..b"@Remote.test> SIZE=100 RET=HDRS ENVID=e+2B1 AUTH=<> X-Odd=Case SMTPUTF8',
        "RCPT TO:<山田@example.org> NOTIFY=SUCCESS,FAILURE ORCPT=rfc822;" + "o" * 600,
    ]
    with Smtp(proxy) as client:
        assert all(offer in client.offers for offer in ("DSN", "SMTPUTF8", "8BITMIME", "XFORWARD", f"SIZE {64 << 20}"))
        assert [client.ask(command) for command in commands] == ["250 ok"] * 4
        assert client.ask("RCPT TO:<unknown@example.org>") == "550-5.1.1 no such user\r\n550 5.1.1 really"
        client.ask("DATA")
        assert client.ask(HAM + b".").startswith("250")
    assert hop.deliveries[0].commands == [command.encode() for command in commands]


def test_only_what_the_next_hop_offers_is_offered(trained, hop):
    hop.offers = ["SIZE 1000"]
    with Smtp(trained.serve("smtp", next_hop__smtp=hop.address).ports["smtp"]) as client:
        assert "SIZE 1000" in client.offers
        assert not re.search("DSN|SMTPUTF8|8BITMIME|CHUNKING|AUTH", client.offers)
        assert client.ask("XFORWARD ADDR=192.0.2.7").startswith("250")
        assert client.send(HAM).startswith("250")
    assert not any(b"XFORWARD" in command for command in hop.deliveries[0].commands)


def test_one_clients_xforward_never_reaches_anothers_message(proxy, hop):
    with Smtp(proxy) as client:
        client.ask("XFORWARD ADDR=192.0.2.7")
        client.ask("QUIT")
    send(proxy, HAM)
    assert len(hop.deliveries[0].commands) == 2


def test_no_smuggling_terminator_ends_a_message(proxy, hop):
    smuggled = b"MAIL FROM:<evil@remote.test>\r\nRCPT TO:<bob@example.org>\r\nDATA\r\nsmuggled\r\n"
    endings = [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r", b"\r\n\0.\r\n", b"\r\r\n.\r\r\n"]
    with Smtp(proxy) as client:
        for ending in endings:
            client.begin()
            assert client.ask(b"Subject: x\r\n\r\ntext" + ending + smuggled + b".").startswith("250")
    assert [each.recipients for each in hop.deliveries] == [[ALICE]] * len(endings)
    assert all(each.data.endswith(smuggled) and not re.search(rb"(?<!\r)\n", each.data) for each in hop.deliveries)


@given(st.lists(st.sampled_from([b"\r\n", b"\n", b"\r", b".", b"a"])).map(b"".join), st.integers(1, 9))
def test_data_is_read_alike_however_it_is_split(text, size):
    message = text + b"\r\n"
    wire, reader, pieces = stuff(message) + b".\r\nQUIT\r\n", DataReader(), []
    for at in range(0, len(wire), size):
        piece, rest = reader.feed(wire[at : at + size])
        pieces.append(piece)
        if rest is not None:
            break
    assert rest + wire[at + size :] == b"QUIT\r\n"
    assert b"".join(pieces) == mail.crlf(message)
    assert b"".join(stuffed(b"", mail.crlf(message), 0)) == stuff(mail.crlf(message))


def test_pipelined_commands(proxy, hop):
    transaction = b"MAIL FROM:<>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n" + HAM + b".\r\n"
    with Smtp(proxy) as client:
        client.link.sendall(transaction * 2 + b"QUIT\r\n")
        assert [client.reply()[:3] for _ in range(10)] == ["250", "250", "354", "250"] * 2 + ["221", ""]
    assert len(hop.deliveries) == 2


def test_commands_out_of_order_or_with_control_characters(proxy, hop):
    with Smtp(proxy) as client:
        assert client.ask("RCPT TO:<a@example.org>").startswith("503")
        assert client.ask("DATA").startswith("503")
        assert client.ask("MAIL FROM:<a\rRSET@remote.test>").startswith("501")
        assert client.ask("MAIL FROM:<" + "a" * 5000 + ">").startswith("500")
        assert {client.ask("\x1b[2J\rBOGUS") for _ in range(9)} == {"500 5.5.2 Command not recognized"}
        assert client.ask("EHLO").startswith("501")
        assert client.ask("MAIL FROM:<a@remote.test>").startswith("250")
        assert client.ask("RSET").startswith("250")
        assert client.send(HAM).startswith("250")
    assert len(hop.deliveries[0].commands) == 2


def test_rejecting_is_one_setting_and_never_happens_after_the_queue(trained, hop):
    ports = trained.serve("smtp", "after_queue", next_hop__smtp=hop.address, policy__reject_above=0.99).ports
    with Smtp(ports["smtp"]) as client:
        assert client.send(SPAM).startswith("550 5.7.1")
        assert client.send(SPAM, [f"postmaster+<{ALICE}>"]).startswith("550")
        assert client.send(HAM).startswith("250")
        assert client.send(SPAM, [ALICE, "Postmaster@example.org"]).startswith("250")
    with Smtp(ports["after_queue"]) as client:
        assert client.send(SPAM).startswith("250")
        assert "SIZE" not in client.offers
        assert {client.ask(line)[0] for line in ("DATA", "BOGUS", "MAIL FROM:<a> SIZE=999999999999", "")} == {"4"}
    assert [verdict(each.data) for each in hop.deliveries] == ["ham", "spam", "spam"]


def test_unusual_recipients_keep_their_policy(nbfilter, hop):
    nbfilter.serve("smtp", next_hop__smtp=hop.address, policy__reject_above=0.99, policy__never_reject=["kept.test"])
    for recipient in (
        '"a b+c"@kept.test',
        '"a\\"b"@kept.test',
        "a@kept.test.",
        '"postmaster"@x',
        "postmaster@हिन्दी.test",
    ):
        assert send(nbfilter.ports["smtp"], GTUBE, [recipient]).startswith("250"), recipient


def test_an_untrained_filter_says_what_is_missing_but_tags_gtube(nbfilter, hop):
    nbfilter.learn("spam", [SPAM])
    port = nbfilter.serve("smtp", next_hop__smtp=hop.address).ports["smtp"]
    send(port, b"X-Spam-Flag: YES\r\n" + SPAM)
    send(port, GTUBE)
    missing = "needs 49 more spam and 50 more ham"
    assert [header(each.data, "X-Spam-Flag") for each in hop.deliveries] == [None, "YES"]
    assert missing in header(hop.deliveries[0].data, "X-Nbfilter-Verdict")
    assert nbfilter.events("message")[0]["reason"] == missing
    assert missing in nbfilter.run("status")


def test_mail_flows_while_redis_is_frozen_or_down(install, own_redis, hop):
    site = install(redis__url=own_redis.url, redis__timeout=0.2).serve("smtp", next_hop__smtp=hop.address)
    forged = b"X-Spam-Flag: YES\r\n" + HAM
    send(site.ports["smtp"], forged)
    own_redis.process.send_signal(signal.SIGSTOP)
    send(site.ports["smtp"], forged)
    own_redis.kill()
    send(site.ports["smtp"], forged)
    send(site.ports["smtp"], GTUBE)
    own_redis.start()
    send(site.ports["smtp"], forged)
    assert [verdict(each.data) for each in hop.deliveries] == ["untrained", "unscored", "unscored", "spam", "untrained"]
    assert header(hop.deliveries[1].data, "X-Spam-Flag") is None
    assert len(site.events("scan_failed")) == 3


def test_deferring_is_a_setting_and_passwords_stay_out_of_the_log(install, hop):
    site = install(redis__url=f"redis://user:hunter2@127.0.0.1:{free_port()}", policy__on_error="defer")
    assert send(site.serve("smtp", next_hop__smtp=hop.address).ports["smtp"], HAM).startswith("451")
    assert not hop.deliveries
    assert "hunter2" not in (site.folder / "log").read_text() + site.run("status", status=75)


def test_a_bug_in_scoring_lets_mail_pass_and_is_logged(trained, hop, redis_server):
    redis_server.client.hset(f"{{{trained.settings['redis__prefix']}:model}}:counts", "prize", "not counts")
    send(trained.serve("smtp", next_hop__smtp=hop.address).ports["smtp"], SPAM)
    assert verdict(hop.deliveries[0].data) == "unscored"
    assert [event["error"] for event in trained.events("bug")] == ["ValueError"]
    (trained.folder / "log").unlink()


def test_a_failing_next_hop_always_gives_4xx(trained, hop):
    port = trained.serve("smtp", next_hop__smtp=hop.address, next_hop__timeout=0.3).ports["smtp"]
    for step in ("greeting", "EHLO", "MAIL", "RCPT", "DATA", "dot"):
        for fault in (
            "hang up",
            "stall",
            "451 4.0.0 later",
            "this is not SMTP",
            *["554 no"] * (step in ("greeting", "EHLO")),
        ):
            hop.faults = {step: fault}
            assert send(port, HAM).startswith("4"), hop.faults
    assert len(hop.deliveries) == 1  # it stalled after the dot, where SMTP cannot tell
    hop.faults = {"dot": "554 5.6.0 its own refusal"}
    assert send(port, HAM) == "554 5.6.0 its own refusal"
    hop.faults = {"greeting": "hang up", "MAIL": "hang up"}
    hop.close()
    assert send(port, HAM).startswith("451")


def test_a_client_that_leaves_gets_nothing_delivered(proxy, hop):
    with Smtp(proxy) as client:
        client.begin()
        client.link.sendall(HAM)
    hop.faults = {"DATA": "stall"}
    with Smtp(proxy) as client:
        client.begin()
        client.link.sendall(HAM + b".\r\n")
        assert hop.is_stalled.wait(10)
        client.link.shutdown(socket.SHUT_WR)
        assert client.reply() == ""
    hop.faults = {}
    hop.resume.set()
    send(proxy, SPAM)
    assert [without_our_headers(each.data) for each in hop.deliveries] == [SPAM]


def test_a_slow_sender_outlasts_the_next_hops_patience(proxy, hop):
    with Smtp(proxy) as client:
        client.ask("XFORWARD ADDR=192.0.2.7")
        client.begin([ALICE, BOB])
        hop.drop_connections()
        time.sleep(0.2)
        assert client.ask(HAM + b".").startswith("250")
    assert [len(each.commands) for each in hop.deliveries] == [4]


def test_a_flood_of_forged_headers_is_refused_at_every_door(trained, hop):
    ports = trained.serve("smtp", "after_queue", "milter", next_hop__smtp=hop.address).ports
    flood = b"X-Spam: a\r\n" * 1001 + GTUBE
    assert [send(ports[name], flood)[:3] for name in ("smtp", "after_queue")] == ["552", "451"]
    with Milter(ports["milter"]) as milter:
        assert milter.send(flood)[0].startswith(b"y552")
    assert not hop.deliveries


def test_limits(trained, hop):
    limits = {"limits__message_megabytes": 1, "limits__in_flight_megabytes": 1, "limits__recipients": 2}
    trained.serve("smtp", next_hop__smtp=hop.address, limits__connections=2, limits__idle_seconds=2, **limits)
    port, most = trained.ports["smtp"], mail.message(b"a" * 900_000)
    with Smtp(port) as client, Smtp(port) as other:
        with Smtp(port, hello=None) as third:
            assert third.greeting == "421 4.7.0 Too many connections"
        assert client.ask("MAIL FROM:<a@remote.test> SIZE=2000000 AUTH=<>").startswith("552")
        assert client.send(most * 2).startswith("552")
        assert client.begin([ALICE, BOB, "carol@example.org"]).startswith("452")
        client.ask("DATA")
        client.link.sendall(most)
        wait_for(lambda: other.send(most).startswith("452 4.3.1"))
        assert client.ask(".")[0] in "24"
        assert other.send(most).startswith("250")
        assert client.reply().startswith("421 4.4.2")


def test_who_may_connect():
    peers = Peers(["192.0.2.0/24"])
    assert all(map(peers.includes, ["", ("127.0.0.2", 1), ("::1", 1, 0, 0), ("::ffff:192.0.2.9", 1, 0, 0)]))
    assert not any(map(peers.includes, [None, ("198.51.100.1", 1), ("2001:db8::1", 1, 0, 0), ("::ffff:10.0.0.1", 1)]))


def test_a_silent_handshake_holds_no_connection_and_no_shutdown(nbfilter, hop, tmp_path):
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    nbfilter.configure(listen__tls_certificate=str(tmp_path / "server.pem"), limits__connections=1)
    port = nbfilter.serve("smtp", next_hop__smtp=hop.address, limits__idle_seconds=1).ports["smtp"]
    for _ in range(2):
        with Smtp(port) as client:
            assert client.ask("STARTTLS").startswith("220")
            assert client.reply() == ""
        time.sleep(0.2)
    nbfilter.stop()
    with Smtp(nbfilter.serve(limits__idle_seconds=300).ports["smtp"]) as client:
        assert client.ask("STARTTLS").startswith("220")
        nbfilter.stop()
        assert client.reply() == ""


def test_starttls_on_both_sides_and_ipv6(trained, tmp_path):
    authority, server_side, client_side = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    certificate = authority.issue_cert("localhost", "127.0.0.1")
    certificate.configure_cert(server_side)
    authority.configure_trust(client_side)
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    hop, address = NextHop(tls=server_side), ("::1", free_port())
    trained.serve(
        listen__smtp=f"[::1]:{address[1]}",
        listen__tls_certificate=str(tmp_path / "server.pem"),
        next_hop__smtp=hop.address,
        next_hop__tls="always",
    )
    assert send(address, SPAM).startswith("451")
    assert "CERTIFICATE_VERIFY_FAILED" in trained.events("next_hop_failed")[0]["cause"]
    trained.stop()
    trained.serve(next_hop__ca_file=str(tmp_path / "ca.pem"))
    large = mail.message(b"text\n" * 500_000)
    with Smtp(address) as client:
        client.start_tls(client_side)
        assert client.ask("MAIL FROM:<>").startswith("503")
        assert "STARTTLS" not in client.ask("EHLO again")
        assert client.send(large).startswith("250")
    with Smtp(address) as client:
        client.ask("STARTTLS")
        client.link.sendall(b"this is not TLS\r\n")
        assert b"250" not in client.file.read()
    hop.close()
    assert [without_our_headers(each.data) for each in hop.deliveries] == [large]


def test_lmtp_answers_and_tags_for_each_recipient(trained, hop):
    trained.learn("ham", [SPAM], "--reporter", BOB)
    trained.configure(policy__overrides={"example.org": {"tag_above": 0.000001}}, policy__reject_above=0.5)
    port = trained.serve("lmtp", next_hop__smtp=hop.address).ports["lmtp"]
    with Smtp(port, hello=None) as client:
        assert client.ask("EHLO wrong").startswith("4")
        client.ask("LHLO right")
        replies = [client.send(SPAM, [ALICE, "full@example.org", BOB]), client.reply(), client.reply()]
        assert [reply[:3] for reply in replies] == ["250", "452", "250"]
        assert [client.send(HAM, [ALICE, BOB])[:3], client.reply()[:3]] == ["250", "250"]
    copies = [(each.recipients, verdict(each.data)) for each in hop.deliveries[:2]]
    assert copies == [([ALICE, "full@example.org"], "spam"), ([BOB], "ham")]
    assert hop.deliveries[2].recipients == [ALICE, BOB]


@pytest.mark.parametrize("step", ["MAIL", "RCPT", "dot"])
@pytest.mark.parametrize("reply", ["220 hello", "221 bye", "354 go on"])
def test_a_reply_out_of_turn_is_not_passed_on(nbfilter, hop, step, reply):
    hop.faults[step] = reply
    assert send(nbfilter.serve("smtp", next_hop__smtp=hop.address).ports["smtp"], HAM).startswith("4")


def test_lmtp_answers_data_without_recipients_with_503(nbfilter, hop):
    with Smtp(nbfilter.serve("lmtp", next_hop__smtp=hop.address).ports["lmtp"], "LHLO") as client:
        assert client.begin(to=[]).startswith("503")
