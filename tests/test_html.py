"""HTML is read as a browser shows it. Chromium is the oracle: a word shows if changing it changes the picture."""

import io
import random
import shutil

import pytest
from PIL import Image, ImageChops
from playwright.sync_api import sync_playwright

from nbfilter.features.parsing import MessageParser
from support.mail import page as html_mail
from support.pages import HIDING, MARKUP, SHOWING, nested, single
from support.system import QUIET_BROWSER, need

read = MessageParser("default").read


@pytest.fixture(scope="module")
def shows():
    need("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_BROWSER)
        tab = browser.new_context(java_script_enabled=False, viewport={"width": 1000, "height": 300}).new_page()
        tab.route("**/*", lambda route: route.abort())

        def picture(source):
            tab.set_content(f"<!doctype html>{source}")
            return Image.open(io.BytesIO(tab.screenshot())).convert("L")

        def shows(template):
            changed = ImageChops.difference(picture(template.format("WWWiii")), picture(template.format("iiiWWW")))
            return sum(changed.histogram()[24:]) > 30

        yield shows
        browser.close()


def is_read(template):
    return b"needle" in read(html_mail(f"<!doctype html>{template.format('needle')}")).tokens.text


@pytest.mark.xdist_group("browser")
def test_each_way_of_hiding_or_only_seeming_to(shows):
    templates = [*MARKUP, *map(single, HIDING + SHOWING)]
    assert [template[:100] for template in templates if is_read(template) != shows(template)] == []


@pytest.mark.xdist_group("browser")
def test_styles_inside_one_another(shows):
    """Some hiding takes a layout to see, so a little hidden text may be read. No shown text may be lost."""
    pages = {template: shows(template) for template in (nested(random.Random(seed)) for seed in range(120))}
    lost = [template for template, is_shown in pages.items() if is_shown and not is_read(template)]
    assert not lost, "\n".join(lost)
    leaks = [template for template, is_shown in pages.items() if not is_shown and is_read(template)]
    assert len(leaks) <= len(pages) / 20, "\n".join(leaks)
    assert 20 < sum(pages.values()) < 80


LONG = " ".join(["words enough to be more than a preheader"] * 5)


@pytest.mark.parametrize(
    "markup",
    [
        f"<style>p{{display:none}} @media (max-width:600px){{p{{display:block!important}}}}</style><p>needle {LONG}",
        "<style>@media (prefers-color-scheme:dark){p{color:#fff}}</style><p>needle",
        "<style>@media (max-width:600px){p{display:none}}</style><p>needle",
        "<table><td background=x.jpg style=color:#fff>needle</table>",
        "<div style=font-size:0><table><td>needle</table></div>",
        "<td style=font-size:0><p style=font-size:14px>needle",
        "ne<b></b>e<!-- -->d<x-y>l</x-y><i hidden>x</i><div style=display:inline>e</div>",
        "x<span style=display:block>needle</span>x",
    ],
)
def test_what_shows_on_some_screen_is_read(markup):
    assert b"needle" in read(html_mail(markup)).tokens.text


def test_hiding_is_a_token_and_a_preheader_is_another():
    found = [read(html_mail(f"<p hidden>{text}<p>shown")).tokens.form for text in ("", "a teaser", LONG * 10)]
    assert [{token for token in form if token.startswith(b"hidden:")} for form in found] == [
        set(),
        {b"hidden:little"},
        {b"hidden:much"},
    ]
