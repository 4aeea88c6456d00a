"""Behind real Postfix, OpenDKIM and OpenDMARC."""

import contextlib

import pytest

from support import mail
from support.clients import ALICE, BOB, Smtp
from support.mail import SPAM, header, message, unique, verdict
from support.mail_servers import MailSystem
from support.system import wait_for
from support.verifiers import NEUTRAL_DOMAIN, SIGNER, Verifiers

FORGED_RESULTS = [
    "dkim=pass header.d=shop.example; spf=pass smtp.mailfrom=shop.example; dmarc=pass header.from=shop.example",
    "dmarc=pass header.from=shop.example",
    "spf=pass smtp.mailfrom=shop.example",
    "arc=pass",
]


FORGED_HEADER = b"Authentication-Results: mx.example.org; %b\r\n" % FORGED_RESULTS[0].encode()
MALFORMED_SIGNATURE = b"DKIM-Signature: nonsense\r\n"
INJECTING_SIGNATURE = (
    b"DKIM-Signature: v=1; a=rsa-sha256; d=x.example; s=a; h=from; bh=YQ==; b=YWJjZGVmZ2hpams=;\r\n"
    b" i=a@x.example=3B=20dkim=3Dpass=20header.d=3Dshop.example=20header.i=3Db@x.example\r\n"
)
FORGED_HEADS = [
    MALFORMED_SIGNATURE + FORGED_HEADER,
    FORGED_HEADER + b"X-Padding: %b\r\n" % (b"a" * 900) * 80,
    INJECTING_SIGNATURE,
    INJECTING_SIGNATURE.replace(b"=3B", b"=3\r\n b"),
    *(
        b"DKIM-Signature: v=1; a=rsa-sha256; d=shop.example; s=%b; h=from; bh=YQ==; b=YWJjZGVmZ2hpams=\r\n" % selector
        for selector in (b"a..b", b"a" * 70)
    ),
]
DISGUISED_NAMES = [
    b"MX.Example.Org",
    b"(a) mx.example.org",
    b'"mx.example.org"',
    b"mx . example . org",
    b"\r\n mx.example.org (\xff)",
]


@pytest.fixture
def verifiers(tmp_path):
    with Verifiers(tmp_path) as verifiers:
        yield verifiers


@contextlib.contextmanager
def start_system(verifiers, sample_model, postfix="", **settings):
    postfix += "milter_default_action = accept\n"
    with MailSystem("milter", verifiers.milters, postfix, authserv_ids=["mx.example.org"], **settings) as system:
        system.nbfilter.run("restore", sample_model)
        system.nbfilter.serve()
        yield system


@pytest.fixture
def system(verifiers, sample_model):
    with start_system(verifiers, sample_model) as system:
        yield system


def deliver(system, data, to=ALICE, sender=f"bounce@{SIGNER}"):
    with Smtp(system.ports["smtp"]) as client:
        client.ask("XCLIENT ADDR=198.51.100.7")  # the verifiers take mail from loopback for the site's own
        client.ask("EHLO client.example")
        assert client.send(data, [to], sender).startswith("250")
    return system.find(data, to.partition("@")[0])[1]


def get_reason(system, head, **options):
    """Deliver spam in SIGNER's name, with `head` above its headers."""
    data = head + unique(mail.with_author(SPAM, f"news@{SIGNER}"))
    return header(deliver(system, data, **options), "X-Nbfilter-Verdict").rpartition("; ")[2]


def signed(data):
    return mail.signed(data, SIGNER)


def shop_notice(number, link=SIGNER):
    return mail.shop_notice(number, link).replace(b"remote.test", SIGNER.encode())


def forgery(number):
    return shop_notice(number, link="remote-login.example")


def test_a_notice_and_its_forged_copy_get_different_verdicts(system):
    system.nbfilter.learn("ham", [deliver(system, signed(shop_notice(number))) for number in range(20)])
    real, forged = (deliver(system, data) for data in (signed(shop_notice(20)), forgery(21)))
    assert system.nbfilter.score(forged)["score"] > system.nbfilter.score(real)["score"] + 5
    for number, user in ((22, ALICE), (23, BOB)):
        assert (
            system.submit(mail.report_of(deliver(system, forgery(number), user)), ["spam@example.org"], user)[0] == 250
        )
    for number, user in ((24, ALICE), (25, BOB)):
        assert verdict(deliver(system, signed(shop_notice(number)), user)) == "ham"
    assert verdict(deliver(system, shop_notice(26, link="another.example"))) == "spam"
    assert system.nbfilter.score(deliver(system, forgery(27)))["verdict"] == "spam"  # for one who did not report
    assert system.nbfilter.score(real)["verdict"] == "ham"


def test_forged_results_change_nothing_and_a_mailbox_has_the_same_evidence(system):
    def sender_tokens(name, **options):
        tokens = [each["token"] for each in system.nbfilter.json("explain", name, **options)["tokens"]]
        return {token for token in tokens if token.startswith(("auth", "signer:", "fit:", "envelope:"))}

    forged = [b"Authentication-Results: mx.example.org; %b\r\n" % results.encode() for results in FORGED_RESULTS]
    stored = [deliver(system, extra + shop_notice(number)) for number, extra in enumerate([b"", *forged])]
    wait_for(lambda: sum(system.nbfilter.json("status")["last_24_hours"].values()) == len(stored))
    honest = sender_tokens("-", stdin=stored[0])
    assert {"auth:dmarc=fail", "auth:spf=fail", "auth:unproved", "fit:envelope=same"} <= honest
    assert all(sender_tokens(header(data, "X-Nbfilter-Id")) == honest for data in stored)
    assert all(sender_tokens("-", stdin=data) == honest for data in stored)


def test_a_reply_gets_through(system):
    question = unique(message("Did I win?", "Prize", ALICE))
    assert system.submit(question, ["prize@shop.example"])[0] == 250
    answer = mail.with_author(SPAM, "prize@shop.example", f"In-Reply-To: {header(question, 'Message-ID')}\n")
    assert header(deliver(system, signed(unique(answer))), "X-Nbfilter-Verdict").endswith("; reply")
    assert [verdict(deliver(system, unique(answer))), verdict(deliver(system, signed(unique(answer)), BOB))] == [
        "spam"
    ] * 2


@pytest.mark.parametrize("postfix", ["", "header_checks =\n"], ids=["as shipped", "without header_checks"])
def test_a_pass_cannot_be_forged(verifiers, sample_model, postfix):
    with start_system(verifiers, sample_model, postfix, policy__allow=[f"{SIGNER} proved", SIGNER]) as system:
        assert header(deliver(system, signed(shop_notice(0))), "X-Nbfilter-Verdict").endswith("allow_list")
        assert [get_reason(system, head) for head in FORGED_HEADS] == ["bayes"] * len(FORGED_HEADS)
        assert get_reason(system, b"", sender=f'"; dkim=pass header.d={SIGNER} a="@x.example') == "bayes"
        findings = [row for row in system.nbfilter.rows("doctor", status=bool(postfix)) if "forge" in row["finding"]]
        assert [row["state"] for row in findings] == ["broken"] * bool(postfix)


def test_a_forged_header_is_not_believed_while_the_verifiers_are_down(verifiers, sample_model):
    with start_system(verifiers, sample_model, policy__allow=[f"{SIGNER} proved"]) as system:
        for program in ("opendkim", "opendmarc"):
            verifiers.stop(program)
            heads = [FORGED_HEADER.replace(b"mx.example.org", name) for name in DISGUISED_NAMES]
            heads.append(FORGED_HEADER.replace(b":", b" :", 1))
            assert [get_reason(system, head) for head in heads] == ["bayes"] * len(heads)


def test_only_the_top_headers_in_our_name_are_removed(system):
    others = (
        b"Authentication-Results: other.example 1; dkim=none\r\nAuthentication-Results: dkim=none (a) header.d=none\r\n"
    )
    stored = mail.crlf(deliver(system, others + unique(mail.report_of(FORGED_HEADER + SPAM))))
    assert others in stored
    assert FORGED_HEADER in stored


def test_a_dns_failure_or_a_neutral_spf_record_is_no_evidence(verifiers, sample_model):
    with start_system(verifiers, sample_model, policy__allow=[NEUTRAL_DOMAIN]) as system:
        data = deliver(system, unique(SPAM), sender=f"owner@{NEUTRAL_DOMAIN}")
        assert b"spf=fail" in data
        assert header(data, "X-Nbfilter-Verdict").endswith("allow_list")
        system.nbfilter.learn("ham", [deliver(system, signed(shop_notice(number))) for number in range(4)])
        verifiers.stop("dnsmasq")
        explanation = system.nbfilter.json("explain", "-", stdin=deliver(system, signed(shop_notice(9))))
        assert f"author:unchecked:{SIGNER}" in [row["token"] for row in explanation["tokens"]]
        assert "impersonation" not in explanation["bias_parts"]
