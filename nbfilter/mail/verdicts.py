"""What the verdict headers on a message say: ours, and another filter's."""

import re

from nbfilter.mail.mime import Part

SHADOW_MARK = "shadow"

# rspamd, SpamAssassin, amavis and bogofilter, as they are set by default or by the common mail server kits.
_SAYS_SPAM = {
    b"x-spam": re.compile(rb"(?i)yes|true"),
    b"x-spam-flag": re.compile(rb"(?i)yes"),
    b"x-spam-status": re.compile(rb"(?i)yes"),
    b"x-rspamd-action": re.compile(rb"(?i)add header|rewrite subject|reject"),
    b"x-bogosity": re.compile(rb"(?i)spam|yes"),
}


def is_flagged(message: Part) -> bool:
    """By whichever filter's verdict was in force."""
    return any(pattern.match(message.header(name)) for name, pattern in _SAYS_SPAM.items())


def is_tagged_by_us(message: Part) -> bool:
    """Not in shadow mode, where our verdict did not decide the folder."""
    verdict = message.header(b"x-nbfilter-verdict")
    if verdict:
        return verdict.startswith(b"spam") and not verdict.endswith(SHADOW_MARK.encode())
    return b"tests=NBFILTER_" in message.header(b"x-spam-status") and is_flagged(message)
