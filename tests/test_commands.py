import os
import pty
import re
import subprocess
import tomllib

import pytest

from nbfilter.config.loading import load_config
from nbfilter.errors import ConfigError
from support.clients import ALICE
from support.daemon import ENVIRONMENT, PROGRAM
from support.mail import HAM, JAPANESE_SPAM, LIKE_THE_MISS, MISS, SPAM, message, unique
from support.system import ROOT


def test_a_terminal_gets_a_progress_bar(nbfilter):
    ours, theirs = pty.openpty()
    environment = ENVIRONMENT | {"TERM": "xterm"}
    subprocess.run(nbfilter.command("learn", "--ham", "-"), input=HAM, stderr=theirs, env=environment, check=True)
    assert b"Learning" in os.read(ours, 10_000)


def test_the_explanation_adds_up_to_the_score(trained):
    explained = trained.json("explain", "-", stdin=JAPANESE_SPAM)
    total = explained["bias"] + sum(token["weight"] for token in explained["tokens"])
    assert total == pytest.approx(trained.score(JAPANESE_SPAM)["score"])
    shown = [
        float(weight) for weight in re.findall(r" ([+-]\d+\.\d{3})\b", trained.run("explain", "-", stdin=JAPANESE_SPAM))
    ]
    assert sum(shown[:-1]) == pytest.approx(shown[-1], abs=0.01)


def test_text_from_mail_cannot_drive_a_terminal(nbfilter):
    hostile = message("\x1b[2J\x9b1m text", "=?utf-8?q?=1B]0;title=07=0D=0Anew_line=C2=9B?=")
    nbfilter.learn("spam", [hostile])
    output = (
        nbfilter.run("journal")
        + nbfilter.run("journal", "--json")
        + nbfilter.run("explain", "-", "--all", stdin=hostile)
    )
    assert "title" in output
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", output)


def test_undo_previews_then_restores_every_score(trained, tmp_path):
    before = [trained.score(data, "--user", ALICE) for data in (LIKE_THE_MISS, HAM)]
    (tmp_path / "miss").write_bytes(MISS)
    trained.learn("spam", [MISS, *(unique(HAM) for _ in range(30))], "--reporter", ALICE)
    assert "31 reports" in trained.run("undo", "--reporter", "ALICE@example.org")
    assert trained.score(LIKE_THE_MISS, "--user", ALICE)["verdict"] == "spam"
    assert "Undid 1 " in trained.run("undo", "--message", tmp_path / "miss", "--yes")
    assert "no reports match" in trained.run("undo", "--reporter", ALICE, "--until", "1h", "--yes", status=1)
    assert "Undid 30 " in trained.run("undo", "--reporter", ALICE, "--since", "2020-01-01", "--yes")
    assert [trained.score(data, "--user", ALICE) for data in (LIKE_THE_MISS, HAM)] == before
    trained.run("undo", "--yes", status=2)
    assert "Rebuilt from 50 spam and 50 ham" in trained.run("rebuild", "--yes")
    assert trained.score(SPAM)["verdict"] == "spam"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[policy]\ntag_abov = 0.9", "`policy.tag_abov`: did you mean `policy.tag_above`"),
        ("reject_above = 0.9", "did you mean `policy.reject_above`"),
        ("[policy]\ntag_above = 95", "`policy.tag_above` = 95.*such as 0.99"),
        ("[policy]\non_error = 'drop'", "`policy.on_error`.*pass, defer"),
        ("[policy.overrides.'example.org']\ntag = 0.9", r"policy.overrides.\"example.org\".tag"),
        ("[policy]\nblock = ['300.1.1.1']", "`policy.block`, '300.1.1.1'"),
        ('[policy]\nsubject_tag = "a\\nBcc: x"', "policy.subject_tag"),
        ("[policy]\nnever_reject = ['*@example.org']", "`policy.never_reject`.*one domain"),
        ("[policy]\nallow_file = 'absent'", "absent: No such file"),
        ("[listen]\nmilter = '11332'", "`listen.milter`.*HOST:PORT"),
        ("[listen]\nspamc = 'a..b:783'", "`listen.spamc`"),
        ("[listen]\nsmtp = '127.0.0.1:25'", "set `next_hop.smtp`"),
        ("listen.smtp = '127.0.0.1:25'\nnext_hop.smtp = '127.0.0.1:25'", "loop"),
        ("listen.smtp = '0.0.0.0:25'\nnext_hop.smtp = '127.0.0.1:25'", "loop"),
        ("listen.smtp = '127.0.0.1:25'\nnext_hop.smtp = 'localhost:25'", "loop"),
        ("listen.lmtp = 'unix:/run/a'\nnext_hop.lmtp = 'unix:/run/../run/a'", "loop"),
        ("redis = 'redis://host'", "must be a table"),
        ("[redis]\nurl = 'host:6379'", "redis://"),
        ("[feedback]\nspam_addresses = ['a@b']\nham_addresses = ['A@b']", "in both"),
        ("workers = ", "not valid TOML"),
    ],
)
def test_a_bad_setting_names_its_key_and_the_fix(tmp_path, text, complaint):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        load_config(str(tmp_path / "bad.toml"))


def test_settings_as_people_save_them(tmp_path):
    (tmp_path / "block").write_text("\ufeffSpammer.example  # why\r\n\r\n192.0.2.0/24\r\n")
    (tmp_path / "aliases").write_text("\ufeffSales@example.org:\tAlice@example.org\r\n")
    text = "\ufeffModel = 'Textbook'\r\n[Policy]\r\nBLOCK_FILE = 'block'\r\n[feedback]\r\naliases_file = 'aliases'\r\n"
    (tmp_path / "nbfilter.toml").write_text(text)
    config = load_config(str(tmp_path / "nbfilter.toml"))
    assert (config.model, config.policy.block) == ("textbook", ["Spammer.example", "192.0.2.0/24"])
    assert config.feedback.aliases == {"sales@example.org": "Alice@example.org"}


def test_flags_override_the_environment_which_overrides_the_file(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("workers = 1\nmodel = 'textbook'\npolicy.reject_above = 0.9")
    monkeypatch.setenv("NBFILTER_WORKERS", "2")
    monkeypatch.setenv("NBFILTER_POLICY_REJECT_ABOVE", "0.99")
    config = load_config(str(tmp_path / "file"), {"workers": "3"})
    assert (config.model, config.policy.reject_above, config.workers) == ("textbook", 0.99, 3)


def test_the_shipped_settings_are_valid_with_every_comment_switched_on(nbfilter, tmp_path):
    shipped = (ROOT / "config" / "nbfilter.toml").read_text()
    (tmp_path / "all.toml").write_text(everything := re.sub(r"(?m)^# (\w+ = |\[)", r"\1", shipped))
    assert "receipts" in tomllib.loads(everything)["feedback"]
    for file in (ROOT / "config" / "nbfilter.toml", tmp_path / "all.toml", ROOT / "deploy/docker/nbfilter.toml"):
        assert "is valid" in nbfilter.run("config", "check", file)


def run(*words, **environment):
    return subprocess.check_output([*PROGRAM, *words], env=ENVIRONMENT | environment, text=True)


def test_the_reference_in_the_docs_is_the_schemas():
    assert run("config", "reference").strip() in (ROOT / "docs" / "configuration.md").read_text()


def test_help_version_and_completion():
    assert "doctor" in run("--help")
    assert re.fullmatch(r"nbfilter \d+\.\d+\.\d+\n", run("--version"))
    assert run(_NBFILTER_COMPLETE="bash_complete", COMP_WORDS="nbfilter learn --sp", COMP_CWORD="2") == "plain,--spam\n"


def test_the_demo_ignores_the_users_own_settings():
    assert "caught for everyone" in run("demo", NBFILTER_REDIS_URL="redis://127.0.0.1:1")
