"""An installation or an upgrade."""

import functools
import json
import re
import tomllib
from argparse import Namespace
from pathlib import Path

from nbfilter.errors import NbfilterError
from nbfilter.installer import host, postfix, versions
from nbfilter.installer.changes import SOURCE, Changes
from nbfilter.installer.dovecot import Dovecot
from nbfilter.installer.host import ETC, SETTINGS, STATE, UNITS, is_installed
from nbfilter.installer.verifiers import PROGRAMS, Verifiers
from nbfilter.mailservers.postfix import PostfixSettings
from nbfilter.mailservers.programs import find, output_of


def install(changes: Changes, options: Namespace) -> None:
    for wanted, package, flag in (
        (options.postfix, "postfix", "postfix"),
        (options.dovecot, "dovecot-core", "dovecot"),
    ):
        if wanted and not is_installed(package):
            raise NbfilterError(f"--{flag}: {flag.capitalize()} is not installed")
    settings = read_settings(changes)
    status = _status() if versions.PROGRAM.exists() else {}
    is_filtering = status.get("trained") and (not is_installed("postfix") or postfix.is_connected(ETC))
    old_filter = "" if is_filtering else host.other_filter()

    verifiers = Verifiers(changes, ETC, [name for name in PROGRAMS if options.verifiers and not is_installed(name)])
    packages = ["python3-venv", *([] if find("valkey-server") or find("redis-server") else ["redis-server"])]
    packages += ["dovecot-sieve"] * options.dovecot + [*PROGRAMS, "publicsuffix"] * options.verifiers
    host.install_packages(changes, packages)
    for file, text in verifiers.new_settings.items():
        changes.write(file, text)
        if host.is_systemd_running():
            changes.run("systemctl", "restart", file.stem)
    version = versions.build(changes, "[ja]" if str(settings.get("model")).lower() == "textbook" else "")
    host.make_user_and_folders(changes)
    if not SETTINGS.exists():
        changes.write(SETTINGS, _first_settings(), 0o640, "nbfilter")
    changes.run(version / "bin/nbfilter", "config", "check")

    previous = versions.HOME.resolve()
    if previous != version and (status.get("spam") or status.get("ham")):
        changes.say(f"Save the model in {versions.BACKUP}, for --rollback")
        changes.run("rm", "-f", f"{versions.BACKUP}.new")
        changes.run(versions.PROGRAM, "backup", f"{versions.BACKUP}.new")
        changes.run("mv", "--backup=simple", f"{versions.BACKUP}.new", versions.BACKUP)
    if options.dovecot or Dovecot(changes, ETC).is_connected:
        (dovecot := Dovecot(changes, ETC)).connect()
        if changes.is_dry or dovecot.gives_personal_verdicts:
            changes.run("install", "-d", "-o", "nbfilter", "-g", "nbfilter", "-m", "711", host.VERDICTS)
    if old_filter:
        changes.say(f"Start in shadow mode, since this host has {old_filter}: its verdicts stand")
        changes.write(Path(str(settings.get("state_dir") or STATE), "shadow"), "")
    if options.postfix:
        name_verifiers(changes, SETTINGS, postfix.connect(changes, ETC, verifiers, options.verifiers))
    if is_installed("postfix") and postfix.is_connected(ETC):
        trusted_names = read_settings(changes).get("authserv_ids")
        postfix.remove_forged_results(changes, ETC, verifiers, trusted_names if isinstance(trusted_names, list) else [])

    changes.say("Start the daemon")
    versions.put_in_use(changes, version)
    for unit in host.shipped_units():
        changes.write(UNITS / unit, (SOURCE / "systemd" / unit).read_text())
    host.restart_daemon(changes)
    is_timer_new = changes.files.get(f"{UNITS}/nbfilter-backup.timer", [""])[0] is None
    host.set_enabled(changes, True, "nbfilter.service", *["nbfilter-backup.timer"] * is_timer_new)
    host.reload_mail_servers(changes)
    if not changes.is_dry:
        changes.save(versions.LAST_CHANGES, adds_to_earlier=previous == version)
        versions.remove_unused()
    learn = "" if is_filtering else "nbfilter learn --doveadm, or nbfilter learn --site DIR; then "
    changes.say(f"Done. Next: {learn}nbfilter doctor")


def read_settings(changes: Changes) -> dict[str, object]:
    try:
        tables = tomllib.loads((changes.read(SETTINGS) or "").removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        raise NbfilterError(f"{SETTINGS} is not valid TOML: {error}") from None
    return {key.lower(): value for key, value in tables.items()}


@functools.cache
def _status() -> dict[str, object]:
    """By the version in use. A Python that Debian has upgraded may have broken it."""
    try:
        return dict(json.loads(output_of(str(versions.PROGRAM), "status", "--json")))
    except (NbfilterError, OSError):
        return {"trained": True}


def _first_settings() -> str:
    text = (SOURCE / "config" / "nbfilter.toml").read_text()
    if not is_installed("postfix"):
        return text.replace("\nmilter = ", "\n# milter = ").replace("\n# spamc = ", "\nspamc = ")
    # System users log in without a domain, and receive mail with one.
    domain = PostfixSettings(f"{ETC}/postfix").value("myorigin")
    domain = Path(domain).read_text().split()[0] if domain.startswith("/") else domain
    return text.replace('# default_domain = "example.org"', f"default_domain = {json.dumps(domain)}")


def name_verifiers(changes: Changes, file: Path, names: list[str]) -> None:
    text = changes.read(file) or ""
    if names and not re.search(r"(?im)^\ufeff? *authserv_ids", text):
        line = f"authserv_ids = {json.dumps(names)}"
        edited, found = re.subn(r"(?m)^# authserv_ids = \[[^]]*\]", line, text, count=1)
        changes.write(file, edited if found else f"{line}\n" + text.removeprefix("\ufeff"))
