"""Debian's packages, the user and folders, and systemd."""

import contextlib
import grp
import os
import pwd
import re
from pathlib import Path

from nbfilter.errors import NbfilterError
from nbfilter.installer.changes import SOURCE, Changes
from nbfilter.mailservers.programs import find, output_of

ETC, STATE, VERDICTS = Path("/etc"), Path("/var/lib/nbfilter"), Path("/var/spool/nbfilter-verdicts")
SETTINGS, UNITS = ETC / "nbfilter" / "nbfilter.toml", ETC / "systemd" / "system"

_FILTER_PACKAGES = ("rspamd", "spamd", "spamassassin", "spamass-milter", "amavisd-new", "spampd", "bogofilter")
_FILTER_IN_POSTFIX = re.compile(r"(?m)^[^#\n]*?(rspamd|:11332\b|spamass|amavis|spampd|bogofilter)")


def is_installed(package: str) -> bool:
    try:
        return output_of("dpkg-query", "-W", "-f", "${db:Status-Status}", package) == "installed"
    except NbfilterError:
        return False


def is_systemd_running() -> bool:
    """Not in a chroot, even one that shares /run."""
    with contextlib.suppress(OSError):
        return os.path.isdir("/run/systemd/system") and os.path.samefile("/", "/proc/1/root")
    return False


def other_filter() -> str:
    files = [ETC / "postfix" / "main.cf", ETC / "postfix" / "master.cf"]
    named = _FILTER_IN_POSTFIX.search("\n".join(file.read_text(errors="replace") for file in files if file.exists()))
    return next(filter(is_installed, _FILTER_PACKAGES), "another filter" if named else "")


def install_packages(changes: Changes, wanted: list[str]) -> None:
    if not (missing := [package for package in wanted if not is_installed(package)]):
        return
    changes.say(f"Install Debian's packages: {' '.join(missing)}")
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    changes.run("apt-get", "update", "-qq")
    if (
        "opendmarc" in missing
    ):  # or it makes a MySQL database. debconf refuses the answer if the package was once purged
        changes.run(
            "sh", "-c", "echo opendmarc opendmarc/dbconfig-install boolean false | debconf-set-selections || true"
        )
    changes.run(
        "apt-get", "install", "-y", "-qq", "--no-install-recommends", "-o", "Dpkg::Options::=--force-confold", *missing
    )
    for server in {"redis-server", "valkey-server"}.intersection(missing):  # nbfilter runs a private one
        set_enabled(changes, False, f"{server}.service")


def make_user_and_folders(changes: Changes) -> None:
    if "nbfilter-report" not in {group.gr_name for group in grp.getgrall()}:
        changes.run("groupadd", "--system", "nbfilter-report")
    try:
        pwd.getpwnam("nbfilter")
    except KeyError:
        account = ["--system", "--user-group", "--groups", "nbfilter-report", "--shell", "/usr/sbin/nologin"]
        changes.run("useradd", *account, "--home-dir", STATE, "nbfilter")
    folders = [(STATE, "nbfilter", "700"), (Path("/var/spool/nbfilter"), "nbfilter-report", "2770")]
    folders.append((Path("/var/backups/nbfilter"), "nbfilter", "700"))
    if is_installed("postfix"):  # inside Postfix's chroot. Sockets made here get its group
        folders.append((Path("/var/spool/postfix/nbfilter"), "postfix", "2750"))
    for folder, group, mode in folders:
        changes.run("install", "-d", "-o", "nbfilter", "-g", group, "-m", mode, folder)


def shipped_units() -> list[str]:
    return sorted(unit.name for unit in (SOURCE / "systemd").iterdir())


def set_enabled(changes: Changes, is_enabled: bool, *units: str) -> None:
    """That works without a running systemd too, as in a chroot."""
    if find("systemctl") and units:
        changes.run(
            "systemctl", "enable" if is_enabled else "disable", *(["--now"] if is_systemd_running() else []), *units
        )


def restart_daemon(changes: Changes) -> None:
    if not is_systemd_running():
        changes.say("  Note: systemd is not running. To start the daemon now: runuser -u nbfilter -- nbfilter serve")
        return
    changes.run("systemctl", "daemon-reload")
    changes.run("systemctl", "restart", "nbfilter.service")


def reload_mail_servers(changes: Changes) -> None:
    """Those whose settings were changed, if they run."""
    for folder, status, reload in (
        ("postfix", ("postfix", "status"), ("postfix", "reload")),
        ("dovecot", ("doveadm", "service", "status"), ("doveadm", "reload")),
    ):
        if any(name.startswith(f"{ETC}/{folder}/") for name in changes.files):
            try:
                output_of(*status)
            except NbfilterError:
                continue
            changes.run(*reload)
