"""What release 43afa74 stored opens whole: its private store, and its backup."""

import json
import math
import tarfile
from pathlib import Path

import pytest

from released import mail
from support.clients import ALICE, BOB
from support.system import wait_for

RELEASE = Path(mail.__file__).with_name("43afa74")
SAID = json.loads((RELEASE / "said.json").read_text())
RELEASED_BIAS = -0.35 - 0.5 * math.log(76 / 1080) - 6.6 / math.sqrt(1110)


def with_released_store(site):
    with tarfile.open(RELEASE / "store.tar.xz") as archive:
        archive.extractall(site.state, filter="data")
    return site


@pytest.fixture(params=["store", "backup"])
def site(request, install):
    site = install(storage__scan_days=3650)
    if request.param == "store":
        return with_released_store(site)
    site.run("restore", RELEASE / "backup.gz")
    return site


def test_the_model_is_whole(site):
    assert site.json("status").items() >= SAID["status"].items()
    explained = {name: site.json("explain", "-", stdin=data) for name, data in mail.PROBES.items()}
    scores = {name: found["score"] - found["bias"] + RELEASED_BIAS for name, found in explained.items()}
    assert scores == pytest.approx(SAID["scores"])


def test_reports_and_personal_layers_are_whole(site):
    rows = [row for row in site.rows("journal") if row["reporter"] != "operator"]
    assert [{name: row[name] for name in SAID["reports"][0]} for row in rows] == SAID["reports"]
    for user, data in ((ALICE, mail.HELD), (BOB, mail.PERSONAL)):
        own = site.score(data, "--user", user)
        assert (own["verdict"], own["reason"]) == ("spam", "personal")


def test_its_reports_are_known_and_can_be_released_and_undone(site):
    assert site.learn("spam", mail.SPAM)["refreshed"] == len(mail.SPAM)
    site.run("release", "--reporter", ALICE, "--yes")
    assert site.json("status")["spam"] == SAID["status"]["spam"] + 1
    site.run("undo", "--since", "2020-01-01", "--yes")
    status = site.json("status")
    assert (status["spam"], status["ham"], status["journal_entries"]) == (0, 16, 0)  # only what had folded
    assert site.score(mail.HELD, "--user", ALICE)["reason"] != "personal"


def test_scan_records_are_whole(install):
    site = with_released_store(install(storage__scan_days=3650))
    found = [site.json("explain", scan_id, "--user", ALICE) for scan_id in SAID["scans"]]
    assert "tulips" in [each["token"] for each in found[2]["tokens"]]
    assert found[1]["reason"] == "personal"


def test_the_daemon_upgrades_it_by_itself(site):
    assert site.json("status")["is_upgrading"]
    site.serve("milter")
    wait_for(lambda: site.events("store_upgraded"))
    status = site.json("status")
    assert (status["is_upgrading"], status["known_mail"]["is_failing"]) == (False, False)
    assert [status[key] for key in ("spam", "ham", "journal_entries")] == [56, 1060, 1102]
    assert [site.score(mail.PROBES[label])["verdict"] for label in ("ham", "spam")] == ["ham", "spam"]


def test_it_can_be_rebuilt_and_saved_again(site, install, tmp_path):
    site.run("rebuild", "--yes")
    site.run("backup", tmp_path / "again.gz")
    other = install()
    other.run("restore", tmp_path / "again.gz")
    assert other.rows("journal") == site.rows("journal")
    assert [other.score(mail.PROBES[label])["verdict"] for label in ("ham", "spam")] == ["ham", "spam"]


def test_learning_a_message_again_replaces_the_tokens_of_the_old_tokenizer(site):
    """That one garbled this subject, and so gave the message another identity too."""
    results = [site.learn("spam", [mail.SHARED], "--reporter", ALICE) for _ in range(2)]
    assert [(result["refreshed"], result["known"]) for result in results] == [(1, 0), (0, 1)]
    assert site.json("status")["spam"] == SAID["status"]["spam"]

    def counts():
        return {each["token"]: each["spam"] for each in site.json("explain", "-", stdin=mail.SHARED)["tokens"]}

    assert counts()["subject:当選"] == counts()["手数"] > 0
    site.run("undo", "--message", "-", "--yes", stdin=mail.SHARED)
    assert counts()["subject:当選"] == counts()["手数"] == 0


def test_a_store_from_a_newer_tokenizer_is_refused(trained, redis_server):
    key = f"{{{trained.settings['redis__prefix']}:model}}:counts"
    redis_server.client.hset(
        key, " state", json.dumps(json.loads(redis_server.client.hget(key, " state")) | {"tokenizer": 99})
    )
    assert "a newer nbfilter" in trained.run("score", "-", stdin=mail.SHARED, status=78)
