"""A user's report applies to mail like it, but not to the template that it shares with ham."""

import time

import pytest

from nbfilter.store.correspondents import BOUNCE_SECONDS
from support.clients import ALICE, BOB, send
from support.mail import header, message, report_of, verdict
from support.office import TO_HAM, Office
from support.scenarios import SCAM_NOTE, deliver, make_bank_notice, make_bounce, make_ham, make_invoice, make_spam

NOTES = {
    "english": (SCAM_NOTE, "Two cakes."),
    "japanese": ("ウイルス対策の契約が自動更新されました。解約は至急この番号へ電話。", "ケーキ二個"),
}


@pytest.fixture
def office(trained, hop):
    return Office(trained, hop)


def get_personal_verdicts(nbfilter, messages):
    """Return for each message the verdict that a report of ALICE gives it, or None."""
    rows = [nbfilter.score(data, "--user", ALICE) for data in messages]
    return [row["verdict"] if row["reason"] == "personal" else None for row in rows]


@pytest.mark.parametrize("language", NOTES)
@pytest.mark.parametrize("source", ["operator", "own folder", "own report", "later rescue by another user"])
def test_a_reported_scam_invoice_does_not_junk_real_invoices(office, tmp_path, language, source):
    site, (scam_note, real_note) = office.nbfilter, NOTES[language]
    real = [make_invoice(number, f"Seller{number}", "OK", language) for number in range(3)]
    if source == "operator":
        site.learn("ham", real)
    elif source == "own folder":
        for data in real:
            deliver(tmp_path / "vmail", "alice", data, "Archive")
        site.run("learn", "--site", tmp_path / "vmail")
    elif source == "own report":
        office.report(report_of(real[0]), TO_HAM)
    office.report(report_of(make_invoice(499, "Billing", scam_note, language)))
    if source == "later rescue by another user":
        office.report(report_of(real[0]), TO_HAM, BOB)
    assert get_personal_verdicts(site, [make_invoice(498, "Billing", scam_note, language)]) == ["spam"]
    assert site.score(make_invoice(12, "Bakery", real_note, language), "--user", ALICE)["verdict"] != "spam"


def test_a_reported_lookalike_does_not_junk_the_real_notice(office):
    office.nbfilter.learn("ham", map(make_bank_notice, range(5)))
    office.report(report_of(make_bank_notice(6, "bank-secure.example")))
    mail = [make_bank_notice(7, "bank-secure.example"), make_bank_notice(7)]
    assert get_personal_verdicts(office.nbfilter, mail) == ["spam", None]


def test_a_report_of_the_template_itself_applies_to_all_of_it(office):
    office.nbfilter.learn("ham", map(make_bank_notice, range(5)))
    office.report(report_of(make_bank_notice(6)))
    assert get_personal_verdicts(office.nbfilter, [make_bank_notice(7)]) == ["spam"]


def test_reported_backscatter_does_not_junk_bounces_like_those_that_the_site_keeps(office):
    office.nbfilter.learn("ham", [make_bounce(make_ham(number), f"mx{number}.test") for number in range(3)])
    office.report(report_of(make_bounce(make_spam(1), "north.test")))
    mail = [make_bounce(make_spam(1), "south.test"), make_bounce(message("See you then."), "north.test")]
    assert get_personal_verdicts(office.nbfilter, mail) == ["spam", None]


SENT = message("See you then.", "Visit", ALICE, "To: dana@partner.test\nMessage-ID: <sent1@example.org>\n")


def receive_bounce(office, data, users=(ALICE,), sender=""):
    assert send(office.ports["smtp"], data, list(users), sender).startswith("250")
    delivered = office.hop.deliveries[-1].data
    return verdict(delivered), header(delivered, "X-Nbfilter-Verdict").split()[-1]


@pytest.mark.parametrize("style", ["attached", "headers", "quoted"])
def test_a_bounce_of_the_users_own_mail_is_ham_after_a_report_of_backscatter(office, style):
    send(office.ports["submission"], SENT, ["list@partner.test"], ALICE)
    forged = SENT.replace(b"sent1@", b"forged@")
    office.report(report_of(make_bounce(forged, "north.test", style)))
    assert receive_bounce(office, make_bounce(forged, "south.test", style))[0] == "spam"
    assert receive_bounce(office, make_bounce(SENT, "south.test", style)) == ("ham", "bounce")


def test_only_a_recent_bounce_with_the_null_sender_to_the_author_alone_is_their_own(office, redis_server):
    send(office.ports["submission"], SENT, ["dana@partner.test"], ALICE)
    bounce = make_bounce(SENT, "south.test")
    reasons = [
        receive_bounce(office, bounce, *envelope)[1] for envelope in ([[BOB]], [[ALICE, BOB]], [[ALICE], "x@y.test"])
    ]
    key = f"{office.nbfilter.settings['redis__prefix']}:sent:{ALICE}"
    redis_server.client.zadd(
        key, dict.fromkeys(redis_server.client.zrange(key, 0, -1), time.time() - BOUNCE_SECONDS - 1)
    )
    assert [*reasons, receive_bounce(office, bounce)[1]] == ["bayes"] * 4
