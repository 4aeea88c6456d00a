"""Postfix's settings, as `postconf` prints them, and as each service sees them."""

import contextlib
import re

from nbfilter.errors import NbfilterError
from nbfilter.mailservers.programs import output_of

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_LIST_ITEM = re.compile(r"(?:[^\s,{}]|\{(?:[^{}]|\{[^{}]*\})*\})+")


def items_of(value: str) -> list[str]:
    """Of a list. What stands in braces is one."""
    return _LIST_ITEM.findall(value)


class PostfixSettings:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.main = _assignments(self.postconf())
        self._options = _assignments(self.postconf("-P"))
        rows = map(str.split, self.postconf("-M").splitlines())
        self.smtp_servers = [f"{row[0]}/{row[1]}" for row in rows if row[7] == "smtpd"]
        """As `smtp/inet`."""

    def postconf(self, *arguments: str) -> str:
        return output_of("postconf", "-c", self.folder, *arguments)

    def look_up(self, key: str, tables: list[str]) -> str:
        """Return the value of `key` in the first of `tables` that has it, or an empty string."""
        with contextlib.suppress(NbfilterError):  # postmap fails if none has it
            return output_of("postmap", "-c", self.folder, "-q", key, *tables) if tables else ""
        return ""

    def options(self, service: str) -> dict[str, str]:
        """Its own, from master.cf."""
        prefix = f"{service}/"
        return {name.removeprefix(prefix): value for name, value in self._options.items() if name.startswith(prefix)}

    def value(self, name: str, service: str = "") -> str:
        """With its variables filled in."""
        settings = self.main | self.options(service)
        value = settings.get(name, "")
        for _ in range(10):
            value = _VARIABLE.sub(lambda found: settings.get(found[found.lastindex or 0], ""), value)
        return value

    def milters(self, service: str = "") -> list[str]:
        """The addresses of those that read the service's mail."""
        if "no_milters" in self.value("receive_override_options", service):
            return []
        return [
            items_of(item.strip("{}"))[0]
            for item in items_of(self.value("smtpd_milters", service))
            if item.strip("{} ")
        ]

    def is_public(self, service: str) -> bool:
        """Port 25, with or without postscreen in front."""
        return service == "smtpd/pass" or service.partition("/")[0].rpartition(":")[2] in ("smtp", "25")


def _assignments(text: str) -> dict[str, str]:
    return {name.strip(): value.strip() for name, _, value in (line.partition(" =") for line in text.splitlines())}
