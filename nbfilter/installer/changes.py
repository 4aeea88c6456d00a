"""Every change to the host goes through here, so that it can be shown first, and taken back."""

import difflib
import json
import os
import shlex
import shutil
from pathlib import Path

from nbfilter.mailservers.programs import output_of

SOURCE = Path(__file__).parents[2]
_LINK = "link to "


def content_of(path: Path) -> str | None:
    if path.is_symlink() and not path.is_file():
        return _LINK + os.readlink(path)
    return path.read_text(errors="surrogateescape") if path.is_file() else None


class Changes:
    def __init__(self, *, is_dry: bool) -> None:
        self.is_dry = is_dry
        self.lines: list[str] = []
        self.files: dict[str, tuple[str | None, str | None]] = {}
        """What each held before, and holds now. None: it is not there."""

    def say(self, text: str) -> None:
        self.lines.append(text)
        if not self.is_dry:
            print(text, flush=True)

    def run(self, *command: str | Path) -> None:
        if self.is_dry:
            self.lines.append(f"  $ {shlex.join(map(str, command))}")
        else:
            output_of(str(command[0]), *command[1:])

    def read(self, path: Path) -> str | None:
        """As it is by now, or would be."""
        return self.files[str(path)][1] if str(path) in self.files else content_of(path)

    def write(self, path: Path, text: str | None, mode: int = 0o644, group: str = "root") -> None:
        """None removes it. A file that is there keeps its mode and owner."""
        if text == (old := self.read(path)):
            return
        self.files[str(path)] = self.files.get(str(path), (old, None))[0], text
        self.say(f"  {'Remove' if text is None else 'Add' if old is None else 'Change'} {path}")
        if self.is_dry and old and text:
            difference = difflib.unified_diff(old.splitlines(), text.splitlines(), lineterm="", n=0)
            self.lines += [f"    {line}" for line in list(difference)[2:] if not line.startswith("@@")]
        if not self.is_dry:
            _put(path, text, mode, group)

    def link(self, path: Path, target: Path) -> None:
        self.write(path, f"{_LINK}{target}")

    def revert(self) -> None:
        for name, (before, _) in reversed(self.files.items()):
            _put(Path(name), before, 0o644, "root")

    def save(self, record: Path, *, adds_to_earlier: bool) -> None:
        files = json.loads(record.read_text()) if adds_to_earlier and record.exists() else {}
        files |= {name: (files.get(name, [before])[0], now) for name, (before, now) in self.files.items()}
        _put(record, json.dumps(files), 0o600, "root")


def _put(path: Path, text: str | None, mode: int, group: str) -> None:
    if text is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path = path.resolve() if path.is_file() else path
    temporary = path.with_name(f".{path.name}.nbfilter")
    temporary.unlink(missing_ok=True)
    if text.startswith(_LINK):
        temporary.symlink_to(text.removeprefix(_LINK))
    else:
        temporary.touch(0o600)
        temporary.write_text(text, errors="surrogateescape")
        if path.is_file():
            os.chown(temporary, path.stat().st_uid, path.stat().st_gid)
        elif group != "root":
            shutil.chown(temporary, group=group)
        temporary.chmod(path.stat().st_mode if path.is_file() else mode)
    temporary.replace(path)
