"""The roles of a site's folders: by Dovecot's special-use flags, by the operator's option, or else by name."""

import contextlib
from collections.abc import Sequence

from nbfilter.errors import NbfilterError
from nbfilter.mail.folders import SPECIAL_USES, Role, role_of
from nbfilter.mailboxes.accounts import RoleOf
from nbfilter.mailservers.dovecot import DovecotSettings


def load_site_roles(dovecot_file: str | None, junk_folders: Sequence[str]) -> RoleOf:
    """Special-use flags are in Dovecot's settings, not beside the mail."""
    named: dict[str, Role] = {}
    with contextlib.suppress(*([] if dovecot_file else [NbfilterError])):  # there may be no Dovecot here
        for name, flags in DovecotSettings(dovecot_file).special_uses.items():
            named.update((name, SPECIAL_USES[flag]) for flag in flags if flag in SPECIAL_USES)
    named |= dict.fromkeys(junk_folders, "junk")
    named = {name.casefold().replace(".", "/").removeprefix("inbox/"): role for name, role in named.items()}

    def get_role(path: Sequence[str]) -> Role:
        name = "/".join(path).casefold().removeprefix("inbox/")
        parent_role = named.get(name.partition("/")[0])
        inherited_role = "unclear" if parent_role == "junk" else None if parent_role == "archive" else parent_role
        return named.get(name) or inherited_role or role_of(path)

    return get_role
