"""How a reported message had been judged. It tells a user's report from a client's filing, and counts mistakes."""

from collections import Counter
from typing import NamedTuple

from nbfilter.mail.mime import Part
from nbfilter.mail.verdicts import SHADOW_MARK, is_flagged
from nbfilter.moderation.events import LabelEvent
from nbfilter.store import history
from nbfilter.store.scan_records import ScanRecord
from nbfilter.tokens import Label

_LABELS: dict[str, Label] = {"spam": "spam", "ham": "ham", "unsure": "ham"}


class Delivery(NamedTuple):
    ours: Label | None = None
    """None if nbfilter gave no verdict."""
    other_filter: Label | None = None
    """Only in shadow mode."""

    @classmethod
    def recorded(cls, record: ScanRecord, user: str) -> "Delivery":
        own = (copy.decision.verdict for copy in record.copies if user in record.with_mailboxes(copy.users))
        verdict = next(own, record.verdict)
        return cls(_LABELS.get(verdict), _LABELS.get(record.other_filter))

    @classmethod
    def by_headers(cls, message: Part) -> "Delivery":
        verdict = message.header(b"x-nbfilter-verdict").decode("latin-1")
        other: Label = "spam" if is_flagged(message) else "ham"
        return cls(_LABELS.get(verdict.partition(";")[0]), other if verdict.endswith(SHADOW_MARK) else None)

    def events(self, report: LabelEvent) -> Counter[str]:
        """What the report adds to the site's history."""
        events: list[str] = []
        if self.ours and self.ours != report.label:
            events += [history.MISTAKE + report.label, f"{history.USER}{report.label}:{report.owner}"]
            events += [f"{history.SENDER}{report.label}:{report.message.author}"] if report.message.author else []
        if self.ours and self.other_filter and self != (report.label, report.label):
            right = "ours" if self.ours == report.label else "other" if self.other_filter == report.label else "neither"
            events.append(history.BORNE_OUT + right)
        return Counter(events)
