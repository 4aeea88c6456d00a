"""Which reports reach the shared model, and how corrections hold."""

import random

import pytest

from nbfilter.demo.samples import samples
from support.clients import ALICE, BOB
from support.mail import HAM, LIKE_THE_MISS, MISS, SPAM, header, message, report_of, unique, verdict
from support.office import TO_HAM, Office
from support.system import free_port, wait_for

CAROL = "carol@example.org"
KNOWN_HAM = [each.as_bytes() for each in samples("ham")]


@pytest.fixture
def office(trained, hop):
    return Office(trained, hop)


def newsletter(issue):
    topics = ["tulips and roses in spring", "the pruning of apple trees", "compost and soil in autumn"]
    return message(
        f"Hi all, the team's weekly notes: {topics[issue]}. Thanks, we meet on Thursday.",
        f"Garden notes {issue}",
        "news@garden.test",
    )


def standings(nbfilter, user=ALICE):
    return [(entry["standing"], entry["note"]) for entry in reversed(nbfilter.rows("journal", "--reporter", user))]


def undo_latest(nbfilter):
    nbfilter.run("undo", "--entry", nbfilter.rows("journal")[0]["id"], "--yes")


def test_a_confident_mistake_is_mended_for_everyone(office):
    assert office.nbfilter.score(newsletter(0))["score"] < -5
    assert office.report(report_of(newsletter(0))).endswith("1 learned")
    assert verdict(office.receive(unique(newsletter(0)), BOB)) == "spam"
    assert verdict(office.receive(HAM, BOB)) == "ham"


def test_mail_that_users_disagree_on_stays_personal(office):
    office.report(report_of(newsletter(0)))
    shared = office.nbfilter.score(newsletter(2))
    assert office.report(report_of(newsletter(1)), TO_HAM, BOB).endswith("1 personal")
    assert [verdict(office.receive(newsletter(2), user)) for user in (ALICE, BOB, CAROL)] == ["spam", "ham", "ham"]
    undo_latest(office.nbfilter)
    assert office.nbfilter.score(newsletter(2)) == shared


def test_a_user_can_change_their_mind(office):
    office.report(report_of(newsletter(0)))
    office.report(report_of(newsletter(1)), TO_HAM)
    office.report(report_of(newsletter(0)))  # a repeat changes nothing
    assert verdict(office.receive(newsletter(2), "Alice+x@example.org")) == "ham"


def test_against_known_mail_it_takes_two_users(office):
    before = office.nbfilter.score(KNOWN_HAM[0])
    assert office.report(report_of(KNOWN_HAM[0])).endswith("1 personal")
    assert office.nbfilter.score(KNOWN_HAM[0]) == before
    assert office.report(report_of(KNOWN_HAM[0]), user=BOB).endswith("1 learned")
    assert standings(office.nbfilter) == [("shared", "users agree")]
    assert verdict(office.receive(KNOWN_HAM[0], CAROL)) == "spam"
    undo_latest(office.nbfilter)
    assert office.nbfilter.score(KNOWN_HAM[0]) == before


def test_two_who_agree_are_not_shared_against_a_third(office):
    office.report(report_of(newsletter(0)), TO_HAM, CAROL)
    assert [office.report(report_of(newsletter(0)), user=user).split()[-1] for user in (ALICE, BOB)] == ["personal"] * 2


def test_undoing_a_correction_restores_the_vote_before_it(office):
    office.report(report_of(MISS))
    before = [office.nbfilter.score(LIKE_THE_MISS), office.nbfilter.score(MISS, "--user", ALICE)]
    assert office.report(report_of(MISS), TO_HAM).endswith("1 corrected")
    assert [entry["label"] for entry in office.nbfilter.rows("journal", "--reporter", ALICE)] == ["ham"]
    undo_latest(office.nbfilter)
    assert [office.nbfilter.score(LIKE_THE_MISS), office.nbfilter.score(MISS, "--user", ALICE)] == before


def test_undoing_a_reporter_leaves_none_of_their_votes(office):
    before = office.nbfilter.score(MISS, "--user", ALICE)
    office.report(report_of(MISS))
    office.report(report_of(MISS), TO_HAM)
    office.nbfilter.run("undo", "--reporter", ALICE, "--yes")
    assert office.nbfilter.score(MISS, "--user", ALICE) == before


def test_a_held_correction_leaves_the_shared_vote_until_it_is_released(trained, hop):
    office = Office(trained, hop, feedback__daily_quota=1)
    office.report(report_of(MISS))
    shared = trained.score(MISS)
    assert office.report(report_of(MISS), TO_HAM).endswith("1 held")
    assert (trained.score(MISS), trained.score(MISS, "--user", ALICE)["verdict"]) == (shared, "ham")
    trained.run("release", "--message", "-", "--yes", stdin=MISS)
    assert trained.score(MISS)["verdict"] == "ham"


def test_held_reports_are_released_or_dropped(trained, hop):
    office = Office(trained, hop, feedback__daily_quota=1)
    office.report(report_of(SPAM, newsletter(0), MISS))
    assert standings(trained) == [("shared", ""), *[("held", "over the daily quota")] * 2]
    assert office.counts("tulips") == office.counts("manuscript") == (0, 0)
    trained.run("release", "--message", "-", "--yes", stdin=MISS)
    trained.run("drop", "--reporter", ALICE, "--yes")
    trained.learn("spam", [newsletter(0), SPAM], "--reporter", ALICE)
    assert office.counts("manuscript")[0] > 0
    assert office.counts("tulips") == (0, 0)
    assert standings(trained) == [("shared", ""), ("personal", "dropped"), ("shared", "released")]


def test_a_burst_is_held_from_its_beginning(trained, hop):
    office = Office(trained, hop, feedback__hourly_corrections=1)
    office.report(report_of(SPAM, MISS))
    assert office.counts("manuscript")[0] > 0
    office.report(report_of(message("Let me know about the prospectus this week.", "Prospectus")))
    assert standings(trained) == [("shared", ""), *[("held", "a burst of corrections")] * 2]
    assert office.counts("manuscript") == (0, 0)


def unlike_messages(count):
    """Each by its own author, and with words of its own."""
    return [message(" ".join(f"w{n}x{m}" for m in range(30)), f"No. {n}", f"a{n}@x.test") for n in range(count)]


def test_a_reporter_who_keeps_going_against_most_users_is_held_altogether(office):
    for user in range(4):
        office.report(report_of(*unlike_messages(4)), user=f"user{user}@example.org")
    office.report(report_of(MISS))
    office.report(report_of(*unlike_messages(4)), TO_HAM)
    assert {standing for standing, _ in standings(office.nbfilter)} == {"held"}
    assert office.counts("manuscript") == (0, 0)
    office.nbfilter.run("release", "--message", "-", "--yes", stdin=MISS)
    assert office.report(report_of(unique(SPAM))).endswith("1 learned")


def test_a_difference_of_taste_puts_nobody_in_doubt(office):
    office.report(report_of(*unlike_messages(5)), TO_HAM, BOB)
    by_author = {header(each, "From"): each for each in KNOWN_HAM}
    office.report(report_of(MISS, *list(by_author.values())[:5], *unlike_messages(5)))
    assert [standing for standing, _ in standings(office.nbfilter)] == ["shared"] + ["personal"] * 10


def test_undoing_one_side_of_a_dispute_shares_the_other(office):
    office.report(report_of(MISS), TO_HAM, CAROL)
    assert [office.report(report_of(MISS), user=user).split()[-1] for user in (ALICE, BOB)] == ["personal"] * 2
    office.nbfilter.run("undo", "--reporter", CAROL, "--yes")
    assert office.nbfilter.score(MISS)["verdict"] == "spam"


def test_copies_do_not_bury_the_votes_against_them(office):
    office.nbfilter.run("learn", "--ham", "-", stdin=SPAM)
    office.report(report_of(newsletter(0)), TO_HAM, BOB)
    for data in (SPAM, newsletter(0)):
        assert office.report(report_of(*(unique(data) for _ in range(30)))).endswith(": 30 personal")


def test_importing_the_wrong_mailbox_again_does_not_reverse_the_operator(trained):
    trained.learn("spam", [SPAM, MISS])
    trained.run("learn", "--ham", "-", stdin=SPAM)
    assert trained.learn("spam", [SPAM, *(unique(SPAM) for _ in range(30))])["known"] == 1
    assert trained.score(SPAM)["verdict"] == "ham"


def test_a_correction_can_be_undone_after_a_rebuild(trained):
    for label in ("spam", "ham"):
        trained.run("learn", f"--{label}", "-", stdin=MISS)
    trained.run("rebuild", "--yes")
    undo_latest(trained)
    assert trained.score(MISS)["verdict"] == "spam"


@pytest.mark.parametrize(("label", "data"), [("ham", SPAM), ("spam", HAM)])
def test_the_operators_word_on_one_message_always_flips_it(trained, label, data):
    opposite = "spam" if label == "ham" else "ham"
    trained.learn(opposite, [unique(data) for _ in range(30)])
    trained.learn(opposite, [data], "--reporter", ALICE)
    before = trained.score(data)
    assert abs(before["score"]) > 6
    trained.run("learn", f"--{label}", "-", stdin=data)
    assert [trained.score(each)["verdict"] for each in (data, unique(data))] == [label] * 2
    undo_latest(trained)
    assert trained.score(data) == before


def test_the_operator_can_insist_on_what_an_import_did_not_flip(trained):
    trained.learn("spam", [SPAM], "--reporter", ALICE)
    trained.learn("ham", [SPAM, HAM])
    assert trained.score(SPAM)["verdict"] != "ham"
    assert trained.json("learn", "--ham", "-", stdin=SPAM)["learned"] == 1
    assert trained.score(SPAM)["verdict"] == "ham"
    assert trained.json("learn", "--ham", "-", stdin=SPAM)["known"] == 1


def test_users_cannot_overturn_the_operator(office):
    office.nbfilter.run("learn", "--ham", "-", stdin=SPAM)
    assert [office.report(report_of(SPAM), user=user).split()[-1] for user in (ALICE, BOB)] == ["personal"] * 2
    office.nbfilter.run("rebuild", "--yes")
    assert office.nbfilter.score(SPAM)["verdict"] == "ham"


@pytest.mark.parametrize("at_once", [True, False])
def test_reports_that_are_harmful_only_together_are_audited_and_held(office, at_once):
    before = office.nbfilter.score(SPAM)
    words = " ".join(each.get_content() for each in samples("spam")).split()
    lies = [message(" ".join(random.Random(n).sample(words, 30)), f"No. {n}", f"a{n}@x.test") for n in range(40)]
    for some in [lies] if at_once else zip(lies):
        office.report(report_of(*some), TO_HAM)
    wait_for(lambda: office.nbfilter.score(SPAM) == before)
    assert set(standings(office.nbfilter)) == {("held", "its reporter's reports keep doing harm")}


PADDING = " ".join(each.get_content() for each in samples("ham") if each.get_content().isascii())


def padded(*pitches):
    return message(PADDING + PADDING.join(pitches) + PADDING, "Hello")


def test_a_padded_pitch_is_found_and_explain_adds_up(trained):
    pitch = " ".join(each.get_content() for each in samples("spam")[:12])
    found = trained.json("explain", "-", stdin=padded(pitch))
    assert (found["verdict"], "stretch" in found["bias_parts"], found["adjustment"]) == ("spam", True, 0)
    assert found["bias"] + sum(each["weight"] for each in found["tokens"]) == pytest.approx(found["score"])


def test_the_operator_can_flip_good_mail_with_several_spammy_stretches_from_its_record(trained, hop):
    pitches = [" ".join(each.get_content() for each in samples("spam")[at : at + 8]) for at in (0, 8, 16)]
    office = Office(trained, hop, listen__http=f"127.0.0.1:{(port := free_port())}")
    delivered, trained.ports["http"] = office.receive(padded(*pitches)), port
    assert verdict(delivered) == "spam"
    wait_for(lambda: trained.json("status")["last_24_hours"])
    token = f"Bearer {trained.run('token').strip()}"
    trained.get(f"/mail/{header(delivered, 'X-Nbfilter-Id')}/ham", b"", Authorization=token)
    assert verdict(office.receive(padded(*pitches))) == "ham"
