"""Each version of the program has a folder of its own, and a link names the one in use. So the last one stays whole."""

import hashlib
import shutil
from pathlib import Path

from nbfilter.installer.changes import SOURCE, Changes

HOME, VERSIONS = Path("/opt/nbfilter"), Path("/opt/nbfilter-versions")
PROGRAM, COMMAND = HOME / "bin" / "nbfilter", Path("/usr/local/bin/nbfilter")
LAST_CHANGES = VERSIONS / "last-changes.json"
BACKUP = Path("/var/backups/nbfilter-before-upgrade.gz")


def build(changes: Changes, extras: str) -> Path:
    """Beside the version in use, which goes on running."""
    digest = hashlib.sha256(f"{extras} {Path('/usr/bin/python3').resolve()}".encode())
    for file in sorted([*(SOURCE / "nbfilter").rglob("*"), SOURCE / "requirements.lock"]):
        digest.update(file.read_bytes() if file.is_file() and file.suffix != ".pyc" else b"")
    folder = VERSIONS / digest.hexdigest()[:12]
    if not (folder / "complete").exists():
        changes.say(f"Install nbfilter in {folder}")
        changes.run("/usr/bin/python3", "-m", "venv", "--clear", folder)
        changes.run(
            folder / "bin/pip", "install", "--quiet", "--constraint", SOURCE / "requirements.lock", f"{SOURCE}{extras}"
        )
        changes.run("touch", folder / "complete")
    return folder


def put_in_use(changes: Changes, folder: Path) -> None:
    if HOME.is_dir() and not HOME.is_symlink() and not changes.is_dry:  # as version 0.1.0 installed it
        shutil.rmtree(VERSIONS / "0.1.0", ignore_errors=True)
        HOME.rename(VERSIONS / "0.1.0")
        HOME.symlink_to(VERSIONS / "0.1.0")
    changes.link(HOME, folder)
    if not COMMAND.exists():
        changes.link(COMMAND, PROGRAM)


def remove_unused() -> None:
    """All but the one in use and the one before."""
    last_changes = LAST_CHANGES.read_text()
    for folder in VERSIONS.iterdir():
        if folder.is_dir() and folder != HOME.resolve() and str(folder) not in last_changes:
            shutil.rmtree(folder)
