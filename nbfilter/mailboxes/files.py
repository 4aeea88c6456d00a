"""Messages from a path: a file, a Maildir, a folder of either, or an index of labelled files."""

import glob
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

from nbfilter.errors import NbfilterError
from nbfilter.mail.charsets import decode_header
from nbfilter.mail.folders import Role, role_of
from nbfilter.mail.mime import parse
from nbfilter.mailboxes.formats import Stored, messages_in
from nbfilter.tokens import Label

# What mail servers and clients keep beside mail. Where these hold none, that is no news.
_PROGRAMS_OWN = re.compile(
    r"(?:dovecot|courier|maildir|cyrus\.|subscriptions|table_of_contents|filterlog).*|.*\.(?:msf|dat|plist|emlxpart)"
)
_MAILDIR_FLAGS = re.compile(r"[:;!]2,([A-Za-z]*)\Z")
FOLDER_SUFFIX = re.compile(r"(?:\.(?:mbox|sbd|gz|bz2|xz|zst|lz4))+\Z")
_TAKEOUT = re.compile(rb"From .*\nX-GM-THRID: .*\nX-Gmail-Labels:")
_UNWANTED: dict[Label | None, tuple[Role, ...]] = {
    "ham": ("junk", "trash", "drafts"),
    "spam": ("inbox", "sent", "drafts"),
    None: (),
}
_MOST_NAMED = 5


def expand(paths: Iterable[str]) -> list[str]:
    """Patterns too, for where no shell runs the command."""
    return [each for path in paths for each in (not os.path.exists(path) and sorted(glob.glob(path))) or [path]]


def read_messages(path: str, label: Label | None = None) -> Iterator[Stored]:
    """With a `label`, only what can be learned as that. Without one, a single file may be bare text."""
    if path == "-":
        piped = cast(io.BufferedReader, sys.stdin.buffer)
        yield from _labelled("-", messages_in("-", piped, bool(label), may_be_one_line=True), label)
    elif not os.path.isdir(path):
        yield from _labelled(path, read_file(path, needs_headers=bool(label)), label)
    else:
        for found in _files_under(Path(path), label):
            messages = [found] if isinstance(found, Stored) else _labelled(str(found), read_file(str(found)), label)
            for stored in messages:
                if not stored.problem or stored.is_lost or not _PROGRAMS_OWN.fullmatch(Path(stored.name).name):
                    yield stored


def read_file(path: str, *, needs_headers: bool = True, open_flags: int = 0) -> Iterator[Stored]:
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | open_flags)) as file:
            yield from messages_in(path, file, needs_headers)
    except (OSError, ValueError) as error:
        yield Stored(path, b"", getattr(error, "strerror", None) or str(error), True)


def size_of(path: str) -> int:
    """In bytes, for a progress bar; 0 if unknown."""
    files = _files_under(Path(path), None) if os.path.isdir(path) else [Path(path)]
    return sum(file.stat().st_size for file in files if isinstance(file, Path) and file.is_file())


def read_index(index: Path) -> list[tuple[Label, Path]]:
    """Lines of `spam PATH` or `ham PATH`, with paths relative to the index."""
    rows: list[tuple[Label, Path]] = []
    for number, line in enumerate(index.read_text("utf-8-sig", "surrogateescape").splitlines(), 1):
        fields = line.split(None, 1)
        if not fields or fields[0].startswith("#"):
            continue
        if len(fields) < 2 or fields[0].lower() not in ("spam", "ham"):
            raise NbfilterError(f"{index}, line {number}: expected `spam PATH` or `ham PATH`, found {line[:60]!r}")
        rows.append(("spam" if fields[0].lower() == "spam" else "ham", index.parent / fields[1].strip()))
    return rows


def is_maildir(folder: Path) -> bool:
    """Archives drop its empty parts, but a `new` alone is any folder's."""
    return (folder / "cur").is_dir() or ((folder / "new").is_dir() and (folder / "tmp").is_dir())


def maildir_flags(name: str) -> str:
    return found[1] if (found := _MAILDIR_FLAGS.search(name)) else ""


def folder_name(on_disk: str) -> str:
    """Servers write it in IMAP's UTF-7, unless they are set otherwise."""
    if "&" not in on_disk:
        return on_disk
    from imapclient import imap_utf7  # slow to load

    try:
        return str(imap_utf7.decode(on_disk.encode("ascii")))
    except ValueError:
        return on_disk


def _files_under(folder: Path, label: Label | None) -> Iterator[Path | Stored]:
    """The files to read, and what is left out."""
    try:
        entries, in_maildir = sorted(folder.iterdir()), is_maildir(folder)
        parts = [each for each in entries if in_maildir and each.name in ("cur", "new", "tmp")]
        messages = [each for part in parts if part.name != "tmp" for each in part.iterdir()]
    except OSError as error:
        yield Stored(str(folder), b"", error.strerror or "", True)
        return
    messages.sort(key=lambda each: each.name)
    yield from (each for each in messages if "T" not in maildir_flags(each.name) and not each.name.startswith("."))
    subfolders = []
    for entry in (each for each in entries if each not in parts):
        is_hidden, is_folder = entry.name.startswith("."), entry.is_dir()
        if is_folder and (entry.is_symlink() or ((in_maildir or is_hidden) and is_maildir(entry))):
            subfolders.append(folder_name(entry.name))
        elif is_hidden or _holds_copies(entry):
            continue
        elif (role := _role_by_name(entry.name)) in _UNWANTED[label]:
            yield Stored(str(entry), b"", f"by its name it is the {role} folder", is_left_out=True)
        elif is_folder:
            yield from _files_under(entry, label)
        elif entry.is_file():
            yield entry
    if subfolders:
        names = ", ".join(subfolders[:_MOST_NAMED]) + (", ..." if subfolders[_MOST_NAMED:] else "")
        why = f"its sub-folders ({names}). Name those that you want, or use `learn --site`"
        yield Stored(str(folder), b"", why, is_left_out=True)


def _holds_copies(entry: Path) -> bool:
    """Apple Mail's saved attachments, and the excerpts that Thunderbird writes for desktop search."""
    return entry.suffix == ".mozmsgs" or (entry.name == "Attachments" and entry.with_name("Messages").is_dir())


def _role_by_name(name: str) -> Role:
    return role_of([folder_name(FOLDER_SUFFIX.sub("", name))])


def _labelled(path: str, messages: Iterator[Stored], label: Label | None) -> Iterator[Stored]:
    """Google's export has all folders in one file, unless the file is named after one."""
    left_out = 0
    for stored in messages:
        if label and _TAKEOUT.match(stored.data):
            folders = decode_header(parse(stored.data).header(b"x-gmail-labels"), "utf-8").split(",")
            roles = {role_of([name]) for name in folders}
            is_unwanted = not roles.isdisjoint(_UNWANTED["ham"]) if label == "ham" else "junk" not in roles
            own_name = FOLDER_SUFFIX.sub("", Path(path).name)
            is_named = own_name in map(str.strip, folders) and (
                label == "spam" or role_of([own_name]) in _UNWANTED["ham"]
            )
            if is_unwanted and not is_named:
                left_out += 1
                continue
        yield stored
    if left_out:
        kind = "as Spam, Trash or Drafts" if label == "ham" else "otherwise than as Spam"
        yield Stored(path, b"", f"{left_out} messages that Gmail labelled {kind}", is_left_out=True)
