import base64
import quopri
import subprocess
import tempfile
from itertools import count

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.features.parsing import MessageParser
from support.mail import GTUBE, HAM, encoded_part, message, multipart
from support.mail import page as html

read = MessageParser("default").read
GREETING = "いつもお世話になっております。"


def tokens(data):
    return {token.decode() for section in read(data).tokens for token in section}


@pytest.mark.parametrize("model", ["default", "textbook"])
def test_japanese_gives_the_same_words_in_every_charset(model):
    text = "会議の資料を送付します。10時〜12時、クリック−無料"
    found = []
    for charset in ("iso-2022-jp", "shift_jis", "euc-jp", "utf-8"):
        subject = f"=?{charset}?B?{base64.b64encode('当選のお知らせ'.encode(charset)).decode()}?="
        found.append(sorted(MessageParser(model).read(message(text, subject, charset=charset)).tokens.text))
    assert all(words == found[0] for words in found)
    assert {"会議".encode(), "当選".encode()} <= set(found[0])


def test_full_and_half_width_forms_match():
    assert tokens(message("ｸﾘｯｸ ｶﾞｲﾄﾞ ＦＲＥＥ １００")) == tokens(message("クリック ガイド FREE 100"))


@pytest.mark.parametrize(
    ("label", "codec", "text", "word"),
    [
        ("gb2312", "gbk", "代开发票", "发票"),
        ("big5", "big5", "免費優惠", "優惠"),
        ("ks_c_5601-1987", "cp949", "무료 대출입니다", "대출"),
        ("koi8-r", "koi8-r", "Скидки для вас", "скидки"),
        ("windows-1251", "cp1251", "Скидки для вас", "скидки"),
        ("Shift_JIS", "cp932", "①髙橋", "髙橋"),
        ("iso-2022-jp", "iso2022_jp_ext", "ｸﾘｯｸ", "クリ"),
        ("", "cp932", "おめでとうございます。あなたが当選しました。賞金をお受け取りください。", "当選"),
        ("", "iso2022_jp", "おめでとうございます。あなたが当選しました。", "当選"),
        ("gb2312", "gb18030", "𠮷野家", "𠮷野"),
        ("unicode-1-1-utf-7", "utf-7", "verzögert", "verzögert"),
        ("", "koi8-r", "Скидки для вас", "скидки"),
        ("", "cp1252", "für März", "märz"),
        ("iso-2022-jp", "cp932", "おめでとうございます。当選しました。", "当選"),
        ("idna", "utf-8", "Скидки для вас", "скидки"),
    ],
)
def test_charsets(label, codec, text, word):
    assert word in tokens(message(text.encode(codec), charset=label))


@pytest.mark.parametrize(
    ("labels", "data"),
    [
        (["iso-2022-jp", "cp50221", ""], b"\x1b$B-!-j|b66$G$9\x1b(B\x1b(I8X\x1b(B"),
        (["cp50222"], b"\x1b$B-!-j|b66$G$9\x1b(B\x0e8X\x0f"),
        (["euc-jp", "cp51932", ""], bytes.fromhex("ada1adeafce2b6b6a4c7a4b98eb88ed8")),
        (["shift_jis", "windows-31j", "cp932", ""], "①㈱髙橋ですｸﾘ".encode("cp932")),
    ],
)
def test_japanese_as_windows_writes_it(labels, data):
    for label in labels:
        opening = GREETING.encode("iso2022_jp" if data.isascii() else "cp932" if "cp932" in labels else "euc_jp")
        expected = read(message(f"{GREETING}①㈱髙橋ですクリ")).tokens.text
        assert read(message(opening + data, charset=label)).tokens.text == expected


def test_a_raw_utf_8_subject_over_a_body_in_another_charset():
    assert read(message("本文", "ご当選", charset="iso-2022-jp")).subject == "ご当選"


def test_transfer_encodings_and_encoded_words():
    body = quopri.encodestring(("café " * 30).encode())
    assert "café" in tokens(message(body, headers="Content-Transfer-Encoding: Quoted-Printable\n"))
    unpadded = base64.b64encode(b"cheap pills!!").rstrip(b"=")
    assert "pills" in tokens(message(unpadded, headers="Content-Transfer-Encoding: base64\n"))
    assert read(message(subject="=?utf-8?Q?=E5=BD?=\n =?UTF-8?q?=93=E9=81=B8_a?= b")).subject == "当選 a b"


def test_html_links_and_attachments():
    page = (
        '<style>p {color: red}</style><p>Che<b></b>ap&nbsp;p&#105;lls <a href="https://bank.test@www.Shop.example/x">'
    )
    named = "application/zip; name*0*=utf-8''%E8%AB%8B%E6%B1%82; name*1=\"-invoice.ZIP\""
    found = tokens(multipart(f"Content-Type: text/html\n\n{page}", encoded_part(b"PK secret", named)))
    assert {"cheap", "pills", "link:shop.example", "file:invoice", "file:請求", "file:.zip"} <= found
    assert "part:application/zip;;base64" in found
    assert not found & {"color", "secret", "link:bank.test"}


@pytest.mark.parametrize(
    "data",
    [
        message("needle", headers="Content-Type: multipart/mixed; boundary=absent\n"),
        message("needle", headers="Content-Type: multipart/mixed\n"),
        message("--b\n\nneedle", headers="Content-Type: multipart/mixed; boundary=b\n"),
        message("--b\n\nfirst\n--b--not the end\nneedle\n--b--", headers="Content-Type: multipart/mixed; boundary=b\n"),
        message("needle", headers="Content-Type: ;;;\nContent-Transfer-Encoding: nonsense\n"),
        multipart(encoded_part(message("needle"), "message/rfc822")),
        b"needle, with no headers at all",
        message(b"a needle in ASCII", charset="utf-16"),
        b" starts folded\nSubject: x\nneedle with no blank line before it",
        html("<p>needle <!-- never closed"),
        html("n&#" + "0" * 5000 + "101;edle &#" + "1" * 5000),
        message(b"\x1b.J\x1bNA\x1b(B needle", charset="iso-2022-jp-2"),
        message(base64.b64encode(b"needle"), headers="Content-Transfer-Encoding: (a comment) base64\n"),
        message("nee= \ndle", headers="Content-Transfer-Encoding: quoted-printable\n"),
        message("nee<b>dle", headers="Content-Type: (x) text/html (was charset=utf-16 ); charset=us-ascii\n"),
        multipart(encoded_part(b"\xfe\xff" + "needle".encode("utf-16-be"), "text/plain; charset=utf-16")),
    ],
)
def test_malformed_mime_still_yields_its_text(data):
    assert "needle" in tokens(data)


def test_delivery_clients_and_filters_add_no_tokens():
    added = (
        b"From someone@remote.test Sat Jan  2 10:00:00 2027\nReturn-Path: <a@b.test>\nDelivered-To: alice@example.org\n"
        b"Received: by mx.example.org; Sat, 2 Jan 2027\nX-Spam-Flag: YES\nX-Nbfilter-Id: 1234\nX-Mozilla-Status: 0001\n"
        b"Authentication-Results: mx; spf=pass\nX-Some-New-Filter: clean\nStatus: RO\nResent-From: alice@example.org\n"
    )
    delivered = added + HAM.replace(b"\r\n", b"\n").replace(b"Subject: ", b"Subject: ***SPAM*** ") + b"\n"
    assert (read(delivered).tokens, read(delivered).identity) == (read(HAM, "a@b.test").tokens, read(HAM).identity)
    assert read(b"\xef\xbb\xbf" + HAM) == read(HAM)


def test_line_ends_do_not_matter_where_limits_cut():
    folded = "To: " + ",\n ".join(f"user{number}@example.org" for number in range(200)) + "\n"
    data = message("\n".join(f"Line {number} of many." for number in range(30_000)), headers=folded)
    assert read(data) == read(data.replace(b"\r\n", b"\n"))


def test_our_own_subject_tag_is_not_learned():
    reader = MessageParser("default", "【迷惑】")
    assert reader.read(message(subject="=?UTF-8?B?44CQ6L+35oOR44CR?= Hello")) == reader.read(message(subject="Hello"))


def test_identity_follows_content_not_the_message_id():
    one, other = (message(text, headers="Message-ID: <same@remote.test>\n") for text in ("one", "other"))
    assert read(one).identity != read(other).identity
    assert read(message("a" * 2000)).identity == read(message("a" * 998 + "\n " + "a" * 1002)).identity


@pytest.mark.parametrize(
    "author",
    [
        '"boss@x.test" <Real@y.test>',
        "real@y.test (boss@x.test)",
        "=?utf-8?q?R_=3Creal=40y.test=3E?=",
        "<real@y.test> =?utf-8?b?Ym9zc0B4LnRlc3Q=?=",
    ],
)
def test_a_name_or_comment_cannot_pass_for_the_author(author):
    assert read(message(author=author)).author == "real@y.test"


def test_invisible_and_look_alike_characters():
    assert tokens(message("v\u200bi\u00adagra ch\u0435\u0430p 𝐟𝐫𝐞𝐞")) == tokens(message("viagra cheap free"))
    assert {"скидки", "сор"} <= tokens(message("cкидки сор"))


_SPACES = " " * 900 + "\n"
_ATTACHED_PAGE = b"<p>needle <a href=https://pitch.example/>here</a>"


@pytest.mark.parametrize(
    "data",
    [
        multipart(*["\n"] * 300, "\nneedle"),
        message(_SPACES * 1000 + "needle\n" + _SPACES * 1000),
        message(_SPACES * 10_000 + "needle"),
        html(f"<!-- {_SPACES * 1000} --><img src='data:{'A' * 500_000}'>needle"),
        html("<i></i>" * 50_000 + "needle"),
        multipart("\nSee attached", encoded_part(_ATTACHED_PAGE, 'application/octet-stream; name="Bill.HTM"')),
        multipart("\nSee attached", encoded_part(b"<svg><text>needle</text></svg>", "image/svg+xml")),
        message("nee \ndle", headers="Content-Type: text/plain; format=flowed; DelSp=Yes\n"),
    ],
    ids=count(),
)
def test_what_holds_no_text_does_not_use_up_the_budget(data):
    assert "needle" in tokens(data)


@pytest.mark.parametrize(
    ("budget", "data"),
    [
        ("parts", multipart(*["\n"] * 600)),
        ("text", message("many words\n" * 50_000)),
        ("markup", html("<i>x</i>" * 50_000)),
        ("styles", html("".join(f"<i style=top:{number}px>x</i>" for number in range(3500)))),
    ],
    ids=count(),
)
def test_a_budget_that_runs_out_is_a_token(budget, data):
    assert [token for token in tokens(data) if token.startswith("exceeds:")] == [f"exceeds:{budget}"]


@pytest.mark.parametrize("streamed", [False, True])
def test_opaque_signed_mail(streamed):
    flags = ["-stream"] if streamed else []
    with tempfile.NamedTemporaryFile() as key:
        trustme.CA().issue_cert("bob@remote.test").private_key_and_cert_chain_pem.write_to_path(key.name)
        command = ["openssl", "cms", "-sign", "-nodetach", "-signer", key.name, *flags]
        signed = subprocess.run(
            command, input=html("<p>" + "filler " * 2000 + "needle"), capture_output=True, check=True
        )
    assert "needle" in tokens(signed.stdout)


@pytest.mark.parametrize(
    "markup",
    [
        "www.shop.example.",
        "<a href=//shop.example/x>x</a>",
        "<a href='HTTPS:\\\\sh\nop&#46;example'>x</a>",
        "<a href=https://%73hop.example>x</a>",
        "<a href=https://ｓｈｏｐ。example>x</a>",
        "<a href='https://redirect.test/?to=https%3A%2F%2Fshop.example%2F'>x</a>",
        "<meta http-equiv=refresh content='0;url=https://shop.example/'>",
        "".join(f"<a href=//h{number}.test></a>" for number in range(30)) + "<a href=//shop.example>x</a>",
    ],
)
def test_ways_to_write_a_link(markup):
    assert "link:shop.example" in tokens(html(markup))


def test_an_international_host_has_the_same_tokens_in_either_spelling():
    assert tokens(html("<a href=//xn--bcher-kva.example>x</a>")) == tokens(html("<a href=//Bücher.example>x</a>"))


@pytest.mark.parametrize(
    "wrapped",
    [
        "https://eur01.safelinks.protection.outlook.com/?url=https%3A%2F%2Fmy-shop.example%2Fpay&data=05%7C02",
        "https://urldefense.proofpoint.com/v2/url?u=https-3A__my-2Dshop.example_pay&d=DwM",
        "https://urldefense.com/v3/__https://my-shop.example/pay__;!!AbC$",
    ],
)
def test_a_gateways_link_is_read_as_its_sender_wrote_it(wrapped):
    for make in (lambda url: message(f"Pay at {url} now"), lambda url: html(f'<a href="{url}">Pay</a>')):
        assert tokens(make(wrapped)) == tokens(make("https://my-shop.example/pay"))


def test_a_link_that_only_looks_wrapped_keeps_its_own_host():
    url = "https://safelinks.protection.outlook.com.evil.test/?url=https%3A%2F%2Fbank.example"
    assert "link:evil.test" in tokens(html(f"<a href={url}>x</a>"))


@pytest.mark.parametrize(
    "tags",
    ["****SPAM(7.4)****", "[EXTERNAL] ***SPAM***", "[SPAM: 12.1] {Spam?}", "【迷惑メール】", "SPAM-LOW:", "[Ext]"],
)
def test_subject_tags_are_neither_tokens_nor_part_of_the_identity(tags):
    tagged, plain = (read(message(subject=subject)) for subject in (f"{tags} Loan", "Loan"))
    assert (tagged.tokens, tagged.identity) == (plain.tokens, plain.identity)


def test_other_words_in_brackets_are_read():
    assert "pills" in tokens(message(subject="[SPAM pills] Hello"))


def spamassassin_wrapper(original, extra=""):
    report = (
        'Spam detection software, running on the system "mx",\nhas identified this as spam. See us for details.\n\n'
        "Content preview:  Hello [...]\n\nContent analysis details:   (8.1 points, 5.0 required)\n\n"
        f" pts rule name              description\n---- {'-' * 22} {'-' * 50}\n 3.5 BAYES_99               BODY: high\n"
    )
    return multipart(f"\n{report}{extra}", b"Content-Type: message/rfc822; x-spam-type=original\n\n" + original)


def test_spamassassins_wrapper_is_not_the_message():
    original = message("Replica watches", headers="X-Mailer: Bulk\n")
    wrapped = read(spamassassin_wrapper(original))
    assert (wrapped.tokens, wrapped.identity) == (read(original).tokens, read(original).identity)


def test_a_pitch_in_an_imitated_wrapper_is_read():
    assert "pills" in tokens(spamassassin_wrapper(message()).replace(b"Subject: Test", b"Subject: Pills", 1))
    assert {"pills", "link:pitch.example"} <= tokens(spamassassin_wrapper(message(), "Pills: http://pitch.example/"))


def test_gtube_is_found_in_encoded_text():
    assert read(multipart(encoded_part(GTUBE, "text/plain"))).is_gtube
    assert not read(HAM).is_gtube


_PIECES = [b"\n", b"\r\n", b"--b", b"--", b"=?utf-8?b?", b"?=", b"<", b">", b"&#", b"\x1b$B", b"\xff", b"display:none"]
_PIECES += [b"Content-Type: ", b"multipart/mixed; boundary=b", b"text/html", b"message/rfc822", b"; charset=utf-16"]
_PIECES += [
    b"Content-Transfer-Encoding: base64",
    b"Subject: ",
    b"From: a@",
    b"; name*=",
    b"'",
    b"http://",
    "会\u2028".encode(),
]


@given(st.lists(st.sampled_from(_PIECES) | st.binary(max_size=6), max_size=40).map(b"".join))
def test_any_bytes_give_tokens_that_can_be_stored(data):
    every = [token for section in read(data).tokens for token in section]
    assert all(token.split() == [token] and token.decode() for token in every)
    assert len(set(every)) == len(every)
