import pytest

from nbfilter.bayes.models import Totals, log_odds
from nbfilter.bayes.similarity import UserLabel
from nbfilter.config import schema
from nbfilter.config.users import Users
from nbfilter.features.parsing import MessageParser
from nbfilter.features.sender import Origin
from nbfilter.policy.decisions import Policy
from nbfilter.policy.headers import get_displayed_score
from nbfilter.policy.inputs import Assessment, ScanResult
from support.clients import ALICE, BOB


def policy(**settings):
    return Policy(schema.Config(policy=schema.Policy(**settings)))


def finding(probability, **opinions):
    opinions = {f"{name}@example.org": UserLabel(label, 0) for name, label in opinions.items()}
    return ScanResult(Assessment(log_odds(probability), Totals(100, 100), opinions))


@pytest.mark.parametrize(
    ("probability", "verdict", "action"),
    [(0.49, "ham", "pass"), (0.5, "unsure", "pass"), (0.95, "spam", "tag"), (0.999, "spam", "reject")],
)
def test_thresholds(probability, verdict, action):
    decision = policy(reject_above=0.999).decide(finding(probability), [ALICE], True)
    assert (decision.verdict, decision.action) == (verdict, action)


def test_a_recipient_overrides_a_domain_which_overrides_the_default():
    overrides = {"Example.org": schema.Override(reject_above=0.96), BOB: schema.Override(reject_above="never")}
    rules = policy(overrides=overrides, never_reject=["carol@example.org"], exempt=["trap@example.org"])

    def action(*recipients):
        return rules.decide(finding(0.97), recipients, True).action

    assert [action(ALICE), action("BOB+news@example.org"), action("a@other.test")] == ["reject", "tag", "tag"]
    assert [action(f"{name}@example.org") for name in ("carol", "ABUSE", "postmaster+x", "trap")] == ["tag"] * 3 + [
        "pass"
    ]
    assert [action(ALICE, "dave@example.org"), action(ALICE, BOB)] == ["reject", "tag"]


def test_a_shared_copy_shows_no_ones_opinion_but_honours_it_before_rejecting():
    rules = policy(reject_above=0.99)
    assert rules.decide(finding(0.999, alice="ham"), [ALICE], True).verdict == "ham"
    assert rules.decide(finding(0.999, alice="ham"), [ALICE, BOB], True) == rules.decide(finding(0.999), [BOB], False)
    assert rules.decide(finding(0.01, alice="spam"), [ALICE], True).action == "tag"
    assert rules.decide(finding(0.01, alice="spam"), [ALICE, BOB], True) == rules.decide(finding(0.01), [BOB], True)


def listing(rules, sender="", client="", to=ALICE, **origin):
    found = ScanResult(None, origin=Origin(envelope_sender=sender, **origin), client=client)
    return rules.decide(found, [to], True).reason.removesuffix("_list")


def test_the_closest_list_entry_wins():
    rules = policy(allow=["Friend@bulk.test", "bank.test from 192.0.2.0/24"], block=["@bulk.test", "2001:db8::/32"])
    assert [listing(rules, "friend@Bulk.test"), listing(rules, "other@bulk.test")] == ["allow", "block"]
    assert [listing(rules, "a@bank.test", client) for client in ("192.0.2.1", "198.51.100.1")] == ["allow", ""]
    assert listing(rules, "friend@bulk.test", "2001:db8::1") == "block"


def test_lists_match_the_header_and_with_a_dot_subdomains():
    rules = policy(block=[".top", "*.bulk.test", "plain.test"], allow=[".good.top"])
    authors = ["a@x.top", "a@m.good.top", "a@bulk.test", "a@m.bulk.test", "a@m.plain.test", "a@stop"]
    assert [listing(rules, author=author) for author in authors] == ["block", "allow", "block", "block", "", ""]


def test_an_entry_can_ask_for_proof():
    rules = policy(allow=["partner.test proved"], block=["partner.test"])
    proofs = ("proved", "unproved", "unchecked")
    assert [listing(rules, author="a@partner.test", proof=proof) for proof in proofs] == ["allow", "block", "block"]
    assert listing(rules, "a@partner.test", author="a@evil.test", proof="proved") == "block"


def test_a_failed_check_voids_an_allow_entry_that_is_only_a_sender():
    rules = policy(allow=["partner.test", "bank.test from 192.0.2.0/24"])
    assert listing(rules, "a@partner.test", author="a@partner.test", fails_dmarc=True) == ""
    assert listing(rules, "a@partner.test", author="a@list.test", spf="fail") == "allow"  # OpenDMARC's word for neutral
    assert listing(rules, "a@bank.test", "192.0.2.1", fails_dmarc=True) == "allow"


@pytest.mark.parametrize(
    "sender",
    [
        "SRS0=k3Fq=7B=promo.test=deal@partner.test",
        "srs0+k3Fq=7B=promo.test=deal@partner.test",
        "SRS1=abcd=first.test==k3Fq=7B=promo.test=deal@partner.test",
        "bounces+SRS=k3Fq=7B=promo.test=deal@partner.test",
        '"SRS0=k3Fq=7B=promo.test=deal"@partner.test',
    ],
)
def test_a_forwarders_address_does_not_allow_what_it_forwards(sender):
    for entry in ("partner.test", "partner.test proved", "partner.test from 192.0.2.0/24"):
        assert listing(policy(allow=[entry]), sender, "192.0.2.1", author="a@promo.test", spf="pass") == ""
    for entry in ("partner.test", "deal@promo.test"):
        assert listing(policy(block=[entry]), sender, author="a@other.test") == "block"


@pytest.mark.parametrize("entry", ["ta..ro.@mobile.test", '"ta..ro."@mobile.test', "mobile.test"])
@pytest.mark.parametrize("address", ["ta..ro.@mobile.test", '"Ta..ro."@mobile.test', r'"ta.\.ro."@mobile.test'])
def test_quotes_do_not_make_another_address(entry, address):
    for head in (f"From: Taro <{address}>", f"Return-Path: <{address}>"):
        origin = MessageParser("default").read(f"{head}\n\n".encode()).origin
        assert policy(block=[entry]).decide(ScanResult(None, origin=origin), [ALICE], True).reason == "block_list"
    assert listing(policy(allow=[entry]), address) == "allow"


def decide_for_both(rules, probability, **assessment):
    result = ScanResult(
        Assessment(log_odds(probability), Totals(100, 100), {}, **assessment), origin=Origin("a@b.test")
    )
    shared, exceptions = rules.decide_with_exceptions(result, [ALICE, BOB], False)
    return shared, {mailbox: decision.reason for mailbox, decision in exceptions.items()}


@pytest.mark.parametrize(
    ("probability", "settings", "assessment", "reason"),
    [
        (0.99, {}, {"relations": {ALICE: "reply"}}, "reply"),
        (0.99, {}, {"relations": {ALICE: "correspondent"}}, "correspondent"),
        (0.99, {}, {"relations": {ALICE: "bounce"}}, "bounce"),
        (0.99, {"overrides": {ALICE: schema.Override(allow=["b.test"])}}, {}, "allow_list"),
        (0.01, {"overrides": {ALICE: schema.Override(block=["b.test"])}}, {}, "block_list"),
        (0.99, {"overrides": {ALICE: schema.Override(tag_above=0.999)}}, {}, "bayes"),
        (0.99, {"exempt": [ALICE]}, {}, "bayes"),
    ],
)
def test_what_holds_for_one_recipient_leaves_the_shared_copy_as_it_is(probability, settings, assessment, reason):
    expected = decide_for_both(policy(), probability)[0]
    assert decide_for_both(policy(**settings), probability, **assessment) == (expected, {ALICE: reason})


def test_a_shared_copy_follows_what_all_of_its_recipients_have():
    for overrides in (["example.org"], [ALICE, BOB]):
        rules = policy(overrides=dict.fromkeys(overrides, schema.Override(block=["b.test"])))
        assert decide_for_both(rules, 0.01)[0].reason == "block_list"
    rules = policy(overrides={BOB: schema.Override(allow=["b.test"])})
    shared, exceptions = decide_for_both(rules, 0.99, relations={ALICE: "reply"})
    assert (shared.verdict, shared.reason, exceptions) == ("ham", "recipients", {})


def test_a_users_lists_come_before_their_domains_and_the_sites():
    overrides = {ALICE: schema.Override(allow=["bulk.test"]), "example.org": schema.Override(block=["bulk.test"])}
    rules = policy(overrides=overrides, allow=["a@bulk.test"])
    assert [listing(rules, "a@bulk.test", to=to) for to in (ALICE, BOB, "c@other.test")] == ["allow", "block", "allow"]


def test_the_score_shown_never_contradicts_the_verdict():
    decision = policy().decide(finding(0.9499), [], True)
    assert get_displayed_score(decision) < round(decision.required, 1)


def test_many_names_are_one_user():
    users = Users(schema.Feedback(default_domain="example.org", aliases={"Sales": "team", "team@example.org": "alice"}))
    assert set(map(users.resolve, ["ALICE", "alice+shop@Example.ORG", "sales+x@example.org", "team"])) == {ALICE}
