"""Text for a terminal or a script. Whatever came from mail or a file name goes through `printable`."""

import contextlib
import functools
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import click
import msgspec

from nbfilter.errors import BugReport, NbfilterError
from nbfilter.mail.normalization import printable
from nbfilter.mailboxes.formats import Stored


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value)))


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> None:
    """Columns line up with double-width text in them. `right` names those that hold numbers."""
    from rich.cells import cell_len

    cells = [[printable(str(cell)) for cell in row] for row in ([headings, *rows] if headings else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        padded = [
            " " * (width - cell_len(cell)) + cell if column in right else cell + " " * (width - cell_len(cell))
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        click.secho("  ".join(padded).rstrip(), bold=True if headings and number == 0 else None)


class _ProgressLines:
    _SECONDS = 30

    def __init__(self, title: str, total: Callable[[], int]) -> None:
        self._title, self._total, self._done = title, total, 0
        self._due = time.monotonic() + self._SECONDS

    def advance(self, amount: int) -> None:
        self._done += amount
        if time.monotonic() > self._due and self._total():
            self._due = time.monotonic() + self._SECONDS
            click.echo(f"{self._title}: {min(self._done / self._total(), 1):.0%}", err=True)


@contextlib.contextmanager
def progress(title: str, total: Callable[[], int]) -> Iterator[Callable[[int], None]]:
    """Gives a function to advance the bar by. Away from a terminal, long work gives a line now and then."""
    if not sys.stderr.isatty():
        yield _ProgressLines(title, functools.cache(total)).advance
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total() or None)
        yield lambda amount: bar.advance(task, amount)


def confirm(question: str, yes: bool) -> bool:
    if yes or (sys.stdin.isatty() and click.confirm(question, err=True)):
        return True
    click.echo("Nothing was changed." + ("" if sys.stdin.isatty() else " Add --yes to do it."), err=True)
    return False


def warn_of_bugs(name: str, bugs: Iterable[BugReport]) -> None:
    """Name the message that an extractor failed on. The command goes on with what could be read of it."""
    for bug in bugs:
        cause = f"a bug in nbfilter ({bug.error} at {bug.frames[-1]})"
        print(printable(f"Read in part as plain text: {name}: {cause}"), file=sys.stderr)


class Skipped:
    """Names each file that gave no message, and decides whether the command has failed."""

    def __init__(self) -> None:
        self.count = self._lost = self._read = 0

    def note(self, stored: Stored) -> None:
        self.count += not stored.is_left_out
        self._lost += stored.is_lost
        heading = "Left out" if stored.is_left_out else "Unreadable"
        print(printable(f"{heading}: {stored.name}: {stored.problem}"), file=sys.stderr)

    def readable(self, messages: Iterable[Stored]) -> Iterator[Stored]:
        for stored in messages:
            if stored.problem:
                self.note(stored)
            else:
                self._read += 1
                yield stored

    def check(self, may_be_empty: bool = False) -> None:
        if self._lost:
            raise NbfilterError(f"{self._lost} of the files or mailboxes could not be read")
        if not self._read and (self.count or not may_be_empty):
            raise NbfilterError("no messages were found")
