"""Puts nbfilter behind Postfix's other milters, or takes it out, and changes nothing else."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from nbfilter.errors import NbfilterError
from nbfilter.installer.changes import SOURCE, Changes
from nbfilter.installer.header_checks import add_header_checks, exempt_service, remove_header_checks
from nbfilter.installer.verifiers import Verifiers
from nbfilter.mailservers.postfix import PostfixSettings, items_of

_OURS = "$nbfilter_milter"
# Where a content filter hands mail back. It has been scanned, and no longer shows who had logged in.
_RETURN_SERVICE = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\]):\d{5}/inet")
_FILES = ("main.cf", "master.cf")


@contextlib.contextmanager
def _editing(changes: Changes, etc: Path) -> Iterator[PostfixSettings]:
    """postconf works on a copy, so a failure leaves Postfix's own files alone."""
    with tempfile.TemporaryDirectory() as folder:
        for name in _FILES:
            shutil.copy2(etc / "postfix" / name, folder)
        yield PostfixSettings(folder)
        for name in _FILES:
            changes.write(etc / "postfix" / name, Path(folder, name).read_text(errors="surrogateescape"))


def _milter_lists(postfix: PostfixSettings) -> dict[str, list[str]]:
    """main.cf's under the empty name, and each service's own."""
    lists = {
        name: own["smtpd_milters"] for name in postfix.smtp_servers if "smtpd_milters" in (own := postfix.options(name))
    }
    return {name: items_of(value) for name, value in {"": postfix.main["smtpd_milters"], **lists}.items()}


def _set_milters(postfix: PostfixSettings, service: str, milters: list[str]) -> None:
    if service:
        _set_option(postfix, service, "smtpd_milters", ",".join(milters))
    else:
        postfix.postconf("-e", f"smtpd_milters={', '.join(milters)}")


def _set_option(postfix: PostfixSettings, service: str, name: str, value: str) -> None:
    """postconf takes no white space there, and in a list a comma does as well."""
    value = re.sub(r"[\s,]+", ",", re.sub(r"(?<=[{=])\s+|\s+(?=[}=])", "", value))
    postfix.postconf("-Pe", f"{service}/{name}={value}")


def _others(milters: list[str]) -> list[str]:
    return [each for each in milters if "nbfilter" not in each]


def is_connected(etc: Path) -> bool:
    return any(
        "nbfilter" in line.partition("#")[0]
        for name in _FILES
        for line in (etc / "postfix" / name).read_text(errors="replace").splitlines()
    )


def connect(changes: Changes, etc: Path, verifiers: Verifiers, adds_verifiers: bool) -> list[str]:
    """Returns the names under which the verifiers before nbfilter write their results."""
    changes.say("Postfix: add nbfilter behind the other milters")
    with _editing(changes, etc) as postfix:
        lists = _milter_lists(postfix)
        # As the site wrote it, if it has.
        written = [each for each in lists[""] if "nbfilter" in each and each != _OURS]
        shipped = (SOURCE / "deploy/postfix/milter.main.cf").read_text().rpartition(" = ")[2].strip()
        if written or not postfix.main.get("nbfilter_milter"):
            postfix.postconf("-e", f"nbfilter_milter={(written or [shipped])[0]}")
        for service, milters in lists.items():
            others = _others(milters)
            if postfix.is_public(service) or not service:
                missing = verifiers.missing_from(postfix.milters(service)) if adds_verifiers else {}
                first, last = ([missing[name]] if name in missing else [] for name in ("opendkim", "opendmarc"))
                _set_milters(postfix, service, [*first, *others, *last, _OURS])
            elif milters and not others:  # pasted from version 0.1.0, which cut off the signer
                postfix.postconf("-PX", f"{service}/smtpd_milters")
                _set_option(postfix, service, "nbfilter_milter", milters[0])
        if re.search(r"\$[{(]?smtpd_milters", postfix.main["non_smtpd_milters"]):
            _set_option(postfix, "cleanup/unix", "nbfilter_milter", "")
        for service in _find_return_services(postfix):
            if service not in lists and "no_milters" not in postfix.value("receive_override_options", service):
                _set_option(postfix, service, "nbfilter_milter", "")
        after = PostfixSettings(postfix.folder)
        public = next(filter(after.is_public, after.smtp_servers), "")
        if after.value("smtpd_proxy_filter", public) or not after.milters(public):
            raise NbfilterError("--postfix: port 25 has smtpd_proxy_filter or no_milters, so no milter sees its mail")
        return verifiers.names(after.milters(public), after.value("myhostname"))


def remove_forged_results(changes: Changes, etc: Path, verifiers: Verifiers, trusted_names: list[str]) -> None:
    """For those of `trusted_names` that are this host's. The headers of an upstream gateway must stay."""
    with _editing(changes, etc) as postfix:
        host_name = postfix.value("myhostname")
        public = next(filter(postfix.is_public, postfix.smtp_servers), "")
        local_names = {name.lower() for name in (host_name, *verifiers.get_names(postfix.milters(public), host_name))}
        if not (names := sorted(local_names.intersection(map(str.lower, trusted_names)))):
            return
        if [int(number) for number in re.findall(r"\d+", postfix.main["mail_version"])] < [3, 7]:
            changes.say(
                "  Note: Postfix is older than 3.7. Add deploy/postfix/verifiers.main.cf's rule by hand, in a file."
            )
            return
        changes.say(f"Postfix: remove the Authentication-Results that arrive in the name of {' and '.join(names)}")
        add_header_checks(postfix, names)
        for service in _find_return_services(postfix):  # by then, those headers are the verifiers' own
            exempt_service(postfix, service)


def _find_return_services(postfix: PostfixSettings) -> list[str]:
    has_filter = any(postfix.value("content_filter", service) for service in postfix.smtp_servers)
    return list(filter(_RETURN_SERVICE.fullmatch, postfix.smtp_servers)) if has_filter else []


def disconnect(changes: Changes, etc: Path) -> None:
    changes.say("Postfix: take nbfilter out, and keep the other milters")
    with _editing(changes, etc) as postfix:
        for service, milters in _milter_lists(postfix).items():
            if service and milters and not _others(milters):
                postfix.postconf("-PX", f"{service}/smtpd_milters")
            elif _others(milters) != milters:
                _set_milters(postfix, service, _others(milters))
        for service in ("cleanup/unix", *postfix.smtp_servers):
            own = postfix.options(service)
            reports = [name for name, value in own.items() if "$nbfilter_report_addresses" in value]
            for name in ["nbfilter_milter", *reports, *(["smtpd_reject_unlisted_recipient"] if reports else [])]:
                if name in own:
                    postfix.postconf("-PX", f"{service}/{name}")
        remove_header_checks(postfix)
        postfix.postconf("-X", "nbfilter_milter", "nbfilter_report_addresses")
        if left := re.search(r".*nbfilter.*", postfix.postconf("-n") + postfix.postconf("-M")):
            raise NbfilterError(f"Postfix still sends mail through nbfilter, so remove this first: {left[0][:200]}")
