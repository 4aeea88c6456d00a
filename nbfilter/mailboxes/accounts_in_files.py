"""Finds each user's Maildir or mbox files under a site's folder. Users' own links are not followed."""

import contextlib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from nbfilter.errors import NbfilterError
from nbfilter.mail.folders import Role
from nbfilter.mail.mime import parse
from nbfilter.mailboxes.accounts import Account, Folder, RoleOf, must_be_read
from nbfilter.mailboxes.compression import chunks_of
from nbfilter.mailboxes.files import FOLDER_SUFFIX, folder_name, is_maildir, maildir_flags, read_file
from nbfilter.mailboxes.formats import Stored

_MAIL_FOLDER_NAMES = ("Maildir", "maildir", ".maildir", "mail", "Mail", "mdbox", "sdbox", "dbox")
_DOMAIN = re.compile(r"(?:[\w-]+\.)+[^\W\d_][\w-]+")
_MOST_DEPTH = 5
_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK
_JUNK_KEYWORDS, _NOT_JUNK_KEYWORDS = ("junk", "$junk"), ("nonjunk", "notjunk", "$notjunk")


def accounts_under(sites: Sequence[Path], role_of: RoleOf) -> list[Account]:
    places: defaultdict[str, list[Path]] = defaultdict(list)
    for site in sites:
        if not site.is_dir():
            raise NbfilterError(f"{site} is not a folder")
        for home, place in _mail_places(site.resolve(), _MOST_DEPTH):
            places[_user_at(home, site.resolve())].append(place)
    return [Account(user, partial(_open, own, role_of)) for user, own in sorted(places.items())]


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.is_symlink())


def _is_users_link(path: Path) -> bool:
    return path.is_symlink() and path.lstat().st_uid not in (0, os.geteuid())


def _is_mbox(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file, contextlib.suppress(ValueError):
        return next(chunks_of(file), b"").startswith(b"From ")
    return False


def _is_dbox(folder: Path) -> bool:
    return (folder / "mailboxes" / "INBOX" / "dbox-Mails").is_dir()


def _is_mail_place(folder: Path) -> bool:
    if is_maildir(folder) or _is_dbox(folder) or is_maildir(folder / "INBOX") or _is_mbox(folder / "INBOX"):
        return True
    return any(is_maildir(each) for each in _entries(folder) if each.name[0] == "." and each.name != ".maildir")


def _own_places(home: Path, is_top: bool) -> list[Path]:
    """None if it is no user's home: a domain can have a mailbox named `mail`, beside its others."""
    folders = sorted(each for each in home.iterdir() if each.is_dir())
    own = [each for each in folders if each.name in _MAIL_FOLDER_NAMES]
    own = [
        each
        for each in own
        if _is_users_link(each) or _is_mail_place(each) or (not is_top and any(map(_is_mbox, _entries(each))))
    ]
    others = [each for each in folders if each not in own and each.name[0] != "."]
    if [each.name.lower() for each in own] == ["mail"] and any(
        is_maildir(each) or is_maildir(each / "Maildir") for each in others
    ):
        return []
    return own + list(filter(_is_mbox, [home / "mbox"]))


def _mail_places(folder: Path, depth: int) -> Iterator[tuple[Path, Path]]:
    """Pairs of what is named after a user, and a folder of their mail or the mbox file that is their inbox."""
    is_top = depth == _MOST_DEPTH
    try:
        if _is_mail_place(folder):
            yield folder.parent if is_top and folder.name in _MAIL_FOLDER_NAMES else folder, folder
            return
        own, entries = _own_places(folder, is_top), sorted(folder.iterdir())
        may_hold_inboxes = is_top or (not own and _DOMAIN.fullmatch(folder.name))
        inboxes = [each for each in entries if may_hold_inboxes and each not in own and _is_mbox(each)]
    except OSError:
        yield folder, folder  # opening it will name the cause
        return
    yield from [*((folder, each) for each in own), *((each, each) for each in inboxes)]
    for entry in entries if depth and (is_top or not own) else ():
        if (
            entry.is_dir()
            and entry not in own
            and not (entry.name.startswith((".", "lost+found")) or _is_users_link(entry))
        ):
            yield from _mail_places(entry, depth - 1)


def _user_at(home: Path, site: Path) -> str:
    """`example.org/alice` is alice@example.org's. The domain may be the site folder's own name."""
    *above, name = home.parts
    domains = [part for part in above[max(len(site.parts) - 3, 0) :] if _DOMAIN.fullmatch(part)]
    return f"{name}@{domains[-1]}" if domains and "@" not in name else name


@contextlib.contextmanager
def _open(places: list[Path], role_of: RoleOf) -> Iterator[list[Folder]]:
    yield [folder for place in places for folder in _folders_in(place, [], role_of)]


def _folders_in(place: Path, path: list[str], role_of: RoleOf) -> Iterator[Folder]:
    name = path or ["INBOX"]
    if not place.is_dir():
        yield _Mbox(place, "/".join(name), role_of(name))
        return
    if _is_users_link(place):
        raise NbfilterError(f"{place} is a link that a user made: give its target to --site, or use --doveadm")
    if _is_dbox(place):
        raise NbfilterError(f"{place} is in dbox format: `nbfilter learn --doveadm` reads it through Dovecot")
    if in_maildir := is_maildir(place):
        yield _Maildir(place, "/".join(name), role_of(name))
    for entry in _entries(place) if len(path) < 20 else ():
        if entry.name.startswith("."):
            if entry.is_dir() and is_maildir(entry):
                levels = [folder_name(level) for level in entry.name[1:].split(".")]
                yield _Maildir(entry, "/".join(levels), role_of(levels))
        elif (entry.name not in ("cur", "new", "tmp")) if entry.is_dir() else (not in_maildir and _is_mbox(entry)):
            yield from _folders_in(entry, [*path, folder_name(FOLDER_SUFFIX.sub("", entry.name))], role_of)


class _Maildir:
    def __init__(self, folder: Path, name: str, role: Role) -> None:
        self.name, self.role, self._folder = name, role, folder
        self._paths: dict[str, str] = {}

    def list_messages(self) -> dict[str, bool]:
        unwanted = {"T", "D", *self._letters_of(_NOT_JUNK_KEYWORDS if self.role == "junk" else _JUNK_KEYWORDS)}
        self._paths = {}
        for part in ("new", "cur"):
            if (self._folder / part).is_dir() and not (self._folder / part).is_symlink():
                for entry in os.scandir(self._folder / part):
                    flags = maildir_flags(entry.name)
                    is_wanted = unwanted.isdisjoint(flags) and ("S" in flags or not must_be_read(self.role))
                    if is_wanted and entry.is_file(follow_symlinks=False) and not entry.name.startswith("."):
                        self._paths[entry.name.partition(":")[0]] = entry.path
        # A name starts with the time of arrival.
        return {
            key: not {"R", "F"}.isdisjoint(maildir_flags(os.path.basename(path)))
            for key, path in sorted(self._paths.items())
        }

    def _letters_of(self, keywords: Sequence[str]) -> list[str]:
        """Some clients mark a message as junk, or as not, and leave it where it is."""
        file = self._folder / "dovecot-keywords"
        text = file.read_text("latin-1") if file.is_file() and not file.is_symlink() else ""
        numbered = re.findall(r"(?m)^(\d\d?) (\S+)", text.lower())
        return [chr(ord("a") + int(number)) for number, keyword in numbered if keyword in keywords]

    def read(self, keys: Sequence[str]) -> Iterator[tuple[str, Stored]]:
        for key in keys:
            path = self._paths[key]
            stored = next(read_file(path, open_flags=_SAFELY), None)
            if stored and (not stored.is_lost or os.path.exists(path)):
                yield key, stored


class _Mbox:
    def __init__(self, file: Path, name: str, role: Role) -> None:
        self.name, self.role, self._file = name, role, file

    def _iter_messages(self) -> Iterator[tuple[str, bool, Stored]]:
        """Yield each message with its key, and whether it is answered or flagged."""
        for stored in read_file(str(self._file), open_flags=_SAFELY):
            if stored.is_lost:
                raise NbfilterError(f"{stored.name}: {stored.problem}")
            message = parse(stored.data)
            status, mozilla_flags = message.header(b"x-status"), message.header(b"x-mozilla-status")[-1:]
            is_read = b"R" in message.header(b"status") or mozilla_flags in (b"1", b"3", b"5", b"7")
            if b"D" not in status and (is_read or not must_be_read(self.role)):
                headers = b"\n".join(message.header(name) for name in (b"message-id", b"date", b"from", b"subject"))
                key = hashlib.sha256(headers + stored.data[message.body_start :].strip()).hexdigest()[:20]
                yield key, b"A" in status or b"F" in status or mozilla_flags in (b"3", b"5", b"7"), stored

    def list_messages(self) -> dict[str, bool]:
        return {key: is_marked for key, is_marked, _ in self._iter_messages()}

    def read(self, keys: Sequence[str]) -> Iterator[tuple[str, Stored]]:
        requested = set(keys)
        return ((key, stored) for key, _, stored in self._iter_messages() if key in requested)
