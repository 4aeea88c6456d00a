"""Three mailboxes in every order, through the command line: python -m benchmarks.orders INDEX OTHER_INDEX [MESSAGES]

The spam and one mailbox of good mail are from INDEX, and so is the mail that is judged. The other mailbox has
OTHER_INDEX's good mail, repeated with a numbered line until it holds MESSAGES.
"""

import itertools
import mailbox
import sys
import tempfile
import time
from pathlib import Path

from nbfilter.mailboxes.files import read_index
from support.daemon import Nbfilter


def files(rows, label):
    return [path.read_bytes() for each, path in rows if each == label]


def write(path, messages):
    box = mailbox.mbox(path)
    for data in messages:
        box.add(data)
    box.close()
    return path


def main(index, other_index, messages="2000"):
    rows, other = read_index(Path(index)), files(read_index(Path(other_index)), "ham")
    copies = (data + b"\n%d\n" % number for number, data in zip(range(int(messages)), itertools.cycle(other)))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        boxes = {
            "spam": ["--spam", write(folder / "spam", files(rows[:3000], "spam"))],
            "ham": ["--ham", write(folder / "ham", files(rows[:1500], "ham"))],
            "other": ["--ham", write(folder / "other", copies)],
        }
        unseen = {label: write(folder / f"unseen-{label}", files(rows[3000:], label)) for label in ("ham", "spam")}
        runs = [[boxes[name] for name in order] for order in itertools.permutations(boxes)]
        runs += [
            [[*boxes["spam"], *boxes[first], *boxes[last]]] for first, last in (("ham", "other"), ("other", "ham"))
        ]
        for number, commands in enumerate(runs):
            site, began = Nbfilter(folder / str(number)), time.monotonic()
            for words in commands:
                site.run("learn", *words)
            seconds = time.monotonic() - began
            ham, spam = ([row["verdict"] == "spam" for row in site.rows("score", path)] for path in unseen.values())
            order = "; ".join(" ".join(path.name for path in words[1::2]) for words in commands)
            print(
                f"{order}: {sum(ham) / len(ham):.2%} of good mail tagged, {sum(spam) / len(spam):.1%} of spam", end=""
            )
            print(f", learned in {seconds:.0f} s", flush=True)


main(*sys.argv[1:])
