"""Finds settings of Postfix's that were lost when nbfilter's were added. Postfix says nothing of those."""

import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from nbfilter.config.schema import Config
from nbfilter.errors import NbfilterError
from nbfilter.mailservers.postfix import PostfixSettings, items_of
from nbfilter.mailservers.programs import find
from nbfilter.operations.checks import Check
from nbfilter.scanning.aliases import PostfixAliases

_NAME = "postfix"
_REMOVING_ACTIONS = ("IGNORE", "STRIP", "REPLACE")


async def check_postfix(config: Config) -> list[Check]:
    """None if this host's Postfix does not use nbfilter."""
    if not (config.postfix_dir and os.access(f"{config.postfix_dir}/main.cf", os.R_OK) and find("postconf")):
        return []
    try:
        site = _Site(PostfixSettings(config.postfix_dir), config)
        if not site.uses_nbfilter:
            return []
        await PostfixAliases(config).expand([f"postmaster@{site.postfix.value('myhostname')}"])
    except NbfilterError as error:
        fix = "let nbfilter read that table, as with `usermod -aG postfix nbfilter`; until then no mail is rejected"
        return [Check(_NAME, "broken", str(error), fix)]
    return list(site.faults()) or [Check(_NAME, "ok", "its other milters and filters still get the mail")]


class _Site:
    def __init__(self, postfix: PostfixSettings, config: Config) -> None:
        self.postfix, self._config = postfix, config
        listen = config.listen
        addresses = (listen.milter, listen.smtp, listen.submission, listen.after_queue, listen.lmtp)
        self._our_ends = {_end_of(address) for address in addresses if address}
        names = ("smtpd_milters", "smtpd_proxy_filter", "content_filter", "virtual_transport", "mailbox_transport")
        values = [postfix.value(name, service) for service in postfix.smtp_servers for name in names]
        self.uses_nbfilter = any(map(self._is_ours, re.split(r"[\s,{}]+", " ".join(values))))

    def _is_ours(self, address: str) -> bool:
        return "nbfilter" in address or _end_of(address) in self._our_ends

    def _other_milters(self, service: str) -> list[str]:
        return [milter for milter in self.postfix.milters(service) if not self._is_ours(milter)]

    def faults(self) -> Iterator[Check]:
        postfix = self.postfix
        main = Path(postfix.folder, "main.cf").read_text(errors="replace")
        *earlier, last = re.findall(r"(?m)^smtpd_milters\s*=(.*)", main) or [""]
        if lost := [each for each in items_of(" ".join(earlier)) if each not in last and not self._is_ours(each)]:
            yield Check(
                _NAME, "broken", f"main.cf sets smtpd_milters twice, so {lost[0]} gets no mail", "merge the two lines"
            )
        if any(map(self._is_ours, re.split(r"[\s,{}]+", postfix.value("non_smtpd_milters", "cleanup/unix")))):
            finding = "non_smtpd_milters has nbfilter, so mail sent from this host is tagged as if it came from outside"
            yield Check(_NAME, "warning", finding, "run `deploy/install.sh --postfix`")
        for service in postfix.smtp_servers:
            yield from self._lost_milters(service)
            yield from self._lost_on_the_way_back(service)
            yield from self._lost_restrictions(service)
        for service in list(filter(postfix.is_public, postfix.smtp_servers)) or postfix.smtp_servers[:1]:
            yield from self._check_forged_results(service)

    def _check_forged_results(self, service: str) -> Iterator[Check]:
        """A name that is not this host's may be that of an upstream gateway, whose headers must stay."""
        postfix = self.postfix
        cleanup = f"{postfix.value('cleanup_service_name', service)}/unix"
        is_skipped = "no_header_body_checks" in postfix.value("receive_override_options", service)
        is_skipped |= self._is_ours(postfix.value("smtpd_proxy_filter", service))  # it comes before those checks
        tables = [] if is_skipped else items_of(postfix.value("header_checks", cleanup))
        for name in self._config.authserv_ids:
            is_local = name.lower() in (postfix.value("myhostname").lower(), socket.gethostname().lower())
            if not is_local and not self._other_milters(service):
                continue
            forgeries = [f"Authentication-Results: {spelling}; dkim=pass" for spelling in (name, f'() "{name}"')]
            if not all(postfix.look_up(header, tables).upper().startswith(_REMOVING_ACTIONS) for header in forgeries):
                finding = (
                    f"{service} accepts Authentication-Results in the name of {name}, so a sender can forge a pass"
                )
                fix = "run deploy/install.sh again, or add deploy/postfix/verifiers.main.cf to main.cf"
                condition = "" if is_local else f"unless {name} is another host, "
                yield Check(_NAME, "broken" if is_local else "warning", finding, condition + fix)

    def _lost_milters(self, service: str) -> Iterator[Check]:
        if "smtpd_milters" not in self.postfix.options(service) or not self.postfix.milters(service):
            return
        line = self.postfix.postconf("-M", service)
        if not self._other_milters(service) and (self._other_milters("") or line.count("smtpd_milters") > 1):
            finding = f"{service} has only nbfilter in smtpd_milters, so no other milter signs or checks its mail"
            yield Check(
                _NAME, "broken", finding, "replace its options for nbfilter by deploy/postfix/reports-milter.master.cf"
            )

    def _lost_on_the_way_back(self, service: str) -> Iterator[Check]:
        postfix, hops = self.postfix, self._config.next_hop
        is_proxied = self._is_ours(proxy := postfix.value("smtpd_proxy_filter", service))
        if not is_proxied and not self._is_ours(postfix.value("content_filter", service)):
            return
        is_submission = _end_of(proxy) == _end_of(self._config.listen.submission or "-")
        port = _end_of((is_submission and hops.submission) or hops.smtp)
        back = next((each for each in postfix.smtp_servers if _end_of(each.partition("/")[0]) == port), "")
        if is_proxied and (
            lost := [each for each in self._other_milters(service) if each not in postfix.milters(back)]
        ):
            fix = f"move it to {back}" if is_submission else "use nbfilter as a milter, or after the queue"
            yield Check(_NAME, "broken", f"{lost[0]} gets no mail from {service}, which has a proxy filter", fix)
        theirs = postfix.value("content_filter", service if is_proxied else "")
        if theirs and not self._is_ours(theirs) and not postfix.value("content_filter", back):
            finding = f"mail from {service} no longer passes the content filter {theirs}"
            yield Check(_NAME, "broken", finding, f"give {back} that content_filter")
        lists = [postfix.value(f"smtpd_{name}_restrictions", service) for name in ("helo", "sender", "recipient")]
        if is_proxied and is_submission and "sender_login_mismatch" not in " ".join(lists):
            finding = f"{service} lets a user send, and so report, in another's name"
            yield Check(_NAME, "broken", finding, "add the options of deploy/postfix/reports-proxy.master.cf")

    def _lost_restrictions(self, service: str) -> Iterator[Check]:
        postfix, own = self.postfix, self.postfix.options(service)
        if "nbfilter_report_addresses" not in own.get("smtpd_recipient_restrictions", ""):
            return
        fix = "start again from your own submission service, with the options of deploy/postfix/reports-*.master.cf"
        names = [f"smtpd_{name}_restrictions" for name in ("client", "sender", "recipient")]
        if lost := [name for name in names if name in own and postfix.value(name) not in postfix.value(name, service)]:
            yield Check(_NAME, "warning", f"nbfilter's options for {service} replace your {' and '.join(lost)}", fix)
        is_encrypted = postfix.value("smtpd_tls_security_level", service) == "encrypt"
        if not is_encrypted and "yes" not in (
            postfix.value(f"smtpd_tls_{name}", service) for name in ("auth_only", "wrappermode")
        ):
            yield Check(_NAME, "warning", f"{service} takes passwords without TLS", fix)


def _end_of(address: str) -> str:
    """The port, or the socket's file name: the rest differs inside Postfix's chroot."""
    return re.split("[:/]", address)[-1]
