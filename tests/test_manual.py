"""The manual names all that there is, and its links lead somewhere."""

import re

import click
import pytest

from nbfilter.cli import main
from support.system import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = main.list_commands(click.Context(main))


def test_every_command_and_option_is_in_the_reference():
    named = set(re.findall(r"`([\w-]+)", (ROOT / "docs" / "commands.md").read_text()))
    commands = [main.get_command(click.Context(main), name) for name in COMMANDS]
    options = {each.opts[0] for command in commands for each in command.params if isinstance(each, click.Option)}
    assert {*COMMANDS, *options} - named == set()


def test_every_event_of_the_log_is_explained():
    source = "".join(file.read_text() for file in (ROOT / "nbfilter").rglob("*.py"))
    call = r'(?:(?:log|logger\(\))\.(?:info|warning|error)\(|note_failure\(\s*"\w+",)\s*"(\w+)"'
    events = set(re.findall(call, source))
    assert "message" in events
    assert events - set(re.findall(r"`(\w+)`", (ROOT / "docs" / "operations.md").read_text())) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
