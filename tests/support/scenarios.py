"""Families of similar test mail, and Maildirs to put it in. All of it is invented."""

import itertools
import random

from nbfilter.demo.samples import samples
from support.mail import message, multipart
from support.system import write

HAM_WORDS, SPAM_WORDS = (
    " ".join(text for sample in samples(label) if (text := sample.get_content()).isascii()).split()
    for label in ("ham", "spam")
)
_file_numbers = itertools.count(1_700_000_000)


def deliver(site_directory, user, data, folder="", flags="S"):
    """Write `data` into a folder of the Maildir of `user` at example.org, and return the file's path."""
    maildir = site_directory / "example.org" / user / "Maildir"
    (maildir / "cur").mkdir(parents=True, exist_ok=True)
    return write(maildir / (f".{folder}" if folder else "") / "cur" / f"{next(_file_numbers)}:2,{flags}", data)


def authenticate(data, domain):
    """Add the results of the verifier `mx` for a message that `domain` has signed."""
    return f"Authentication-Results: mx; dkim=pass header.d={domain}\r\n".encode() + data


def make_spam(number, sender=None):
    """Return spam that the sample model tags. No two are similar."""
    text = " ".join(random.Random(number).sample(SPAM_WORDS, 40))
    return message(text, f"Winner {number}", sender or f"agent{number}@lucky{number}.test")


def make_ham(number):
    text = " ".join(random.Random(number).sample(HAM_WORDS, 40))
    return message(text, f"Notes {number}", f"colleague{number}@example.org")


def make_newsletter(issue, publisher="garden"):
    """Return an issue with its own topic, and the footer and headers of its series."""
    topic = " ".join(random.Random(f"{publisher}{issue}").sample(HAM_WORDS, 30))
    footer = f"You receive the {publisher} weekly because you joined our club. Manage preferences at https://{publisher}.test/"
    headers = f"List-Unsubscribe: <https://{publisher}.test/leave>\n"
    return message(f"{topic}\n{footer}", f"The {publisher} weekly, issue {issue}", f"news@{publisher}.test", headers)


def make_phish(number, sender="desk@helpdesk.test"):
    """Return a copy of one campaign that the sample model misses."""
    text = (
        "Hi all, we plan to move the team mailbox on Thursday. Could you review the notes and confirm your password "
        "before the meeting? The form is at https://helpdesk.test/confirm and takes a minute. Thanks for your help."
    )
    return message(text, f"Mailbox ticket {number}", sender)


def make_bank_notice(number, domain="bank.test"):
    text = (
        f"Dear customer, your statement {number} is ready. Please sign in to review the payments of this month and "
        f"let us know if anything looks wrong. The details are at https://www.{domain}/statements today. Thank you."
    )
    return message(text, "Your statement is ready", f"Harbour Bank <notices@{domain}>")


SCAM_NOTE = (
    "Your antivirus subscription was renewed. Unless you phone 555 0199 immediately, nobody can cancel this debit."
)
_INVOICES = {
    "english": (
        "{seller} has sent you an invoice for {number} euros. Note from the seller: {note} You can view and settle it "
        "in your wallet. We never ask for your password. This address is not monitored, so please use the help pages "
        "to contact us. Ledgerly is a registered payment service, and you get this notice because you have an account."
    ),
    "japanese": (
        "{seller}様から{number}円の請求書が届きました。販売者からのメッセージ：{note} 内容はアカウントで確認できます。"
        "当社がパスワードをお尋ねすることはありません。このメールは送信専用です。お問い合わせはヘルプページをご利用ください。"
    ),
}


def make_invoice(number, seller, note, language="english"):
    text = _INVOICES[language].format(seller=seller, number=number, note=note)
    return message(text, f"Invoice from {seller}", "Ledgerly <service@ledgerly.test>")


def make_bounce(original, host, style="attached"):
    """Return a notice from `host` that `original` was not delivered, as different mail servers write it."""
    notice = (
        f"This is the mail system at {host}. We are sorry to say that your message could not be delivered to one or "
        "more recipients. No further attempts will be made. For assistance, please write to the postmaster and include "
        "this report. The remote server said: 550 recipient address rejected, user unknown in the local table.\n"
    )
    fields = {"subject": "Undelivered Mail Returned to Sender", "author": f"MAILER-DAEMON@{host}"}
    if style == "quoted":
        return b"Return-Path: <>\r\n" + message(notice.encode() + b"\n--- a copy follows ---\n" + original, **fields)
    returned = b"Content-Type: message/rfc822\n\n" + original
    if style == "headers":
        returned = b"Content-Type: text/rfc822-headers\n\n" + original.partition(b"\r\n\r\n")[0]
    return b"Return-Path: <>\r\n" + multipart(f"\n{notice}", returned, kind="report", **fields)
