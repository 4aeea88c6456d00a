"""Whatever a mail client shows is read, however the sender writes it."""

import base64
import random
from itertools import count
from urllib.parse import quote

import pytest

from nbfilter.features.parsing import MessageParser
from support.hostile_grammar import generate_message
from support.mail import encoded_part, message, multipart, page

read = MessageParser("default", "[junk?]").read
BRACKETS, TARGET = "<" * 9000, "https://my-shop.example/pay"
ENCODED_TARGET = quote(TARGET, safe="")
BASE64_TARGET = base64.urlsafe_b64encode(TARGET.encode()).decode()
SAFE_LINK = f"https://eur01.safelinks.protection.outlook.com/?url={ENCODED_TARGET}&data=05"


def get_tokens(data):
    return {token.decode() for section in read(data).tokens for token in section}


def get_passage_words(data):
    return {word.decode() for passage in read(data).passages for block in passage for word in block}


def nest(part, depth):
    for level in range(depth):
        part = b"Content-Type: multipart/mixed; boundary=n%d-\n\n--n%d-\n%b\n--n%d---" % (level, level, part, level)
    return part


@pytest.mark.parametrize(
    "markup",
    [
        "<style>*{display:inline}</style><p>needle",
        "<html style=display:inline><body style=display:inline>needle",
        f"<!--{BRACKETS}--><p>needle</p><!--{BRACKETS}-->",
        f'<p title="{BRACKETS}">needle</p><p title="{BRACKETS}">',
        f"<style>/*{BRACKETS}*/</style>needle<script>{BRACKETS}</script>",
        "<i></i>" * 9000 + "<p>nee<b></b>dle</p>" + "<i></i>" * 9000,
        f"<p><a href={'x' * 100_000}>" + "<p>x" * 3000 + "<p>needle",
        "<!--[if mso]><p>needle</p><![endif]--><!--[if !mso]><!--><p>decoy</p><!--<![endif]-->",
        "<!--[if (gte mso 9)|(IE)]><table><td>needle</table><![endif]-->",
        "<!--[if true]>needle<![endif]-->",
        f"<!--[if({' ' * 300}!(mso 12))]>needle<![endif]-->",
        "decoy<video>&lt;b nee<b>dl</b>e</video>",
        "<style>body>p{display:none}</style><div><p>needle",
        "<style>.a .b p, .b.c p{display:none}</style><div class=b><div class='a c'><p>needle",
        "<!doctype html><style>.A{display:none}</style><p class=a>needle",
        f"<p style='display:none;{' ' * 3000}display:block'>needle",
        "decoy<audio><p>needle</p></audio>",
        "decoy<iframe><p>needle</p></iframe>",
        "<frameset></frameset><p>needle",
        "<style>.a{--ink:#fff;--paper:#222} .b{--ink:#222;--paper:#fff}</style>"
        "<div class=a style='color:var(--ink);background:var(--paper)'>needle</div><div class=b></div>",
        "<style>.f{--paper:#222} .b{--paper:#fff}</style><p class=f style='color:#fff;background:var(--paper)'>needle",
    ],
    ids=count(),
)
def test_visible_text_is_read(markup):
    parsed = read(page(markup))
    assert b"needle" in parsed.tokens.text
    assert not parsed.bugs


def test_what_outlook_does_not_show_is_not_read():
    settings = "<xml><o:PixelsPerInch>96</o:PixelsPerInch></xml><style>p{color:red}</style>"
    markup = f"<!--[if mso]>{settings}<![endif]--><!--[if !mso]>never<![endif]--><!-- note -->shown"
    assert read(page(markup)).tokens == read(page("shown")).tokens


@pytest.mark.parametrize(
    "template",
    ["<title>{}</title>", "<p hidden>{}", f"<a b='<!--'>{BRACKETS} {{}}", f"<!--{BRACKETS}--><xmp><x {{}}>"],
    ids=count(),
)
def test_text_that_may_not_be_shown_can_count_against_a_message(template):
    assert "needle" in get_passage_words(page(template.format("needle " + "and more words " * 20)))


@pytest.mark.parametrize(
    "part",
    [
        b"\n-- a needle",
        encoded_part("needle".encode("utf-16-le"), "text/plain").replace(b"\n\n", b"\nX-A: b" * 12 + b"\n\n"),
        encoded_part(b"<p>needle</p> and more", "text/html"),
        b"Content-Transfer-Encoding: quoted-printable\nContent-Type: text/plain\n\n=6Eee=\ndle",
    ],
)
@pytest.mark.parametrize("filler", [b"\n", encoded_part(b"GIF89a\1\0\1\0", "image/gif")])
def test_text_past_the_limits_on_parts_is_read(part, filler):
    assert {"needle", "exceeds:parts"} <= get_tokens(multipart(*[filler] * 2000, part, *[filler] * 2000))
    assert {"needle", "exceeds:parts"} <= get_tokens(nest(part, 30))


def test_a_small_part_is_read_whole_between_huge_ones():
    huge_part = b"\n" + b" " * 3_000_000
    assert "needle" in get_tokens(multipart(*[huge_part] * 4, f"\n{' ' * 20_000}needle{' ' * 20_000}", huge_part))


def test_the_author_and_the_encoding_are_found_behind_padding_headers():
    encoded = message(base64.b64encode(b"needle"), "Offer", "a@b.example", "Content-Transfer-Encoding: base64\n")
    parsed = read(b"X-Padding: %b\r\n" % (b"a" * 100) * 3000 + encoded)
    assert (parsed.author, parsed.subject, b"needle" in parsed.tokens.text) == ("a@b.example", "Offer", True)


@pytest.mark.parametrize("markup", [f"<a href = '{TARGET}'>", f"<form action={TARGET}>"])
def test_plain_markup_gives_its_links(markup):
    assert "link:my-shop.example" in get_tokens(page(f"<!--{BRACKETS}-->{markup}"))


def test_outlooks_button_gives_its_link():
    button = f'<!--[if mso]><v:roundrect href="{TARGET}"><center>Pay</center></v:roundrect><![endif]-->'
    assert {"pay", "link:my-shop.example"} <= get_tokens(page(button))


@pytest.mark.parametrize(
    "wrapped",
    [
        f"https://eu-central-1.protection.sophos.com?d=my-shop.example&u={BASE64_TARGET}&i=NWQ=&t=YQ==",
        f"https://smex-ctp.trendmicro.com:443/wis/clicktime/v1/query?url={ENCODED_TARGET.lower()}&umid=1",
        f"http://secure-web.cisco.com/1AbC-dEf/{ENCODED_TARGET}",
        f"https://linkprotect.cudasvc.com/url?a={quote(SAFE_LINK, safe='')}&c=E",
        f"https://urldefense.com/v3/__{SAFE_LINK}__;!!AbC$",
    ],
    ids=count(),
)
def test_a_gateways_link_has_the_tokens_of_its_target(wrapped):
    for build in (lambda url: message(f"Pay at {url} now"), lambda url: page(f'<a href="{url}">Pay</a>')):
        assert get_tokens(build(wrapped)) == get_tokens(build(TARGET))


@pytest.mark.parametrize(
    "url",
    [
        f"https://redirect.test/?to={ENCODED_TARGET}",
        f"https://redirect.test/?to={quote(ENCODED_TARGET)}",
        f"https://redirect.test/r?a=1&to={quote(f'https://other.test/?next={ENCODED_TARGET}', safe='')}",
        f"https://redirect.test/ck/a?p=1&u=a1{BASE64_TARGET}",
        "https://redirect.test/amp/s/my-shop.example/pay",
        "https://redirect.test/?url=my-shop.example",
        f"https://redirect.test/{TARGET}",
    ],
    ids=count(),
)
def test_a_redirect_gives_both_hosts(url):
    for data in (message(f"Pay at {url} now"), page(f'<a href="{url}">Pay</a>')):
        assert {"link:redirect.test", "link:my-shop.example"} <= get_tokens(data)


def test_a_decoy_parameter_does_not_hide_a_gateways_target():
    url = SAFE_LINK.replace("?", "?a=http://decoy.test&q=other.test&")
    for data in (message(f"Pay at {url} now"), page(f'<a href="{url}">Pay</a>')):
        assert "link:my-shop.example" in get_tokens(data)


@pytest.mark.parametrize(
    "userinfo", ["a" * 150, "a" * 50_000, "bank.test@" * 30, "bank.test%2Fa:b", "bank.test;a=b&c"], ids=count()
)
def test_user_information_does_not_hide_the_host(userinfo):
    url = f"https://{userinfo}@my-shop.example/pay"
    for data in (message(f"Pay at {url} now"), page(f'<a href="{url}">Pay</a>')):
        assert {token for token in get_tokens(data) if token.startswith("link:")} == {
            "link:example",
            "link:my-shop.example",
        }


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("straße.de", "xn--strae-oqa.de"),
        ("www.straße.de", "straße.de"),
        ("www.bank.test.пример.xn--p1ai", "пример.рф"),
        ("www.bank.test%2eshop%2eexample", "shop.example"),
        ("xn--strae-oqa.de", "straße.de"),
        ("3221225985", "0.2.1"),
        ("a.b。test", "b.test"),
    ],
)
def test_a_host_is_the_one_that_a_browser_looks_up(host, expected):
    for data in (message(f"See http://{host}/ now"), page(f'<a href="http://{host}/">See</a>')):
        assert f"link:{expected}" in (tokens := get_tokens(data))
        assert "link:strasse.de" not in tokens


@pytest.mark.parametrize(
    "text", ["詳細はhttps://shop.example。以上です", "(https://shop.example), then", "https://shop.exampleへ"]
)
def test_a_host_in_text_ends_before_the_next_word(text):
    assert "link:shop.example" in get_tokens(message(text))


@pytest.mark.parametrize(
    ("tagged", "plain"),
    [
        ("Re: ***SPAM*** Loan", "Re: Loan"),
        ("[EXTERNAL] Fwd: Re:[SPAM] Loan", "Fwd: Re:Loan"),
        ("[list] [junk?] Loan", "[list] Loan"),
        ("Loan [SPAM]", "Loan"),
    ],
)
def test_a_tag_inside_the_subject_gives_no_token(tagged, plain):
    assert get_tokens(message(subject=tagged)) == get_tokens(message(subject=plain))


@pytest.mark.parametrize(
    "styled",
    [
        "ғʀᴇᴇ ǫᴜɪᴢ",
        "ꜰʀᴇᴇ ꞯᴜɪᴢ",
        "🅕🅡🅔🅔 🅠🅤🅘🅩",
        "🅵🆁🅴🅴 🆀🆄🅸🆉",
        "⒡⒭⒠⒠ ⒬⒰⒤⒵",
        "🇫\u200b🇷\u200b🇪\u200b🇪 🇶\u200b🇺\u200b🇮\u200b🇿",
        "f\u20e3r\u20e3e\u20e3e\u20e3 q\u0489u\u0489i\u0489z\u0489",
        "f\U000e0139r\u3164ee qu\U000e0020iz",
    ],
    ids=count(),
)
def test_styled_letters_are_the_words_that_a_reader_sees(styled):
    assert get_tokens(message(styled, styled)) == get_tokens(message("free quiz", "free quiz"))


def test_real_letters_and_flags_are_left_alone():
    assert {"ғалым", "🇯", "🇵"} <= get_tokens(message("ғалым 🇯🇵"))


@pytest.mark.parametrize("filler", ["&zwnj;&nbsp;", "&#847; ", "&#8199;&#65279;&#847;", "&shy; ", "&#10240;", "\n    "])
def test_blank_padding_of_a_preheader_is_not_hidden_text(filler):
    template = "<div style=display:none>New hours{}</div><p>We open at nine."
    assert get_tokens(page(template.format(filler * 700))) == get_tokens(page(template.format("")))


@pytest.mark.parametrize("seed", range(25))
def test_generated_hostile_mail_is_read_without_a_bug(seed):
    parsed = read(generate_message(random.Random(seed)))
    assert not parsed.bugs
    assert 0 < sum(map(len, parsed.tokens)) < 5000
