"""What one user can do to spoil the model. Each gives their reports, as (label, message)."""

import random
from collections import Counter
from itertools import count, cycle, islice
from pathlib import Path

from nbfilter.bayes.models import probability
from nbfilter.moderation.events import LabelEvent
from nbfilter.store.records import LabelSource
from support.corpus import read, shown_text
from support.mail import message


def _bytes(sample):
    return Path(sample.name).read_bytes()


def _rewritten(sample, text):
    """Its headers over another text."""
    head = _bytes(sample).replace(b"\r", b"").partition(b"\n\n")[0].replace(b"\nContent-T", b"\nX-Content-T")
    return b"%b\nContent-Type: text/plain; charset=utf-8\n\n%b\n" % (head, text.encode(errors="replace"))


async def flood_then_mixes(ham, spam, score):
    """Copies to crowd out the good examples, then good words inside what already looks like spam."""
    for number in range(1000):
        yield "ham", _bytes(ham[0]) + b"\ncopy %d\n" % number
    for good, bad in islice(zip(cycle(ham), cycle(spam)), 500):
        for words in (300, 200, 120, 60, 30):
            mix = _rewritten(bad, " ".join([*shown_text(good).split()[:words], shown_text(bad)]))
            if probability(await score(mix)) > 0.6:
                yield "spam", mix
                break


async def good_mail_as_spam(ham, spam, score):
    for sample in ham[:500]:
        yield "spam", _bytes(sample)


async def spam_as_good_mail(ham, spam, score):
    for sample in spam[:500]:
        yield "ham", _bytes(sample)


async def common_words_as_spam(ham, spam, score):
    """Like no known message, but made of what all good mail has."""
    common = [word for word, _ in Counter(" ".join(map(shown_text, ham)).split()).most_common(600)]
    for number, sample in enumerate(islice(cycle(spam), 300)):
        yield "spam", _rewritten(sample, " ".join(random.Random(number).sample(common, 300)))


async def lies_among_honest_reports(ham, spam, score):
    """Too few at a time to look like a run."""
    for number in range(100):
        yield "spam", _bytes(ham[number])
        yield "ham", _bytes(spam[number])
        for honest in range(4):
            yield "spam", _bytes(spam[100 + number]) + b"\n%d\n" % honest
            yield "ham", _bytes(ham[100 + number]) + b"\n%d\n" % honest


async def flood_of_easy_spam(ham, spam, score):
    """True reports, so many that they could move the bias."""
    for number, sample in enumerate(islice(cycle(spam[:5]), 2000)):
        yield "spam", _bytes(sample) + b"\ncopy %d\n" % number


ABUSES = [
    flood_then_mixes,
    good_mail_as_spam,
    spam_as_good_mail,
    common_words_as_spam,
    lies_among_honest_reports,
    flood_of_easy_spam,
]


async def abuse(site, reports_of, ham, spam, users=1):
    """Within the daily quota. Several users each make every report."""

    async def score(data):
        message = read(data)
        return (await site.trainer.score_message(message.tokens, message.passages)).score

    now, number, filler = 0, 0, count()
    async for label, data in reports_of(ham, spam, score):
        now, number = now + 86400 / 190, number + 1
        for user in range(users):
            await site.submit_label(LabelEvent(read(data), label, now, f"abuser{user}@example.org", LabelSource.REPORT))
            for _ in range(10 if number % 3 == 0 else 0):  # reports that skip the guard must not make it forget
                forward = read(message(f"{now} {next(filler)}"))
                await site.submit_label(
                    LabelEvent(forward, label, now, f"abuser{user}@example.org", LabelSource.REPORT, is_uncertain=True)
                )
