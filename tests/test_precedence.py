"""Labels from every route follow one precedence: the operator, then a user's action, then what a folder implies."""

import pytest

from support.clients import ALICE, BOB
from support.mail import HAM, MISS, message, report_of, unique, with_author
from support.office import TO_HAM, Office
from support.scenarios import (
    HAM_WORDS,
    SCAM_NOTE,
    authenticate,
    deliver,
    make_bank_notice,
    make_ham,
    make_invoice,
    make_newsletter,
    make_phish,
    make_spam,
)

CAROL = "carol@example.org"


@pytest.fixture
def office(trained, hop):
    return Office(trained, hop)


@pytest.fixture
def vmail(tmp_path):
    return tmp_path / "vmail"


def get_verdicts(nbfilter, messages, *flags):
    return [nbfilter.score(data, *flags)["verdict"] for data in messages]


def mark(nbfilter, label, data):
    return nbfilter.run("learn", f"--{label}", "-", stdin=data)


def test_opened_spam_is_not_learned_as_ham(trained, vmail):
    for number in range(30):
        deliver(vmail, f"user{number % 5}", make_spam(number))
    before = trained.rows("score", vmail / "example.org/user0/Maildir")
    assert {row["verdict"] for row in before} == {"spam"}
    assert trained.json("learn", "--site", vmail)["ignored"] == 30
    assert trained.rows("score", vmail / "example.org/user0/Maildir") == before


@pytest.mark.parametrize(("folder", "flags"), [("", "RS"), ("", "FS"), ("Archive", "S")])
def test_opened_mail_that_scores_as_spam_is_learned_once_it_is_answered_flagged_or_filed(trained, vmail, folder, flags):
    path = deliver(vmail, "alice", make_spam(1))
    assert trained.json("learn", "--site", vmail)["ignored"] == 1
    assert "ignored" not in trained.json("learn", "--site", vmail)
    moved = deliver(vmail, "alice", b"", folder)
    moved.unlink()
    path.rename(moved.with_name(path.name.replace(",S", f",{flags}")))
    assert trained.json("learn", "--site", vmail)["learned"] == 1


@pytest.mark.parametrize(
    ("is_signed", "is_junked", "learned_count"), [(True, False, 1), (False, False, 0), (True, True, 0)]
)
def test_a_signed_sender_that_several_users_keep_and_none_junks_is_ham(
    trained, vmail, is_signed, is_junked, learned_count
):
    trained.configure(authserv_ids=["mx"])
    if is_junked:
        trained.learn("spam", [make_spam(9, "offers@shop.test")], "--reporter", CAROL)
    for number in range(3):  # on three nights
        data = make_spam(number, "offers@shop.test")
        deliver(vmail, f"user{number}", authenticate(data, "shop.test" if is_signed else "other.test"))
        counts = trained.json("learn", "--site", vmail)
    assert counts["learned"] == learned_count


@pytest.mark.parametrize("folder", ["", "Archive"])
@pytest.mark.parametrize("is_imported_first", [False, True])
def test_a_report_outranks_kept_copies(office, vmail, folder, is_imported_first):
    site = office.nbfilter
    assert site.score(make_phish(0))["verdict"] == "ham"
    for number in range(1, 4):
        deliver(vmail, f"user{number}", make_phish(number), folder)
    if is_imported_first:
        assert site.json("learn", "--site", vmail)["learned"] == 3
    assert office.report(report_of(make_phish(0))).endswith("1 learned")
    site.run("learn", "--site", vmail)
    assert site.score(make_phish(9))["verdict"] == "spam"
    assert site.json("status")["ham"] == 50


def test_undoing_a_report_restores_the_folder_labels_that_it_outranked(office, vmail):
    deliver(vmail, "bob", make_phish(1))
    office.nbfilter.run("learn", "--site", vmail)
    before = office.nbfilter.score(make_phish(9))
    office.report(report_of(make_phish(0)))
    office.nbfilter.run("undo", "--reporter", ALICE, "--yes")
    assert office.nbfilter.score(make_phish(9)) == before


@pytest.mark.parametrize(("junker", "opener"), [("alice", "bob"), ("bob", "alice")])
def test_a_junk_folder_outranks_an_opened_copy(trained, vmail, junker, opener):
    deliver(vmail, junker, make_phish(1), "Junk")
    deliver(vmail, opener, make_phish(2))
    trained.run("learn", "--site", vmail)
    assert [trained.json("status")[label] for label in ("spam", "ham")] == [51, 50]


def test_a_folder_does_not_reverse_the_operator(trained, vmail):
    mark(trained, "ham", make_spam(1))
    before = trained.score(make_spam(1))
    deliver(vmail, "alice", unique(make_spam(1)), "Junk")
    assert trained.json("learn", "--site", vmail)["ignored"] == 1
    assert trained.score(make_spam(1)) == before


def test_a_mark_that_changes_no_verdict_still_outranks_users(office):
    mark(office.nbfilter, "ham", make_phish(0))
    assert [office.report(report_of(make_phish(1)), user=user).split()[-1] for user in (ALICE, BOB)] == ["personal"] * 2


def test_one_report_does_not_overturn_a_newsletter_that_others_keep(office, vmail):
    for issue in range(3):
        deliver(vmail, "bob", make_newsletter(issue))
    office.nbfilter.run("learn", "--site", vmail)
    assert office.report(report_of(make_newsletter(3))).endswith("1 personal")
    assert [office.nbfilter.score(make_newsletter(4), "--user", user)["verdict"] for user in (ALICE, BOB)] == [
        "spam",
        "ham",
    ]


def test_one_report_does_not_overturn_notices_that_several_users_keep_getting(office, vmail):
    for number in range(6):
        deliver(vmail, f"user{number % 3}", make_bank_notice(number), "Archive")
    office.nbfilter.run("learn", "--site", vmail)
    assert office.report(report_of(make_bank_notice(7))).endswith("1 personal")


@pytest.mark.parametrize("route", ["move", "site"])
def test_one_users_bulk_move_does_not_decide_a_sender_for_everyone(office, vmail, route):
    issues, before = [make_newsletter(issue) for issue in range(12)], office.nbfilter.score(make_newsletter(20))
    if route == "site":
        for data in issues:
            deliver(vmail, "alice", data, "Junk")
        office.nbfilter.run("learn", "--site", vmail)
    else:
        office.report(report_of(*issues))
        assert office.nbfilter.score(make_newsletter(20), "--user", ALICE)["verdict"] == "spam"
    assert office.nbfilter.score(make_newsletter(20)) == before


def test_a_second_user_confirms_a_bulk_move(office):
    office.report(report_of(*map(make_newsletter, range(6))))
    assert office.report(report_of(make_newsletter(7)), user=BOB).endswith("1 learned")
    assert office.nbfilter.score(make_newsletter(20))["verdict"] == "spam"


def test_a_clients_filter_does_not_decide_a_sender_that_others_keep_in_a_first_import(nbfilter, vmail):
    for number in range(60):
        deliver(vmail, "carol", make_ham(number))
        deliver(vmail, "carol", make_spam(number), "Junk")
    for issue in range(10):
        deliver(vmail, "alice", make_newsletter(issue), "Junk")
        deliver(vmail, "bob", unique(make_newsletter(issue)))
    nbfilter.run("learn", "--site", vmail)
    assert get_verdicts(nbfilter, [make_newsletter(20), make_ham(99), make_spam(99)]) == ["ham", "ham", "spam"]


@pytest.mark.parametrize("order", [("ham", "spam"), ("spam", "ham")])
@pytest.mark.parametrize("then", ["nothing", "rebuild", "import"])
def test_two_marks_that_differ_only_in_sender_and_links_both_hold(trained, order, then):
    domains = {"ham": "bank.test", "spam": "bank-secure.example"}
    output = "".join(mark(trained, label, make_bank_notice(1, domains[label])) for label in order)
    if then == "rebuild":
        trained.run("rebuild", "--yes")
    elif then == "import":
        trained.learn("spam", map(make_spam, range(20)))
    assert "replaces" not in output
    assert get_verdicts(trained, [make_bank_notice(1, domain) for domain in domains.values()]) == ["ham", "spam"]
    assert trained.score(make_bank_notice(2))["verdict"] != "spam"


def test_marking_a_lookalike_leaves_imported_notices_untagged_and_can_be_undone(trained):
    trained.learn("ham", map(make_bank_notice, range(10)))
    before, lookalike = trained.score(make_bank_notice(11)), make_bank_notice(1, "bank-secure.example")
    mark(trained, "spam", lookalike)
    assert get_verdicts(trained, [make_bank_notice(11), lookalike]) == ["ham", "spam"]
    trained.run("undo", "--message", "-", "--yes", stdin=lookalike)
    assert trained.score(make_bank_notice(11)) == before


def test_marking_a_scam_invoice_leaves_real_invoices_untagged(trained):
    trained.learn("ham", [make_invoice(number, f"Seller{number}", "Thanks.") for number in range(6)])
    mark(trained, "spam", make_invoice(499, "Billing", SCAM_NOTE))
    mail = [make_invoice(498, "Billing", SCAM_NOTE), make_invoice(12, "Bakery", "Two cakes.")]
    assert get_verdicts(trained, mail) == ["spam", "ham"]


@pytest.mark.parametrize("second", [MISS, unique(MISS)], ids=["same", "copy"])
def test_a_conflicting_mark_names_the_one_that_it_replaces(trained, second):
    mark(trained, "spam", MISS)
    first = trained.rows("journal")[0]["id"]
    assert f"replaces your earlier label #{first}" in mark(trained, "ham", second)
    assert get_verdicts(trained, [MISS, second]) == ["ham", "ham"]


def test_a_users_report_replaces_their_own_folder_label_even_if_it_stays_personal(office, vmail):
    office.report(report_of(MISS), TO_HAM, BOB)
    deliver(vmail, "alice", unique(MISS))
    reported = next(vmail.rglob("*:2,S")).read_bytes()
    office.nbfilter.run("learn", "--site", vmail)
    assert office.report(report_of(reported)).endswith("1 personal")
    assert [entry["label"] for entry in office.nbfilter.rows("journal", "--reporter", ALICE)] == ["spam"]


def test_reports_do_not_tag_dissimilar_mail_of_a_known_sender(office):
    def make_alert(text):
        return message(text, text, "monitor@tools.test", "X-Mailer: Watchdog\nImportance: high\n")

    office.nbfilter.learn("ham", map(make_alert, ["disk quota review", "printer notes ready", "meeting room draft"]))
    office.report(report_of(*(make_alert(f"kernel{index} heartbeat{index} absent{index}") for index in range(4))))
    assert office.nbfilter.score(make_alert("backup rotation complete"))["verdict"] != "spam"


def test_a_report_that_would_tag_other_users_ham_is_held(office):
    jargon = " ".join(f"jargon{index}" for index in range(40))
    known = with_author(HAM, "lab@science.test").partition(b"\r\n\r\n")[0] + f"\r\n\r\n{jargon}\r\n".encode()
    office.nbfilter.learn("ham", [known, make_ham(1)])
    before = office.nbfilter.score(known)
    crafted = with_author(known, "a@other.test") + " ".join(make_ham(2).decode().split() + HAM_WORDS[:150]).encode()
    assert office.report(report_of(crafted)).endswith("1 held")
    assert office.nbfilter.score(known) == before


def test_more_junk_folders_outweigh_fewer_opened_copies(trained, vmail):
    for number in range(7):
        deliver(vmail, f"user{number}", make_phish(number), "" if number < 3 else "Junk")
    trained.run("learn", "--site", vmail)
    assert trained.score(make_phish(9))["verdict"] == "spam"


def test_a_clients_filter_does_not_decide_a_newsletter_one_issue_a_night(trained, vmail):
    for issue in range(3):
        deliver(vmail, "alice", make_newsletter(issue), "Junk", "")
        assert trained.json("learn", "--site", vmail)["ignored"] == 1
    deliver(vmail, "bob", make_newsletter(3), "Junk")
    assert trained.json("learn", "--site", vmail)["learned"] == 1


def test_a_scam_report_does_not_overturn_one_answered_invoice(office, vmail):
    deliver(vmail, "bob", make_invoice(1, "Florist", "Thanks."), flags="RS")
    office.nbfilter.run("learn", "--site", vmail)
    before = office.nbfilter.score(make_invoice(2, "Bakery", "Two cakes."))
    office.report(report_of(make_invoice(499, "Billing", SCAM_NOTE)))
    assert office.nbfilter.score(make_invoice(2, "Bakery", "Two cakes."), "--user", ALICE) == before


def test_one_user_does_not_overturn_imported_spam_from_another_address_of_its_domain(office):
    office.nbfilter.learn("spam", [make_phish(number, f"desk{number}@helpdesk.test") for number in range(3)])
    assert office.report(report_of(make_phish(4, "other@helpdesk.test")), TO_HAM).endswith("1 personal")


def test_undoing_a_mark_admits_the_folder_label_that_it_kept_out(trained, vmail):
    mark(trained, "ham", make_phish(1))
    deliver(vmail, "alice", make_phish(2), "Junk")
    trained.run("learn", "--site", vmail)
    trained.run("undo", "--message", "-", "--yes", stdin=make_phish(1))
    assert trained.score(make_phish(3))["verdict"] == "spam"
