"""Reports that wait on disk: those from Dovecot, and those that came while Redis was down.

A file is one line, `LABEL ROUTE REPORTER`, then the message. It is written under a name that starts with
a dot, synced, and renamed to end in `.report`. `deploy/dovecot/nbfilter-report` writes the same. Dovecot cannot
retry, so while the spool's disk is full that script writes to an overflow directory in memory: the spool's path under
/run.
"""

import contextlib
import os
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from nbfilter.mail.addresses import author_of
from nbfilter.mail.mime import MAX_HEAD_BYTES, parse
from nbfilter.tokens import OPPOSITE, Label

_MAX_FILE_BYTES = 128 * 1024 * 1024
_READ_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class InvalidSpoolFile(ValueError):
    """Its text quotes nothing from the file."""


class Spooled(NamedTuple):
    label: Label
    route: str
    reporter: str
    time: float
    message: bytes


class Spool:
    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self.overflow_directory = Path(f"/run{self.directory.absolute()}")

    def create_overflow_directory(self) -> None:
        """Give it the spool's group and mode, if other users write to the spool. The systemd unit does this itself."""
        status = self.directory.stat()
        if status.st_mode & stat.S_IWGRP and not self.overflow_directory.exists():
            for parent in reversed(self.overflow_directory.parents):
                if not parent.exists():
                    parent.mkdir()
                    parent.chmod(0o755)
            self.overflow_directory.mkdir()
            os.chown(self.overflow_directory, status.st_uid, status.st_gid)
            self.overflow_directory.chmod(stat.S_IMODE(status.st_mode))

    def put(self, report: Spooled) -> None:
        """The report survives a crash once this returns."""
        descriptor, temporary = tempfile.mkstemp(prefix=".", dir=self.directory)
        try:
            with open(descriptor, "wb") as file:
                file.writelines([f"{report.label} {report.route} {report.reporter}\n".encode(), report.message])
                file.flush()
                os.utime(descriptor, (report.time, report.time))
                os.fsync(descriptor)
            os.rename(temporary, self.directory / f"{time.time_ns()}{Path(temporary).name}.report")
        except OSError:
            os.unlink(temporary)
            raise
        directory_descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            os.fsync(directory_descriptor)
        finally:
            os.close(directory_descriptor)

    def list_waiting(self) -> list[Path]:
        """Oldest first."""
        return self._list_files("*.report")

    def list_quarantined(self) -> list[Path]:
        return self._list_files("*.bad")

    def _list_files(self, pattern: str) -> list[Path]:
        paths = [*self.directory.glob(pattern), *self.overflow_directory.glob(pattern)]
        return sorted(paths, key=lambda path: path.name)

    def read(self, path: Path) -> Spooled:
        """Raises InvalidSpoolFile or OSError if `path` is not a report. Other users write here, so a link is not."""
        with open(os.open(path, _READ_FLAGS), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_FILE_BYTES:
                raise InvalidSpoolFile("not a regular file of a message's size")
            label, route, reporter = [*file.readline(1000).decode(errors="replace").split(None, 2), "", "", ""][:3]
            message = file.read()
        if label not in OPPOSITE or not (route.isascii() and route.isalpha()) or not reporter or not message.strip():
            raise InvalidSpoolFile("expected a line `LABEL ROUTE REPORTER`, then a message")
        reported_at = min(status.st_mtime, time.time())
        return Spooled("spam" if label == "spam" else "ham", route[:20], reporter.strip(), reported_at, message)

    def erase(self, is_user: Callable[[str], bool]) -> None:
        """Delete every file that the user reported or wrote, including malformed and unfinished ones."""
        for path in self._list_files("*"):
            with contextlib.suppress(FileNotFoundError):
                if not stat.S_ISREG(path.lstat().st_mode):
                    continue
                with open(os.open(path, _READ_FLAGS), "rb") as file:
                    first_line, head = file.readline(1000), file.read(MAX_HEAD_BYTES)
                reporter = first_line.decode(errors="replace").strip().split(None, 2)[-1:]
                if any(map(is_user, [*reporter, author_of(parse(head)), author_of(parse(first_line + head))])):
                    path.unlink()

    def delete_stale_temporaries(self) -> None:
        """Delete the files of writers that died. Those reports were never acknowledged."""
        for temporary in self._list_files(".*"):
            with contextlib.suppress(OSError):
                if temporary.lstat().st_ctime < time.time() - 86400:
                    temporary.unlink()
