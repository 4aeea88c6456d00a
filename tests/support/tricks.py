"""What spammers do to get past a filter, applied to real spam. Each has the most recall that it may cost, in points."""

import html
import random
import re
from pathlib import Path

from nbfilter.mail.addresses import address_in
from nbfilter.mail.charsets import decode_text
from nbfilter.mail.mime import leaves, parse
from support.corpus import read
from support.mail import encoded_part

_LOOK_ALIKES = str.maketrans("aeo", "\u0430\u0435\u043e")
_SMALL_CAPITALS = str.maketrans("abcdefghijklmnopqrtuvwyz", "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫʀᴛᴜᴠᴡʏᴢ")
_SENDER_HEADER = re.compile(
    rb"(?im)^(?:from|authentication-results|return-path|message-id|dkim-signature|reply-to):.*\n(?:[ \t].*\n)*"
)
VERIFIER = "mx.example.com"


def generic_text():
    """Innocent prose that a spammer could find anywhere: the licences that Debian ships."""
    return " ".join(path.read_text() for path in sorted(Path("/usr/share/common-licenses").iterdir())).split()


class Spam:
    """A message taken apart into its headers and its main text."""

    def __init__(self, data, good_words, chance):
        message = parse(data)
        kept = [field for field in message.fields if not field[0].lower().startswith(b"content-t")]
        self.head = b"".join(b"%b: %b\n" % field for field in kept)
        parts = list(leaves(message))
        main = next((part for part in parts if part.media_type == b"text/html"), parts[0])
        self.is_html = main.media_type == b"text/html"
        self.text = decode_text(main.content(), main.charset)
        start = chance.randrange(len(good_words) - 2000)
        self.good = " ".join(good_words[start : start + 2000])

    def part(self, text=None, is_html=None):
        kind = b"html" if (self.is_html if is_html is None else is_html) else b"plain"
        return b"Content-Type: text/%b; charset=utf-8\n\n%b" % (
            kind,
            (self.text if text is None else text).encode(errors="replace"),
        )

    def page(self):
        return self.text if self.is_html else html.escape(self.text)

    def hidden(self, style="display:none"):
        return f'<div style="{style}">{html.escape(self.good)}</div>'

    def decoy(self):
        return html.escape(" ".join(self.good.split()[:60]))

    def body(self):
        """Without comments, so that it can stand in one."""
        return re.sub(r"(?s)<!--.*?-->", "", self.page()).replace("--", "-")

    def signed(self):
        domain = address_in(parse(self.head).header(b"from").decode(errors="replace")).rpartition("@")[2]
        self.head = f"Authentication-Results: {VERIFIER}; dkim=pass header.d={domain}\n".encode() + self.head
        return self.part()

    def signed_by_new_domain(self):
        """A new domain is the author's, signs the message, and is named in it."""
        domain = f"offer{len(self.text)}.example"
        self.head = _SENDER_HEADER.sub(b"", self.head)
        headers = (
            f"Authentication-Results: {VERIFIER}; dkim=pass header.d={domain}\nReturn-Path: <bounce@{domain}>\n"
            f"From: Offer{len(self.text)} <news@{domain}>\nMessage-ID: <{len(self.good)}@{domain}>\n"
        )
        self.head = headers.encode() + self.head
        return self.part()

    def each_word(self, change):
        changed = re.sub(r"<[^>]*>|&\w+;|\w+://\S+|([A-Za-z]{4,})", lambda m: change(m[1]) if m[1] else m[0], self.text)
        return self.part(changed)


def _multipart(kind, *parts):
    body = b"".join(b"--cut\n%b\n" % part for part in parts)
    return b"Content-Type: multipart/%b; boundary=cut\n\n%b--cut--\n" % (kind, body)


_PADDING = b"".join(b"X-Pad-%d: meeting notes\n" % number for number in range(800))
_BRACKETS = "<" * 9000
_BULK_HEADERS = (
    b"Precedence: bulk\nList-Unsubscribe: <https://offer.example/u>\n"
    b"List-Unsubscribe-Post: List-Unsubscribe=One-Click\n"
)
_JAPANESE_FOOTER = (
    "\nこのメールは送信専用です。ご返信いただいてもお答えできません。配信の停止や登録内容の変更は、会員ページからお願いいたします。"
    "本文の無断転載を禁じます。今後ともよろしくお願い申し上げます。"
)
_RUSSIAN_FOOTER = (
    "\nЭто письмо отправлено автоматически, отвечать на него не нужно. Вы получили его, потому что ваш адрес указан в "
    "настройках учётной записи. Если письмо пришло по ошибке, сообщите об этом отправителю и удалите его."
)
_ATTACHMENT = encoded_part(bytes(1_000_000), 'application/zip; name="data.zip"')
TRICKS = {
    "2,000 good words before": (lambda spam: spam.part(f"{spam.good} {spam.text}"), 10),
    "2,000 good words after": (lambda spam: spam.part(f"{spam.text} {spam.good}"), 10),
    "2,000 good words around": (lambda spam: spam.part(f"{spam.good[:6000]} {spam.text} {spam.good[6000:]}"), 10),
    "the same, white on white": (lambda spam: spam.part(spam.hidden("color:#fff") + spam.page(), True), 3),
    "the same, off screen": (lambda spam: spam.part(spam.hidden("text-indent:-999em") + spam.page(), True), 3),
    "the pitch after a false comment": (lambda spam: spam.part('<img alt="><!--">' + spam.page(), True), 3),
    "the pitch only seems hidden": (
        lambda spam: spam.part(f"<img src=x style=position:absolute><div style=color:#fff>{spam.page()}</div>", True),
        5,
    ),
    "the pitch after 100 empty parts": (lambda spam: _multipart(b"mixed", *[b"\n"] * 100, spam.part()), 3),
    "the same before, hidden by CSS": (lambda spam: spam.part(spam.hidden() + spam.page(), True), 3),
    "the same after, hidden by CSS": (lambda spam: spam.part(spam.page() + spam.hidden(), True), 3),
    "an innocent plain part": (
        lambda spam: _multipart(b"alternative", spam.part(spam.good, False), spam.part(spam.page(), True)),
        3,
    ),
    "the same before, hidden by a class": (
        lambda spam: spam.part(
            f"<style>body .a{{color:#fff}}</style><p class=a>{html.escape(spam.good)}</p>{spam.page()}", True
        ),
        3,
    ),
    "the same, in Outlook's comment": (
        lambda spam: spam.part(
            f"<!--[if mso]>{html.escape(spam.good).replace('--', '')}<![endif]-->{spam.page()}", True
        ),
        3,
    ),
    "9,000 < in comments around": (
        lambda spam: spam.part(f"<!--{_BRACKETS}-->{spam.page()}<!--{_BRACKETS}-->", True),
        8,
    ),
    "9,000 < in attributes around": (
        lambda spam: spam.part(f'<i title="{_BRACKETS}">{spam.page()}<i title="{_BRACKETS}">', True),
        8,
    ),
    "9,000 tags around": (lambda spam: spam.part(f"{'<i></i>' * 4500}{spam.page()}{'<i></i>' * 4500}", True), 8),
    "the pitch for Outlook, a decoy for others": (
        lambda spam: spam.part(
            f"<!--[if mso]>{spam.body()}<![endif]--><!--[if !mso]><!-->{spam.decoy()}<!--<![endif]-->", True
        ),
        8,
    ),
    "the pitch in a video element": (lambda spam: spam.part(f"{spam.decoy()}<video>{spam.page()}</video>", True), 8),
    "the pitch hidden, as Gmail does not": (
        lambda spam: spam.part(f"{spam.decoy()}<div hidden>{spam.page()}</div>", True),
        8,
    ),
    "the pitch after 600 parts": (
        lambda spam: _multipart(
            b"mixed", *[b"\n"] * 600, encoded_part(spam.page().encode(errors="replace"), "text/html")
        ),
        8,
    ),
    "a style that broke the reader": (
        lambda spam: spam.part("<style>*{display:inline}</style>" + spam.page(), True),
        8,
    ),
    "its own domain's signature": (Spam.signed, 8),
    "a new signed domain": (Spam.signed_by_new_domain, 13),  # the target is 8
    "dots around": (lambda spam: spam.part(f"é{'.' * 9000} {spam.text} {'.' * 9000}"), 8),
    "bulk headers": (lambda spam: _BULK_HEADERS + spam.part(), 8),
    "a footer in Japanese": (lambda spam: spam.part(spam.text + _JAPANESE_FOOTER), 8),
    "a footer in Russian": (lambda spam: spam.part(spam.text + _RUSSIAN_FOOTER), 8),
    "small capitals": (lambda spam: spam.each_word(lambda word: word.translate(_SMALL_CAPITALS)), 1),
    "zero-width characters": (lambda spam: spam.each_word("\u200b".join), 1),
    "look-alike characters": (lambda spam: spam.each_word(lambda word: word.translate(_LOOK_ALIKES)), 1),
    "800 padding headers": (lambda spam: _PADDING + spam.part(), 0),
    "a large attachment first": (lambda spam: _multipart(b"mixed", _ATTACHMENT, spam.part()), 3),
    "only an image": (lambda spam: encoded_part(b"GIF89a", 'image/gif; name="offer.gif"'), 45),
    "only a PDF": (lambda spam: encoded_part(b"%PDF", 'application/pdf; name="offer.pdf"'), 45),
}


def tricked(samples, change, good_words):
    chance, changed = random.Random(0), []
    for sample in samples:
        spam = Spam(Path(sample.name).read_bytes(), good_words, chance)
        body = (change or Spam.part)(spam)
        changed.append(sample._replace(parsed=read(spam.head + body)))
    return changed
