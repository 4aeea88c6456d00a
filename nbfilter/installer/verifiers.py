"""OpenDKIM and OpenDMARC: where they listen, and under which name they write their results."""

import re
import socket
from pathlib import Path

from nbfilter.installer.changes import SOURCE, Changes

PROGRAMS = ("opendkim", "opendmarc")


class Verifiers:
    def __init__(self, changes: Changes, etc: Path, to_install: list[str]) -> None:
        """One that is not installed yet will have the settings that we ship, unless the site has left its own."""
        self._etc = etc
        self.new_settings = {
            etc / f"{name}.conf": (SOURCE / "deploy" / "verifiers" / f"{name}.conf").read_text()
            for name in to_install
            if not (etc / f"{name}.conf").exists()
        }
        self._changes = changes

    def _setting(self, program: str, name: str) -> str:
        file = self._etc / f"{program}.conf"
        text = self.new_settings.get(file) or self._changes.read(file) or ""
        values: list[str] = re.findall(rf"(?im)^[ \t]*{name}[ \t]+(\S+)", text)
        return values[-1] if values else ""

    def _address(self, program: str) -> str:
        """As Postfix writes it."""
        written = self._setting(program, "Socket")
        if tcp := re.fullmatch(r"inet6?:(\d+)(?:@(.*))?", written):
            return f"inet:{tcp[2] or '127.0.0.1'}:{tcp[1]}"
        return written and "unix:" + re.sub(r"^(local:|unix:)?(/var/spool/postfix/)?", "", written)

    def _is_among(self, program: str, milters: list[str]) -> bool:
        port_or_file = re.split("[:/]", self._address(program))[-1]
        return any(re.split("[:/]", milter)[-1] == port_or_file for milter in milters)

    def missing_from(self, milters: list[str]) -> dict[str, str]:
        """The entry to add for each. Mail waits while one is down, or it would be unchecked."""
        missing = [name for name in PROGRAMS if self._address(name) and not self._is_among(name, milters)]
        return {name: f"{{ {self._address(name)}, default_action=tempfail }}" for name in missing}

    def names(self, milters: list[str], mail_host: str) -> list[str]:
        """With no DKIM verifier nothing removes forged results, and OpenDMARC believes them too."""
        say, listed = self._changes.say, [name for name in PROGRAMS if self._is_among(name, milters)]
        if "opendkim" not in listed or self._setting("opendkim", "Mode").lower() == "s":
            say("  Note: no DKIM verifier was found, so nbfilter cannot tell who sent a message. See docs/senders.md.")
            return []
        if not self._is_set("opendkim", "AlwaysAddARHeader"):
            say("  Note: set AlwaysAddARHeader in opendkim.conf, so that unsigned mail gets a result too.")
        if "opendmarc" in listed and not self._is_set("opendmarc", "SPFIgnoreResults"):
            say(
                "  Note: set SPFIgnoreResults and SPFSelfValidate in opendmarc.conf, or it believes forged SPF results."
            )
        return self.get_names(milters, mail_host)

    def get_names(self, milters: list[str], mail_host: str) -> list[str]:
        """Return the names under which the verifiers among `milters` write their results."""
        written = {self._setting(name, "AuthservID") for name in PROGRAMS if self._is_among(name, milters)}
        return sorted({{"": mail_host, "HOSTNAME": socket.gethostname()}.get(name, name) for name in written})

    def _is_set(self, program: str, name: str) -> bool:
        return self._setting(program, name).lower().startswith(("t", "y", "1"))
