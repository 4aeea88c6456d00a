"""Real Postfix and real Dovecot, with the files in deploy/."""

import base64
import hmac
import json
import shutil
import smtplib
import tempfile
from pathlib import Path

import pytest

from nbfilter.mailboxes import imap
from support import mail
from support.clients import ALICE, BOB, send
from support.mail import GTUBE, HAM, JAPANESE_SPAM, LIKE_THE_MISS, MISS, SPAM, header, report_of, unique
from support.mail_servers import MODES, PASSWORD, MailSystem
from support.system import wait_for, write


@pytest.fixture
def system(request, sample_model):
    with MailSystem(request.param, feedback__replies_are_ham=True) as system:
        system.nbfilter.run("restore", sample_model)
        system.nbfilter.serve()
        yield system


def deliver(system, message, to=ALICE):
    assert send(system.ports["smtp"], message, [to]).startswith("250")
    return system.find(message, to.partition("@")[0])


def wait_for_reports(system, count):
    wait_for(lambda: len(system.nbfilter.events("report")) >= count)
    return [(event["route"], event["label"], event["result"]) for event in system.nbfilter.events("report")]


@pytest.mark.parametrize("system", MODES, indirect=True)
def test_each_mode_filters_learns_and_never_bounces(system):
    for base, expected in ((HAM, "INBOX"), (SPAM, "Junk"), (JAPANESE_SPAM, "Junk")):
        folder, stored = deliver(system, b"X-Spam-Flag: YES\r\nx-spam-flag: YES\r\n" + mail.signed(unique(base)))
        assert folder == expected
        assert mail.verifies(stored)
    assert all(event["queue_id"] for event in system.nbfilter.events("message"))

    folder, miss = deliver(system, unique(MISS))
    assert folder == "INBOX"
    assert send(system.ports["smtp"], report_of(miss), ["spam@example.org"], ALICE).startswith("550")
    assert system.submit(report := unique(report_of(miss)), ["spam@example.org", BOB])[0] == 250
    assert system.find(report, "bob")
    assert wait_for_reports(system, 1) == [("attachment", "spam", "learned")]
    assert deliver(system, unique(LIKE_THE_MISS))[0] == "Junk"

    system.nbfilter.stop()
    reply = send(system.ports["smtp"], during := unique())
    assert reply[0] == ("4" if system.mode == "before-queue" else "2")
    if system.mode in ("after-queue", "lmtp"):
        wait_for(lambda: "status=deferred" in (system.base / "postfix.log").read_text())
    system.nbfilter.serve()
    system.postfix("postqueue", "-f")
    assert (deliver(system, during) if reply[0] == "4" else system.find(during))[0] == "INBOX"
    wait_for(lambda: not system.queued())
    assert not system.outside.deliveries
    assert "status=bounced" not in (system.base / "postfix.log").read_text()


@pytest.mark.parametrize("system", ["before-queue"], indirect=True)
def test_a_user_cannot_report_in_anothers_name(system):
    assert system.submit(report_of(MISS), ["spam@example.org"], sender=BOB)[0] == 553
    assert system.submit(report_of(MISS), ["spam@example.org"], sender="")[0] == 550
    for disguised in ("<bob+<alice@example.org>>", "<alice(1)@example.org>"):
        with smtplib.SMTP("127.0.0.1", system.ports["submission"], "client.example.org") as client:
            client.login(ALICE, PASSWORD)
            assert client.docmd(f"MAIL FROM:{disguised}")[0] == 250
            assert client.rcpt("spam@example.org")[0] == 550
    assert system.submit(HAM, ["nobody@example.org"])[0] == 550
    assert not system.nbfilter.events("report")


@pytest.mark.parametrize("system", ["milter"], indirect=True)
def test_moving_to_and_from_junk(system):
    _, stored = deliver(system, miss := unique(MISS))
    system.move(miss, "INBOX", "Junk")
    assert wait_for_reports(system, 1) == [("move", "spam", "learned")]
    assert system.submit(report_of(stored), ["spam@example.org"])[0] == 250
    system.move(miss, "Junk", "INBOX")
    assert wait_for_reports(system, 3)[1:] == [("attachment", "spam", "known"), ("move", "ham", "corrected")]

    system.nbfilter.stop()
    system.move(miss, "INBOX", "Junk")
    system.move(miss, "Junk", "Deleted")
    assert len(list((system.base / "spool").iterdir())) == 1
    system.nbfilter.serve()
    assert wait_for_reports(system, 4)[3:] == [("move", "spam", "corrected")]


@pytest.mark.parametrize("system", ["milter", "before-queue"], indirect=True)
def test_forwards_redirects_replies_and_receipts(system):
    system.nbfilter.stop()
    system.nbfilter.serve(feedback__receipts=True)
    _, miss = deliver(system, unique(MISS))
    forward = mail.message("Look at this.", "Fwd: x", ALICE, f"References: {header(miss, 'Message-ID')}\n")
    assert system.submit(forward, ["spam@example.org"], BOB)[0] == 550
    assert system.submit(forward, ["spam@example.org"])[0] == 250
    assert system.submit(mail.crlf(b"Resent-From: alice@example.org\n" + miss), ["spam@example.org"])[0] == 250
    _, good = deliver(system, unique(HAM))
    wait_for(lambda: system.nbfilter.json("status")["last_24_hours"].get("ham", 0) >= 2)
    reply = mail.message("Thanks.", "Re: x", ALICE, f"In-Reply-To: {header(good, 'Message-ID')}\n")
    assert system.submit(reply, ["friend@remote.test"])[0] == 250
    assert wait_for_reports(system, 3) == [
        ("forward", "spam", "learned"),
        ("redirect", "spam", "known"),
        ("reply", "ham", "learned"),
    ]
    assert header(wait_for(lambda: system.outside.deliveries)[0].data, "X-Spam-Status") is None

    def receipts():
        paths = system.paths() + system.paths(folder="Junk")
        return sum(b"Chance of spam for everyone" in path.read_bytes() for path in paths)

    wait_for(lambda: receipts() == 2)


@pytest.mark.parametrize("system", ["milter"], indirect=True)
def test_learning_from_an_imap_folder(system):
    url = f"imaps://alice@example.org@127.0.0.1:{system.ports['imaps']}/INBOX"
    options = {"env": {"NBFILTER_IMAP_PASSWORD": PASSWORD}}

    def learn(*flags, url=url):
        counts = system.nbfilter.json("learn", "--ham", url, "--imap-ca-file", system.ca_file, *flags, **options)
        return counts["learned"], counts["known"]

    deliver(system, unique())
    deliver(system, unique())
    assert "certificate" in system.nbfilter.run("learn", "--ham", url, status=1, **options)
    assert [learn(), learn()] == [(2, 0), (0, 0)]
    deliver(system, unique())
    assert [learn(), learn("--imap-from-start")] == [(1, 0), (0, 3)]
    assert learn(url=f"imap://alice%40example.org@127.0.0.1:{system.ports['imap']}/INBOX") == (0, 3)
    assert {path.parent.name for path in system.paths()} == {"new"}  # nothing was marked as seen


@pytest.mark.parametrize("mode", ["milter", "before-queue"])
def test_report_addresses_leave_the_sites_other_milters_and_restrictions_alone(mode, install):
    other = install().serve("milter")
    refusal = "smtpd_recipient_restrictions = check_recipient_access inline:{barred@remote.test=REJECT}\n"
    milter = f"inet:127.0.0.1:{other.ports['milter']}"
    with MailSystem(mode, milter, postfix=f"{refusal}smtpd_milters = {milter}\n") as system:
        system.nbfilter.serve()
        assert system.submit(HAM, ["barred@remote.test"])[0] == 554
        assert system.submit(HAM, ["friend@remote.test"])[0] == 250
        assert wait_for(lambda: other.events("message"))[0]["bytes"] >= len(HAM)


@pytest.mark.parametrize(
    ("settings", "prefix", "junk"),
    [
        ("prefix = INBOX.\n separator = .", "INBOX.", "Junk"),
        ("mailbox Spam {\n special_use = \\Junk\n }", "", "Spam"),
        ("mailbox Junk {\n special_use = \\Junk\n }\n mailbox Spam {\n auto = create\n }", "", "Spam"),
    ],
)
def test_the_junk_folder_is_the_one_that_the_site_has(settings, prefix, junk, sample_model):
    with MailSystem("milter", dovecot=f"namespace inbox {{\n {settings}\n}}\n") as system:
        system.nbfilter.run("restore", sample_model)
        system.nbfilter.serve()
        tagged = unique(SPAM)
        assert deliver(system, tagged)[0] == junk
        deliver(system, miss := unique(MISS))
        system.move(miss, "INBOX", prefix + junk)
        system.move(tagged, prefix + junk, f"{prefix}Archive")
        assert [report[:2] for report in wait_for_reports(system, 2)] == [("move", "spam"), ("move", "ham")]


@pytest.mark.parametrize("system", ["milter"], indirect=True)
def test_only_a_users_own_decision_is_a_report(system):
    (_, tagged), (_, good), (_, miss) = (deliver(system, unique(data)) for data in (SPAM, HAM, MISS))
    system.append(mail.crlf(tagged), "迷惑メール")  # as imapsync and clients' rules do
    system.append(mail.crlf(good), "Archive")
    for folder in ("ゴミ箱", "Deleted Items.Old", "Junk.Old", "Old spam"):
        system.move(tagged, "Junk", folder)
        system.move(tagged, folder, "Junk")
    for data, folder in ((miss, "Junk"), (miss, "INBOX"), (tagged, "Receipts"), (tagged, "Junk")):  # as Outlook moves
        system.append(mail.crlf(data), folder)
    assert [report[:2] for report in wait_for_reports(system, 4)] == [
        ("append", each) for each in ("spam", "ham", "ham", "spam")
    ]


ALIASES = """virtual_alias_maps = inline:{ sales@example.org=team@example.org, team@example.org=alice@example.org,
  { all@example.org = alice@example.org, bob@example.org }, desk@example.org=bob@example.org }
recipient_delimiter = +
"""


def test_mail_through_an_alias_gets_its_mailboxes_treatment(sample_model):
    with MailSystem("milter", postfix=ALIASES, policy__reject_above=0.96, policy__never_reject=[ALICE]) as system:
        system.nbfilter.run("restore", sample_model)
        system.nbfilter.serve()
        replies = [send(system.ports["smtp"], GTUBE, [f"{to}@example.org"]) for to in ("Sales+x", "all", "desk")]
        assert [reply[:3] for reply in replies] == ["250", "250", "550"]
        system.nbfilter.learn("spam", [MISS], "--reporter", ALICE)
        for alias, reason in (("sales", "personal"), ("all", "bayes")):
            send(system.ports["smtp"], data := unique(MISS), [f"{alias}@example.org"])
            assert header(system.find(data)[1], "X-Nbfilter-Verdict").endswith(reason)


def test_imap_with_a_password_that_is_not_ascii_or_with_a_token(tmp_path, monkeypatch):
    key, claims = b"k" * 32, {"sub": BOB, "exp": 2**31 - 1}
    write(Path(keys := tempfile.mkdtemp(dir="/tmp"), "default/HS256/default"), base64.b64encode(key))
    oauth2 = f"introspection_mode = local\nlocal_validation_key_dict = fs:posix:prefix={keys}/\n"
    oauth2 += "username_attribute = sub\n"
    users = write(Path(keys, "users"), f"{ALICE}:{{PLAIN}}合言葉ü".encode())
    settings = f"auth_mechanisms = plain xoauth2\npassdb {{\n driver = passwd-file\n args = {users}\n}}\n"
    oauth2_file = write(Path(keys, "oauth2"), oauth2.encode())
    settings += f"passdb {{\n driver = oauth2\n mechanisms = xoauth2\n args = {oauth2_file}\n}}\n"
    Path(keys).chmod(0o755)
    signed = b".".join(
        base64.urlsafe_b64encode(json.dumps(each).encode()).rstrip(b"=")
        for each in ({"alg": "HS256", "typ": "JWT"}, claims)
    )
    token = signed + b"." + base64.urlsafe_b64encode(hmac.digest(key, signed, "sha256")).rstrip(b"=")
    with MailSystem("milter", dovecot=settings) as system:
        for user, option, secret in ((ALICE, "password", "合言葉ü\r\n".encode()), (BOB, "token", token)):
            system.append(unique(), "INBOX", user)
            login = [f"--imap-{option}-file", write(tmp_path / option, secret), "--imap-ca-file", system.ca_file]
            url = f"imaps://{user}@127.0.0.1:{system.ports['imaps']}/INBOX"
            assert "1 learned" in system.nbfilter.run("learn", "--ham", url, *login)
        for _ in range(4):
            system.append(unique(), "INBOX")
        monkeypatch.setattr(imap, "_SEARCHED_AT_ONCE", 2)
        with system.imap("INBOX", ALICE) as client:
            assert imap.search(client, client.select_folder("INBOX")[b"EXISTS"]) == [1, 2, 3, 4, 5]
    shutil.rmtree(keys)
