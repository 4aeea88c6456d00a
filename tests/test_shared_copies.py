"""One copy for several users, behind real Postfix and Dovecot: each gets their own verdict, and sees no other's."""

import os
import shutil

import pytest

from nbfilter.config.schema import Feedback
from nbfilter.scanning.personal_verdicts import PersonalVerdicts
from support.clients import ALICE, BOB, send
from support.mail import HAM, SPAM, header, message, unique, with_author
from support.mail_servers import MailSystem
from support.system import wait_for

TEAM = "team@example.org"
ALIASES = f"virtual_alias_maps = inline:{{ {{ {TEAM} = {ALICE}, {BOB} }} }}\n"
HEADER_NAMES = ("X-Spam-Flag", "X-Spam-Status", "X-Nbfilter-Verdict")


@pytest.fixture(scope="module")
def system(sample_model):
    with MailSystem("milter", postfix=ALIASES, policy__overrides={ALICE: {"block": ["blocked.test"]}}) as system:
        system.nbfilter.run("restore", sample_model)
        system.nbfilter.serve()
        yield system


pytestmark = pytest.mark.xdist_group("shared copies")


def deliver(system, data, recipients=(ALICE, BOB)):
    """Return the message's id, and for Alice and Bob the folder and the reason in their headers."""
    data = unique(data)
    assert send(system.ports["smtp"], data, recipients).startswith("250")
    copies = [system.find(data, user) for user in ("alice", "bob")]
    for folder, stored in copies:
        flag, status, verdict = (header(stored, name) for name in HEADER_NAMES)
        assert {folder == "Junk", flag == "YES", status.startswith("Yes"), verdict.startswith("spam")} in (
            {True},
            {False},
        )
        assert stored.endswith(data.replace(b"\r\n", b"\n"))
    outcomes = [(folder, header(stored, "X-Nbfilter-Verdict").split()[-1]) for folder, stored in copies]
    return header(copies[0][1], "X-Nbfilter-Id"), outcomes


def test_a_reply_to_one_recipient_is_spam_for_the_others(system):
    question = unique(message("Did I win?", "Prize", ALICE))
    assert system.submit(question, ["prize@remote.test"])[0] == 250
    answer = with_author(SPAM, "prize@remote.test", f"In-Reply-To: {header(question, 'Message-ID')}\n")
    assert deliver(system, answer)[1] == [("INBOX", "reply"), ("Junk", "bayes")]


def test_a_second_recipient_does_not_void_a_block_list(system):
    scan_id, outcomes = deliver(system, with_author(HAM, "a@blocked.test"))
    assert outcomes == [("Junk", "block_list"), ("INBOX", "bayes")]
    wait_for(lambda: system.nbfilter.rows("find", "--from", "blocked.test"))
    explanation = " ".join(system.nbfilter.run("explain", scan_id).split())
    assert f"in {ALICE}'s block list" in explanation


def test_a_rescue_works_through_an_alias_and_is_erased_with_its_user(system):
    newsletter = with_author(SPAM, "news@rescued.test")
    system.nbfilter.learn("spam", [newsletter])  # the operator's word, so that the rescue stays personal
    system.nbfilter.learn("ham", [unique(newsletter)], "--reporter", BOB)
    scan_id, outcomes = deliver(system, newsletter, [TEAM])
    assert outcomes == [("Junk", "bayes"), ("INBOX", "personal")]
    assert (path := system.base / "spool-verdicts" / scan_id / BOB).exists()
    system.nbfilter.run("erase", BOB, "--yes")
    assert not path.exists()


def test_shadow_mode_and_a_site_without_the_directory_give_the_shared_verdict(system):
    directory = system.base / "spool-verdicts"
    blocked = with_author(HAM, "b@blocked.test")
    shutil.move(directory, f"{directory}.off")
    assert deliver(system, blocked)[1] == [("INBOX", "bayes")] * 2
    shutil.move(f"{directory}.off", directory)
    system.nbfilter.run("shadow", "on")

    def get_folders_in_shadow_mode():
        send(system.ports["smtp"], data := unique(blocked), [ALICE, BOB])
        folder, stored = system.find(data)
        return header(stored, "X-Nbfilter-Verdict").endswith("bayes; shadow") and folder

    assert wait_for(get_folders_in_shadow_mode) == "INBOX"
    system.nbfilter.run("shadow", "off")


def test_verdicts_expire_with_postfixs_queue(tmp_path):
    (directory := tmp_path / "spool-verdicts").mkdir()
    for name in ("old", "new"):
        (directory / name).mkdir()
    os.utime(directory / "old", (0, 0))
    PersonalVerdicts(Feedback(spool_dir=str(tmp_path / "spool"))).delete_expired()
    assert [path.name for path in directory.iterdir()] == ["new"]
