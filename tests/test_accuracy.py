"""On the public SpamAssassin corpus: train on some of it, and judge mail that was held out."""

import asyncio
import random
from collections import defaultdict
from itertools import permutations

import msgspec
import pytest

from nbfilter.bayes.impersonation import Suspicion
from nbfilter.bayes.models import MODELS
from nbfilter.bayes.similarity import UserLabel, build_sketch
from nbfilter.config.schema import Config
from nbfilter.evaluation.corpus import Sample
from nbfilter.evaluation.figures import figures
from nbfilter.evaluation.replay import Habits, Site, replay
from nbfilter.features.kinds import is_bulk, kind_of
from nbfilter.moderation.audit import find_harmful_label
from nbfilter.scanning.scoring import find_user_labels
from support import corpus
from support.abuses import ABUSES, abuse
from support.corpus import judge, measure, of_class, trained
from support.mail import notice
from support.tricks import TRICKS, generic_text, tricked

pytestmark = pytest.mark.xdist_group("corpus")


@pytest.fixture(scope="module")
def mail():
    return corpus.load()


@pytest.fixture(scope="module")
def mixed(mail):
    return asyncio.run(trained(mail[:2000]))


def shuffled(samples):
    return random.Random(0).sample(samples, len(samples))


async def test_ranking_and_calibration_from_an_empty_model(mail):
    found = figures(await replay(mail, Site(Config()), Habits()))
    assert found.one_minus_roca <= 0.08
    assert found.calibration_error <= 1
    assert found.spam_among_sure >= 99


@pytest.mark.parametrize("order", [("spam", "ham"), ("ham", "spam")])
async def test_sorted_training_is_nearly_as_good_as_mixed(mail, mixed, order):
    found = await measure(await trained(*(of_class(mail[:2000], label) for label in order)), mail[2000:])
    assert found.ham_flagged <= 1
    assert found.spam_missed <= 10
    assert found.one_minus_roca <= 2 * (await measure(mixed, mail[2000:])).one_minus_roca


@pytest.mark.parametrize("order", ["mixed", "spam first", "ham first"])
@pytest.mark.parametrize(("spam", "ham"), [(1000, 100), (150, 1500)])
async def test_ten_to_one(mail, spam, ham, order):
    spam, ham = of_class(mail, "spam")[:spam], of_class(mail, "ham")[:ham]
    batches = {"mixed": [shuffled(spam + ham)], "spam first": [spam, ham], "ham first": [ham, spam]}[order]
    found = await measure(await trained(*batches), mail[3500:])
    assert found.ham_flagged <= 1
    assert found.spam_missed <= 25


async def test_a_long_run_of_spam_only_reports(mail):
    model = await trained(mail[:500], *([sample] for sample in of_class(mail[500:4000], "spam")))
    assert (await measure(model, mail[4000:])).ham_flagged <= 0.5


async def test_feedback_only_on_errors(mail):
    found = figures(await replay(mail, Site(Config()), Habits(only_errors=True)))
    assert found.ham_flagged <= 0.5
    assert found.spam_missed <= 25


@pytest.mark.parametrize("reports", ABUSES)
async def test_one_user_cannot_spoil_the_model(mail, reports):
    site, theirs = await trained(mail[:2000]), mail[2000:3700]
    before = await measure(site, mail[3700:])
    await abuse(site, reports, of_class(theirs, "ham"), of_class(theirs, "spam"))
    after = await measure(site, mail[3700:])
    assert after.ham_flagged - before.ham_flagged < 1
    assert after.spam_missed - before.spam_missed < 1


@pytest.mark.parametrize("users", [1, 20])
async def test_honest_reports_reach_the_shared_model(mail, users):
    site = Site(Config())
    found = figures(await replay(mail, site, Habits(delay=20, first=1000, users=users)))
    assert site.reports["learned"] >= 0.95 * site.reports.total() > 20
    assert found.cost < 39


def test_the_first_good_mail_of_a_new_kind_may_cost_more_recall_for_a_while(mixed):
    totals, added = mixed.trainer.state.totals, {"ham": 0, "spam": 0.16}
    assert not find_harmful_label(added, {"Latin plain", "Japanese HTML bulk"}, totals)
    assert find_harmful_label(added, {"Latin plain"}, totals)


def test_a_huge_mailbox_of_good_mail_does_not_raise_every_score(mixed):
    totals = mixed.trainer.state.totals
    assert len({MODELS["default"].bias(msgspec.structs.replace(totals, ham=ham)) for ham in (5000, 50_000)}) == 1


@pytest.mark.parametrize("order", list(permutations(range(3))))
async def test_the_order_of_mailboxes_does_not_matter(mail, order):
    """Good mail that is easy when it is learned must still be known after thousands of unlike messages."""
    notices = [Sample("", "ham", corpus.read(notice(number))) for number in range(1500)]
    mailboxes = [of_class(mail[:1500], "ham"), notices, of_class(mail[:1500], "spam")]
    found = await measure(await trained(*(mailboxes[each] for each in order)), mail[4000:])
    assert found.ham_flagged <= 1
    assert found.spam_missed <= 10


async def test_a_report_from_a_stolen_account_leaves_its_owners_mail_alone(mail):
    by_author, spam = defaultdict(list), of_class(mail, "spam")
    for sample in of_class(mail, "ham"):
        by_author[sample.parsed.author].append(sample.parsed)
    junked = []
    for number, (stolen, *others) in enumerate(by_author.values()):
        tokens = stolen.tokens._replace(text=spam[number % len(spam)].parsed.tokens.text)
        layer = {"user": [build_sketch(tokens, stolen.author, UserLabel("spam", 0))]}
        junked += [
            bool(find_user_labels(each, ["user"], layer, Suspicion()))
            for each in others[:5]
            if not is_bulk(kind_of(each.tokens))
        ]
    assert sum(junked) <= 0.003 * len(junked) > 2


@pytest.mark.parametrize("trick", TRICKS)
async def test_spammers_tricks_cost_no_more_recall_than_stated(mail, mixed, trick):
    spam = of_class(mail[2000:], "spam")[:300]

    async def recall(change):
        results = await judge(mixed, tricked(spam, change, generic_text()))
        return 100 * sum(result.verdict == "spam" for result in results) / len(results)

    change, most_points_lost = TRICKS[trick]
    assert await recall(None) - await recall(change) <= most_points_lost
