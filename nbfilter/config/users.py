"""From an address or a login to the one user behind it."""

import functools
import re

from nbfilter.config.schema import Feedback
from nbfilter.mail.addresses import unquote_address

OPERATOR = "operator"

_UNPRINTABLE = re.compile("[\x00-\x20\x7f\ud800-\udfff]")


def plain_address(address: str) -> str:
    """Without what no mail server tells apart: letter case, quotes and a final dot."""
    return unquote_address(address).removesuffix(".")


class Users:
    def __init__(self, settings: Feedback) -> None:
        self._domain = settings.default_domain.lower().removeprefix("@")
        self._aliases = {self._tidy(alias): self._tidy(user) for alias, user in settings.aliases.items()}
        self.resolve = functools.lru_cache(1024)(self._resolve)

    def resolve_owner(self, login: str) -> str:
        """Return the name under which the labels of `login` are stored. No login can pass for the operator."""
        user = self.resolve(login)
        return f"{user}@" if user == OPERATOR else user

    def _resolve(self, name: str) -> str:
        user = self._tidy(name)
        if user not in self._aliases:
            local, at, domain = user.partition("@")
            user = (local.partition("+")[0] or local) + at + domain
        for _ in range(5):  # an alias may name another, or, by mistake, itself
            if user not in self._aliases:
                break
            user = self._aliases[user]
        return user

    def _tidy(self, name: str) -> str:
        name = plain_address(_UNPRINTABLE.sub("?", name.strip()[:320]))
        is_login = name and "@" not in name and name != OPERATOR
        return f"{name}@{self._domain}" if is_login and self._domain else name
