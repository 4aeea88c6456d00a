import io
import shutil
import struct
import time

import pytest
from extract_msg.ole_writer import OleWriter

from nbfilter.feedback.spool import Spool, Spooled
from support.clients import ALICE, BOB, Smtp, send
from support.mail import (
    GTUBE,
    HAM,
    LIKE_THE_MISS,
    MISS,
    SPAM,
    encoded_part,
    header,
    message,
    multipart,
    report_of,
    unique,
    verdict,
    without_our_headers,
)
from support.office import TO_HAM, TO_SPAM, Office
from support.system import wait_for


@pytest.fixture
def office(trained, hop):
    return Office(trained, hop, feedback__replies_are_ham=True)


def test_a_report_is_learned_at_once_by_every_worker_and_consumed(trained, hop):
    office = Office(trained, hop, workers=2)
    assert {verdict(office.receive(LIKE_THE_MISS, BOB)) for _ in range(10)} == {"ham"}
    assert office.report(report_of(MISS, SPAM)) == "250 2.0.0 Report taken: 2 learned"
    assert len(hop.deliveries) == 10
    assert {verdict(office.receive(LIKE_THE_MISS, BOB)) for _ in range(10)} == {"spam"}
    assert office.counts("zebra") == (0, 0)


def test_a_repeat_counts_once_and_the_opposite_replaces_the_vote(office):
    office.report(report_of(MISS))
    once = office.counts("manuscript")
    assert office.report(report_of(b"Received: elsewhere\r\n" + MISS), user="ALICE+phone@example.org").endswith(
        "1 known"
    )
    assert office.counts("manuscript") == once
    assert office.report(report_of(MISS), TO_HAM).endswith("1 corrected")
    vote = office.nbfilter.json("journal", "--message", "-", stdin=MISS)
    assert office.counts("manuscript") == (0, vote["times"])


def test_who_may_report_and_who_else_gets_a_copy(office, hop):
    assert send(office.ports["smtp"], report_of(MISS), ["SPAM+x@example.org"], ALICE).startswith("550 5.7.1")
    assert office.report(report_of(MISS), user="").startswith("550 5.7.1")
    assert office.report(report_of(MISS), also=[TO_HAM]).startswith("550")
    assert not office.nbfilter.events("report")
    assert office.report(report_of(MISS), also=[BOB]).startswith("250")
    assert [(each.recipients, each.data) for each in hop.deliveries] == [([BOB], report_of(MISS))]
    assert office.report(message("no original here"), also=[BOB]).startswith("250")
    wait_for(lambda: len(hop.deliveries) == 3)
    [notice] = [each for each in hop.deliveries if each.recipients == [ALICE]]
    assert b"attachment" in notice.data


def test_outgoing_mail_is_not_tagged_and_the_connection_serves_on(office, hop):
    with Smtp(office.ports["submission"]) as client:
        assert client.send(report_of(MISS), [TO_SPAM], ALICE).startswith("250")
        assert client.send(b"X-Spam-Flag: YES\r\n" + SPAM, [BOB], ALICE).startswith("250")
        assert client.send(SPAM, [BOB], "").startswith("250")
    assert [(len(each.commands), each.data) for each in hop.deliveries] == [(2, SPAM)] * 2


def outlook_file(delivered, html=b"", code_page=0):
    head, _, body = delivered.decode().partition("\r\n\r\n")
    writer, file = OleWriter(), io.BytesIO()
    properties = {0x007D: head, 0x0037: header(delivered, "Subject"), 0x1000: f"{body}\r\nRebuilt by Outlook"}
    table = bytes(32)
    for tag, text in properties.items():
        writer.addEntry(f"__substg1.0_{tag:04X}001F", text.encode("utf-16-le"))
        table += (tag << 16 | 0x1F).to_bytes(4, "little") + bytes(4) + (2 * len(text) + 2).to_bytes(8, "little")
    if html:
        writer.addEntry("__substg1.0_10130102", html)
        table += struct.pack("<IIQ", 0x3FDE0003, 0, code_page)
    writer.addEntry("__properties_version1.0", table)
    writer.write(file)
    return file.getvalue()


def arf(kind, original):
    parts = ("\nA report.", f"Content-Type: message/feedback-report\n\nFeedback-Type: {kind}\n", original)
    return multipart(*parts, kind="report; report-type=feedback-report")


def test_every_form_of_attachment_is_the_same_message(office):
    delivered = office.receive(unique(MISS))
    wait_for(lambda: office.nbfilter.json("status")["last_24_hours"])
    assert office.report(report_of(delivered)).endswith("1 learned")
    for report in (
        multipart(encoded_part(delivered, "message/rfc822")),
        multipart(encoded_part(without_our_headers(delivered), 'application/octet-stream; name="Spam.EML"')),
        multipart(b"\n" + delivered, kind="digest"),
        multipart(encoded_part(outlook_file(delivered), 'application/octet-stream; name="spam.msg"')),
        arf("abuse", b"Content-Type: message/rfc822\n\n" + delivered),
        arf("abuse", b"Content-Type: text/rfc822-headers\n\n" + delivered.partition(b"\r\n\r\n")[0]),
        b"Resent-From: alice@example.org\r\n" + without_our_headers(delivered),
    ):
        assert office.report(report).endswith("1 known"), report
    office.report(arf("not-spam", b"Content-Type: message/rfc822\n\n" + delivered))
    assert office.nbfilter.events("report")[-1]["label"] == "ham"


def test_an_outlook_file_that_was_never_scanned(office):
    assert office.report(multipart(encoded_part(outlook_file(MISS), "application/vnd.ms-outlook"))).endswith(
        "1 learned"
    )
    assert office.counts("prestigious")[0] > 0
    assert "damaged" in office.report(multipart(encoded_part(outlook_file(MISS)[:600], "application/vnd.ms-outlook")))


def test_an_outlook_file_with_windows_characters_and_a_bad_byte(office):
    file = outlook_file(MISS, b"<p>\x1b$B-!|b66\x1b(B \xff", 50220)
    assert office.report(multipart(encoded_part(file, "application/vnd.ms-outlook"))).endswith("1 learned")
    assert office.counts("髙橋")[0] > 0


def test_too_many_messages_in_a_report(office):
    assert "at most 200" in office.report(report_of(*[message("x")] * 201))
    assert not office.nbfilter.events("report")


ORIGINAL = message("限定のご案内です。", "学会誌への 投稿のお願い", "編集部 <editor@journal.example>")
QUOTED = {
    "gmail": "---------- Forwarded message ---------\nFrom: 編集部 <{}>\nSubject: 学会誌への 投稿のお願い",
    "apple": "Begin forwarded message:\n\n> *From:* 編集部\n> <{}>\n> *Subject:* 学会誌への 投稿のお願い",
    "outlook": "-----元のメッセージ-----\n差出人：\u00a0編集部 [mailto:{}]\n件名：　[SPAM] 学会誌への投稿のお願い",
    "html": "<div><b>差出人:</b> 編集部 &lt;<a>{}</a>&gt;<br><b>件名:</b>\n学会誌への 投稿のお願い<br></div>",
    "french": "Encore un.\n\nDe : 編集部 <{}>\nEnvoyé : mardi 09:10\n"
    "À : alice@example.org\nObjet : 学会誌への 投稿のお願い",
    "german": "Betreff: \t学会誌への\n 投稿のお願い\nDatum: 1.12.2026 09:10\nVon: \t編集部 <{}>\nAn: alice@example.org",
    "russian": "От кого: 編集部 <{}>\nКому: bob@example.org\nТема: 学会誌への 投稿のお願い\n\n限定のご案内です。",
    "chinese": '发件人："編集部"<{}>;\n收件人：alice<alice@example.org>;\n主题：学会誌への 投稿のお願い',
    "yahoo": "--- Forwarded Message --- From: 編集部 <{}>To: <alice@example.org>"
    "Sent: 9:10 GMTSubject: 学会誌への 投稿のお願い",
    "outlook link": "From: 編集部 <{0}<mailto:{0}>>\nSent: Tuesday\nSubject: 学会誌への 投稿のお願い",
    "below a signature": "Alice\nMail: alice@example.org\nTel: 03 1234\n\n\n"
    "Van: {}\nOnderwerp: 学会誌への 投稿のお願い",
}


@pytest.mark.parametrize("client", QUOTED)
def test_a_forward_matched_by_author_and_subject_trains_only_its_reporter(office, client):
    office.receive(ORIGINAL)
    kind = "html" if client == "html" else "plain"
    forward = message(
        f"zebra\n{QUOTED[client].format('Editor@journal.example')}\n",
        "転送",
        ALICE,
        f"Content-Type: text/{kind}; charset=utf-8\n",
    )
    assert office.report(forward).endswith("1 personal")
    assert header(office.receive(ORIGINAL), "X-Nbfilter-Verdict").endswith("personal")
    assert header(office.receive(ORIGINAL, BOB), "X-Nbfilter-Verdict").endswith("bayes")
    assert office.nbfilter.json("status")["spam"] == 50


@pytest.mark.parametrize(
    ("subject", "quoted", "reply"),
    [
        ("WG: Re: Our offer", "Von: Sales Desk\nAn: Alice\nBetreff: Re: Our offer", "250"),
        ("[Fwd: Re: Our offer]", "Lähettäjä: sales@remote.test", "250"),
        ("FW: Re: Our offer", "差出人: Sales Desk\n宛先: info@example.org\n件名: Re: Our offer", "250"),
        ("Fw: Re: Our offer", "On Monday at 9:10, Sales Desk <sales@remote.test> wrote:\n> second", "250"),
        ("Fw: Our offer", "From: x@bad.test\nTo: sales@remote.test\nSubject: Our offer", "550"),
        ("Fw: Our offer", "From: sales@remote.test [mailto:x@bad.test]\nSubject: Our offer", "550"),
        ("Fw: Pills", "Begin forwarded message:\n\nFrom: sales@remote.test\nCc:\nSubject: Pills", "550"),
        ("WG: Re: Our offer", "Von: other@remote.test\nBetreff: Re: Our offer", "550"),
        ("WG: Our offer 2", "Von: sales@remote.test\nBetreff: Our offer 2", "550"),
    ],
)
def test_a_forward_that_quotes_little_finds_only_its_own_original(office, subject, quoted, reply):
    office.receive(message("first", "Our offer", "Sales Desk <sales@remote.test>"))
    office.receive(message("without a subject", "", "Sales Desk <sales@remote.test>"))
    office.receive(message("second", "Re: Our offer", "Sales Desk <sales@remote.test>"))
    assert office.report(message(quoted, subject, ALICE))[:3] == reply
    subjects = [entry["subject"] for entry in office.nbfilter.rows("journal", "--reporter", ALICE)]
    assert subjects == ["Re: Our offer"] * (reply == "250")


def test_a_forward_is_found_by_its_ids_but_only_for_a_recipient(office):
    delivered = office.receive(unique(MISS))
    message_id = header(delivered, "Message-ID")
    forwards = [
        message("zebra", headers=f"X-Forwarded-Message-Id: {message_id}\n"),
        message("zebra", headers=f"References: <earlier@remote.test>\n {message_id}\n"),
        message(f"zebra\n> X-Nbfilter-Id: {header(delivered, 'X-Nbfilter-Id')}\n"),
    ]
    assert all("as an attachment" in office.report(forward, user=BOB) for forward in forwards)
    assert [office.report(forward).split()[-1] for forward in forwards] == ["learned", "known", "known"]
    assert office.counts("zebra") == (0, 0)
    assert office.report(message("zebra", headers=f"References: {message_id} <other@remote.test>\n")).startswith("550")


def test_a_reused_message_id_or_a_phishing_copy_is_refused_as_ambiguous(office):
    same = "Message-ID: <same@remote.test>\n"
    for text in ("the real invoice", "the phishing copy"):
        office.receive(message(text, "Invoice", "bank@remote.test", same))
    by_id = message(headers="References: <same@remote.test>\n")
    for forward in (by_id, message("From: bank@remote.test\nSubject: Invoice")):
        assert office.report(forward).startswith("550 5.6.0 Several messages")


def test_an_attachment_of_the_forwarded_spam_is_not_taken_for_the_spam(office):
    bait = b"Content-Type: message/rfc822\n\n" + HAM
    office.receive(multipart("\nsee attached", bait, subject="Offer", headers="Message-ID: <bait@remote.test>\n"))
    wait_for(lambda: office.nbfilter.json("status")["last_24_hours"])
    office.report(
        multipart("\nFrom: someone@remote.test\nSubject: Offer\n", bait, headers="References: <bait@remote.test>\n")
    )
    assert office.nbfilter.json("journal", "--reporter", ALICE)["subject"] == "Offer"


def test_parts_that_a_forward_carries_along_choose_neither_label_nor_message(office):
    good, spam = office.receive(unique(HAM)), office.receive(unique(MISS))
    quote = f"\nFrom: {header(spam, 'From')}\nSubject: {header(spam, 'Subject')}\n"
    planted = (
        "Content-Type: message/feedback-report\n\nFeedback-Type: not-spam",
        b"Content-Type: text/rfc822-headers\n\n" + good,
    )
    office.report(multipart(quote, *planted, headers=f"References: {header(spam, 'Message-ID')}\n"))
    entry = office.nbfilter.json("journal", "--reporter", ALICE)
    assert (entry["label"], entry["subject"]) == ("spam", header(MISS, "Subject"))
    attached = b"Content-Type: message/rfc822\n\n"
    assert office.report(multipart(quote, attached + HAM), user=BOB).startswith("550")
    assert office.report(multipart(quote, attached + MISS, attached + SPAM), user=BOB).endswith("2 learned")


def test_a_cover_note_or_a_reply_does_not_hide_the_attached_message(office):
    asked, attached = office.receive(unique(HAM)), b"Content-Type: message/rfc822\n\n"
    quote = f"\nFrom: {header(asked, 'From')}\nSubject: {header(asked, 'Subject')}\n"
    named = header(asked, "Message-ID")
    wait_for(lambda: office.nbfilter.json("status")["last_24_hours"])
    office.report(multipart("\nThis came today\nFrom: shop@shop.example", attached + SPAM))
    office.report(multipart(quote, attached + MISS, subject="Re: samples", headers=f"In-Reply-To: {named}\n"))
    office.report(multipart("\nVon: x", attached + GTUBE, headers=f"X-Forwarded-Message-Id: {named}\n"), TO_HAM)
    subjects = [entry["subject"] for entry in office.nbfilter.rows("journal", "--reporter", ALICE)]
    assert subjects == [header(data, "Subject") for data in (HAM, MISS, SPAM)]


def test_report_addresses_are_taken_literally(trained, hop):
    addresses = {"feedback__spam_addresses": ["r+spam@x", "junk@x"], "feedback__ham_addresses": ["r+ham@x"]}
    ports = trained.serve(
        "smtp", "submission", next_hop__smtp=hop.address, feedback__aliases={"junk@x": "admin@x"}, **addresses
    ).ports
    send(ports["submission"], report_of(MISS), ["R+Spam@x"], "operator")
    assert [(event["reporter"], event["label"]) for event in trained.events("report")] == [("operator@", "spam")]
    assert send(ports["smtp"], HAM, ["r@x", "admin@x"]).startswith("250")


def test_a_copied_id_header_does_not_turn_one_message_into_another(office):
    stolen = header(office.receive(HAM), "X-Nbfilter-Id")
    wait_for(lambda: office.nbfilter.json("status")["last_24_hours"])
    office.report(report_of(f"X-Nbfilter-Id: {stolen}\r\n".encode() + MISS))
    assert office.nbfilter.json("journal", "--reporter", ALICE)["subject"] == header(MISS, "Subject")


def test_only_a_real_reply_to_untagged_unreported_mail_is_ham(office):
    good, tagged, reported, last = (office.receive(unique(base)) for base in (HAM, GTUBE, MISS, HAM))
    office.report(report_of(reported), user=BOB)
    wait_for(lambda: sum(office.nbfilter.json("status")["last_24_hours"].values()) == 4)

    def answer(original, subject="Re: x", headers=""):
        reply = message("Thanks", subject, ALICE, f"In-Reply-To: {header(original, 'Message-ID')}\n{headers}")
        assert send(office.ports["submission"], reply, ["friend@remote.test"], ALICE).startswith("250")

    answer(good, "Fwd: x")
    answer(good, "WG: x")
    answer(good, headers="Auto-Submitted: auto-replied\n")
    answer(tagged)
    answer(reported)
    answer(last)
    office.nbfilter.stop()
    votes = office.nbfilter.rows("journal", "--reporter", ALICE)
    assert [(vote["route"], vote["label"]) for vote in votes] == [("reply", "ham")]
    assert office.nbfilter.rows("journal", "--message", "-", stdin=last)


def test_receipts_give_the_scores_and_cannot_loop(trained, hop):
    office = Office(trained, hop, feedback__receipts=True)
    office.report(b"Auto-Submitted: auto-replied\r\n" + report_of(SPAM))
    office.report(report_of(SPAM), user=TO_HAM)
    office.report(report_of(MISS))
    trained.stop()
    [receipt] = hop.deliveries
    assert receipt.commands == [b"MAIL FROM:<>", b"RCPT TO:<alice@example.org>"]
    assert header(receipt.data, "Auto-Submitted") == "auto-replied"
    assert b"% before" in receipt.data


def test_a_report_that_must_be_sent_again_gets_no_notice_yet(trained, hop):
    office = Office(trained, hop, feedback__receipts=True)
    hop.faults["dot"] = "451 4.3.0 Later"
    assert office.report(report_of(MISS), also=[BOB]).startswith("4")
    hop.faults.clear()
    assert office.report(report_of(MISS), also=[BOB]).startswith("250")
    trained.stop()
    assert sum(each.commands[0] == b"MAIL FROM:<>" for each in hop.deliveries) == 1


def test_with_redis_down_a_report_is_spooled_or_deferred(install, own_redis, hop):
    office = Office(install(redis__url=own_redis.url), hop)
    own_redis.kill()
    assert office.report(report_of(MISS)) == "250 2.0.0 Report taken: 1 queued"
    assert office.report(message(headers="References: <a@remote.test>\n")).startswith("451")
    own_redis.start()
    wait_for(lambda: office.nbfilter.events("report"))
    own_redis.kill()
    shutil.rmtree(office.nbfilter.state / "spool")
    assert office.report(report_of(SPAM), also=[BOB]).startswith("451")
    assert not hop.deliveries
    own_redis.start()
    assert office.nbfilter.json("status")["spam"] == 1


def test_a_late_report_does_not_undo_its_correction_and_junk_is_set_aside(office, tmp_path):
    office.report(report_of(MISS), TO_HAM)
    spool = Spool(office.nbfilter.state / "spool")
    (tmp_path / "secret").write_bytes(b"spam move alice@example.org\n" + SPAM)
    (spool.directory / "link.report").symlink_to(tmp_path / "secret")
    (spool.directory / "junk.report").write_bytes(b"nonsense")
    spool.put(Spooled("spam", "move", ALICE, time.time() - 60, MISS))
    wait_for(lambda: not spool.list_waiting())
    assert office.nbfilter.json("journal", "--reporter", ALICE)["label"] == "ham"
    assert len(spool.list_quarantined()) == 2


def test_explain_takes_an_id_and_names_the_reports(office):
    office.report(report_of(MISS))
    delivered = office.receive(unique(LIKE_THE_MISS), BOB)
    wait_for(lambda: office.nbfilter.json("status")["last_24_hours"])
    for name in (header(delivered, "X-Nbfilter-Id"), "4QUEUE1", header(delivered, "Message-ID")):
        assert office.nbfilter.json("explain", name)["reports"][0]["reporter"] == ALICE
    assert "on record" in office.nbfilter.run("explain", "4MISSING", status=1)


def test_erase_leaves_nothing_of_a_user(install, sample_model, hop):
    site = install()
    site.run("restore", sample_model)
    before, office = site.score(MISS), Office(site, hop)
    office.report(report_of(office.receive(MISS)))
    office.receive(message(author=ALICE), BOB)
    office.receive(HAM, BOB)
    site.stop()
    Spool(site.state / "spool").put(Spooled("spam", "move", "Alice@example.org", 0, MISS))
    assert "1 reports, 2 scan records" in site.run("erase", "ALICE@example.org", "--yes")
    assert site.score(MISS, "--user", ALICE) == before
    stored = b"".join(path.read_bytes() for path in site.state.rglob("*") if path.is_file())
    assert b"lice@" not in stored
    assert site.json("explain", "4QUEUE1")["verdict"] == "ham"  # bob's record stays


def test_the_record_of_scans_can_be_turned_off(trained, hop, redis_server):
    office = Office(trained, hop, storage__scan_days=0)
    forward = message(headers=f"References: {header(office.receive(unique()), 'Message-ID')}\n")
    assert "as an attachment" in office.report(forward)
    assert not list(redis_server.client.scan_iter(f"{{{trained.settings['redis__prefix']}:scans*"))
