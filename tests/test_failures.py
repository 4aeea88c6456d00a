"""A failure in reading, counting or Redis leaves no message unscored, unlisted or unanswered."""

import asyncio
import os
import shutil
import sys

import psutil
import pytest

from nbfilter import metrics
from nbfilter.features.parsing import MessageParser
from nbfilter.scanning.batching import Batcher
from support import daemon
from support.clients import Milter, inserted
from support.mail import HAM, SPAM, header, message, multipart, page, report_of, with_author
from support.office import Office
from support.system import write

# The program, with an HTML extractor that raises on a marker.
FAULTY_PROGRAM = """
from nbfilter.cli import main
from nbfilter.extraction.html import HtmlExtractor

def extract(self, source, original=HtmlExtractor.extract):
    assert "<fault>" not in source, source
    return original(self, source)

HtmlExtractor.extract = extract
main()
"""
SPAM_TEXT = SPAM.partition(b"\r\n\r\n")[2].decode()
FAULTY_SPAM = page(f"<fault><p>{SPAM_TEXT} secretword", subject=header(SPAM, "Subject"))


def raise_error(*_, **__):
    raise RuntimeError


@pytest.fixture
def faulty_extractor(trained, monkeypatch):
    monkeypatch.setattr(daemon, "PROGRAM", [sys.executable, "-c", FAULTY_PROGRAM])
    trained.check_no_bugs = lambda: None


def test_a_part_whose_extractor_fails_is_read_as_plain_markup(monkeypatch):
    data = multipart("Content-Type: text/html\n\n<a href=//shop.example>fir<b>st</b></a>", "\nsecond")
    expected = MessageParser("default").read(data)
    monkeypatch.setattr("nbfilter.extraction.html.HtmlExtractor.extract", raise_error)
    parsed = MessageParser("default").read(data)
    assert parsed.tokens == expected.tokens._replace(form={*expected.tokens.form, b"part:unreadable"})
    assert [bug.error for bug in parsed.bugs] == ["RuntimeError"]


@pytest.mark.parametrize(
    "function",
    [
        "extraction.content.decode_text",
        "extraction.content.leaves",
        "extraction.links.find_hosts_in_text",
        "features.parsing.read_sender",
        "features.parsing.default_tokens",
        "features.parsing.header_text",
    ],
)
def test_a_failure_anywhere_in_reading_leaves_the_author_and_the_words(monkeypatch, function):
    monkeypatch.setattr(f"nbfilter.{function}", raise_error)
    parsed = MessageParser("default").read(message("needle", author="a@b.example"))
    assert (parsed.origin.author, len(parsed.bugs)) == ("a@b.example", 1)
    assert b"needle" in parsed.tokens.text
    assert b"part:unreadable" in parsed.tokens.form


def test_such_a_message_is_scored_listed_reported_and_logged(trained, faulty_extractor, hop):
    office = Office(trained, hop, policy__block=["blocked.test"])
    delivered = office.receive(FAULTY_SPAM)
    assert header(delivered, "X-Nbfilter-Verdict").endswith("; bayes")
    assert [bug["id"] for bug in trained.events("bug")] == [header(delivered, "X-Nbfilter-Id")]
    blocked = office.receive(with_author(FAULTY_SPAM, "a@blocked.test"))
    assert header(blocked, "X-Nbfilter-Verdict").endswith("; block_list")
    assert office.report(report_of(delivered)).endswith("1 learned")
    assert "secretword" not in (trained.folder / "log").read_text()


@pytest.mark.parametrize("option", ["--site", "--spam"])
def test_an_import_names_such_a_file_and_goes_on(trained, faulty_extractor, tmp_path, option):
    maildir = tmp_path / "mail" / "alice" / "Maildir"
    (maildir / "cur").mkdir(parents=True)
    for name, data in (("1.faulty:2,S", FAULTY_SPAM), ("2.other:2,S", SPAM)):
        os.utime(write(maildir / ".Junk" / "cur" / name, data), (1e9, 1e9))
    output = trained.run("learn", option, tmp_path / "mail" if option == "--site" else maildir / ".Junk")
    assert "1.faulty:2,S: a bug in nbfilter (AssertionError" in output
    assert trained.json("status")["spam"] == 52


def test_lists_apply_while_redis_is_down(install, own_redis, hop):
    lists = {"policy__block": ["blocked.test"], "policy__allow": ["allowed.test"], "policy__on_error": "defer"}
    office = Office(install(redis__url=own_redis.url, **lists), hop)
    own_redis.kill()
    delivered = [office.receive(with_author(HAM, f"a@{name}.test")) for name in ("blocked", "allowed")]
    assert [header(data, "X-Nbfilter-Verdict").split()[-1] for data in delivered] == ["block_list", "allow_list"]


def test_a_worker_answers_after_the_directory_of_its_counters_is_deleted(trained, tmp_path):
    """The first child of a killed daemon to exit deletes it, while the others finish their mail."""
    (runtime_directory := tmp_path / "run").mkdir()
    trained.serve("milter", popen={"env": daemon.ENVIRONMENT | {"RUNTIME_DIRECTORY": str(runtime_directory)}})
    shutil.rmtree(next(runtime_directory.iterdir()))
    with Milter(trained.ports["milter"]) as milter:
        assert [inserted(milter.send(data))["X-Nbfilter-Verdict"][:3] for data in (SPAM, HAM)] == ["spa", "ham"]


async def test_a_batch_whose_error_handler_fails_does_not_block_later_ones(monkeypatch):
    monkeypatch.setattr(metrics, "note_bug", raise_error)
    batcher = Batcher(raise_error)
    assert [await asyncio.wait_for(batcher.submit(item), 10) for item in range(2)] == [None, None]


def test_the_memory_limits_follow_the_settings(trained):
    def get_limits(**settings):
        trained.stop()
        worker = trained.serve("milter", **settings).children()[1]
        return worker.rlimit(psutil.RLIMIT_DATA)[0] >> 20, int(trained.run("config", "memory")) >> 20

    assert get_limits() == (720, 1440)
    assert get_limits(workers=2, limits__in_flight_megabytes=1256) == (1720, 5160)
