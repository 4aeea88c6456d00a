"""The mailboxes behind a recipient. Postfix shows a filter the alias, so its own tables are asked, of whatever type."""

import asyncio
import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from nbfilter.config.schema import Config
from nbfilter.config.users import plain_address
from nbfilter.errors import NbfilterError
from nbfilter.mailservers.postfix import PostfixSettings, items_of
from nbfilter.mailservers.programs import find

Mailboxes = dict[str, tuple[str, ...]]

_KEPT_SECONDS, _RETRY_SECONDS, _LOOKUP_SECONDS = 3600, 30, 2
_MOST_KEPT, _MOST_LEVELS, _MOST_MAILBOXES = 20_000, 10, 1000
_PLAIN_ADDRESS = re.compile(r"[^\s@\x00-\x1f]{1,200}@[\w.-]{1,253}")
_TARGET = re.compile(r'\([^()]*\)|((?:"[^"]*"|:include:\s*|[^\s,"()])+)')


class PostfixAliases:
    def __init__(self, config: Config) -> None:
        """Raises NbfilterError if Postfix is there, and cannot be asked."""
        self._folder, self._login_domain = config.postfix_dir, config.feedback.default_domain.lower().removeprefix("@")
        self._virtual: list[str] = []
        self._local: list[str] = []
        self._local_domains: set[str] = set()
        self._known: Mailboxes = {}
        self._known_until = self._failed_until = 0.0
        self._failure = ""
        self._one_at_a_time = asyncio.Lock()
        if self._folder and os.access(f"{self._folder}/main.cf", os.R_OK) and find("postmap"):
            postfix = PostfixSettings(self._folder)
            self._virtual, self._local = (
                [
                    table.removeprefix("proxy:")
                    for table in items_of(postfix.value(name))
                    if not table.startswith("nis:")
                ]
                for name in ("virtual_alias_maps", "alias_maps")
            )
            self._local_domains = set(items_of(postfix.value("mydestination").lower()))
            self._origin, self._delimiters = postfix.value("myorigin"), postfix.value("recipient_delimiter")

    def may_be_alias(self, recipient: str) -> bool:
        return bool(self._virtual) or recipient.rpartition("@")[2].lower() in self._local_domains

    async def expand(self, recipients: Sequence[str]) -> Mailboxes:
        """For those that are aliases. Raises NbfilterError if the tables cannot be read."""
        if time.monotonic() > self._known_until or len(self._known) > _MOST_KEPT:
            self._known, self._known_until = {}, time.monotonic() + _KEPT_SECONDS
        known = self._known
        if any(each not in known for each in recipients):
            async with self._one_at_a_time:
                if missing := [each for each in recipients if each not in known]:
                    known |= await self._resolve(missing)
        return {each: known[each] for each in recipients if known[each]}

    async def _resolve(self, recipients: list[str]) -> Mailboxes:
        targets: dict[str, list[str]] = {}
        pending = set(filter(_PLAIN_ADDRESS.fullmatch, map(plain_address, recipients)))
        for _ in range(_MOST_LEVELS):
            targets |= await self._step(pending)
            if not (pending := {each for name in pending for each in targets[name]} - targets.keys()):
                break

        def mailboxes(address: str) -> tuple[str, ...]:
            reached = [address]
            for name in reached:
                reached += [
                    each for each in targets.get(name, ()) if each not in reached and len(reached) < _MOST_MAILBOXES
                ]
            ends = tuple(name for name in reached if name in targets.get(name, ()) or not targets.get(name))
            ends = tuple(dict.fromkeys(map(self._as_login, ends)))
            return () if ends == (address,) else ends

        return {recipient: mailboxes(plain_address(recipient)) for recipient in recipients}

    async def _step(self, addresses: set[str]) -> dict[str, list[str]]:
        """Where each leads, in the order of virtual(5), and then of aliases(5)."""
        keys = {address: self._keys(address) for address in addresses}
        virtual = await self._ask(self._virtual, {key for own in keys.values() for key in own})
        local = await self._ask(self._local, {key for own in keys.values() for key in own if "@" not in key})
        found = {}
        for address, own in keys.items():
            values = [virtual[key] for key in own if key in virtual and virtual[key].lower() != address]
            values = [] if any(virtual.get(key, "").lower() == address for key in own) else values
            value = next(iter(values + [local[key] for key in own if key in local]), "")
            names = _mailboxes_in(value)
            found[address] = [self._completed(name, address) for name in names[:_MOST_MAILBOXES]]
        return found

    def _as_login(self, address: str) -> str:
        """A system user has one mailbox at all of the host's own domains."""
        name, _, domain = address.rpartition("@")
        return f"{name}@{self._login_domain}" if self._login_domain and domain in self._local_domains else address

    def _keys(self, address: str) -> list[str]:
        name, _, domain = address.rpartition("@")
        names = list(dict.fromkeys([name, *(name.partition(each)[0] or name for each in self._delimiters)]))
        return [
            *(f"{each}@{domain}" for each in names),
            *(names if domain in self._local_domains else ()),
            f"@{domain}",
        ]

    def _completed(self, target: str, alias: str) -> str:
        name, _, domain = alias.rpartition("@")
        if "@" in target:
            return name + target if target.startswith("@") else target
        # myorigin may name a file, as on Debian.
        is_local = domain in self._local_domains or self._origin.startswith("/")
        return f"{target}@{domain if is_local else self._origin.lower()}"

    async def _ask(self, tables: list[str], keys: set[str]) -> dict[str, str]:
        if not (tables and keys):
            return {}
        if time.monotonic() < self._failed_until:
            raise NbfilterError(self._failure)
        command = [find("postmap") or "postmap", "-c", self._folder, "-q", "-", *tables]
        lines = "".join(f"{key}\n" for key in keys).encode(errors="replace")
        try:
            done = await asyncio.to_thread(
                subprocess.run, command, input=lines, capture_output=True, timeout=_LOOKUP_SECONDS
            )
            output, complaint = done.stdout, done.stderr
        except (OSError, subprocess.TimeoutExpired) as error:
            complaint = f"fatal: {getattr(error, 'strerror', 'no answer in time')}".encode()
        if b"fatal: " in complaint:  # its status is 1 for "not found" too
            cause = complaint.partition(b"fatal: ")[2].decode(errors="replace").strip()[:200]
            self._failure, self._failed_until = (
                f"postmap cannot read Postfix's aliases: {cause}",
                time.monotonic() + _RETRY_SECONDS,
            )
            raise NbfilterError(self._failure)
        return dict(_key_and_value(line) for line in output.decode(errors="replace").splitlines())


def _key_and_value(line: str) -> tuple[str, str]:
    key, _, value = line.partition("\t")
    return key.lower(), value


def _mailboxes_in(value: str, depth: int = 0) -> list[str]:
    """Without comments, commands and files."""
    names = []
    for target in (each.replace('"', "") for each in _TARGET.findall(value) if each):
        if target.startswith(":include:") and depth < _MOST_LEVELS:
            try:
                text = Path(target.removeprefix(":include:").strip()).read_text(errors="replace")
            except OSError as error:
                raise NbfilterError(f"cannot read the aliases in {error.filename}: {error.strerror}") from None
            names += _mailboxes_in(re.sub(r"(?m)^\s*#.*", "", text), depth + 1)
        elif not target.startswith(("|", "/", ":")):
            names.append(target.lstrip("\\<").rstrip(">").lower())
    return names
