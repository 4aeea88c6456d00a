"""In real Chromium, behind nginx with TLS, on a daemon with two workers and Sentinel, whose mail comes by Postfix.

The tests share that site, so each uses mail and reporters of its own. NBFILTER_SCREENSHOTS=DIR saves each page.
"""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.clients import ALICE, BOB, send
from support.mail import GTUBE, HAM, JAPANESE_SPAM, MISS, SPAM, message, multipart, report_of, unique, with_author
from support.mail_servers import MailSystem
from support.servers import tls_proxy
from support.system import QUIET_BROWSER, need, wait_for
from support.topologies import Servers, sentinel

pytestmark = pytest.mark.xdist_group("dashboard")

MARKUP = '<img src=x onerror="document.title=1"><b id=injected>'
SETTINGS = {
    "workers": 2,
    "feedback__daily_quota": 2,
    "limits__message_megabytes": 1,
    "policy__block": ["blocked.test"],
    "policy__allow": ["allowed.test"],
    "policy__contact": "help@example.org",
    "policy__overrides": {BOB: {"reject_above": 0.9999}},
}


@pytest.fixture(scope="module")
def system(tmp_path_factory, sample_model):
    with Servers(tmp_path_factory.mktemp("sentinel")) as servers:
        primary, redis = sentinel(servers)
        with MailSystem("milter", **redis, redis__ca_file=servers.ca_file, **SETTINGS) as system:
            system.nbfilter.run("restore", sample_model)
            port = system.nbfilter.serve("http").ports["http"]
            with tls_proxy(servers.folder, servers.folder / "server.pem", port) as secure_port:
                system.url, system.primary = f"https://127.0.0.1:{secure_port}", primary
                system.token = system.nbfilter.run("token").strip()
                yield system


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET_BROWSER))
        browser.close()


@pytest.fixture
def signed_out(browser, system):
    with browser.new_context(base_url=system.url, ignore_https_errors=True) as context:
        yield context.new_page()


@pytest.fixture
def page(signed_out, system):
    signed_out.goto("/")
    sign_in(signed_out, system)
    return signed_out


def sign_in(page, system):
    page.get_by_label("Token").fill(system.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def receive(system, data, to=ALICE):
    """Its queue id, once it is on record."""
    queue_id = send(system.ports["smtp"], data, [to]).split()[-1]
    wait_for(lambda: system.nbfilter.get(f"/mail/{queue_id}", Authorization=f"Bearer {system.token}")[0] == 200)
    return queue_id


def report(system, user, *mail):
    assert system.submit(report_of(*mail), ["spam@example.org"], f"{user}@example.org")[0] == 250


def find(page, **fields):
    page.goto("/mail")
    for label, text in fields.items():
        page.get_by_label(re.compile(f"^{label}")).fill(text)
    page.get_by_role("button", name="Find").click()
    return page.get_by_role("listitem")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_mail_is_found_by_any_part_of_what_a_user_remembers(page, system):
    queue_id = receive(system, message("Enclosed.", "１月分の請求書 Invoice", "Kanda Books <billing@kanda.test>"))
    receive(system, message("Enclosed.", "請求書", "other@remote.test"), BOB)
    for fields in (
        {"From": "ANDA.te"},
        {"From": "books"},
        {"To": "lice", "Subject": "請求"},
        {"Subject": "voic 1月"},
        {"Id": queue_id},
    ):
        expect(find(page, **fields)).to_have_text([re.compile("1月分の請求書 Invoice")])
    expect(find(page, Subject="請求書", Since="yesterday")).to_have_count(2)
    expect(find(page, Subject="請求書", Until="1h")).to_have_count(0)
    expect(page.get_by_text(re.compile("messages are on record, back to 20"))).to_be_visible()


def test_a_long_list_has_pages(page, system):
    for number in range(54):
        send(system.ports["smtp"], message("x", f"Paged {number}"))
    receive(system, message("x", "Paged last"))
    wait_for(lambda: len(system.nbfilter.rows("find", "--subject", "paged")) == 55)
    expect(find(page, Subject="paged")).to_have_count(50)
    page.get_by_role("link", name="Older mail").click()
    expect(page.get_by_role("listitem")).to_have_text([re.compile(f"Paged {number}\\s") for number in (4, 3, 2, 1, 0)])


def test_rejected_and_outgoing_mail_is_found(page, system):
    refusal = send(system.ports["smtp"], GTUBE, [BOB])
    assert "help@example.org" in refusal
    system.submit(message("Hello.", "Going out", ALICE), ["friend@remote.test"])
    wait_for(lambda: system.nbfilter.rows("find", "--verdict", "outgoing", "--to", "friend"))
    expect(find(page, Id=re.search(r"id (\w+)", refusal)[1])).to_contain_text("rejected")
    find(page, Subject="going out").get_by_role("link").click()
    expect(page.locator(".decision")).to_contain_text("as a user's own mail")


def test_a_page_shows_what_happened_and_what_still_stops_the_next_copy(page, system):
    page.goto(f"/mail/{receive(system, with_author(HAM, 'news@blocked.test'))}")
    expect(page.locator(".decision")).to_contain_text(
        "Tagged as spam by the entry “blocked.test” in the site's block list"
    )
    press(page, "Not spam")
    expect(page.get_by_role("status")).to_contain_text("Remove that entry from policy.block")
    page.goto(f"/mail/{receive(system, with_author(JAPANESE_SPAM, 'news@allowed.test'))}")
    expect(page.locator(".decision .badge")).to_have_text("ham 0.0%")


def test_a_personal_report_is_named_and_can_be_undone_from_the_message(page, system):
    report(system, "alice", MISS)
    page.goto(f"/mail/{receive(system, unique(MISS))}")
    expect(page.locator(".decision")).to_contain_text(re.compile("Tagged as spam by the recipient's own report #"))
    press(page, "Not spam")
    expect(page.get_by_role("status")).to_contain_text(re.compile(r"will still be tagged .* undo report #\d+"))
    press(page.locator("#votes").get_by_role("listitem").filter(has_text=ALICE), "Undo")
    press(page, "Yes, undo")
    expect(page.locator("#since")).to_contain_text("it would now be passed")
    press(page, "Not spam")
    expect(page.get_by_role("status")).to_contain_text(f"The next copy to {ALICE} will pass.")


def test_undo_asks_first_keeps_its_place_and_takes_a_whole_selection(page, system):
    report(system, "dave", *(unique(SPAM) for _ in range(30)))
    page.goto("/journal?reporter=dave")
    page.get_by_role("listitem").nth(20).get_by_role("button", name="Undo").dblclick()
    assert len(system.nbfilter.rows("journal", "--reporter", "dave")) == 30
    press(page, "Yes, undo")
    expect(page.get_by_role("status")).to_have_text("Undid 1 report.")
    expect(page.get_by_role("status")).to_be_in_viewport()
    assert page.url.endswith("/journal?reporter=dave#row21")
    press(page, "Undo all of these")
    expect(page.get_by_role("heading", level=1)).to_contain_text("29 reports")
    press(page, "Yes, undo")
    expect(page.get_by_text("There are none.")).to_be_visible()


def test_a_held_report_shows_its_message_and_a_stale_tab_is_told(page, system):
    receive(system, held := unique(SPAM))
    report(system, "erin", unique(SPAM), unique(SPAM), held)
    page.goto("/held?reporter=erin")
    expect(page.get_by_role("listitem")).to_have_text([re.compile(r"From \S+@\S+ · the model gives it \d")])
    press(page, "Drop")
    other = page.context.new_page()
    other.goto("/held?reporter=erin")
    other.get_by_role("listitem").get_by_role("link").first.click()
    expect(other.locator(".decision")).to_contain_text(f"As it was decided for {ALICE}")
    press(other.locator("#votes"), "Release")
    press(other, "Yes, release")
    expect(other.get_by_role("status")).to_have_text("Released 1 report.")
    press(page, "Yes, drop")
    expect(page.get_by_role("status")).to_contain_text("Nothing was changed. 1 is no longer held")


@pytest.mark.parametrize("charset", ["iso-2022-jp", "shift_jis"])
def test_a_paste_an_upload_and_the_command_line_agree(page, system, charset):
    text = "無料で当選！今すぐクリック charset=none"
    part = f"Content-Type: text/plain; charset={charset}\n\n{text}".encode(charset)
    for data in (message(text, charset=charset), multipart(part, part)):
        score = f"{system.nbfilter.score(data)['score']:+.2f}"
        page.goto("/check")
        page.get_by_label("Paste").fill(data.decode(charset))
        press(page, "Score it")
        expect(page.locator(".decision tfoot th").last).to_have_text(score)
        page.goto("/check")
        page.get_by_label("its file").set_input_files({"name": "a.eml", "mimeType": "message/rfc822", "buffer": data})
        press(page, "Score it")
        expect(page.locator(".decision tfoot th").last).to_have_text(score)


def test_the_what_if_takes_a_percentage(page, system):
    receive(system, message("Sunday's weather was mild.", "Borderline"))
    page.get_by_label("What if").fill("0.01%")
    press(page, "Show")
    expect(page.get_by_role("link", name="Borderline")).to_be_visible()


def test_the_summary_counts_a_reported_mistake(page, system):
    receive(system, miss := unique(message("Harbour cruise timetable.", "Cruise", "cruise@harbour.test")))
    report(system, "frank", system.find(miss)[1].replace(b"\n", b"\r\n"))
    page.get_by_role("link", name="Summary").click()
    page.get_by_role("link", name="Year").click()
    for name in ("cruise@harbour.test", "frank@example.org"):
        expect(page.get_by_role("row").filter(has_text=name).get_by_role("cell")).to_have_text([name, "0", "1"])


def test_sign_in_returns_to_the_page_and_sign_out_is_for_good(signed_out, system):
    signed_out.goto("/mail?subject=x")
    sign_in(signed_out, system)
    assert signed_out.url == f"{system.url}/mail?subject=x"
    [cookie] = signed_out.context.cookies()
    assert cookie["secure"]
    press(signed_out, "Sign out")
    expect(signed_out.get_by_label("Token")).to_be_visible()
    assert system.nbfilter.get("/", Cookie=f"nbfilter={cookie['value']}")[0] == 401
    signed_out.locator("[name=wanted]").evaluate("field => field.value = '//127.0.0.1:1/'")
    sign_in(signed_out, system)
    assert signed_out.url == f"{system.url}/"


def test_it_needs_the_token_and_its_own_forms(page, system):
    site, cookie = system.nbfilter, f"nbfilter={page.context.cookies()[0]['value']}"
    assert [site.get(path)[0] for path in ("/", "/mail", "/summary", "/journal", "/journal/1", "/check")] == [401] * 6
    assert site.get("/login", b"token=guess")[0] == 401
    assert site.get("/journal/undo", b"key=guess&entries=1", Cookie=cookie)[0] == 403
    assert site.get("/journal/undo?entry=1", Cookie=cookie)[0] == 200
    assert site.rows("journal", "--entry", 1)


@pytest.mark.parametrize(
    "content_type",
    ["multipart/form-data", "multipart/form-data; boundary=x", "application/x-www-form-urlencoded; charset=none"],
)
def test_a_malformed_sign_in_is_no_bug(system, content_type):
    assert system.nbfilter.get("/login", b"--x\r\nbroken\xff", **{"Content-Type": content_type})[0] == 400


def test_mistakes_get_a_page_that_names_them(page):
    for path, text in {
        "/?tag_above=high": "such as 95%",
        "/mail?since=last+spring": "Write a time",
        "/mail/unknown": "no record of this message",
        "/journal?entry=x": "numbers of reports",
        "/summary?since=2y": "kept for a year",
        "/nowhere": "no such page",
    }.items():
        assert 400 <= page.goto(path).status < 500
        expect(page.get_by_role("alert")).to_contain_text(text)
    page.goto("/check")
    page.get_by_label("its file").set_input_files({"name": "a", "mimeType": "text/plain", "buffer": b"x" * 2**21})
    press(page, "Score it")
    expect(page.get_by_role("alert")).to_contain_text("too large")


def test_a_complaint_can_be_answered_by_keyboard_alone(page, system):
    def tab_to(target):
        for _ in range(40):
            if not target.evaluate("element => element === document.activeElement"):
                page.keyboard.press("Tab")

    def activate(role, name):
        tab_to(page.get_by_role(role, name=name, exact=True))
        page.keyboard.press("Enter")

    receive(system, message("Quarterly figures.", "By keyboard"))
    activate("link", "Mail")
    tab_to(page.get_by_label("Subject"))
    page.keyboard.type("by keyboard\n")
    page.wait_for_url("**/mail?*")
    activate("link", "By keyboard")
    page.wait_for_url("**/mail/*")
    activate("button", "Not spam")
    expect(page.get_by_role("status")).to_contain_text("will pass")


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_mail_stays_text_and_pages_fit(page, system, width, scheme):
    hostile = message(MARKUP, MARKUP + "長い件名" * 40, f'"{MARKUP.replace(chr(34), "")}" <{"x" * 60}@remote.test>')
    queue_id = receive(system, hostile)
    report(system, "grace", unique(SPAM), unique(SPAM), unique(hostile), unique(JAPANESE_SPAM))
    entry = system.nbfilter.rows("journal", "--held")[0]["id"]
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    paths = [
        "/?tag_above=1%25",
        "/mail",
        f"/mail/{queue_id}",
        f"/mail?from={MARKUP}&since={MARKUP}",
        "/summary",
        "/check",
    ]
    paths += ["/journal", "/held", "/journal/undo?reporter=grace", f"/journal/{entry}", f"/mail/{MARKUP}"]
    for number, path in enumerate(paths):
        page.goto(path)
        assert page.locator("#injected, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("NBFILTER_SCREENSHOTS"):
            page.screenshot(
                path=f"{folder}/{width}-{number}.png",
                full_page=True,
                clip={"x": 0, "y": 0, "width": width, "height": 1500},
            )


def test_through_a_failover_the_page_says_what_happens_to_mail(page, system):
    before = receive(system, unique())
    assert system.primary.client.execute_command("WAIT", 1, 10_000) == 1
    system.primary.kill()
    page.goto("/mail")
    expect(page.get_by_role("alert")).to_contain_text("Mail is flowing, unscored")
    assert send(system.ports["smtp"], message("x", "During the outage")).startswith("250")
    wait_for(lambda: page.goto(f"/mail/{before}").status == 200, 60)
    wait_for(lambda: page.goto("/mail?verdict=unscored&subject=outage") and page.get_by_role("listitem").count(), 60)


def test_an_untrained_overview_says_what_to_run(nbfilter):
    token = nbfilter.serve("milter", "http").run("token").strip()
    assert "nbfilter learn --doveadm" in nbfilter.get("/", Authorization=f"Bearer {token}")[1]
