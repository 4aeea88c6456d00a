"""The record of scans, and the commands that search and explain it."""

import random
import time

import pytest

from nbfilter.config.loading import load_config
from nbfilter.config.schema import Storage
from nbfilter.operations import search
from nbfilter.operations.what_if import moved_by
from nbfilter.store.opening import open_store
from nbfilter.store.scan_records import Query, ScanRecord
from nbfilter.store.scans import SEGMENT_RECORDS, new_scan_id
from support.clients import ALICE, BOB, Smtp, send
from support.mail import HAM, MISS, SPAM, header, message, report_of, unique, with_author
from support.office import Office
from support.system import wait_for


def record(number, age=0):
    names = (
        f"Q{number}",
        f"{number}@x",
        f"{number:024x}",
        f"s{number % 7}@shop.test",
        f"Größe {number} 件名{number % 3}",
    )
    return ScanRecord(new_scan_id(), time.time() - age, *names, [f"u{number % 5}@x"], "ham", "pass", 0)


async def add(store, records, tokens=b""):
    for at in range(0, len(records), 50):
        await store.scans.add([(each, tokens) for each in records[at : at + 50]])


async def test_a_search_pages_through_exactly_what_matches(store):
    chance = random.Random(0)
    records = [record(number, 5000 - number + 3 * chance.random()) for number in range(3 * SEGMENT_RECORDS + 70)]
    await add(store, records)
    await store.scans.tidy(Storage())
    query, found = Query(sender="S3@", subject="名1 GRÖSSE", since=records[100].time), []
    while query:
        page = await search.find(store, query, 7)
        found, query = found + page.records, page.older
    wanted = [each for at, each in enumerate(records) if at % 7 == 3 and at % 3 == 1 and each.time >= records[100].time]
    assert found == sorted(wanted, key=lambda each: -each.time)
    assert [await search.find_by_id(store, name) for name in ("Q12", "<12@x>", "Q")] == [records[12], records[12], None]


async def test_old_records_go_and_tokens_go_first(install, own_redis):
    async with open_store(load_config(str(install(redis__url=own_redis.url).file)), None) as store:
        for count in (3, SEGMENT_RECORDS + 3):
            await add(store, [record(number, 8 * 86400) for number in range(count)], b"old")
            await store.scans.tidy(Storage())
            assert await store.scans.extent() == (0, None, None)
        empty = own_redis.client.info()["used_memory"]
        await add(store, records := [record(number) for number in range(6000)], b"\n" + b"token " * 400)
        await store.scans.tidy(Storage(scan_megabytes=4))
        assert 3e6 < own_redis.client.info()["used_memory"] - empty < 4.5e6
        assert (await store.scans.extent()).records == 6000
        assert [bool(await store.scans.tokens(records[at])) for at in (0, -1)] == [False, True]


async def test_erasing_reaches_every_segment(store):
    await add(store, [record(number) for number in range(2 * SEGMENT_RECORDS + 50)], b"word")
    await store.scans.tidy(Storage())
    assert await store.scans.erase(lambda each: "u1@x" in each.users) == 210
    assert (await store.scans.search(Query(recipient="u1@"), 1), (await store.scans.extent()).records) == ([], 840)


def on_record(site, count):
    return wait_for(lambda: len(rows := site.rows("find")) == count and rows)


def test_find_lists_mail_and_says_where_it_stops(trained, hop):
    office = Office(trained, hop)
    for data, user in ((HAM, ALICE), (SPAM, BOB), (message("x", "\x1b[2J請求書"), BOB)):
        office.receive(data, user)
    trained.run("bypass", "on")
    office.receive(message("x", "While bypassed"))
    assert on_record(trained, 4)[0]["verdict"] == "unscored"
    assert trained.json("find", "--to", "BOB", "--verdict", "spam")["subject"] == header(SPAM, "Subject")
    assert "\\x1b[2J請求書" in trained.run("find", "--subject", "請求", "--since", "1h")
    assert "These are the latest 2; --limit 0 lists all. 4 messages are on record" in trained.run("find", "--limit", 2)


def test_odd_mail_is_recorded_and_found_by_addresses_as_people_paste_them(trained, hop):
    odd = "=?utf-7?q?+2AA-?="
    Office(trained, hop).receive(message("x", odd, f"Shop {odd} <news@shop.test>"), "carol+shop@example.org")
    on_record(trained, 1)
    assert trained.rows("find", "--from", '"Shop" <news@shop.test>', "--to", "Carol <carol+shop@example.org>")
    assert trained.rows("find", "--since", "2020/1/3", "--until", time.strftime("%Y%m%d"))


def test_a_shared_copy_has_the_shared_verdict_and_names_the_other_copies(trained, hop):
    port, data = Office(trained, hop, policy__exempt=[BOB]).ports["smtp"], unique(SPAM)
    for users in (["carol@example.org"], [ALICE, BOB]):
        send(port, data, users)
    latest, earlier = on_record(trained, 2)
    text = trained.run("explain", latest["message_id"])
    assert (latest["action"], "exempt" in text) == ("tag", False)
    assert earlier["id"] in text


def test_explain_shows_each_recipients_verdict_as_it_was_given(trained, hop):
    trained.learn("spam", [MISS], "--reporter", ALICE)
    overrides = {BOB: {"allow": [".test proved", "sender@remote.test"]}}
    port = trained.serve("lmtp", next_hop__smtp=hop.address, policy__overrides=overrides).ports["lmtp"]
    with Smtp(port, "LHLO") as client:
        client.send(MISS, [ALICE, BOB])
    [found] = on_record(trained, 1)
    trained.run("undo", "--reporter", "alice", "--yes")
    case = trained.json("explain", found["id"], "--user", ALICE)
    alices, bobs = case["delivered"]
    assert (case["verdict"], alices["reason"], alices["report"]) == ("spam", "personal", 101)
    assert (bobs["verdict"], bobs["list_entry"], bobs["list_owner"]) == ("ham", "sender@remote.test", BOB)
    assert all(sum(each["contributions"].values()) == pytest.approx(each["score"], abs=1e-5) for each in (alices, bobs))
    assert f"For {ALICE}, it would now be passed by the shared model" in trained.run("explain", found["id"])


def test_the_groups_of_tokens_are_the_verdicts_contributions(trained):
    case = trained.json("explain", "-", stdin=message("Visit https://prize.test NOW!!!", "You won"))
    for group in ("words", "links", "sender", "form"):
        weights = [each["weight"] for each in case["tokens"] if each["group"] == group]
        assert weights
        assert sum(weights) == pytest.approx(case["contributions"][group], abs=1e-5)


def test_mark_corrects_a_verdict_and_says_what_comes_next(trained, hop):
    Office(trained, hop).receive(SPAM)
    assert f"The next copy to {ALICE} will pass." in trained.run("mark", "ham", on_record(trained, 1)[0]["id"])
    assert trained.score(SPAM)["verdict"] == "ham"


async def test_the_what_if_leaves_out_what_no_threshold_decides(trained, hop, store):
    trained.learn("ham", [MISS], "--reporter", "dave@example.org")
    policy = {"policy__exempt": [BOB], "policy__overrides": {"carol@example.org": {"tag_above": 0.99}}}
    office = Office(trained, hop, **policy)
    for user in ("alice", "bob", "carol", "dave"):
        office.receive(MISS, f"{user}@example.org")
    on_record(trained, 4)
    moved = moved_by(1e-12, await store.scans.search(Query(), 10), load_config(str(trained.file)))
    assert [each.users for each in moved] == [[ALICE]]


def test_erase_takes_mail_from_an_address_with_an_extension(trained, hop):
    office = Office(trained, hop)
    office.report(report_of(office.receive(unique(with_author(MISS, "carol+shop@example.org")))))
    send(office.ports["smtp"], HAM, sender="Carol+list@example.org")
    office.receive(SPAM)
    on_record(trained, 3)
    assert "1 reports, 2 scan records" in trained.run("erase", "carol@example.org", "--yes")
    assert trained.json("summary")["senders"] == []


def test_a_preview_as_json_and_a_name_that_several_reporters_have(trained):
    for user in ("dave@example.org", "dave@example.net"):
        trained.learn("spam", [unique(SPAM)], "--reporter", user)
    assert "several reporters" in trained.run("undo", "--reporter", "dave", "--yes", status=2)
    assert trained.json("undo", "--reporter", "dave@example.net")["reporter"] == "dave@example.net"
    assert trained.json("status")["spam"] == 52
