"""Makes Postfix remove the Authentication-Results headers that arrive in the name of this host's verifiers."""

import re

from nbfilter.installer.changes import SOURCE
from nbfilter.mailservers.postfix import PostfixSettings, items_of

_PARAMETER = "nbfilter_header_checks"
_COPY_PREFIX = "nbfilter-return-"
# These default to $header_checks, and would remove the headers of attached messages too.
_DERIVED_PARAMETERS = ("mime_header_checks", "nested_header_checks")


def add_header_checks(postfix: PostfixSettings, verifier_names: list[str]) -> None:
    """Put the check before the site's own, which go on applying to the headers that they applied to."""
    shipped = (SOURCE / "deploy/postfix/verifiers.main.cf").read_text()
    [table] = re.findall(rf"(?m)^{_PARAMETER} = (.*)", shipped)
    names = "|".join("$myhostname" if name == postfix.value("myhostname") else name for name in verifier_names)
    postfix.postconf("-e", f"{_PARAMETER}={table.replace('$myhostname', names)}")
    site_tables = _get_site_tables(postfix)
    postfix.postconf("-e", f"header_checks={', '.join([f'${_PARAMETER}', *site_tables])}")
    for name in _DERIVED_PARAMETERS:
        value = re.sub(
            r"\$(?:header_checks\b|[{(]header_checks[})])", lambda _: ", ".join(site_tables), postfix.main[name]
        )
        postfix.postconf("-e", f"{name}={value}")


def exempt_service(postfix: PostfixSettings, service: str) -> None:
    """Give `service` a copy of its cleanup service that has only the site's own checks."""
    cleanup = postfix.value("cleanup_service_name", service)
    if cleanup.startswith(_COPY_PREFIX) or "no_header_body_checks" in postfix.value(
        "receive_override_options", service
    ):
        return
    definition = postfix.postconf("-M", f"{cleanup}/unix").strip()
    postfix.postconf("-Me", f"{_COPY_PREFIX}{cleanup}/unix={_COPY_PREFIX}{definition} -o {_PARAMETER}=")
    postfix.postconf("-Pe", f"{service}/cleanup_service_name={_COPY_PREFIX}{cleanup}")


def remove_header_checks(postfix: PostfixSettings) -> None:
    if _PARAMETER not in postfix.main:
        return
    for service in postfix.smtp_servers:
        if (copy := postfix.value("cleanup_service_name", service)).startswith(_COPY_PREFIX):
            postfix.postconf("-MX", f"{copy}/unix")
            option, original = f"{service}/cleanup_service_name", copy.removeprefix(_COPY_PREFIX)
            is_default = original == postfix.value("cleanup_service_name")
            postfix.postconf(*(("-PX", option) if is_default else ("-Pe", f"{option}={original}")))
    site_tables = _get_site_tables(postfix)
    postfix.postconf(
        "-X", _PARAMETER, *(name for name in _DERIVED_PARAMETERS if items_of(postfix.main[name]) == site_tables)
    )
    postfix.postconf(*(("-e", f"header_checks={', '.join(site_tables)}") if site_tables else ("-X", "header_checks")))


def _get_site_tables(postfix: PostfixSettings) -> list[str]:
    return [table for table in items_of(postfix.main["header_checks"]) if _PARAMETER not in table]
