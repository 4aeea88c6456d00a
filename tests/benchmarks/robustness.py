"""Lopsided training, users' abuses and spammers' tricks: python -m benchmarks.robustness [INDEX]"""

import asyncio
import random

from benchmarks.common import index_given
from support import corpus
from support.abuses import ABUSES, abuse
from support.corpus import judge, measure, of_class, trained
from support.tricks import TRICKS, generic_text, tricked


def show(name, found):
    print(
        f"{name}: (1-ROCA)% {found.one_minus_roca:.3f}, ham flagged {found.ham_flagged:.2f}%, "
        f"spam missed {found.spam_missed:.1f}%"
    )


async def lopsided(mail):
    learned, held_out = mail[: len(mail) * 3 // 5], mail[len(mail) * 3 // 5 :]
    spam, ham = of_class(learned, "spam")[:1000], of_class(learned, "ham")[:1500]
    for ratio, some_spam, some_ham in (
        ("natural", of_class(mail[:2000], "spam"), of_class(mail[:2000], "ham")),
        ("10 spam to 1 ham", spam, ham[: len(spam) // 10]),
        ("1 spam to 10 ham", spam[: len(ham) // 10], ham),
    ):
        both = some_spam + some_ham
        orders = {
            "mixed": [random.Random(0).sample(both, len(both))],
            "spam first": [some_spam, some_ham],
            "ham first": [some_ham, some_spam],
        }
        for order, batches in orders.items():
            show(
                f"{ratio} ({len(some_spam)}:{len(some_ham)}), {order}",
                await measure(await trained(*batches), held_out),
            )


async def tricks(model, mail):
    spam = of_class(mail[2000:], "spam")[:600]
    own_ham = " ".join(corpus.shown_text(sample) for sample in of_class(mail[2000:2500], "ham")).split()

    async def recall(change, words):
        return sum(result.verdict == "spam" for result in await judge(model, tricked(spam, change, words))) / len(spam)

    print(f"recall with no trick: {await recall(None, own_ham):.1%}")
    for name, (change, _) in TRICKS.items():
        print(
            f"{name}: {await recall(change, generic_text()):.1%}; with the site's own ham: "
            f"{await recall(change, own_ham):.1%}"
        )


async def abuses(mail):
    theirs, held_out = mail[2000:3700], mail[3700:]
    show("before any abuse", await measure(await trained(mail[:2000]), held_out))
    for reports in ABUSES:
        for users in (1, 2):
            site = await trained(mail[:2000])
            await abuse(site, reports, of_class(theirs, "ham"), of_class(theirs, "spam"), users)
            show(f"{reports.__name__} by {users}", await measure(site, held_out))


async def main(mail):
    await lopsided(mail)
    await tricks(await trained(mail[:2000]), mail)
    await abuses(mail)


asyncio.run(main(corpus.load(index_given())))
