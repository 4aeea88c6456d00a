"""What release 22d35ff stored opens whole: its private store, and its backup."""

import gzip
import hashlib
import json
import tarfile
from pathlib import Path

import pytest

from nbfilter.features.parsing import MessageParser
from nbfilter.feedback.spool import Spool, Spooled
from released import mail
from support.clients import ALICE, BOB
from support.mail import message
from support.system import wait_for

RELEASE = Path(mail.__file__).with_name("22d35ff")
RECORDED = json.loads((RELEASE / "said.json").read_text())
RETIRED = ("length:", "fit:message-id=")  # tokenizer 3 makes these no longer, or only for short text
CAROL, MALLORY = "carol@example.org", "mallory@example.org"


@pytest.fixture(params=["store", "backup"])
def site(request, install):
    site = install(storage__scan_days=3650)
    if request.param == "backup":
        site.run("restore", RELEASE / "backup.gz")
    else:
        with tarfile.open(RELEASE / "store.tar.xz") as archive:
            archive.extractall(site.state, filter="data")
    return site


def check_contents(site):
    assert site.json("status").items() >= RECORDED["status"].items()
    rows = [row for row in site.rows("journal") if row["route"] != "command"]
    names = RECORDED["reports"][0].keys() - {"probability"}
    assert [{name: row[name] for name in names} for row in rows] == [
        {name: row[name] for name in names} for row in RECORDED["reports"]
    ]
    for name, data in mail.PROBES.items():
        tokens = site.json("explain", "-", stdin=data)["tokens"]
        expected = {
            token: counts for token, counts in RECORDED["counts"][name].items() if not token.startswith(RETIRED)
        }
        assert {row["token"]: f"{row['spam']}/{row['ham']}" for row in tokens}.items() >= expected.items()
        assert sum(row["weight"] for row in tokens) == pytest.approx(RECORDED["scores"][name], abs=0.3)
    assert [site.score(mail.DISPUTED, "--user", user)["verdict"] for user in (ALICE, BOB)] == ["spam", "ham"]


def test_it_is_whole_before_and_after_the_daemon_migrates_it(site):
    check_contents(site)
    site.serve("milter")
    wait_for(lambda: site.events("store_upgraded"))
    check_contents(site)
    assert not site.json("status")["is_upgrading"]


def test_status_reasons_are_stored_as_codes(site, tmp_path):
    site.run("drop", "--reporter", CAROL, "--yes")
    site.run("backup", tmp_path / "migrated.gz")
    stored = gzip.decompress((tmp_path / "migrated.gz").read_bytes())
    assert [row["note"] for row in RECORDED["reports"] if " " in row["note"] and row["note"].encode() in stored] == []


def report(site, label, data, user):
    """Report `data` through the spool at the time of the release's last entry, and return the resulting entry."""
    site.serve("milter")
    Spool(site.state / "spool").put(Spooled(label, "move", user, RECORDED["reports"][0]["time"], data))
    return wait_for(lambda: site.events("report"))[0]


def test_a_suspension_stays_in_force(site):
    assert report(site, "spam", mail.offer(400), MALLORY)["result"] == "held"


def test_an_override_stays_in_force(site):
    assert report(site, "ham", mail.OVERRIDDEN, CAROL)["result"] == "personal"


def test_undoing_one_side_of_its_dispute_shares_the_other(site):
    site.run("undo", "--reporter", BOB, "--message", "-", "--yes", stdin=mail.DISPUTED)
    assert site.json("journal", "--message", "-", stdin=mail.DISPUTED)["standing"] == "shared"


def test_a_later_import_gives_owners_to_its_site_entries_so_that_erase_finds_them(site, tmp_path):
    totals = site.json("learn", "--site", mail.write_site(tmp_path / "vmail"))
    assert totals["learned"] == totals["refreshed"]
    assert {row["reporter"] for row in site.rows("journal") if row["route"] == "site"} == {ALICE, BOB}
    site.run("erase", BOB, "--yes")
    status = site.json("status")  # his two ham had been anonymized, and his dispute had excluded one spam
    assert [status[label] - RECORDED["status"][label] for label in ("spam", "ham")] == [-1, -2]


def test_erase_says_that_site_entries_have_no_owner_yet(site):
    assert "has no owner" in site.run("erase", BOB, "--yes")


def test_it_can_be_rebuilt_and_undone(site):
    site.run("rebuild", "--yes")
    assert [site.score(mail.PROBES[label])["verdict"] for label in ("ham", "spam")] == ["ham", "spam"]
    site.run("undo", "--since", "2020-01-01", "--yes")
    status = site.json("status")
    assert (status["spam"], status["ham"], status["journal_entries"], status["held"]) == (0, 65, 0, 0)


def test_a_long_message_is_still_known_by_the_digest_of_its_first_4_mb():
    body = b"0123456789" * 500_000
    released_digest = hashlib.sha256(b"someone@remote.test\nTest\n" + body[: 4 * 1024 * 1024]).hexdigest()[:24]
    assert MessageParser("default").read(message(body)).former_identities == [released_digest]
