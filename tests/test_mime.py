import email
import re
from email.message import EmailMessage

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.features.parsing import MessageParser
from nbfilter.mail.edits import Edits, edit_head
from nbfilter.mail.mime import MAX_PARTS, leaves, parse
from support.hostile import HOSTILE
from support.mail import header, message
from support.system import ROOT


def _text(text, encoding):
    part = EmailMessage()
    part.set_content(text, cte=encoding)
    return part


def _binary(data):
    part = EmailMessage()
    part.set_content(data, "application", "octet-stream")
    return part


def _multipart(children):
    part = EmailMessage()
    part.make_mixed()
    for child in children:
        part.attach(child)
    return part


_LEAVES = st.builds(
    _text, st.text("ab-é会 \n=.", max_size=200), st.sampled_from(["8bit", "base64", "quoted-printable"])
)
_TREES = st.recursive(
    _LEAVES | st.builds(_binary, st.binary()),
    lambda inner: st.lists(inner, min_size=1, max_size=3).map(_multipart),
    max_leaves=8,
)


@given(_TREES, st.sampled_from([b"\n", b"\r\n"]))
def test_the_splitter_agrees_with_the_standard_library(tree, newline):
    data = tree.as_bytes().replace(b"\n", newline)
    expected = [part for part in email.message_from_bytes(data).walk() if not part.is_multipart()]
    assert [(part.media_type.decode(), part.content()) for part in leaves(parse(data))] == [
        (part.get_content_type(), part.get_payload(decode=True)) for part in expected
    ]


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_structure_is_read_in_part(name):
    data = HOSTILE[name]()
    assert 0 < sum(map(len, MessageParser("default").read(data).tokens)) < 5000
    assert len(list(leaves(parse(data)))) <= MAX_PARTS


def _edited(data, edits):
    head, rest = edit_head(data, edits)
    return head + data[rest:]


def test_forged_verdict_headers_go_in_any_case_or_folding():
    forged = "x-spam-FLAG : YES\nX-Spam-Status:\n Yes,\n\tscore=9\nX-NBFILTER-ID: 1\nX-Spam: yes\n"
    kept = "X-Spamhaus: stays\nX-Other: X-Spam-Flag: stays\n"
    body = "X-Spam-Flag: in the body"
    assert _edited(b"X-Spam-Flag: NO\r\n" + message(body, headers=forged + kept), Edits()) == message(
        body, headers=kept
    )


def test_a_verdict_line_below_a_stray_one_stays_and_is_plainly_body():
    data = b"X-Spam: forged\r\nSubject: x\r\nthis is the body\r\nX-Spam-Flag: YES\r\n"
    assert _edited(data, Edits()) == b"Subject: x\r\n\r\nthis is the body\r\nX-Spam-Flag: YES\r\n"


def test_no_pattern_has_a_possessive_group():
    """Debian 12's Python 3.11.2 matches them wrongly."""
    assert not [path for path in (ROOT / "nbfilter").rglob("*.py") if re.search(r"(?<!\\)\)[*+?]\+", path.read_text())]


@pytest.mark.parametrize("data", [b"", b"\r\n", b"\r\nX-Spam-Flag: body\r\n", b"Subject: no body\r\n"])
def test_odd_messages_only_gain_our_headers(data):
    assert _edited(data, Edits((("A", "b"),))) == b"A: b\r\n" + data


@pytest.mark.parametrize("tag", ["[SPAM]", "【迷惑メールの疑いがあります】"])
@pytest.mark.parametrize(
    ("raw", "text"),
    [("Hello\n there", "Hello there"), ("=?ISO-2022-JP?B?GyRCRXZBKhsoQg==?=", "当選"), ("当選", "当選")],
)
def test_a_subject_tag_reads_rightly(tag, raw, text):
    for data in (message(subject=raw), message(subject=f"\n {raw}")):
        tagged = _edited(data, Edits((), tag))
        assert header(tagged, "Subject") == f"{tag} {text}"
        assert b"\n \r\n" not in tagged
        assert _edited(tagged, Edits((), tag)) == tagged


def test_a_subject_is_made_for_the_tag():
    assert header(_edited(b"From: a@b.test\r\n\r\nText\r\n", Edits((), "[SPAM]")), "Subject").strip() == "[SPAM]"
