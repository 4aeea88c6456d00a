"""What a reporter is told. A receipt has the null sender and says it is automatic, so it cannot start a loop."""

from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid

from nbfilter.bayes.models import probability
from nbfilter.moderation.events import LabelResult
from nbfilter.store.status_reasons import StatusReason

_RESULTS = {
    "learned": "Learned as {label}.",
    "corrected": "Learned as {label}, in place of your earlier report.",
    "refreshed": "You had already reported this. It is now learned as this version reads it.",
    "known": "You had already reported this.",
    "held": "Your own mail is now sorted by this report. For other users, it waits for the postmaster.",
    "personal": "Your own mail is now sorted by this report. Other people have said otherwise of such mail.",
}
_BY_REASON = {
    StatusReason.UNCERTAIN_MATCH: "To teach it to everyone, forward it as an attachment.",
    StatusReason.BULK_MOVE: "Other users' mail from this sender is not affected.",
}


def _describe_result(result: LabelResult) -> str:
    if result.outcome == "personal" and result.entry and result.entry.status_reason in _BY_REASON:
        return f"Your own mail is now sorted by this report. {_BY_REASON[StatusReason(result.entry.status_reason)]}"
    return _RESULTS[result.outcome].format(label=result.entry and result.entry.label)


def describe(results: list[LabelResult]) -> str:
    """By number, not by subject: a receipt that quoted spam would be filtered itself."""
    return "\n".join(
        f"Message {number}: {_describe_result(result)}\n"
        "  Chance of spam for everyone: "
        f"{probability(result.score_before):.1%} before, {probability(result.score_after):.1%} after."
        for number, result in enumerate(results, 1)
    )


def compose(reporter: str, subject: str, text: str) -> bytes:
    domain = reporter.rpartition("@")[2].encode("idna").decode()
    receipt = EmailMessage(SMTP.clone(utf8=not reporter.isascii()))
    receipt["From"] = f"Spam filter <MAILER-DAEMON@{domain}>"
    receipt["To"] = reporter
    receipt["Subject"] = subject
    receipt["Date"] = formatdate(localtime=True)
    receipt["Message-ID"] = make_msgid(domain=domain)
    receipt["Auto-Submitted"] = "auto-replied"
    receipt["X-Auto-Response-Suppress"] = "All"
    receipt.set_content(text, cte="7bit")
    return receipt.as_bytes()
