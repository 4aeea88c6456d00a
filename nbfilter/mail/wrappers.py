"""What filters and gateways put around a message, which is not the message.

A sender can imitate any of it. So only fixed phrases are dropped, and the rest of a wrapper is still read.
"""

import re
from itertools import islice

from nbfilter.mail.charsets import decode_text
from nbfilter.mail.mime import Part, leaves, parse

_TAG_WORDS = (
    r"(?:(?:possible|probable|likely|suspected|potential|marked as) )?(?:spam|junk|phish(?:ing)?|bulk|ube|uce)"
    r"|external(?: e-?mail| sender)?|ext|extern|suspicious|meiwaku|迷惑(?:メール)?|スパム|外部(?:メール)?"
)
_SCORE = r"[ :=?!-]{0,3}(?:score[ :=]{0,2})?(?:\(?[\d./%]{1,12}\)?|low|medium|high)?[ ?!]{0,2}"
SUBJECT_TAG = (
    rf"[\[{{(<【][ *!?]{{0,6}}(?:{_TAG_WORDS}){_SCORE}\*{{0,6}}[\]}})>】]:?"
    rf"|[*+]{{1,10}} ?(?:{_TAG_WORDS}){_SCORE}[*+]{{1,10}}(?: \(\d[\d.]{{0,5}}\))?"
    r"|(?-i:SPAM(?:-[A-Z]{3,4})?|EXTERNAL):"
)

# The sentences of SpamAssassin's own template, its preview of the original, and its table of rules.
_REPORT_BOILERPLATE = re.compile(
    r"Spam detection software, running on the system(?s:.{0,500}?)for details\."
    r"|Content preview:(?s:.{0,600}?)(?=Content analysis details:)"
    r"|Content analysis details: *\([^\n]{0,50}"
    r"|The original message was not completely plain text(?s:.{0,400}?)with an editor\."
    r"|(?m:^ *pts rule name +description *$|^[- ]{20,100}$"
    r"|^ *-?[\d.]{1,5} [A-Z_][A-Z0-9_]{2,60} [^\n]{0,100}(?:\n {20,}[^\n]{0,100}){0,4})"
)
_MOST_REPORT_BYTES = 32 * 1024


def spamassassin_original(message: Part) -> tuple[Part, str] | None:
    """The message inside a `report_safe` wrapper, and the wrapper's own text."""
    if (
        message.media_type != b"multipart/mixed"
        or message.data.find(b"x-spam-type=original", 0, 3 * _MOST_REPORT_BYTES) < 0
    ):
        return None
    parts = list(islice(leaves(message, open_messages=False, most=5), 3))
    if len(parts) != 2 or b"x-spam-type=original" not in parts[1].header(b"content-type"):
        return None
    report, original = parts[0], parse(parts[1].content())
    is_copy = all(message.header(name) == original.header(name) for name in (b"from", b"message-id"))
    if not is_copy or report.media_type != b"text/plain" or report.end - report.body_start > _MOST_REPORT_BYTES:
        return None
    return original, decode_text(report.content(_MOST_REPORT_BYTES), report.charset)


def without_boilerplate(report: str) -> str:
    return _REPORT_BOILERPLATE.sub(" ", report)
