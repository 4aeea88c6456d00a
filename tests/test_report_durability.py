"""No report is lost, or blocks another."""

import os
import subprocess
import time
from unittest import mock

import pytest

from nbfilter.errors import DamagedStore
from nbfilter.feedback.intake import ReportIntake
from nbfilter.feedback.spool import Spooled
from nbfilter.moderation import processor
from nbfilter.store.model_store import TABLES
from nbfilter.store.records import TOKEN_BYTES
from nbfilter.training.eviction import Evictor
from nbfilter.training.runner import TransactionRunner
from support.clients import ALICE
from support.mail import MISS, message, shop_notice
from support.mail_servers import MailSystem
from support.model import journal, stored_counts
from support.scenarios import authenticate, make_spam
from support.system import wait_for


def test_a_move_to_junk_is_learned_while_the_spools_disk_is_full():
    with MailSystem("milter") as system:
        spool, site = system.base / "spool", system.nbfilter
        options = f"size=1m,mode=2770,gid={spool.stat().st_gid}"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", spool], check=True)
        try:
            site.serve()
            (spool / "ballast").write_bytes(bytes(1024 * 1024))
            system.append(MISS, "Junk")
            assert wait_for(lambda: site.rows("journal"))[0]["reporter"] == ALICE
            [check] = [row for row in site.rows("doctor", status=1) if row["name"] == "spool"]
            assert (check["state"], "is full" in check["finding"]) == ("broken", True)
        finally:
            subprocess.run(["umount", "--lazy", spool], check=True)


@pytest.mark.parametrize(
    ("error", "suffix"), [(RuntimeError, ".bad"), (MemoryError, ".bad"), (DamagedStore, ".report")]
)
async def test_a_report_that_raises_is_kept_and_blocks_no_other(store, config, error, suffix):
    intake, apply_label = ReportIntake(TransactionRunner(store, config), config.reader()), processor.apply_label
    os.makedirs(intake.spool.directory)
    for number in range(3):
        intake.spool.put(Spooled("spam", "move", ALICE, time.time(), make_spam(number)))

    async def fail_on_first(trainer, event, counts):
        if event.message.subject == "Winner 0":
            raise error("injected")
        return await apply_label(trainer, event, counts)

    with mock.patch.object(processor, "apply_label", fail_on_first):
        await intake.drain_spool()
    assert [entry.subject for entry in await journal(store)] == ["Winner 2", "Winner 1"]
    assert [path.suffix for path in intake.spool.directory.iterdir()] == [suffix]


async def test_pruning_keeps_sender_counters(trained, store, config):
    trained.configure(authserv_ids=["mx"])
    trained.learn("ham", [authenticate(shop_notice(number), "remote.test") for number in range(3)])
    counters = {key for key in await stored_counts(store) if key[1].startswith(b"seen:")}
    config.storage.model_megabytes = 200 * TOKEN_BYTES / 1e6
    evictor = Evictor(TransactionRunner(store, config))
    while await evictor.run_step():
        pass
    assert (await store.model.state()).totals.vocabulary == 200
    assert set(await stored_counts(store)) > counters != set()


@pytest.mark.parametrize("lost_command", [("learn", "--spam", "-"), ("undo", "--entry", "1", "--yes")])
def test_a_rollback_of_one_change_is_noticed_and_later_training_does_not_hide_it(trained, redis_server, lost_command):
    keys, client = [f"{{{trained.settings['redis__prefix']}:model}}:{table}" for table in TABLES], redis_server.client
    trained.state.mkdir()
    snapshot = {key: client.dump(key) for key in keys}
    trained.run(*lost_command, stdin=MISS)
    assert trained.json("status")["loss"] == ""
    for key, value in snapshot.items():
        client.restore(key, 0, value, replace=True) if value else client.delete(key)
    assert trained.json("status")["loss"]
    trained.learn("spam", map(make_spam, range(5)))
    assert trained.json("status")["loss"]


@pytest.mark.parametrize("prefix", [b"filler line\n" * 500_000, b" " * 13_000_000], ids=["text", "spaces"])
def test_two_messages_that_differ_only_at_their_end_are_two_examples(nbfilter, prefix):
    assert nbfilter.learn("spam", [message(prefix + ending) for ending in (b"first", b"second")])["learned"] == 2
