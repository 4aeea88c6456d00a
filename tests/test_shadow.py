"""Watching beside another filter."""

from support.clients import ALICE, Milter, inserted, send, spamc
from support.mail import GTUBE, HAM, MISS, SPAM, header, report_of, unique, verdict, without_our_headers
from support.office import TO_HAM, Office
from support.system import wait_for

OLD = b"X-Spam-Flag: YES\r\nX-Spam: Yes\r\n"
STRICT = {"shadow": True, "policy__reject_above": 0.6, "policy__subject_tag": "[SPAM]", "policy__on_error": "defer"}


def test_the_proxy_adds_only_its_own_headers_and_refuses_nothing(trained, hop):
    office = Office(trained, hop, **STRICT)
    for data, expected in ((OLD + HAM, "ham"), (SPAM, "spam"), (GTUBE, "spam"), (OLD * 600 + HAM, "ham")):
        delivered = office.receive(b"X-Nbfilter-Verdict: forged\r\n" + data)
        assert (verdict(delivered), delivered.split(b"\r\n", 2)[2]) == (expected, data)


def test_the_milter_removes_only_forgeries_of_its_own_headers(trained):
    with Milter(trained.serve("milter", **STRICT).ports["milter"]) as milter:
        replies = milter.send(b"X-Nbfilter-Id: forged\r\n" + OLD + SPAM)
    assert [reply[5:] for reply in replies if reply[:1] == b"m"] == [b"x-nbfilter-id\0\0"]
    assert (set(inserted(replies)), replies[-1]) == ({"X-Nbfilter-Verdict", "X-Nbfilter-Id"}, b"c")


def test_spamc_is_told_that_it_is_not_spam(trained):
    assert b"Spam: False ; 0.0 /" in spamc(trained.serve("spamc", shadow=True).ports["spamc"], "CHECK", GTUBE)


def test_the_old_verdict_stays_while_redis_is_down(install, hop):
    site = install(redis__url="redis://127.0.0.1:1", **STRICT).serve("smtp", next_hop__smtp=hop.address)
    assert send(site.ports["smtp"], OLD + HAM).startswith("250")
    assert header(hop.deliveries[0].data, "X-Spam-Flag") == "YES"


def test_one_command_switches_and_one_steps_back(trained, hop):
    office = Office(trained, hop)
    for position, kept in (("on", True), ("off", False), ("on", True)):
        trained.run("shadow", position)
        assert (b"X-Spam: Yes" in office.receive(OLD + HAM)) == kept
    assert without_our_headers(office.receive(HAM)) == HAM


def test_an_untrained_filter_does_not_take_over(nbfilter):
    nbfilter.run("shadow", "on")
    assert "needs 50 more spam" in nbfilter.run("shadow", "off", status=1)
    assert nbfilter.json("status")["shadow"]


def test_disagreements_are_counted_with_whom_the_reports_bore_out(trained, hop):
    office = Office(trained, hop, shadow=True)
    mail = [unique(data) for data in (HAM, OLD + SPAM, SPAM, OLD + HAM, OLD + MISS)]
    *_, only_ours, wrongly_flagged, our_miss = map(office.receive, mail)
    wait_for(lambda: trained.json("summary")["messages"] == 5)
    office.report(report_of(only_ours, our_miss))
    for _ in range(2):
        office.report(report_of(wrongly_flagged), TO_HAM)
    summary = trained.json("summary")
    assert list(summary["shadow"].values()) == [1, 1, 1, 2, 2, 1, 0]
    assert summary["users"] == [{"name": ALICE, "good_tagged": 0, "spam_missed": 1}]
