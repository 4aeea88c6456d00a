"""Goes through all of the work without doing it first, so that what would stop it is found before anything changes."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial

from nbfilter.errors import NbfilterError
from nbfilter.installer import host
from nbfilter.installer.changes import Changes
from nbfilter.installer.install import install
from nbfilter.installer.removal import roll_back, uninstall


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "install.sh", description="Installs or upgrades nbfilter, and keeps your settings and model."
    )
    for flag, meaning in {
        "--postfix": "also add nbfilter behind Postfix's other milters",
        "--verifiers": "with --postfix, also install OpenDKIM and OpenDMARC where they are missing",
        "--dovecot": "also file spam into Junk, and learn from moves to and from it",
        "--dry-run": "show what would change, and change nothing",
        "--rollback": "go back to the version and the model before the last upgrade",
        "--uninstall": "take nbfilter out of Postfix and Dovecot, and remove the program",
    }.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    options = parser.parse_args()
    if options.verifiers and not options.postfix:
        parser.error("--verifiers needs --postfix")
    if options.rollback + options.uninstall + (options.postfix or options.dovecot) > 1:
        parser.error("--rollback and --uninstall go only with --dry-run")
    if os.geteuid() != 0:
        parser.error("run this as root")
    return options


def _do_or_revert(work: Callable[[Changes], None], reverts: bool) -> None:
    changes = Changes(is_dry=False)
    try:
        work(changes)
    except BaseException:
        if reverts and changes.files:
            print("That failed, so the files are put back as they were.", file=sys.stderr)
            changes.revert()
            host.reload_mail_servers(changes)
            if host.is_systemd_running() and any(name.startswith(("/opt/", str(host.UNITS))) for name in changes.files):
                with contextlib.suppress(NbfilterError):
                    changes.run("systemctl", "stop", "nbfilter.service")
                    host.restart_daemon(changes)
        raise


def main() -> None:
    options, trial = _options(), Changes(is_dry=True)
    work = uninstall if options.uninstall else roll_back if options.rollback else partial(install, options=options)
    os.umask(0o022)
    try:
        work(trial)
    except (NbfilterError, OSError) as error:
        sys.exit(f"install.sh: {error}\nNothing was changed.")
    if options.dry_run:
        print("\n".join([*trial.lines[:-1], "This was a dry run: nothing was changed."]))
        return
    try:
        _do_or_revert(work, reverts=not (options.uninstall or options.rollback))
    except (NbfilterError, OSError) as error:
        sys.exit(f"install.sh: {error}")


main()
