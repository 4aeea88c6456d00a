"""What comes from a user's mailbox is that user's: for validation, suspension, `undo` and `erase`."""

import gzip
import random
import resource

import pytest

from nbfilter.config.loading import load_config
from nbfilter.demo.samples import samples
from nbfilter.errors import NbfilterError
from nbfilter.operations.erasing import erase_user
from nbfilter.store.embedded.server import private_redis
from nbfilter.store.opening import open_store
from nbfilter.training.runner import TransactionRunner
from support.clients import ALICE, BOB, send
from support.mail import HAM, MISS, SPAM, message, report_of, unique
from support.mail_servers import PASSWORD, MailSystem
from support.office import TO_HAM, Office
from support.scenarios import deliver, make_ham, make_newsletter, make_spam
from support.system import free_port, wait_for, write


@pytest.fixture
def vmail(tmp_path):
    return tmp_path / "vmail"


def count_tagged(nbfilter, messages):
    return sum(nbfilter.score(data)["verdict"] == "spam" for data in messages)


def test_a_first_import_trains_an_empty_model_past_every_quota(nbfilter, vmail):
    nbfilter.configure(feedback__daily_quota=5, feedback__hourly_corrections=5)
    for number in range(60):
        deliver(vmail, "alice", make_ham(number))
        deliver(vmail, "alice", make_spam(number), "Junk")
    assert nbfilter.json("learn", "--site", vmail)["learned"] == 120
    assert {entry["reporter"] for entry in nbfilter.rows("journal")} == {ALICE}
    assert [nbfilter.score(make(99))["verdict"] for make in (make_ham, make_spam)] == ["ham", "spam"]


def test_a_message_in_two_mailboxes_is_one_example(trained, vmail):
    for user in ("alice", "bob"):
        deliver(vmail, user, make_ham(1))
    assert "1 learned, 1 already known" in trained.run("learn", "--site", vmail)
    assert trained.learn("ham", [make_ham(1), make_ham(2)])["known"] == 1


@pytest.mark.parametrize("flags", [(), ("--from-start",)])
def test_an_import_does_not_repeat_what_undo_removed(trained, hop, vmail, flags):
    newsletters = [make_newsletter(issue, f"club{issue % 10}") for issue in range(30)]
    office, before = Office(trained, hop, feedback__daily_quota=10), trained.score(newsletters[0])
    office.report(report_of(*newsletters))
    for data in newsletters:
        deliver(vmail, "alice", data, "Junk")
    assert trained.json("status")["held"]
    trained.run("undo", "--reporter", ALICE, "--yes")
    if flags:
        trained.run("rebuild", "--yes")
    assert trained.json("learn", "--site", vmail, *flags)["undone"] == 30
    assert trained.score(newsletters[0])["verdict"] == before["verdict"] == "ham"
    assert trained.json("status")["spam"] == 50


def test_undone_mail_is_learned_again_on_request_or_by_a_new_report(trained, vmail):
    for number in range(2):
        deliver(vmail, "alice", make_spam(number), "Junk")
    trained.run("learn", "--site", vmail)
    trained.run("undo", "--reporter", ALICE, "--yes")
    assert trained.learn("spam", [make_spam(0)], "--reporter", ALICE)["learned"] == 1
    assert trained.json("learn", "--site", vmail, "--from-start", "--include-undone")["learned"] == 1


def test_held_reports_are_not_learned_from_the_folder(trained, hop, vmail):
    Office(trained, hop, feedback__daily_quota=1).report(report_of(SPAM, MISS))
    deliver(vmail, "alice", MISS, "Junk")
    assert trained.json("learn", "--site", vmail)["known"] == 1
    assert trained.score(MISS)["verdict"] == "ham"


KNOWN_HAM = [sample.as_bytes() for sample in samples("ham")[:20]]


def make_wrong_rescue(number):
    words = " ".join(sample.get_content() for sample in samples("spam")).split()
    return message(" ".join(random.Random(number).sample(words, 30)), f"No. {number}", f"a{number}@x.test")


@pytest.mark.parametrize("route", ["reporter", "site"])
def test_mislabeled_mail_tags_no_ham_of_others_by_any_import(trained, vmail, route):
    mislabeled = list(map(unique, KNOWN_HAM))
    if route == "site":
        for data in mislabeled:
            deliver(vmail, "alice", data, "Junk")
        counts = trained.json("learn", "--site", vmail)
    else:
        counts = trained.learn("spam", mislabeled, "--reporter", ALICE)
    assert counts["personal" if route == "reporter" else "ignored"] == len(mislabeled)
    assert count_tagged(trained, [HAM, *KNOWN_HAM[:3]]) == 0


def test_an_import_that_is_harmful_only_as_a_whole_is_held_and_says_so(trained):
    before, counts = trained.score(SPAM), trained.learn("ham", map(make_wrong_rescue, range(40)), "--reporter", ALICE)
    assert (counts["learned"], counts["held"], trained.score(SPAM)) == (0, 40, before)
    assert f"{ALICE} is suspended" in trained.run("doctor", status=1)


def test_mislabeled_mail_by_imap_belongs_to_the_login_and_tags_no_ham():
    with MailSystem("milter") as system:
        site = system.nbfilter
        site.learn_samples()
        for data in [*map(unique, KNOWN_HAM), make_spam(1)]:
            system.append(data, "INBOX")
        url = f"imaps://{ALICE}@127.0.0.1:{system.ports['imaps']}/INBOX"
        site.run("learn", "--spam", url, "--imap-ca-file", system.ca_file, env={"NBFILTER_IMAP_PASSWORD": PASSWORD})
        assert site.json("journal", "--reporter", ALICE)["subject"] == "Winner 1"
        assert count_tagged(site, [HAM, *KNOWN_HAM[:3]]) == 0


@pytest.fixture
def suspended(trained, hop):
    """An office in which ALICE has sent 3 honest reports, 40 wrong ones and 3 more honest ones."""
    office = Office(trained, hop)
    office.report(report_of(*map(make_ham, range(3))), TO_HAM)
    office.report(report_of(*map(make_wrong_rescue, range(40))), TO_HAM)
    office.report(report_of(*map(make_ham, range(3, 6))), TO_HAM)
    assert trained.json("status")["suspended_reporters"] == [ALICE]
    return office


def undo_wrong_reports(nbfilter, selection):
    ids = [entry["id"] for entry in nbfilter.rows("journal", "--reporter", ALICE) if "No." in entry["subject"]]
    return nbfilter.run("undo", *(f"--entry={entry_id}" for entry_id in ids[selection]), "--yes")


@pytest.mark.parametrize("selection", [slice(35), slice(5, None)], ids=["newest", "oldest"])
def test_undoing_some_wrong_reports_does_not_end_a_suspension(suspended, selection):
    assert "still suspended" in undo_wrong_reports(suspended.nbfilter, selection)
    assert suspended.report(report_of(MISS)).endswith("1 held")


def test_undoing_all_wrong_reports_ends_the_suspension_and_shares_the_honest_ones(suspended):
    assert "still suspended" not in undo_wrong_reports(suspended.nbfilter, slice(None))
    assert [entry["standing"] for entry in suspended.nbfilter.rows("journal", "--reporter", ALICE)] == ["shared"] * 6
    assert suspended.report(report_of(MISS)).endswith("1 learned")


def test_a_suspension_survives_a_rebuild_and_a_restore_and_covers_folders(suspended, install, tmp_path, vmail):
    suspended.nbfilter.run("rebuild", "--yes")
    suspended.nbfilter.run("backup", tmp_path / "backup.gz")
    restored = install()
    restored.run("restore", tmp_path / "backup.gz")
    deliver(vmail, "alice", MISS, "Junk")
    assert restored.json("learn", "--site", vmail)["held"] == 1


def test_erase_leaves_nothing_in_redis_its_files_the_spool_or_the_metrics(install, sample_model, hop, vmail, tmp_path):
    site = install(policy__outgoing_spam_per_hour=9)
    site.run("restore", sample_model)
    deliver(vmail, "alice", message("The zeppelin is ready for the meeting.", "Zeppelin"), "Archive")
    deliver(vmail, "alice", make_spam(1) + b"zeppelin\r\n")
    site.run("learn", "--site", vmail)
    site.ports["http"] = free_port()
    office = Office(site, hop, listen__http=f"127.0.0.1:{site.ports['http']}")
    office.report(report_of(MISS + b"zeppelin\r\n"))
    assert send(office.ports["submission"], unique(SPAM), ["friend@remote.test"], ALICE).startswith("250")
    wait_for(lambda: site.rows("find"))
    assert ALICE in site.get("/metrics")[1]
    write(site.state / "redis" / "damaged-1", b"zeppelin")
    write(site.state / "redis" / "damaged-2" / "appendonly.aof", b"zeppelin")
    write(site.state / "spool" / "1.bad", f"nonsense move {ALICE}\nzeppelin".encode())
    write(site.state / "spool" / "2.bad", f"spam move {BOB}\n".encode() + message("zeppelin", author=ALICE))
    write(site.state / "spool" / ".unfinished", f"spam move {ALICE}\nzeppelin".encode())
    others = write(site.state / "spool" / "3.bad", f"spam move {BOB}\n".encode() + SPAM)

    assert "Deleted the recovery copy" in site.run("erase", ALICE, "--yes")
    site.run("backup", tmp_path / "after.gz")
    stored = [path.read_bytes() for path in site.state.rglob("*") if path.is_file()]
    stored += [gzip.decompress((tmp_path / "after.gz").read_bytes()), site.get("/metrics")[1].encode()]
    assert [word for word in (b"zeppelin", b"alice") if word in b"".join(stored).lower()] == []
    assert others.exists()


async def test_erase_fails_if_redis_cannot_rewrite_its_files(install, sample_model):
    site = install()
    site.run("restore", sample_model)
    config = load_config(str(site.file))
    with private_redis(config) as private:
        private.wait_until_ready()
        async with open_store(config, private) as store:
            process_id = (await store.redis.info(""))["process_id"]
            # The append-only file is small after a first rewrite, and the next rewrite's file is not.
            await store.redis.rewrite_files()
            resource.prlimit(process_id, resource.RLIMIT_FSIZE, (20_000, 20_000))
            with pytest.raises(NbfilterError, match="still in Redis's files"):
                await erase_user(TransactionRunner(store, config), ALICE)


@pytest.mark.parametrize("command", [("erase", ALICE), ("undo", "--reporter", ALICE)])
def test_removing_one_user_leaves_other_users_labels_on_the_same_message(trained, vmail, command):
    for user in ("alice", "bob"):
        deliver(vmail, user, MISS, "Junk")
    trained.run("learn", "--site", vmail)
    trained.run(*command, "--yes")
    assert trained.json("journal", "--message", "-", stdin=MISS)["reporter"] == BOB
    deliver(vmail, "carol", MISS, "Junk")
    assert "undone" not in trained.json("learn", "--site", vmail, "--user", "carol@example.org")
