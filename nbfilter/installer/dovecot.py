"""Adds nbfilter's Sieve scripts to Dovecot's settings, beside those that the site has."""

import hashlib
import re
from itertools import count, islice
from pathlib import Path

from nbfilter.errors import NbfilterError
from nbfilter.installer.changes import SOURCE, Changes
from nbfilter.mailservers.dovecot import DovecotSettings
from nbfilter.mailservers.programs import output_of

_SHIPPED = SOURCE / "deploy" / "dovecot"
_HEADING = "# nbfilter's installer rewrites this file. Delete this line to keep changes of your own.\n"
_RELEASED_DIGESTS = ("e74e82bf92def0ed", "c865a32a4ac6ffca")
# Dovecot reads a script at once, but its settings only on reload. So a script that needs new settings gets a new name:
# one that fails to compile would stop the site's own scripts too.
_SCRIPTS = ("verdict.sieve", "filing.sieve", "report.sieve", "nbfilter-verdict", "nbfilter-report")
# Each program, by the setting that names the directory where Sieve looks for it.
_PROGRAMS = {"sieve_pipe_bin_dir": "nbfilter-report", "sieve_execute_bin_dir": "nbfilter-verdict"}


class Dovecot:
    def __init__(self, changes: Changes, etc: Path) -> None:
        self._changes, self._main = changes, str(etc / "dovecot" / "dovecot.conf")
        self._scripts, self._file = etc / "dovecot" / "nbfilter", etc / "dovecot" / "conf.d" / "95-nbfilter.conf"

    @property
    def is_connected(self) -> bool:
        return self._file.exists()

    def connect(self) -> None:
        changes, site = self._changes, DovecotSettings(self._main)
        changes.say("Dovecot: file spam into Junk, and learn from moves")
        template = _SHIPPED / f"nbfilter-{'.'.join(output_of('dovecot', '--version').split('.')[:2])}.conf"
        if not template.exists():
            raise NbfilterError("--dovecot: only Dovecot 2.3 and 2.4 are known")
        if not re.search(r"(?m)^!include(_try)? .*conf\.d/\*\.conf", Path(self._main).read_text(errors="replace")):
            raise NbfilterError(f"--dovecot: {self._main} needs the line `!include conf.d/*.conf`, or do it by hand")
        for name in _SCRIPTS:
            text = for_site((_SHIPPED / name).read_text(), site)
            changes.write(self._scripts / name, text, 0o644 if name.endswith(".sieve") else 0o755)
        old = changes.read(self._file) or _HEADING
        if old.startswith(_HEADING) or hashlib.sha256(old.encode()).hexdigest()[:16] in _RELEASED_DIGESTS:
            changes.write(self._file, _HEADING + self._merged(template.read_text(), site))
        else:
            changes.say(f"  Note: {self._file} has changes of yours, so it is kept. Compare it with {template}.")
        if not changes.is_dry and not re.search(
            r"nbfilter/(filing|file-junk)\.sieve", DovecotSettings(self._main).text
        ):
            raise NbfilterError(f"--dovecot: a later file of Dovecot's overrides {self._file}: merge them by hand")
        self.compile_scripts()

    def compile_scripts(self) -> None:
        """Only those in use: settings that the site has kept may lack the extensions of a newer script."""
        for name in dict.fromkeys(re.findall(r"nbfilter/([\w-]+\.sieve)", DovecotSettings(self._main).text)):
            self._changes.run("sievec", "-c", self._main, self._scripts / name)

    @property
    def gives_personal_verdicts(self) -> bool:
        return "nbfilter/verdict.sieve" in DovecotSettings(self._main).text

    def _merged(self, template: str, site: DovecotSettings) -> str:
        """Most of Pigeonhole's settings have one value, and 2.3's scripts are numbered without gaps."""
        text = re.sub(r"\A(#.*\n)+", "", template).replace("/etc/dovecot/nbfilter", str(self._scripts))
        for setting, path in _find_program_paths(site).items():
            self._changes.write(path, (_SHIPPED / path.name).read_text(), 0o755)
            text = re.sub(rf"({setting} = ).*", rf"\g<1>{path.parent}", text)
        if "\nplugin {" not in text:
            return text

        def free(*names: str) -> bool:
            values = " ".join(map(site.plugin, names)).strip()
            return not values or "nbfilter" in values

        for name in ("sieve_plugins", "sieve_global_extensions"):
            ours = re.findall(rf"{name} = (.*)", text)[0]
            # What is listed as global is taken away from users' own scripts.
            new = [
                each
                for each in ours.split()
                if each.lstrip("+") not in site.plugin("sieve_extensions") + site.plugin(name)
            ]
            text = text.replace(f"{name} = {ours}", f"{name} = {' '.join([*site.plugin(name).split(), *new])}")
        befores = (f"sieve_before{number if number > 1 else ''}" for number in count(1))
        free_befores = filter(free, befores)
        text = re.sub(r"sieve_before\d*", lambda _: next(free_befores), text)
        rules = (f"imapsieve_mailbox{number}" for number in count(1))
        first, second = islice((each for each in rules if free(f"{each}_name", f"{each}_before")), 2)
        text = text.replace("imapsieve_mailbox1", first)
        if site.plugin(f"{second}_name"):  # version 0.1.0 had two rules, and the site's may follow them
            text += f"plugin {{\n  {second}_name = nbfilter-unused\n}}\n"
        return text

    def disconnect(self) -> None:
        changes, site = self._changes, DovecotSettings(self._main)
        changes.say("Dovecot: remove nbfilter's settings and scripts")
        for family in (r"sieve_before(\d*)", r"imapsieve_mailbox(\d+)_(?:before|after)"):
            numbered = sorted(
                (int(found[1] or 1), "nbfilter" in value)
                for path, value in site.values.items()
                if (found := re.fullmatch(family, path[-1]))
            )
            if (is_ours := [each for _, each in numbered]) != sorted(is_ours):
                raise NbfilterError(
                    "Dovecot has Sieve scripts numbered after nbfilter's: number yours first, or they would stop"
                )
        for path in _find_program_paths(site).values():
            changes.write(path, None)
        changes.write(self._file, None)
        changes.run("rm", "-rf", self._scripts)


def _find_program_paths(site: DovecotSettings) -> dict[str, Path]:
    """Return where each of our programs belongs, for the settings in _PROGRAMS that `site` has."""
    directories = {setting: site.plugin(setting) or site.values.get((setting,)) for setting in _PROGRAMS}
    return {setting: Path(directory, _PROGRAMS[setting]) for setting, directory in directories.items() if directory}


def for_site(script: str, site: DovecotSettings) -> str:
    name = next((name for name, flags in site.special_uses.items() if "\\junk" in flags), "Junk")
    return script.replace('set "prefix" "";', f'set "prefix" "{site.inbox_prefix}";').replace(
        '"name" "Junk"', f'"name" "{name}"'
    )
