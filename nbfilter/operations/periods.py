"""Times and shares as people type them."""

import re
import time
from datetime import datetime

from nbfilter.errors import BadValue
from nbfilter.mail.normalization import normalize

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_time(text: str, *, is_end: bool = False) -> float:
    """As the end of a period, a day alone includes all of it."""
    text = normalize(text).strip().lower()
    if text in _DAYS_AGO:
        text = time.strftime("%Y-%m-%d", time.localtime(time.time() - _DAYS_AGO[text] * 86400))
    if ago := re.fullmatch(r"(\d{1,9}) ?([smhdwy])", text):
        return time.time() - int(ago[1]) * _UNITS[ago[2]]
    if day := re.match(r"(\d{4})(?:[-/](\d\d?)[-/](\d\d?)|(\d\d)(\d\d))(?!\d)", text):
        text = "{}-{:0>2}-{:0>2}".format(*filter(None, day.groups())) + text[day.end() :].upper()
    try:
        return datetime.fromisoformat(f"{text}T23:59:59.999999" if is_end and len(text) == 10 else text).timestamp()
    except (ValueError, OverflowError, OSError):
        raise BadValue("write a time such as 2027-01-31T14:00 or yesterday, or an age such as 90m, 12h or 7d") from None


def parse_probability(text: str) -> float:
    number = normalize(text).strip().replace(",", ".")
    try:
        value = float(number.removesuffix("%"))
    except ValueError:
        value = 0
    if not 0 < (value := value / 100 if number.endswith("%") or value > 1 else value) <= 1:
        raise BadValue("write a threshold as a percentage or a probability, such as 95% or 0.95")
    return value


def local_time(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else "never"
