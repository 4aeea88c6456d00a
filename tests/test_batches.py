"""Mail that is scanned or read in bulk comes out as it would one by one."""

import asyncio
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nbfilter.demo.samples import samples
from nbfilter.features.parsing import MessageParser
from nbfilter.mailboxes.parallel import read_all
from nbfilter.scanning.batching import Batcher
from support.clients import ALICE, BOB, Milter, inserted
from support.daemon import ENVIRONMENT
from support.mail import HAM, JAPANESE_SPAM, LIKE_THE_MISS, MISS, SPAM, message
from support.model import WORDS
from support.system import missing, wait_for


def verdict(site, data, user=ALICE):
    with Milter(site.ports["milter"]) as client:
        return inserted(client.send(data, [user]))["X-Nbfilter-Verdict"]


def test_mail_that_shares_a_batch_keeps_its_own_score_and_recipient(trained):
    trained.learn("spam", [MISS], "--reporter", ALICE)
    trained.serve("milter")
    mail = [(data, user) for data in (HAM, SPAM, JAPANESE_SPAM, LIKE_THE_MISS) for user in (ALICE, BOB)] * 20
    with ThreadPoolExecutor(16) as senders:
        together = list(senders.map(lambda each: verdict(trained, *each), mail))
    assert together == [verdict(trained, *each) for each in mail[:8]] * 20
    assert [each.partition(";")[0] for each in together[:6]] == ["ham"] * 2 + ["spam"] * 4
    assert [each.endswith("personal") for each in together[6:8]] == [True, False]


def test_a_crowd_is_answered_while_redis_is_frozen(install, own_redis):
    site = install(redis__url=own_redis.url, redis__timeout=0.2).serve("milter")
    own_redis.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(30) as senders:
        assert set(senders.map(lambda _: verdict(site, HAM), range(60))) == {"unscored; store"}
    own_redis.process.send_signal(signal.SIGCONT)
    assert verdict(site, HAM).startswith("untrained")


async def test_a_batch_outlives_a_caller_who_leaves_and_a_failure():
    batches = []

    async def work(items):
        batches.append(items)
        await asyncio.sleep(0)
        if "bad" in items:
            raise ValueError

    batcher = Batcher(work)
    leaving, staying = batcher.submit("leaves"), batcher.submit("bad")
    leaving.cancel()
    await staying
    await batcher.submit("next")
    assert batches == [["leaves", "bad"], ["next"]]


@pytest.fixture
def mbox(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        missing("two cores")
    mail = [each.as_bytes() for each in samples("spam")]
    mail += [message(" ".join(WORDS[number % 50 :]), f"about {number}") for number in range(600)]
    mail.insert(300, message("long " * 4_000_000))
    (tmp_path / "mbox").write_bytes(b"".join(b"From a Sat Jan  2 10:00:00 2027\n%b\n" % data for data in mail))
    return tmp_path / "mbox"


def test_a_long_import_teaches_the_same_on_one_core_as_on_many(install, mbox):
    one, many = install(), install()
    for site in (one, many):
        site.learn("ham", [each.as_bytes() for each in samples("ham")])
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *one.command("learn", "--spam", mbox)]
    said = subprocess.check_output(command, env=ENVIRONMENT, text=True)
    assert many.run("learn", "--spam", "-", stdin=mbox.read_bytes()) == said
    assert many.rows("score", mbox) == one.rows("score", mbox)
    assert many.score(SPAM)["verdict"] == "spam"


def test_what_was_fetched_before_a_source_failed_is_still_read():
    def mail():
        yield from ((number, message("text", f"about {number}")) for number in range(480))
        raise ConnectionResetError

    read = []
    with pytest.raises(ConnectionResetError):
        read.extend((number, reading.subject) for number, reading in read_all(MessageParser("default").read, mail()))
    assert read == [(number, f"about {number}") for number in range(480)]


@pytest.mark.parametrize("victim", ["command", "helper"])
def test_killing_a_process_of_an_import_leaves_none_behind(nbfilter, mbox, victim):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(nbfilter.command("learn", "--spam", "-"), env=ENVIRONMENT, **pipes) as command:
        command.stdin.write(mbox.read_bytes() * 2)
        helpers = wait_for(psutil.Process(command.pid).children)
        (command if victim == "command" else helpers[0]).kill()
        time.sleep(0.1)
        errors = command.communicate(mbox.read_bytes(), 30)[1]
    assert errors == (
        b"" if victim == "command" else b"Error: a process that was reading mail was killed: run the command again\n"
    )
    wait_for(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in helpers))
    assert nbfilter.json("learn", "--spam", mbox)["unreadable"] == 0
