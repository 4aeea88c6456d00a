"""Runs a system program, and turns its failure into an error that names it."""

import os
import shutil
import subprocess

from nbfilter.errors import NbfilterError


def find(program: str) -> str | None:
    """Administrators' programs are not on every user's path."""
    return shutil.which(program, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")


def output_of(program: str, *arguments: str | os.PathLike[str]) -> str:
    if not (path := find(program)):
        raise NbfilterError(f"{program} is not installed")
    done = subprocess.run([path, *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        complaint = " ".join((done.stderr or done.stdout).decode(errors="replace").strip().splitlines()[-3:])
        raise NbfilterError(f"{os.path.basename(program)} failed: {complaint}")
    return done.stdout.decode(errors="replace")
