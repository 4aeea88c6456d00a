"""Decides the verdict and the action for each recipient, and for a copy that several share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec

from nbfilter.bayes.decision import Action, Decision, Verdict
from nbfilter.bayes.models import MAX_SCORE, Totals
from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.config.schema import Config
from nbfilter.config.users import Users
from nbfilter.policy.inputs import ScanResult
from nbfilter.policy.lists import Listing
from nbfilter.policy.recipients import RecipientPolicies, RecipientPolicy

T = TypeVar("T")

_MILDEST_FIRST: list[Action] = ["pass", "tag", "defer", "reject"]


class Policy:
    def __init__(self, config: Config) -> None:
        self.users, self._settings = Users(config.feedback), config.policy
        self._recipients = RecipientPolicies(config, self.users)
        self.thresholds, self.needs_client = self._recipients.site_thresholds, self._recipients.needs_client

    def users_behind(self, result: ScanResult, recipients: Sequence[str]) -> list[str]:
        names = [*recipients, *(mailbox for name in recipients for mailbox in result.mailboxes.get(name, ()))]
        return list(dict.fromkeys(map(self.users.resolve, names)))

    def shortfall(self, totals: Totals) -> str:
        """What training is missing before the first verdict; empty if none."""
        needed = self._settings.min_training
        if totals.spam >= needed and totals.ham >= needed:
            return ""
        return f"needs {max(needed - totals.spam, 0)} more spam and {max(needed - totals.ham, 0)} more ham"

    def decide(self, result: ScanResult, recipients: Sequence[str], may_reject: bool) -> Decision:
        """Return the decision for one copy to `recipients`. It shows no user's lists or reports to another."""
        return self.decide_with_exceptions(result, recipients, may_reject)[0]

    def decide_with_exceptions(
        self, result: ScanResult, recipients: Sequence[str], may_reject: bool
    ) -> tuple[Decision, dict[str, Decision]]:
        """Also return, by mailbox, the decisions of the users for whom that copy is wrongly tagged or untagged."""
        policies = [
            policy
            for name in recipients or [""]
            for policy in self._recipients.find(name, result.mailboxes.get(name, ()))
        ]
        decisions = [self._decide_for(result, policy, may_reject and result.are_mailboxes_known) for policy in policies]
        if len(decisions) == 1 or all(decision.action == "reject" for decision in decisions):
            return decisions[0], {}
        decisions = [
            msgspec.structs.replace(decision, action="tag") if decision.action == "reject" else decision
            for decision in decisions
        ]
        if len({self.users.resolve(policy.mailbox) for policy in policies}) == 1:
            return self.mildest(decisions), {}
        shared = self._decide_for(result, self._recipients.find_shared(policies), False)
        if len(actions := {decision.action for decision in decisions}) == 1 and shared.action not in actions:
            return _merge_unanimous(decisions, shared), {}
        return shared, {
            policy.mailbox: decision
            for policy, decision in zip(policies, decisions, strict=True)
            if decision.is_spam != shared.is_spam
        }

    @staticmethod
    def mildest(decisions: Iterable[Decision]) -> Decision:
        return min(decisions, key=lambda decision: _MILDEST_FIRST.index(decision.action))

    def _decide_for(self, result: ScanResult, policy: RecipientPolicy, may_reject: bool) -> Decision:
        limits, assessment = policy.thresholds, result.assessment
        shared, parts = (assessment.score, assessment.contributions) if assessment else (0.0, ())
        listing, report = _find_listing(result, policy), 0
        if result.is_gtube or listing:
            reason = str(listing.kind if listing else "gtube")
            score = -MAX_SCORE if reason == "allow_list" else MAX_SCORE
        elif assessment is None:
            is_deferred = self._settings.on_error == "defer" and result.problem != "bypass"
            return Decision("unscored", "defer" if is_deferred else "pass", 0.0, limits.tag, result.problem)
        elif _get_first(assessment.relations, policy.names) == "bounce":
            score, reason = min(shared, limits.unsure - PARAMETERS.personal_margin), "bounce"
        elif opinion := _get_first(assessment.opinions, policy.names):
            reason, report = "personal", opinion.entry_id
            if opinion.label == "spam":
                score, may_reject = max(shared, limits.tag + PARAMETERS.personal_margin), False
            else:
                score = min(shared, limits.unsure - PARAMETERS.personal_margin)
        elif shortfall := self.shortfall(assessment.totals):
            return Decision("untrained", "pass", shared, limits.tag, shortfall, parts)
        elif (relation := _get_first(assessment.relations, policy.names)) and relation != "bounce":
            score, reason, may_reject = shared - PARAMETERS.correspondent_credit, relation, False
            if relation == "reply":
                score = min(shared, limits.unsure - PARAMETERS.personal_margin)
        else:
            score, reason, may_reject = shared, "bayes", may_reject and assessment.is_familiar

        verdict: Verdict = "ham" if score < limits.unsure else "unsure" if score < limits.tag else "spam"
        is_rejected = may_reject and score >= limits.reject and not policy.is_never_rejected
        action: Action = "pass" if verdict != "spam" or policy.is_exempt else "reject" if is_rejected else "tag"
        if reason != "bayes":
            parts = (*parts, (reason, score - shared))
        _, entry, owner = listing or ("", "", "")
        return Decision(verdict, action, score, limits.tag, reason, parts, entry, owner, report)


def _merge_unanimous(decisions: list[Decision], shared: Decision) -> Decision:
    """Return one decision for users who all differ from `shared`. If their reasons differ, it gives none of them."""
    first = decisions[0]
    if all((other.reason, other.score) == (first.reason, first.score) for other in decisions):
        return first
    score = shared.required + PARAMETERS.personal_margin if first.is_spam else -PARAMETERS.personal_margin
    contributions = (*shared.contributions, ("recipients", score - shared.score))
    return Decision(
        "spam" if first.is_spam else "ham", first.action, score, shared.required, "recipients", contributions
    )


def _find_listing(result: ScanResult, policy: RecipientPolicy) -> Listing | None:
    """A user's own lists come first, then their domain's, then the site's."""
    if result.origin is None or result.is_gtube:
        return None
    return next(filter(None, (lists.listing(result.origin, result.client) for lists in policy.lists)), None)


def _get_first(by_user: Mapping[str, T], names: Sequence[str]) -> T | None:
    return next((by_user[name] for name in names if name in by_user), None) if by_user else None
