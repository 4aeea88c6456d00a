"""Verdicts and tokens in plain words."""

from nbfilter.bayes.decision import Decision
from nbfilter.bayes.groups import GROUPS
from nbfilter.tokens import Label

_FATES = {"pass": "passed", "tag": "tagged as spam", "reject": "rejected", "defer": "deferred"}
_REASONS = {
    "bayes": "by the shared model",
    "gtube": "because it has the GTUBE test string",
    "reply": "as an answer to the recipient's own mail",
    "bounce": "as a bounce of the recipient's own mail",
    "correspondent": "with credit for a sender whom the recipient has written to",
    "recipients": "by each recipient's own lists, reports or settings",
    "store": "unscored, because Redis was unavailable",
    "bypass": "unscored, because bypass was on",
    "error": "unscored, because of a bug",
    "authenticated": "as a user's own mail",
    "authenticated, looks like spam": "as a user's own mail, which looks like spam",
    "": "for a reason that version 0.1.0 did not record",
}
_PARTS = {
    "bias": "starting point",
    "stretch": "judged by its worst stretch",
    "personal": "personal report",
    "allow_list": "allow list",
    "block_list": "block list",
    "gtube": "test string",
    "recipients": "recipients' own verdicts",
}
_TOKEN_KINDS = {
    "link": "link to {}",
    "subject": "{} (in the subject)",
    "shape": "a word shaped like {}",
    "order": "header order {}",
    "part": "a part of type {}",
    "file": "file name {}",
    "hidden": "{} hidden text",
    "author": "author, {}",
    "author-name": "author's name {}",
    "author-tld": "author's domain ends in .{}",
    "signer": "signed by {}",
    "auth": "verifier's result: {}",
    "envelope": "envelope sender at {}",
    "length": "length class {}",
    "exceeds": "too much to read: {}",
}
_FITTED = {
    "author": "the author has",
    "reply-to": "Reply-To names",
    "message-id": "Message-ID names",
    "envelope": "the envelope sender has",
    "links": "the links lead to",
    "name": "the author's name is like",
    "text": "the text names",
    "one-click": "it can be unsubscribed from with one click",
}
_FITS = {
    "same": "the author's domain",
    "some": "the author's domain and others",
    "other": "something other than the author's domain",
    "none": "nothing",
    "shared": "a shared provider's address",
    "own": "a domain of their own",
    "author": "the author",
}
_SHIFT_WORTH_TELLING = 0.5


def part_name(name: str) -> str:
    return _PARTS.get(name, name)


def token_in_words(token: str) -> str:
    kind, colon, value = token.partition(":")
    if not colon or not kind.isascii():
        return token
    if kind == "fit":
        what, _, how = value.partition("=")
        return f"{_FITTED.get(what, what)} {_FITS.get(how, how)}".strip()
    if kind in _TOKEN_KINDS:
        return _TOKEN_KINDS[kind].format(value.replace(":", ": ", 1) if kind == "author" else value)
    header = kind.removesuffix("-shape").title()
    return f"{header} shaped like {value}" if kind.endswith("-shape") else f"{value} (in {header})"


def names(users: list[str]) -> str:
    return ", ".join(users[:5]) + (f" and {len(users) - 5:,} more" if users[5:] else "") or "any recipient"


def fate(decision: Decision) -> str:
    if decision.is_shadow:
        return f"judged {decision.verdict} in shadow mode"
    return "passed, since the recipient is exempt, but judged spam" if _is_exempt(decision) else _FATES[decision.action]


def cause(decision: Decision) -> str:
    if decision.verdict == "untrained":
        return "with no verdict, because the model has learned too little"
    if decision.list_entry:
        owner = f"{decision.list_owner}'s" if decision.list_owner else "the site's"
        return f"by the entry “{decision.list_entry}” in {owner} {part_name(decision.reason)}"
    if decision.reason == "personal":
        return "by the recipient's own report" + (f" #{decision.report}" if decision.report else "")
    return _REASONS.get(decision.reason, decision.reason)


def verdict(decision: Decision) -> str:
    sentence = f"{fate(decision)} {cause(decision)}"
    return f"{sentence[0].upper()}{sentence[1:]}.{_for_whom(decision)}"


def _for_whom(decision: Decision) -> str:
    return decision.decided_for and f" One copy served all, so they got the treatment of {decision.decided_for}."


def change(users: list[str], then: Decision, now: Decision) -> str:
    old, new = dict(then.contributions), dict(now.contributions)
    shifts = [(name, new[name] - old[name]) for name in (*GROUPS, "bias") if name in old and name in new]
    moved = [f"{part_name(name)} {shift:+.1f}" for name, shift in shifts if abs(shift) >= _SHIFT_WORTH_TELLING]
    is_same = (then.verdict, cause(then)) == (now.verdict, cause(now))
    if is_same and not moved and then.required == now.required:
        return f"For {names(users)}, nothing that matters has changed."
    sentence = f"For {names(users)}, it would {'still' if is_same else 'now'} be {fate(now)} {cause(now)}."
    sentence += f" Lessons since have moved its score: {', '.join(moved)}." if moved else ""
    return sentence + (" The threshold has changed." if then.required not in (0, now.required) else "")


def outlook(users: list[str], now: Decision, label: Label) -> str:
    sentence = f"The next copy to {names(users)} will"
    if now.is_spam == (label == "spam"):
        return f"{sentence} {'be ' + fate(now) if now.is_spam else 'pass'}."
    return f"{sentence} still be {fate(now)} {cause(now)}. {_remedy(now)}"


def _remedy(decision: Decision) -> str:
    if _is_exempt(decision):
        return "Take the recipient out of policy.exempt."
    if decision.list_entry:
        kind = decision.reason.removesuffix("_list")
        where = (
            f'policy.overrides."{decision.list_owner}".{kind}' if decision.list_owner else f"policy.{kind} or its file"
        )
        return f"Remove that entry from {where}, and reload nbfilter."
    if decision.reason == "personal":
        return "Ask them to report it the other way" + (
            f", or undo report #{decision.report}." if decision.report else "."
        )
    if decision.verdict == "untrained":
        return "Teach it with `nbfilter learn`."
    if decision.reason == "bayes":
        return "The recipient's own thresholds are in policy.overrides."
    return (
        "" if decision.reason in ("gtube", "recipients") else "To stop it all the same, add the sender to policy.block."
    )


def _is_exempt(decision: Decision) -> bool:
    return decision.verdict == "spam" and decision.action == "pass"
