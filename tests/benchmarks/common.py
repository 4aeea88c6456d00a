"""A trained installation, mail to send it, and ways to measure it."""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

from nbfilter.mailboxes.files import read_index
from support import corpus
from support.daemon import Nbfilter
from support.mail import encoded_part, multipart


def index_given():
    return Path(sys.argv[1]).resolve() if sys.argv[1:] else corpus.INDEX


def split(index, training=2000):
    """(rows to learn, [(label, message)] to send)."""
    rows = read_index(index)
    training = min(training, len(rows) // 3)
    return rows[:training], [(label, corpus.on_the_wire(path)) for label, path in rows[training:]]


def write_index(path, rows):
    path.write_text("".join(f"{label} {file}\n" for label, file in rows))
    return path


@contextlib.contextmanager
def installation(rows, **settings):
    with tempfile.TemporaryDirectory() as folder:
        site = Nbfilter(folder, **settings)
        site.run("learn", "--index", write_index(site.folder / "index", rows))
        try:
            yield site
        finally:
            site.stop()
        site.check_no_bugs()


def large_message(megabytes):
    return multipart("\nThe scans are attached.", encoded_part(os.urandom(int(megabytes * 730_000)), "application/pdf"))


def cpu_seconds(*pids):
    """Of these processes and all below them."""
    family = {each for pid in pids for each in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True))}
    return sum(sum(each.cpu_times()[:4]) for each in family)


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def percentiles(seconds):
    ordered = sorted(seconds)
    return f"p50 {1000 * ordered[len(ordered) // 2]:.1f} ms, p99 {1000 * ordered[len(ordered) * 99 // 100]:.1f} ms"
