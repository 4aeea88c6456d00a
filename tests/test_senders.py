"""Who sent a message: results, impersonation, correspondents, lists and outgoing mail."""

import pytest

from nbfilter.features.parsing import MessageParser
from support.clients import ALICE, BOB, send
from support.mail import GTUBE, HAM, SPAM, header, message, report_of, shop_notice, unique, verdict, with_author
from support.office import TO_HAM, Office
from support.system import wait_for

PASS, FAIL = "dkim=pass header.d=remote.test; dmarc=pass header.from=remote.test", "dkim=none; dmarc=fail"


def checked(data, *results):
    return b"".join(b"Authentication-Results: mx; %b\r\n" % each.encode() for each in results) + data


def origin(data):
    return MessageParser("default", verifiers=["MX"]).read(data).origin


@pytest.mark.parametrize(
    ("head", "proof"),
    [
        ("mx; dkim=pass header.d=mail.remote.test", "proved"),
        ('MX 1 (ours); DKIM/1 = Pass (a; (nested) "comment) header.i="a b"@Remote.test', "proved"),
        ("mx/4QUEUE; dkim=none; spf=pass smtp.mailfrom=bounce@remote.test", "proved"),
        (
            "mx; dmarc=none\nAuthentication-Results: mx; dkim=pass header.d=remote.test",
            "proved",
        ),
        ("mx; dkim=pass header.d=other.test", "unproved"),
        ("mx; none", "unchecked"),
        ("mx; dmarc=pass header.from=remote.test", "unchecked"),
        ("mx; dmarc=none\nAuthentication-Results: mx; spf=fail smtp.mailfrom=remote.test", "unchecked"),
        ("mx; dkim=temperror header.d=remote.test; dmarc=fail", "unchecked"),
        ("mx; dkim=none; spf=temperror smtp.mailfrom=remote.test", "unchecked"),
        ("mx; dkim=none; dmarc=temperror", "unchecked"),
        (
            "mx; dkim=pass header.d=remote.test" + "\nDKIM-Signature: v=1; a=a; d=a; s=a; h=a; bh=a; b=a" * 21,
            "unproved",
        ),
        ("mx; dkim=pass header.d=remote.test" + "\nDKIM-Signature: v=1; a=a; d=a; s=a; h=a; bh=a; b=a" * 3, "proved"),
        ("mx; dkim=none; spf=temperror smtp.helo=evil.test; arc=temperror; dmarc=fail", "unproved"),
        ("mx; dkim=temperror header.d=evil.test; dmarc=none", "unproved"),
        ("mx; dmarc=fail header.from=remote.test", "unproved"),
        ("mx; dmarc=none\nDKIM-Signature: nonsense", "unproved"),
        ("mx; dkim=pass header.d=remote.test\nDKIM-Signature: nonsense", "unproved"),
        ('mx; dkim=pass header.d=remote.test\nReturn-Path: <"a); dkim=pass ("@x.test>', "unproved"),
        ("mx; dkim=none; spf=pass smtp.mailfrom=remote.test\nReturn-Path: <SRS0=a=b=c.test=d@remote.test>", "unproved"),
        ("spf=pass smtp.mailfrom=remote.test; dkim=pass header.d=remote.test", "unchecked"),
        ("mx; dkim=pass header.d=remote.test; dmarc=fail", "unproved"),
        ('mx; dkim=none; spf=fail smtp.mailfrom="; dkim=pass header.d=remote.test "@x.test', "unproved"),
        ("mx; dkim=fail (; dkim=pass header.d=remote.test)", "unproved"),
        ("mx; dkim=none\nAuthentication-Results: mx; dkim=pass header.d=remote.test", "unproved"),
        ("mx; dkim=none\nAuthentication-Results: mx; dmarc=pass header.from=remote.test", "unproved"),
        ("mx; dkim=pass header.d=remote.test\nFrom: second@remote.test", "unproved"),
        ("mx.evil.test; dkim=pass header.d=remote.test", "unchecked"),
    ],
)
def test_what_proves_an_author(head, proof):
    assert origin(b"Authentication-Results: %b\n" % head.encode() + message()).proof == proof


def test_results_count_only_from_a_named_verifier_and_above_the_authors_headers():
    assert MessageParser("default").read(checked(HAM, PASS)).tokens == MessageParser("default").read(HAM).tokens
    assert origin(message(headers=f"Authentication-Results: mx; {PASS}\n")).proof == "unchecked"


@pytest.mark.parametrize(
    ("author", "owner"),
    [
        ("a@mail.shop.co.jp", "shop.co.jp"),
        ("a@x.github.io", "x.github.io"),
        ("A@yahoo.co.jp", "a@yahoo.co.jp"),
        ("a@shop.onmicrosoft.com", "shop.onmicrosoft.com"),
        ("a@shop.mail.onmicrosoft.com", "shop.onmicrosoft.com"),
    ],
)
def test_an_author_is_their_registered_domain_or_at_a_shared_one_their_address(author, owner):
    assert f"author:unchecked:{owner}".encode() in MessageParser("default").read(message(author=author)).tokens.sender


@pytest.mark.parametrize(("signers", "proof"), [(["remote"], "unchecked"), (["remote", "evil"], "unproved")])
def test_a_dmarc_failure_without_a_dkim_result_still_voids_an_allow_entry(signers, proof):
    head = "".join(f"DKIM-Signature: v=1; a=a; d={name}.test; s=a; h=a; bh=a; b=a\n" for name in signers)
    result = origin(checked(head.encode() + message(), "dmarc=fail header.from=remote.test"))
    assert (result.proof, result.fails_dmarc) == (proof, True)


def test_one_tenants_signature_does_not_prove_another():
    data = message(author="a@shop.onmicrosoft.com")
    results = "dkim=pass header.d={}.onmicrosoft.com; dmarc=pass header.from=shop.onmicrosoft.com"
    assert [origin(checked(data, results.format(signer))).proof for signer in ("shop", "evil")] == [
        "proved",
        "unproved",
    ]


@pytest.mark.parametrize(
    ("verifier", "value"),
    [
        (
            "microsoft365",
            "spf=pass (sender IP is 192.0.2.1)\n smtp.mailfrom=other.test; dkim={0} (signature was verified)\n"
            " header.d=remote.test;dmarc={0} action=none header.from=remote.test;compauth={0} reason=100",
        ),
        (
            "mx",
            'mx;\n\tdkim={0} header.d=remote.test header.s=a header.b="c/d";\n\tspf=none (mx: no'
            " SPF policy) smtp.mailfrom=a@other.test;\n\tdmarc={0} (policy=reject) header.from=remote.test",
        ),
    ],
    ids=["Microsoft 365", "rspamd"],
)
def test_a_verifier_that_writes_one_header(verifier, value):
    def get_proof(*outcomes):
        head = "".join(f"Authentication-Results: {value.format(outcome)}\n" for outcome in outcomes)
        return MessageParser("default", verifiers=[verifier]).read(head.encode() + message()).origin.proof

    assert [get_proof("pass"), get_proof("fail"), get_proof("fail", "pass")] == ["proved", "unproved", "unproved"]


@pytest.fixture
def office(trained, hop):
    trained.configure(authserv_ids=["mx"])
    trained.learn("ham", [checked(shop_notice(number), PASS) for number in range(20)])
    return Office(trained, hop)


FORGERIES = {
    "unproved": checked(shop_notice(30, link="login.example"), FAIL),
    "another domain": checked(
        with_author(shop_notice(30), "Remote Shop <a@evil.test>"), "dkim=pass header.d=evil.test"
    ),
}


@pytest.mark.parametrize("way", FORGERIES)
def test_a_forgery_is_suspected_and_its_report_leaves_the_real_sender_alone(office, way):
    site, forged, real = office.nbfilter, FORGERIES[way], checked(shop_notice(31), PASS)
    found = site.json("explain", "-", stdin=forged)
    assert found["bias_parts"]["impersonation"] >= 2
    assert found["bias"] + sum(each["weight"] for each in found["tokens"]) == pytest.approx(found["score"])
    before = site.score(real)
    assert office.report(report_of(forged)).endswith("1 learned")
    assert [verdict(office.receive(unique(forged), user)) for user in (ALICE, BOB)] == ["spam"] * 2
    own = site.score(real, "--user", ALICE)
    assert (own["reason"], own["score"]) == ("bayes", pytest.approx(before["score"], abs=0.5))
    site.run("undo", "--reporter", ALICE, "--yes")
    assert site.json("explain", "-", stdin=forged) == found


def test_a_personal_report_of_the_real_thing_does_not_let_its_forgery_in(office):
    office.report(report_of(checked(shop_notice(31), PASS)), TO_HAM)
    assert [office.nbfilter.score(data, "--user", ALICE)["reason"] for data in FORGERIES.values()] == ["bayes"] * 2


def test_the_operator_can_let_in_a_forwarded_copy_after_a_forgery(office):
    office.report(report_of(FORGERIES["unproved"]))
    forwarded = checked(shop_notice(32), FAIL)
    office.nbfilter.run("learn", "--ham", "-", stdin=forwarded)
    assert office.nbfilter.score(forwarded)["verdict"] == "ham"


def test_one_forwarded_copy_does_not_end_the_protection(office):
    office.nbfilter.learn("ham", [checked(shop_notice(number), FAIL) for number in (40, 41)])
    office.report(report_of(FORGERIES["unproved"]))
    mail = (checked(shop_notice(42, link="other.example"), FAIL), checked(shop_notice(43), PASS))
    assert [office.nbfilter.score(data)["verdict"] for data in mail] == ["spam", "ham"]


def test_a_generic_display_name_belongs_to_nobody(office):
    def by(domain, data):
        return checked(with_author(unique(data), f"Customer Support <a@{domain}>"), f"dkim=pass header.d={domain}")

    office.nbfilter.learn("ham", [by("vendor.test", HAM) for _ in range(3)])
    office.report(report_of(by("evil.test", SPAM)))
    assert "impersonation" not in office.nbfilter.json("explain", "-", stdin=by("new.test", HAM))["bias_parts"]


def test_spf_for_another_name_proves_nothing_of_the_envelope_sender():
    results = ("spf=pass smtp.mailfrom=evil.test", "spf=pass smtp.helo=evil.test; spf=fail smtp.mailfrom=partner.test")
    results = [f"dkim=none; {result}" for result in results]
    assert [origin(b"Return-Path: <a@partner.test>\n" + checked(HAM, each)).spf for each in results] == ["", "fail"]


def write(office, to, data=HAM):
    sent = unique(data)
    assert send(office.ports["submission"], sent, [to], ALICE).startswith("250")
    return f"In-Reply-To: {header(sent, 'Message-ID')}\n"


def reason(office, data, user=ALICE):
    return header(office.receive(data, user), "X-Nbfilter-Verdict").rpartition("; ")[2]


def test_correspondents(office):
    answers, elsewhere = write(office, "Pat@Remote.test"), write(office, "sam@remote.test")
    absent = write(office, "bot@remote.test", b"Auto-Submitted: auto-replied\r\n" + HAM)
    mail = {
        with_author(SPAM, "pat@remote.test", answers): "reply",
        with_author(SPAM, "pat@remote.test", f"In-Reply-To: <b@c>\nReferences: {answers.split()[1]} <b@c>\n"): "reply",
        checked(with_author(SPAM, "pat@remote.test"), PASS): "correspondent",
        with_author(SPAM, "pat@remote.test"): "bayes",
        with_author(SPAM, "pat@remote.test", elsewhere): "bayes",
        with_author(SPAM, "stranger@remote.test", answers): "bayes",
        checked(with_author(SPAM, "pat@remote.test", answers), FAIL): "bayes",
        with_author(SPAM, "bot@remote.test", absent): "bayes",
    }
    assert {data: reason(office, data) for data in mail} == mail
    reply = next(iter(mail))
    assert (verdict(office.receive(reply)), reason(office, reply, BOB)) == ("ham", "bayes")


@pytest.mark.parametrize("erased", [ALICE, "pat@remote.test"])
def test_erase_covers_correspondents(office, erased):
    reply = with_author(SPAM, "pat@remote.test", write(office, "pat@remote.test"))
    office.nbfilter.run("erase", erased, "--yes")
    assert reason(office, reply) == "bayes"


def test_outgoing_spam_is_counted_by_login_and_deferred_past_a_limit(trained, hop):
    settings = {"next_hop__smtp": hop.address, "policy__outgoing_spam_per_hour": 2}
    port = trained.serve("submission", "http", **settings).ports["submission"]
    mail = [(SPAM, ALICE), (GTUBE, ALICE), (SPAM, ALICE), (HAM, ALICE), (SPAM, BOB)]
    assert [send(port, data, ["x@remote.test"], user)[:3] for data, user in mail] == ["250", "250", "451", "250", "250"]
    assert [each.data for each in hop.deliveries] == [SPAM, GTUBE, HAM, SPAM]
    assert f'nbfilter_outgoing_messages_total{{login="{ALICE}",verdict="spam"}} 3.0' in trained.get("/metrics")[1]
    first = trained.events("message")[0]
    assert (first["verdict"], first["login"], first["probability"] > 0.95) == ("outgoing", ALICE, True)


def test_doctor_says_when_no_verifier_is_named_or_none_is_heard_from(trained, hop):
    def finding():
        return next(row for row in trained.rows("doctor", status=1) if row["name"] == "verifier")

    assert "authserv_ids" in finding()["fix"]
    office = Office(trained, hop, authserv_ids=["mx"])
    office.receive(HAM)
    wait_for(lambda: finding()["state"] == "warning")
    office.receive(checked(HAM, PASS))
    wait_for(lambda: finding()["state"] == "ok")
