"""`learn --site` on 200 mailboxes with a million messages: python -m benchmarks.site [INDEX]

Each message that the command will take is written with a word of its own. The others are links to one file.
"""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import index_given
from nbfilter.mailboxes.files import read_index
from nbfilter.sampling import sample_of
from support.daemon import Nbfilter

USERS = 200
FOLDERS = {
    "": ("ham", 2600),
    ".Archive": ("ham", 1200),
    ".Junk": ("spam", 600),
    ".Sent": ("ham", 400),
    ".Trash": ("spam", 200),
}


def write_site(site, mail):
    chance = random.Random(0)
    for user in range(USERS):
        for name, (label, messages) in FOLDERS.items():
            (folder := site / "example.org" / f"user{user}" / "Maildir" / name / "cur").mkdir(parents=True)
            (shared := site / f"{user}{name}.eml").write_bytes(b"To: friend@remote.test\n" + chance.choice(mail[label]))
            taken = {at for size in (25, 26, 51, 52) for at in sample_of(range(messages), size)}
            for at in range(messages):
                file = folder / f"{1_700_000_000 + at}.M{at}.mx:2,S"
                if at in taken:
                    file.write_bytes(chance.choice(mail[label]) + b"\n%x\n" % chance.getrandbits(64))
                else:
                    os.link(shared, file)


def measure(nbfilter, *words):
    began, peak = time.monotonic(), 0
    with subprocess.Popen(nbfilter.command(*words)) as process:
        while process.poll() is None:
            try:
                family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            except psutil.Error:
                continue
            time.sleep(0.2)
    print(f"{' '.join(map(str, words))}: {time.monotonic() - began:.0f} s, {peak / 1e6:.0f} MB with Redis", flush=True)


def main():
    mail = {"spam": [], "ham": []}
    for label, path in read_index(index_given()):
        mail[label].append(path.read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        write_site(site := Path(folder, "vmail"), mail)
        nbfilter = Nbfilter(Path(folder, "nbfilter"))
        for _ in range(2):
            measure(nbfilter, "learn", "--site", site)
        print(nbfilter.run("status"))


main()
