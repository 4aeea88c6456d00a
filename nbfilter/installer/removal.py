"""The two ways back: to the version before the last upgrade, and to a host without nbfilter."""

import json
import subprocess
import time
from pathlib import Path

from nbfilter.errors import NbfilterError
from nbfilter.installer import host, postfix, versions
from nbfilter.installer.changes import Changes, content_of
from nbfilter.installer.dovecot import Dovecot
from nbfilter.installer.host import ETC, SETTINGS, STATE, UNITS
from nbfilter.installer.install import read_settings

_WRONG_SETTING = 78


def uninstall(changes: Changes) -> None:
    """The mail servers let go first, so that no mail waits for a daemon that is gone."""
    if host.is_installed("postfix") and postfix.is_connected(ETC):
        postfix.disconnect(changes, ETC)
        host.reload_mail_servers(changes)  # or mail would still be tagged when Dovecot no longer files it
    if Dovecot(changes, ETC).is_connected:
        Dovecot(changes, ETC).disconnect()
    host.reload_mail_servers(changes)
    changes.say("Stop the daemon, and remove the program")
    units = [unit for unit in host.shipped_units() if (UNITS / unit).exists()]
    host.set_enabled(changes, False, *(unit for unit in units if "[Install]" in (UNITS / unit).read_text()))
    for unit in units:
        changes.write(UNITS / unit, None)
    if host.is_systemd_running():
        changes.run("systemctl", "daemon-reload")
    changes.run("rm", "-rf", versions.COMMAND, versions.HOME, versions.VERSIONS, host.VERDICTS)
    changes.say(f"Done. The settings in {SETTINGS.parent}, the model in {STATE} and Debian's packages are kept.")


def roll_back(changes: Changes) -> None:
    if not versions.LAST_CHANGES.exists():
        raise NbfilterError("there is no upgrade to roll back; --uninstall removes nbfilter")
    files: dict[str, list[str | None]] = json.loads(versions.LAST_CHANGES.read_text())
    if not (link := files.get(str(versions.HOME), [None])[0]):
        uninstall(changes)
        return
    earlier, settings = Path(link.rpartition(" ")[2]), read_settings(changes)
    # Its own scripts name the link, which still leads to the newer version.
    program = [f"{earlier}/bin/python", "-I", "-m", "nbfilter"]
    status = subprocess.run([*program, "status"], capture_output=True, text=True, check=False)
    is_store_newer = status.returncode == _WRONG_SETTING and "a newer nbfilter" in status.stderr
    is_setting_restored = str(SETTINGS) in files and content_of(SETTINGS) == files[str(SETTINGS)][1]
    if status.returncode == _WRONG_SETTING and not is_store_newer:
        if not is_setting_restored:
            raise NbfilterError(f"the earlier version cannot use {SETTINGS}. {status.stderr.strip()}")
        is_store_newer = True
    if is_store_newer and isinstance(redis := settings.get("redis"), dict) and redis.get("url"):
        fix = f"set a new `redis.prefix`, roll back, and run `nbfilter restore {versions.BACKUP}`"
        raise NbfilterError(f"the earlier version cannot open the shared store: {fix}")

    changes.say(f"Go back to the version in {earlier}")
    if host.is_systemd_running():
        host.set_enabled(
            changes,
            False,
            *(Path(name).name for name, (before, _) in files.items() if not before and name.endswith(".timer")),
        )
        changes.run("systemctl", "stop", "nbfilter.service", "nbfilter.socket")
    for name, (before, after) in files.items():
        if content_of(Path(name)) == after:
            changes.write(Path(name), before)
        elif content_of(Path(name)) != before:
            changes.say(f"  Note: {name} has changed since, so it is kept.")
    if is_store_newer:
        _restore_model(changes, Path(str(settings.get("state_dir") or STATE), "redis"))
    if Dovecot(changes, ETC).is_connected:
        Dovecot(changes, ETC).compile_scripts()
    host.restart_daemon(changes)
    host.reload_mail_servers(changes)
    changes.run("rm", versions.LAST_CHANGES)
    changes.say("Done.")


def _restore_model(changes: Changes, store: Path) -> None:
    aside = store.with_name(f"redis-before-rollback-{int(time.time())}")
    changes.say(f"Restore the model as it was before the upgrade. The newer store is kept in {aside}")
    changes.run("flock", "--wait", "60", store, "mv", store, aside)
    changes.run("rm", "-f", *store.parent.glob("model-size-*"))
    if versions.BACKUP.exists():
        changes.run(versions.PROGRAM, "restore", versions.BACKUP)
