"""Test mail, all of it invented."""

import base64
import email
import email.policy
import functools
import os
import re

import dkim
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from nbfilter.demo.samples import sample, samples
from nbfilter.features.parsing import GTUBE as GTUBE_TEXT

SPAM, JAPANESE_SPAM = (message.as_bytes() for message in samples("unseen_spam"))
HAM, JAPANESE_HAM = (message.as_bytes() for message in samples("unseen_ham"))
MISS, LIKE_THE_MISS = sample("miss").as_bytes(), sample("like_the_miss").as_bytes()

_OUR_HEADERS = re.compile(rb"\A(?:X-(?:Spam|Nbfilter)-[\w-]+: .*\r\n)+")


def crlf(data):
    return re.sub(rb"\r?\n", b"\r\n", data)


def message(body="Hello.", subject="Test", author="someone@remote.test", headers="", charset="utf-8"):
    head = f"From: {author}\nSubject: {subject}\n{headers}"
    if "Content-Type" not in headers:
        head += f"Content-Type: text/plain; charset={charset}\n"
    return crlf(head.encode() + b"\n" + (body if isinstance(body, bytes) else body.encode(charset)) + b"\n")


def page(body, **fields):
    return message(body, headers="Content-Type: text/html; charset=utf-8\n", **fields)


GTUBE = message(GTUBE_TEXT)


def notice(number):
    """One of any number of alike messages from a machine."""
    return message(
        f"Nightly job {number} finished on host{number % 9} with no errors.", f"Job {number}", "cron@office.test"
    )


def shop_notice(number, link="remote.test"):
    text = f"Hello, your order {number} has been sent and will arrive on Thursday. Follow it at https://{link}/orders"
    return message(
        text, f"Order {number}", "Remote Shop <orders@remote.test>", f"Message-ID: <n{number}@remote.test>\n"
    )


def with_author(data, author, headers=""):
    return re.sub(rb"(?m)^From: .*\n", crlf(f"From: {author}\n{headers}".encode()), data, count=1)


def unique(base=HAM):
    """With its own Message-ID and a word of its own, so that it is another message."""
    word = os.urandom(8).hex().encode()
    return b"Message-ID: <%b@remote.test>\r\n%b%b\r\n" % (word, base, word)


def multipart(*parts, kind="mixed", boundary="cut", headers="", **fields):
    """Each part is its headers, a blank line and its body."""
    parts = [part if isinstance(part, bytes) else part.encode() for part in parts]
    body = b"".join(b"--%b\n%b\n" % (boundary.encode(), part) for part in parts) + b"--%b--" % boundary.encode()
    return message(body, headers=f'{headers}Content-Type: multipart/{kind}; boundary="{boundary}"\n', **fields)


def encoded_part(data, content_type):
    return b"Content-Type: %b\nContent-Transfer-Encoding: base64\n\n%b" % (
        content_type.encode(),
        base64.encodebytes(data),
    )


def report_of(*originals):
    attached = [b"Content-Type: message/rfc822\n\n" + original for original in originals]
    return multipart(
        "\nzebra wrapper words", *attached, boundary="report", subject="Fwd: look", author="me@example.org"
    )


def without_our_headers(data):
    return _OUR_HEADERS.sub(b"", data)


def header(data, name):
    value = email.message_from_bytes(data, policy=email.policy.default)[name]
    return None if value is None else str(value)


def verdict(data):
    return header(data, "X-Nbfilter-Verdict").partition(";")[0]


@functools.cache
def _dkim_key():
    return rsa.generate_private_key(65537, 2048)


def signed(data, domain="remote.test"):
    """With simple canonicalization, which any changed byte breaks."""
    pem, kind = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    key = _dkim_key().private_bytes(pem, kind, serialization.NoEncryption())
    return dkim.sign(data, b"test", domain.encode(), key, canonicalize=(b"simple", b"simple")) + data


def dkim_record():
    encoding, kind = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return "v=DKIM1; p=" + base64.b64encode(_dkim_key().public_key().public_bytes(encoding, kind)).decode()


def verifies(data):
    return dkim.verify(crlf(data), dnsfunc=lambda *_, **__: dkim_record().encode())
