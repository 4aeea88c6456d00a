"""Finds the thresholds and lists that apply to a recipient, and to the mailboxes behind an alias."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from nbfilter.bayes.models import log_odds
from nbfilter.config.schema import Config, Override
from nbfilter.config.users import Users, plain_address
from nbfilter.policy.lists import Lists

_SITE = "*"


class Thresholds(NamedTuple):
    unsure: float
    tag: float
    reject: float


class RecipientPolicy(msgspec.Struct):
    """The settings that apply to one mailbox, as one recipient reaches it."""

    names: tuple[str, ...]
    """Whose settings apply, the first with precedence: the recipient, the mailbox if it is another, their domains."""
    mailbox: str
    thresholds: Thresholds
    is_exempt: bool
    is_never_rejected: bool
    lists: list[Lists]


class RecipientPolicies:
    def __init__(self, config: Config, users: Users) -> None:
        settings, self._users = config.policy, users
        self._default = Override(
            unsure_above=settings.unsure_above, tag_above=settings.tag_above, reject_above=settings.reject_above
        )
        self._overrides = {self._resolve_name(name): override for name, override in settings.overrides.items()}
        self._never_reject = set(map(self._resolve_name, settings.never_reject))
        self._exempt = set(map(self._resolve_name, settings.exempt))
        self._lists = {name: Lists(override.allow, override.block, name) for name, override in self._overrides.items()}
        self._lists[_SITE] = Lists(settings.allow, settings.block)
        self.site_thresholds = _merge_thresholds([self._default])
        self.needs_client = any(lists.has_networks for lists in self._lists.values())
        self.find = functools.lru_cache(1024)(self._find)

    def _find(self, recipient: str, mailboxes: tuple[str, ...]) -> list[RecipientPolicy]:
        """Return a policy for each of the `mailboxes` behind `recipient`, or its own if it is no alias."""
        resolve, policy = self._users.resolve, self._build_for_addresses(recipient)
        if mailboxes and resolve(recipient) not in map(resolve, mailboxes):
            return [self._build_for_addresses(recipient, mailbox) for mailbox in mailboxes]
        # It forwards copies. Those to another domain are its owner's, but what they never reject gets through.
        others = [self._build_for_addresses(mailbox) for mailbox in mailboxes if resolve(mailbox) != resolve(recipient)]
        policy.is_never_rejected |= any(other.is_never_rejected or other.is_exempt for other in others)
        return [policy, *(other for other in others if other.names[-1] == policy.names[-1])]

    def find_shared(self, policies: Sequence[RecipientPolicy]) -> RecipientPolicy:
        """Return the settings that all of `policies` have in common: those of one alias, one domain, and the site."""
        return self._build(tuple(name for name in policies[0].names if all(name in other.names for other in policies)))

    def _build_for_addresses(self, *addresses: str) -> RecipientPolicy:
        parts = [plain_address(address).partition("@") for address in addresses]
        policy = self._build(tuple(dict.fromkeys([*map(self._users.resolve, addresses), *(part[2] for part in parts)])))
        policy.mailbox = addresses[-1]
        policy.is_never_rejected |= any(local.partition("+")[0] in ("postmaster", "abuse") for local, _, _ in parts)
        return policy

    def _build(self, names: tuple[str, ...]) -> RecipientPolicy:
        overrides = [self._overrides[name] for name in names if name in self._overrides]
        return RecipientPolicy(
            names,
            "",
            _merge_thresholds([*overrides, self._default]) if overrides else self.site_thresholds,
            not self._exempt.isdisjoint(names),
            not self._never_reject.isdisjoint(names),
            [lists for name in (*names, _SITE) if (lists := self._lists.get(name)) and not lists.is_empty],
        )

    def _resolve_name(self, name: str) -> str:
        return self._users.resolve(name) if "@" in name[1:] else name.lower().removeprefix("@")


def _merge_thresholds(overrides: list[Override]) -> Thresholds:
    """The first that sets a threshold wins. What is rejected is spam, even below `tag_above`."""
    unsure, tag, reject = (
        next(value for override in overrides if (value := getattr(override, name)) is not None)
        for name in ("unsure_above", "tag_above", "reject_above")
    )
    rejected = float("inf") if reject == "never" else log_odds(reject)
    tagged = min(log_odds(tag), rejected)
    return Thresholds(min(log_odds(unsure), tagged), tagged, rejected)
