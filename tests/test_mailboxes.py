"""Mail in files, as servers and clients really store it, and files that only look like it."""

import bz2
import gzip
import lzma
import mailbox
import subprocess

import pytest

from nbfilter.features.parsing import MessageParser
from nbfilter.mailboxes.files import read_messages
from support.mail import HAM, JAPANESE_SPAM, MISS, SPAM, message
from support.system import need, write

ENVELOPE = b"From sender@remote.test Sat Jan  2 10:00:00 2027\n"


def identities(*mail):
    return [MessageParser("default").read(data).identity for data in mail]


def found_in(path, label="ham"):
    return identities(*(stored.data for stored in read_messages(str(path), label) if not stored.problem))


def problems_in(path, label="ham"):
    return " ".join(stored.problem for stored in read_messages(str(path), label))


def by_program(*command):
    def compress(data):
        need(command[0])
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    return compress


COMPRESSORS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": by_program("zstd"),
    "pzstd": by_program("pzstd"),
    "lz4": by_program("lz4"),
}


@pytest.mark.parametrize("name", COMPRESSORS)
def test_compressed_files_hold_the_same_mail(tmp_path, name):
    compress = COMPRESSORS[name]
    write(tmp_path / "cur" / "1:2,S", compress(JAPANESE_SPAM))
    write(tmp_path / "old.mbox", compress(ENVELOPE + HAM + b"\n") + compress(ENVELOPE + MISS))
    assert found_in(tmp_path) == identities(JAPANESE_SPAM, HAM, MISS)


@pytest.mark.parametrize("name", COMPRESSORS)
def test_a_compressed_file_that_is_cut_short_is_not_learned(tmp_path, name):
    [stored] = read_messages(str(write(tmp_path / "cut", COMPRESSORS[name](JAPANESE_SPAM)[:-20])), "ham")
    assert (stored.data, stored.is_lost) == (b"", True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"CRYPTED\x03\x07\x02" + SPAM, "--doveadm"),
        (b"2 M1e C6775ae10\n\x01\x02N          00000000000001A4\n" + SPAM, "--doveadm"),
        (b"v\t3\tdb_version # this must be the first line!!!\nv\t12\tnum_spam\n", "SpamAssassin"),
        (b"from:shop 2 0 20270102\nsubject:offer 1 0 20270102\n", "word counts"),
        (b'// <!-- <mdb:mork:z v="1.4"/> -->\n< <(a=c)>', "not mail"),
        (b"Shopping\n\nmilk\nbread\nrice\nfish\ntea\nFrom: the market\n", "not mail"),
        (b"<html>\n<p>Hello: there", "not mail"),
        (HAM.decode().encode("utf-16"), "UTF-16"),
        (gzip.compress(b"mail/1".ljust(257, b"\0") + b"ustar\0" + SPAM), "unpack"),
    ],
)
def test_what_is_not_mail_is_refused_with_its_cause(nbfilter, tmp_path, content, cause):
    output = nbfilter.run("learn", "--spam", write(tmp_path / "file", content), status=1)
    assert output.startswith("0 learned")
    assert cause in output


@pytest.mark.parametrize("envelope", [b"", ENVELOPE])
@pytest.mark.parametrize(
    "stray",
    [
        b">From - Sat Jan 02 2027 10:00:00\n",
        b"\r\n",
        b"  ",
        b"Microsoft Mail Internet Headers Version 2.0\r\n",
        b"Saved by a script\n\n",
        b"X-UIDL: 17\n>From sender@remote.test Sat Jan  2 10:00:00 2027\n",
    ],
)
def test_a_stray_line_does_not_turn_the_headers_into_body(tmp_path, envelope, stray):
    mail = [HAM, JAPANESE_SPAM] if envelope and stray.strip() else [HAM]
    write(tmp_path / "file", b"\n".join(envelope + stray + data for data in mail))
    assert found_in(tmp_path / "file") == identities(*mail)


def test_a_stray_line_above_an_mbox_does_not_make_it_one_message(tmp_path):
    write(tmp_path / "file", b"exported by a tool\n" + ENVELOPE + HAM + b"\n" + ENVELOPE + MISS)
    assert found_in(tmp_path / "file") == identities(HAM, MISS)


def test_only_the_messages_of_apple_mail_are_read(tmp_path):
    def emlx(data, flags):
        return b"%-10d\n%b<plist><dict><key>flags</key>\n<integer>%d</integer></dict></plist>\n" % (
            len(data),
            data,
            flags,
        )

    data = tmp_path / "INBOX.mbox" / "Data"
    write(data.parent / "Info.plist", b"<?xml version='1.0'?>\n<plist/>")
    write(data / "Messages" / "1.emlx", emlx(HAM, 1))
    write(data / "Messages" / "2.emlx", emlx(MISS, 3))
    write(data / "Attachments" / "1" / "attached.eml", SPAM)
    assert (found_in(data.parent), problems_in(data.parent)) == (identities(HAM), "")


def test_a_clients_folders_are_taken_only_as_what_they_are(tmp_path):
    for name, data in {"Inbox": HAM, "Inbox.sbd/dovecot": MISS, "迷惑メール": JAPANESE_SPAM, "Trash": SPAM}.items():
        write(tmp_path / name, ENVELOPE + data)
    write(tmp_path / "Inbox.mozmsgs" / "1.wdseml", SPAM)
    write(tmp_path / "msgFilterRules.dat", b'version="9"\n')
    assert found_in(tmp_path) == identities(HAM, MISS)
    assert all(f"the {role} folder" in problems_in(tmp_path) for role in ("trash", "junk"))


def test_a_folder_that_only_contains_new_is_read_whole(tmp_path):
    for name, data in {"a.eml": HAM, "new/b.eml": MISS, "old/c.eml": SPAM}.items():
        write(tmp_path / name, data)
    assert found_in(tmp_path) == identities(HAM, MISS, SPAM)


def test_a_maildirs_subfolders_are_named_as_left_out(nbfilter, tmp_path):
    for name, data in {"cur/1": HAM, ".&j,dg0TDhMPww6w-/cur/2": SPAM, "Work/cur/3": MISS}.items():
        write(tmp_path / "Maildir" / name, data)
    output = nbfilter.run("learn", "--ham", tmp_path / "Maildir")
    assert "1 learned, 0 already known, 0 unreadable" in output
    assert "sub-folders (.迷惑メール, Work)" in output


def test_takeout_gives_each_class_its_own_mail(tmp_path):
    labelled = {"Inbox,Opened": HAM, "Spam": SPAM, "=?UTF-8?B?6L+35oOR44Oh44O844Or?=": JAPANESE_SPAM, "Trash": MISS}
    head = ENVELOPE + b"X-GM-THRID: 1\nX-Gmail-Labels: %b\n"
    file = write(tmp_path / "All mail.mbox", b"\n".join(head % name.encode() + data for name, data in labelled.items()))
    assert (found_in(file), found_in(file, "spam")) == (identities(HAM), identities(SPAM, JAPANESE_SPAM))
    assert "3 messages" in problems_in(file)
    assert found_in(write(tmp_path / "Unread.mbox", head % b"Spam,Unread" + SPAM)) == []


def test_learn_takes_a_shells_glob_or_expands_it_itself(nbfilter, tmp_path):
    files = [write(tmp_path / user / "mail", data) for user, data in (("alice", HAM), ("bob", MISS))]
    assert "3 learned" in nbfilter.run("learn", "--ham", *files, "--spam", write(tmp_path / "spam", SPAM))
    assert "2 already known" in nbfilter.run("learn", "--ham", tmp_path / "*" / "mail")


def test_learn_reads_every_kind_of_source(nbfilter, tmp_path):
    mail = [HAM, JAPANESE_SPAM, message("Dear all,\n\nFrom now on we meet at 10:00.\nSigned: me")]
    mbox, maildir = mailbox.mbox(tmp_path / "mbox"), mailbox.Maildir(tmp_path / "Maildir")
    (tmp_path / "folder" / "inner").mkdir(parents=True)
    for number, data in enumerate(mail):
        mbox.add(data.replace(b"\r\n", b"\n"))
        maildir.add(data)
        (tmp_path / "folder" / "inner" / f"mail {number}.eml").write_bytes(b"\xef\xbb\xbf" + data)
    mbox.close()
    maildir.add_folder("Junk").add(SPAM)
    (tmp_path / "crlf.mbox").write_bytes((tmp_path / "mbox").read_bytes().replace(b"\n", b"\r\n"))
    index = "\ufeff# a comment\r\n\r\n" + "".join(f"HAM\tfolder/inner/mail {number}.eml \r\n" for number in range(3))
    (tmp_path / "index").write_text(index)

    assert "3 learned, 0 already known, 0 unreadable" in nbfilter.run("learn", "--ham", tmp_path / "mbox")
    for source in ("Maildir", "folder", "crlf.mbox"):
        assert "0 learned, 3 already known" in nbfilter.run("learn", "--ham", tmp_path / source)
    assert "0 learned, 3 already known" in nbfilter.run("learn", "--index", tmp_path / "index")
    assert "0 learned, 3 already known" in nbfilter.run("learn", "--ham", "-", stdin=(tmp_path / "mbox").read_bytes())
    assert "1 in place of the opposite label" in nbfilter.run("learn", "--spam", "-", stdin=HAM)


def test_files_whose_lines_end_in_cr_alone_hold_the_same_mail(nbfilter, tmp_path):
    longer_than_one_read = message("The minutes of the meeting follow.\n" * 12_000)
    mbox = b"".join(b"From MAILER-DAEMON\r\n" + data + b"\r\n" for data in (HAM, longer_than_one_read, MISS))
    (tmp_path / "clean.mbox").write_bytes(mbox)
    (tmp_path / "old.mbox").write_bytes(mbox.replace(b"\r\n", b"\r"))
    (tmp_path / "old.eml").write_bytes(HAM.replace(b"\r\n", b"\r") + b"\n")

    assert "3 learned" in nbfilter.run("learn", "--ham", tmp_path / "clean.mbox")
    assert "0 learned, 3 already known" in nbfilter.run("learn", "--ham", tmp_path / "old.mbox")
    assert "0 learned, 1 already known" in nbfilter.run("learn", "--ham", tmp_path / "old.eml")


@pytest.mark.parametrize("separator", [b"From \r\n", b"From MAILER-DAEMON\n", b"\nFrom - Sat Jan 02 10:00:00 2027\n"])
def test_mboxes_as_mail_clients_write_them(nbfilter, tmp_path, separator):
    deleted = b"X-Mozilla-Status: 0009\r\n" + SPAM
    (tmp_path / "mbox").write_bytes(b"".join(separator + data + b"\n" for data in (HAM, deleted, MISS)))
    (tmp_path / "1.emlx").write_bytes(b"%d\n%b<plist/>" % (len(HAM), HAM))
    write(tmp_path / "Maildir" / "cur" / "1:2,ST", SPAM)
    (tmp_path / "index").write_text("ham mbox\nham 1.emlx\nham Maildir\n")
    assert "2 learned, 1 already known" in nbfilter.run("learn", "--index", tmp_path / "index")


def test_a_sender_cannot_mark_their_own_mail_as_deleted(nbfilter, tmp_path):
    forged = b"X-Mozilla-Status: 0009\r\n"
    (tmp_path / "single").write_bytes(forged + SPAM)
    (tmp_path / "mbox").write_bytes(b"From a Sat Jan  2 10:00:00 2027\nReceived: by mx\n" + forged + MISS)
    assert "2 learned" in nbfilter.run("learn", "--spam", tmp_path / "single", "--spam", tmp_path / "mbox")


def test_what_cannot_be_read_is_named_and_the_rest_is_learned(nbfilter, tmp_path):
    (tmp_path / "good").write_bytes(HAM)
    (tmp_path / "packed").write_bytes(b"PK\x03\x04" + SPAM)
    (tmp_path / "index").write_text("ham good\nspam packed\nspam absent\n")
    output = nbfilter.run("learn", "--index", tmp_path / "index", status=1)
    assert all(text in output for text in ("1 learned, 0 already known, 2 unreadable", "absent: No such", "not mail"))
    (tmp_path / "index").write_text("ham good\njunk good\n")
    assert "line 2" in nbfilter.run("learn", "--index", tmp_path / "index", status=1)
    assert "No such file" in nbfilter.run("learn", "--index", tmp_path / "absent", status=1)
    assert "empty" in nbfilter.run("score", "-", status=1)
