"""What the installer does to Postfix's and Dovecot's settings, and what `doctor` finds in them.

`test_moving.py` runs all of it.
"""

import shutil
import tomllib

import pytest

from nbfilter.config.loading import load_config
from nbfilter.config.schema import Config
from nbfilter.errors import NbfilterError
from nbfilter.installer import postfix
from nbfilter.installer.changes import Changes
from nbfilter.installer.dovecot import Dovecot
from nbfilter.installer.install import name_verifiers
from nbfilter.installer.verifiers import Verifiers
from nbfilter.mailservers.dovecot import DovecotSettings
from nbfilter.mailservers.postfix import PostfixSettings
from nbfilter.operations.postfix_checks import check_postfix
from nbfilter.scanning.aliases import PostfixAliases
from support.system import ROOT, need, write

OURS, SIGNER = "unix:nbfilter/milter.sock", "inet:localhost:8891"
SERVICES = "cleanup unix n - y - 0 cleanup\nsmtp inet n - y - - smtpd\n"
SUBMISSION = "submission inet n - y - - smtpd\n  -o smtpd_tls_security_level=encrypt\n"
RELEASED_REPORTS = f"  -o {{ smtpd_milters = {{ {OURS}, default_action=tempfail }} }}\n"


def shipped(name):
    return (ROOT / "deploy" / "postfix" / name).read_text()


@pytest.fixture
def etc(tmp_path):
    need("postconf", "doveconf", "sievec", root=True)
    shutil.copytree(ROOT / "deploy" / "verifiers", tmp_path, dirs_exist_ok=True)
    shutil.copy(ROOT / "config" / "nbfilter.toml", tmp_path)
    return tmp_path


def set_up(etc, main, master=""):
    write(etc / "postfix" / "main.cf", f"compatibility_level = 3.6\nmyhostname = mx.example.org\n{main}\n".encode())
    write(etc / "postfix" / "master.cf", (SERVICES + master).encode())
    return settings(etc)


def settings(etc):
    return PostfixSettings(str(etc / "postfix"))


def connect(etc, adds_verifiers=False, is_dry=False):
    changes = Changes(is_dry=is_dry)
    names = postfix.connect(changes, etc, Verifiers(changes, etc, []), adds_verifiers)
    name_verifiers(changes, etc / "nbfilter.toml", names)
    postfix.remove_forged_results(changes, etc, Verifiers(changes, etc, []), names)
    return changes


@pytest.mark.parametrize(
    ("before", "opendkim", "adds_verifiers", "after", "names"),
    [
        ("", "", False, [], None),
        ("", "", True, ["inet:127.0.0.1:8891", "inet:127.0.0.1:8893"], ["mx.example.org"]),
        (
            f"{{ {OURS}, default_action=accept }}, {SIGNER}",
            "AuthservID dkim.example",
            False,
            [SIGNER],
            ["dkim.example"],
        ),
        (SIGNER, "Mode s", False, [SIGNER], None),
    ],
)
def test_it_orders_and_names_the_verifiers(etc, before, opendkim, adds_verifiers, after, names):
    with (etc / "opendkim.conf").open("a") as file:
        file.write(opendkim)
    set_up(etc, f"smtpd_milters = {before}")
    connect(etc, adds_verifiers)
    assert connect(etc, adds_verifiers).files == {}
    assert settings(etc).milters("smtp/inet") == [*after, OURS]
    assert tomllib.loads((etc / "nbfilter.toml").read_text()).get("authserv_ids") == names


def test_other_milters_keep_their_mail_and_uninstalling_leaves_postfix_as_it_was(etc):
    own_lists = f"  -o smtpd_milters=inet:localhost:11332\n{SUBMISSION}  -o smtpd_milters={SIGNER}\n"
    before = set_up(etc, f"smtpd_milters = {SIGNER}\nnon_smtpd_milters = $smtpd_milters", own_lists)
    printed = before.postconf("-n") + before.postconf("-M")
    connect(etc)
    after = settings(etc)
    assert (after.milters("smtp/inet"), after.milters("submission/inet")) == (["inet:localhost:11332", OURS], [SIGNER])
    assert OURS not in after.value("non_smtpd_milters", "cleanup/unix")
    postfix.disconnect(Changes(is_dry=False), etc)
    assert after.postconf("-n") + after.postconf("-M") == printed


@pytest.mark.parametrize(
    "site_checks", ["", "header_checks = regexp:/dev/null\nmime_header_checks = static:$header_checks_x"]
)
async def test_an_upgrade_removes_forged_results_and_keeps_the_sites_checks(etc, site_checks):
    async def get_states(name):
        checks = await check_postfix(Config(postfix_dir=str(etc / "postfix"), authserv_ids=[name]))
        return [check.state for check in checks]

    def get_derived_checks():
        return [settings(etc).value(f"{kind}_header_checks") for kind in ("mime", "nested")]

    main = f"{CONNECTED}\n{site_checks}\ncontent_filter = amavis:[127.0.0.1]:10024"
    before = set_up(etc, main, "127.0.0.1:10025 inet n - y - - smtpd\n")
    derived_checks, services = get_derived_checks(), before.postconf("-M")
    assert [await get_states(name) for name in ("mx.example.org", "gateway.example")] == [["broken"], ["warning"]]
    changes = Changes(is_dry=False)
    postfix.remove_forged_results(changes, etc, Verifiers(changes, etc, []), ["MX.example.org", "gateway.example"])
    assert [await get_states(name) for name in ("mx.example.org", "gateway.example")] == [["ok"], ["warning"]]
    assert get_derived_checks() == derived_checks
    return_cleanup = settings(etc).value("cleanup_service_name", "127.0.0.1:10025/inet")
    assert settings(etc).value("header_checks", f"{return_cleanup}/unix").strip(", ") == before.value("header_checks")
    postfix.disconnect(changes, etc)
    assert settings(etc).postconf("-M") == services
    assert (settings(etc).value("header_checks"), get_derived_checks()) == (
        before.value("header_checks"),
        derived_checks,
    )


def test_mail_that_a_content_filter_hands_back_is_not_scanned_again(etc):
    set_up(etc, "content_filter = amavis:[127.0.0.1]:10024", "127.0.0.1:10025 inet n - y - - smtpd\n")
    connect(etc)
    assert [settings(etc).milters(service) for service in ("smtp/inet", "127.0.0.1:10025/inet")] == [[OURS], []]


async def test_aliases_are_read_as_postfix_reads_them(etc):
    members = write(etc / "Members", b"# the team\nCarol\n")
    aliases = f'"|/bin/program -a queue", alice (the boss), \\bob, "dave"@remote.test, :include: {members}'
    set_up(etc, f"mydestination = example.org\nalias_maps = inline:{{ {{ all = {aliases} }} }}")
    found = await PostfixAliases(Config(postfix_dir=str(etc / "postfix"))).expand(["All@example.org", "x@example.org"])
    assert found == {
        "All@example.org": ("alice@example.org", "bob@example.org", "dave@remote.test", "carol@example.org")
    }


def test_a_dry_run_shows_the_change_and_a_failure_takes_it_back(etc):
    set_up(etc, f"smtpd_milters = {SIGNER}")
    before = (etc / "postfix" / "main.cf").read_text()
    assert f"    +smtpd_milters = {SIGNER}, $nbfilter_milter" in connect(etc, is_dry=True).lines
    assert (etc / "postfix" / "main.cf").read_text() == before
    connect(etc).revert()
    assert (etc / "postfix" / "main.cf").read_text() == before


def test_an_upgrade_gives_submitted_mail_back_to_the_signer(etc):
    set_up(etc, f"smtpd_milters = {SIGNER}, {OURS}", SUBMISSION + RELEASED_REPORTS)
    connect(etc)
    assert settings(etc).milters("submission/inet") == [SIGNER, OURS]
    assert "tempfail" in settings(etc).value("smtpd_milters", "submission/inet")


def test_uninstalling_refuses_while_mail_goes_through_a_proxy(etc):
    set_up(etc, "", shipped("before-queue.master.cf"))
    with pytest.raises(NbfilterError, match="smtpd_proxy_filter"):
        postfix.disconnect(Changes(is_dry=True), etc)


CONNECTED = f"{shipped('milter.main.cf')}{shipped('reports.main.cf')}smtpd_milters = {SIGNER} $nbfilter_milter"


@pytest.mark.parametrize(
    ("main", "master", "finding"),
    [
        (CONNECTED, SUBMISSION + shipped("reports-milter.master.cf"), "still get the mail"),
        (CONNECTED, SUBMISSION + shipped("reports-proxy.master.cf"), "still get the mail"),
        ("content_filter = virus:[::1]:10024", shipped("after-queue.master.cf"), "still get the mail"),
        (CONNECTED, SUBMISSION + RELEASED_REPORTS, "no other milter signs"),
        ("", f"{SUBMISSION}  -o smtpd_milters={SIGNER}\n{RELEASED_REPORTS}", "no other milter signs"),
        (f"smtpd_milters = {SIGNER}\nsmtpd_milters = {OURS}", "", "twice"),
        (f"smtpd_milters = {SIGNER}", shipped("before-queue.master.cf"), f"{SIGNER} gets no mail"),
        ("", f"{SUBMISSION}  -o smtpd_milters={SIGNER}\n{shipped('reports-proxy.master.cf')}", "gets no mail"),
        ("", f"{SUBMISSION}  -o smtpd_proxy_filter=unix:nbfilter/submission.sock\n", "in another's name"),
        (
            "content_filter = virus:[::1]:10024",
            shipped("after-queue.master.cf").replace("- - smtpd\n", "- - smtpd\n  -o content_filter=\n"),
            "no longer passes the content filter",
        ),
        (f"{CONNECTED}\nvirtual_alias_maps = hash:/absent", "", "cannot read Postfix's aliases"),
    ],
)
async def test_doctor_finds_what_pasting_has_cut_off(etc, main, master, finding):
    set_up(etc, main, master)
    hops = {"next_hop.smtp": "127.0.0.1:10026", "next_hop.submission": "127.0.0.1:10027"}
    flags = {"postfix_dir": str(etc / "postfix"), "listen.submission": "unix:/run/submission.sock", **hops}
    [check] = await check_postfix(load_config(str(etc / "nbfilter.toml"), flags))
    assert finding in check.finding


def test_dovecots_own_sieve_settings_stay(etc):
    own = {
        "sieve_before": "/etc/old.sieve",
        "sieve_plugins": "sieve_imapsieve",
        "sieve_global_extensions": "+vnd.dovecot.execute",
        "sieve_pipe_bin_dir": str(etc / "bin"),
        "imapsieve_mailbox1_name": "Spam",
        "imapsieve_mailbox1_before": "file:/etc/learn.sieve",
    }
    text = "protocol imap {\nmail_plugins = imap_zlib\n}\nplugin {\n"
    text += "".join(f"{name} = {value}\n" for name, value in own.items()) + "}\n!include_try conf.d/*.conf\n"
    file = str(write(etc / "dovecot" / "dovecot.conf", text.encode()))
    before = DovecotSettings(file).values
    for _ in range(2):
        Dovecot(Changes(is_dry=False), etc).connect()
    after = DovecotSettings(file)
    assert all(after.values[path].startswith(value) for path, value in before.items())
    assert [after.plugin(f"sieve_before{number}").rpartition("/")[2] for number in (2, 3)] == [
        "verdict.sieve",
        "filing.sieve",
    ]
    assert [after.plugin(f"imapsieve_mailbox{number}_name") for number in (2, 3)] == ["*", ""]
    assert (etc / "bin" / "nbfilter-report").exists()
    Dovecot(Changes(is_dry=False), etc).disconnect()
    assert DovecotSettings(file).values == before
