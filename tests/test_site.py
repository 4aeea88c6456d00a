"""`learn --site` and `learn --doveadm`."""

import gzip
import itertools
import subprocess

import pytest

from nbfilter.mail.folders import USUAL_NAMES, role_of
from nbfilter.mailboxes.accounts_in_files import accounts_under
from nbfilter.sampling import fair_shares, sample_of
from support.clients import ALICE, BOB, send
from support.mail import MISS, SPAM, header, message, report_of
from support.mail_servers import MailSystem
from support.office import Office
from support.scenarios import deliver, make_ham, make_spam
from support.system import ROOT, write

TAGGED = "X-Spam-Flag: YES\nX-Nbfilter-Verdict: spam; probability=0.99; bayes\n"
_numbers = itertools.count(1_700_000_000)


def put(folder, subject, flags="S", headers=""):
    name = f"new/{next(_numbers)}" if flags is None else f"cur/{next(_numbers)}:2,{flags}"
    (folder / "cur").mkdir(parents=True, exist_ok=True)
    return write(folder / name, message(f"All about {subject}.", subject, headers=headers))


def learned(nbfilter):
    return {entry["subject"]: entry["label"] for entry in nbfilter.rows("journal")}


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("INBOX/Junk", "junk"),
        ("[Gmail]/Spam", "junk"),
        ("junk e-mail", "junk"),
        ("迷惑ﾒｰﾙ", "junk"),
        ("Junk/Not spam", "unclear"),
        ("Lists/spamassassin", "unclear"),
        ("ゴミ箱/Old project", "trash"),
        ("Archive/2026/Sent", "sent"),
        ("INBOX/Work", "kept"),
    ],
)
def test_a_folders_name_tells_its_role(name, role):
    assert role_of(name.split("/")) == role


def test_dovecots_script_knows_the_same_names():
    script = (ROOT / "deploy" / "dovecot" / "report.sieve").read_text()
    names = [
        name.strip()
        for role, names in USUAL_NAMES.items()
        if role not in ("inbox", "archive")
        for name in names.split(",")
    ]
    assert [name for name in names if f"|{name}|" not in script] == []


def test_samples_are_fair():
    assert fair_shares([1000, 3, 0, 50], 63) == [30, 3, 0, 30]
    assert sample_of(range(100), 4) == [0, 49, 98, 99]


def test_a_site_is_labelled_by_its_folders(nbfilter, tmp_path):
    site = tmp_path / "vmail"
    alice, bob = site / "example.org" / "alice" / "Maildir", site / "example.org" / "bob"
    put(alice, "read")
    put(alice / ".Work.2026", "filed")
    put(alice / ".&j,dg0TDhMPww6w-", "unread junk", None)
    put(bob / "Spam", "junk in a plain folder")
    put(bob, "rescued", headers=TAGGED)
    put(bob / "Spam", "watched", headers="X-Spam: Yes\nX-Nbfilter-Verdict: spam; probability=0.99; bayes; shadow\n")
    write(site / "example.org/carol/mail/Junk", b"From a Sat Jan  2 10:00:00 2027\n" + message("x", "junk in an mbox"))
    write(alice / "dovecot-keywords", b"0 $Forwarded\n1 Junk\n")
    for folder, flags in (
        ("", None),
        ("", ""),
        ("", "ST"),
        ("", "Sb"),
        (".Trash", "S"),
        (".Drafts", "S"),
        (".Sent", "S"),
    ):
        put(alice / folder, "left alone", flags)
    put(alice / ".INBOX.Junk", "our own verdict", headers=TAGGED)
    (alice / "cur" / "1:2,S").symlink_to(put(tmp_path / "elsewhere", "behind a link"))

    preview = nbfilter.run("learn", "--site", site, "--preview")
    assert "Would take 4 of 5 new spam and 3 of 3 new good" in preview
    assert ALICE in preview
    assert learned(nbfilter) == {}
    assert "7 learned" in nbfilter.run("learn", "--site", site)
    spam = dict.fromkeys(["unread junk", "junk in a plain folder", "watched", "junk in an mbox"], "spam")
    assert learned(nbfilter) == spam | dict.fromkeys(["read", "filed", "rescued"], "ham")


def test_a_second_run_reads_only_what_is_new(nbfilter, tmp_path):
    inbox = tmp_path / "home" / "alice" / "Maildir"
    old, unread = put(inbox, "old"), put(inbox, "read later", "")
    nbfilter.run("learn", "--site", tmp_path / "home")
    old.rename(old.with_name(old.name.replace(",S", ",RS")))
    unread.rename(f"{unread}S")
    assert "1 learned, 0 already known" in nbfilter.run("learn", "--site", tmp_path / "home")
    assert "0 learned, 2 already known" in nbfilter.run("learn", "--site", tmp_path / "home", "--from-start")


def test_no_user_and_no_folder_outweighs_the_others(nbfilter, tmp_path):
    for folder, messages in (("alice/.List", 60), ("alice", 10), ("bob", 20), ("carol", 2)):
        for number in range(messages):
            put(tmp_path / "home" / folder, f"{folder} {number}")
    nbfilter.run("learn", "--site", tmp_path / "home", "--limit", 18)
    sources = sorted(subject.split()[0] for subject in learned(nbfilter))
    assert sources == ["alice"] * 4 + ["alice/.List"] * 4 + ["bob"] * 8 + ["carol"] * 2
    assert "74 learned" in nbfilter.run("learn", "--site", tmp_path / "home")


def test_one_users_unreadable_mail_is_named_and_the_rest_is_learned(nbfilter, tmp_path):
    put(tmp_path / "home" / "carol", "plain")
    write(tmp_path / "home/alice/cur/1:2,S", b"CRYPTED\x03\x07" + SPAM)
    write(tmp_path / "home/bob/mdbox/mailboxes/INBOX/dbox-Mails/dovecot.index", b"")
    output = nbfilter.run("learn", "--site", tmp_path / "home", status=1)
    assert (output.count("--doveadm"), learned(nbfilter)) == (2, {"plain": "ham"})


def test_one_damaged_file_is_named_and_the_users_other_mail_is_learned(nbfilter, tmp_path):
    put(tmp_path / "home" / "alice", "whole")
    write(tmp_path / "home/alice/.Junk/cur/1:2,S", gzip.compress(SPAM)[:-30])
    assert "cut short" in nbfilter.run("learn", "--site", tmp_path / "home", status=1)
    assert learned(nbfilter) == {"whole": "ham"}


def test_users_are_found_in_every_layout(tmp_path):
    for maildir in ("example.org/alice", "example.org/mail", "home/john.smith/Maildir"):
        put(tmp_path / "site" / maildir, "x")
    put(tmp_path / "volume" / "erin", "x")
    (tmp_path / "site" / "example.com").symlink_to(tmp_path / "volume")
    for mbox in ("example.net/bob", "example.net/carol/INBOX", "home/dave/mbox", "home/frank/mail/Junk.gz"):
        write(tmp_path / "site" / mbox, (gzip.compress if ".gz" in mbox else bytes)(b"From a\n" + SPAM))
    users = (
        "alice@example.org bob@example.net carol@example.net dave erin@example.com frank john.smith mail@example.org"
    )
    assert [account.user for account in accounts_under([tmp_path / "site"], role_of)] == users.split()


def test_tagged_mail_is_not_good_where_it_is_never_filed_away(nbfilter, tmp_path):
    put(tmp_path / "home" / "alice", "read in the inbox", headers=TAGGED)
    put(tmp_path / "home" / "alice" / ".Junk", "moved by hand")
    nbfilter.run("learn", "--site", tmp_path / "home")
    assert learned(nbfilter) == {"moved by hand": "spam"}


def test_a_report_overturns_the_guess_that_a_message_was_kept(trained, hop, tmp_path):
    write(tmp_path / "home/alice/cur/1:2,S", MISS)
    trained.run("learn", "--site", tmp_path / "home")
    Office(trained, hop).report(report_of(MISS))
    assert trained.json("journal", "--reporter", ALICE)["note"] == ""
    assert trained.score(MISS)["verdict"] == "spam"


def test_a_users_report_counts_for_more_than_the_folder(trained, hop, tmp_path):
    kept = put(tmp_path / "home" / "alice", "reported by forwarding")
    Office(trained, hop).report(report_of(kept.read_bytes()))
    assert "0 learned" in trained.run("learn", "--site", tmp_path / "home")


def test_sent_mail_gives_the_correspondents(trained, hop, tmp_path):
    put(
        tmp_path / "example.org/alice/.Sent",
        "asked",
        headers="To: A <Friend@remote.test>\nMessage-ID: <q@example.org>\n",
    )
    trained.run("learn", "--site", tmp_path / "example.org")
    answer = message("Yes.", "Re: asked", "friend@remote.test", "In-Reply-To: <q@example.org>\n")
    port = trained.serve("smtp", next_hop__smtp=hop.address).ports["smtp"]
    for user in (ALICE, BOB):
        send(port, answer, [user])
    assert [header(each.data, "X-Nbfilter-Verdict").split()[-1] for each in hop.deliveries] == ["reply", "bayes"]


def encrypting(folder):
    key, public = folder / "key.pem", folder / "public.pem"
    subprocess.run(["openssl", "genpkey", "-algorithm", "EC", "-pkeyopt", "group:P-256", "-out", key], check=True)
    subprocess.run(["openssl", "pkey", "-in", key, "-pubout", "-out", public], check=True)
    keys = f"mail_crypt_global_private_key = <{key}\n mail_crypt_global_public_key = <{public}"
    return f"mail_plugins = mail_crypt\nplugin {{\n {keys}\n mail_crypt_save_version = 2\n}}\n"


@pytest.mark.parametrize("storage", ["mdbox", "sdbox", "encrypted", "lz4"])
def test_dovecots_own_formats(storage, tmp_path):
    settings = {
        "mdbox": "mail_location = mdbox:~/mdbox\n",
        "sdbox": "mail_location = sdbox:~/sdbox\n",
        "encrypted": encrypting(tmp_path),
        "lz4": "mail_plugins = zlib\nplugin {\n zlib_save = lz4\n}\n",
    }[storage] + "namespace inbox {\n mailbox Unwanted {\n special_use = \\Junk\n }\n}\n"
    with MailSystem("milter", dovecot=settings) as system:
        for folder, subject, flags in (
            ("INBOX", "kept", ["\\Seen"]),
            ("INBOX", "unread", []),
            ("Unwanted", "junk", []),
        ):
            system.append(message("word " * 30_000, subject), folder, flags=flags)
        nbfilter, where = system.nbfilter, ["--dovecot-config", system.base / "dovecot.conf"]
        in_files = nbfilter.run("learn", "--site", system.base / "home", *where, status=int(storage != "lz4"))
        assert ("--doveadm" in in_files) == (storage != "lz4")
        assert len(learned(nbfilter)) == (2 if storage == "lz4" else 0)
        for expected in ("2 learned" if storage != "lz4" else "2 already known", "0 learned, 0 already known"):
            assert expected in nbfilter.run("learn", "--doveadm", "--user", ALICE, *where)
        assert learned(nbfilter) == {"kept": "ham", "junk": "spam"}


@pytest.mark.parametrize(
    "name", ["Wiadomo&AVs-ci-&AVs-mieci", "Roskaposti", "INBOX.U&APg-nsket e-post", "Nepageidaujamas el. pa&AWE-tas"]
)
def test_junk_in_another_language_is_spam(nbfilter, tmp_path, name):
    put(tmp_path / "home" / "alice" / f".{name}", "junked")
    put(tmp_path / "home" / "alice" / ".Slettet post", "deleted")
    nbfilter.run("learn", "--site", tmp_path / "home")
    assert learned(nbfilter) == {"junked": "spam"}


@pytest.mark.parametrize("is_first_import", [False, True])
def test_a_folder_with_an_unknown_name_is_skipped_if_most_of_it_scores_as_spam(request, tmp_path, is_first_import):
    nbfilter, vmail = request.getfixturevalue("nbfilter" if is_first_import else "trained"), tmp_path / "vmail"
    for number in range(60 * is_first_import):
        deliver(vmail, "bob", make_ham(number))
        deliver(vmail, "bob", make_spam(number), "Junk")
    for number in range(100, 106):
        deliver(vmail, "alice", make_spam(number), "Gubbins")
        deliver(vmail, "alice", make_ham(number), "Projects")
    assert f"the folder Gubbins of {ALICE}: most of it scores as spam" in nbfilter.run("learn", "--site", vmail)
    assert {entry["subject"][:5] for entry in nbfilter.rows("journal", "--reporter", ALICE)} == {"Notes"}
    assert nbfilter.json("learn", "--site", vmail, "--junk-folder", "Gubbins")["learned"] == 6
