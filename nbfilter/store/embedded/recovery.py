"""Mends the end of the append-only file, as a power cut leaves it. That write was never acknowledged."""

import errno
import mmap
import os
import re
import shutil
import time
from pathlib import Path

from nbfilter.errors import DamagedStore
from nbfilter.store.embedded.launcher import DATA

_ARRAY, _STRING = re.compile(rb"\*(\d{1,10})\r\n"), re.compile(rb"\$(\d{1,10})\r\n")
_COMMAND_START = re.compile(rb"\*\d{1,10}\r\n\$\d{1,2}\r\n[A-Za-z]{3,20}\r\n")
_CUT_LENGTH = re.compile(rb"(?:[*$]\d{0,10}\r?)?\Z")
_MULTI, _EXEC = b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n"
_EMPTY_SECTOR = bytes(512)
_CHUNK_BYTES = 1 << 20


def kept_copies(folder: Path) -> list[Path]:
    return sorted(folder.glob("damaged-*"))


def new_copy_name(folder: Path) -> Path:
    return folder / time.strftime(f"damaged-%Y%m%d-%H%M%S-{os.urandom(2).hex()}")


def mend_torn_end(folder: Path) -> str:
    """Says what it did; empty if no file is damaged. Any other damage raises DamagedStore, and is left alone."""
    files = sorted((folder / DATA).glob("*.aof"), key=lambda file: ("incr" in file.name, len(file.name), file.name))
    files = [file for file in files if file.stat().st_size]
    for file in files:
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
            size, written = len(data), _size_without_zeros(data)
            whole, is_only_cut = _whole_commands(data, written)
            is_torn = is_only_cut or _is_one_write_with_a_hole(data, whole, written)
        if whole == size:
            continue
        if not is_torn or file != files[-1] or "incr" not in file.name:  # the others were synced before they counted
            raise DamagedStore(f"{file} is damaged at byte {whole:,} of {size:,}, and was left as it is")
        copy = _keep_copy(file, new_copy_name(folder))
        os.truncate(file, whole)
        dropped = f"Its last {size - whole:,} bytes were dropped, and {copy}"
        return f"{file} ended in an unfinished write, as after a power cut. {dropped}"
    return ""


def _keep_copy(file: Path, copy: Path) -> str:
    try:
        shutil.copy2(file, copy)
    except OSError as error:
        copy.unlink(missing_ok=True)
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return "the disk has no room for a copy"
    if os.geteuid() == 0:
        os.chown(copy, file.stat().st_uid, file.stat().st_gid)
    return f"{copy} is a copy"


def _is_one_write_with_a_hole(data: mmap.mmap, start: int, end: int) -> bool:
    """A write's sectors can reach the disk in any order. Here, one transaction began at `start` and none ended."""
    is_last = all(data.find(command, start + 1, end) < 0 for command in (_MULTI, _EXEC))
    return data[start : start + len(_MULTI)] == _MULTI and is_last and data.find(_EMPTY_SECTOR, start, end) >= 0


def _size_without_zeros(data: mmap.mmap) -> int:
    for end in range(len(data), 0, -_CHUNK_BYTES):
        start = max(end - _CHUNK_BYTES, 0)
        if kept := len(data[start:end].rstrip(b"\0")):
            return start + kept
    return 0


def _whole_commands(data: mmap.mmap, end: int) -> tuple[int, bool]:
    """Where the last whole command or transaction ends, and whether all after it is the start of just one more."""
    whole = at = 0
    is_in_transaction = False
    while array := _ARRAY.match(data, at, end):
        at, name = array.end(), b""
        for _ in range(int(array[1])):
            if not (string := _STRING.match(data, at, end)):
                return whole, bool(_CUT_LENGTH.match(data, at, end))
            at = string.end() + int(string[1]) + 2
            if at > end:  # a damaged length looks the same, but has other commands behind it
                return whole, not _COMMAND_START.search(data, string.end(), end)
            if data[at - 2 : at] != b"\r\n":
                return whole, False
            name = name or data[string.end() : at - 2].upper()
        is_in_transaction = name == b"MULTI" or (is_in_transaction and name != b"EXEC")
        whole = whole if is_in_transaction else at
    return whole, bool(_CUT_LENGTH.match(data, at, end))
