import asyncio
import gzip
import json
import re
from unittest import mock

import pytest

from nbfilter.config.loading import load_config
from nbfilter.config.schema import Storage
from nbfilter.moderation.events import LabelEvent
from nbfilter.moderation.processor import submit_labels
from nbfilter.store import backup
from nbfilter.store.opening import open_store
from nbfilter.store.records import LabelSource
from nbfilter.training.runner import TransactionRunner
from support.clients import ALICE, BOB
from support.mail import HAM, MISS, SPAM, report_of
from support.model import journal, journalled_counts, make_event, stored_counts
from support.office import Office
from support.system import wait_for, write


def test_a_restored_site_scores_and_undoes_as_the_original(trained, install, tmp_path):
    before, file, other = trained.score(MISS), tmp_path / "backup.gz", install()
    trained.learn("spam", [MISS, HAM], "--reporter", ALICE)
    trained.run("backup", file)
    other.run("restore", file)
    assert file.stat().st_mode & 0o077 == 0
    assert other.rows("journal") == trained.rows("journal")
    assert [other.score(HAM, "--user", ALICE), other.score(SPAM)] == [
        trained.score(HAM, "--user", ALICE),
        trained.score(SPAM),
    ]
    other.run("undo", "--reporter", ALICE, "--yes")
    assert other.score(MISS) == before


def test_restore_overwrites_only_when_asked_and_then_wholly(nbfilter, sample_model):
    nbfilter.learn("spam", [HAM], "--reporter", ALICE)
    assert "--overwrite" in nbfilter.run("restore", sample_model, status=1)
    assert nbfilter.json("status")["spam"] == 1
    nbfilter.run("restore", sample_model, "--overwrite")
    assert nbfilter.score(HAM, "--user", ALICE)["verdict"] == "ham"


def test_an_empty_store_does_not_replace_a_backup(nbfilter, tmp_path):
    (tmp_path / "good").write_text("earlier")
    assert "holds no model" in nbfilter.run("backup", tmp_path / "good", status=1)
    assert (tmp_path / "good").read_text() == "earlier"


def test_a_truncated_or_foreign_file_changes_nothing(nbfilter, sample_model, tmp_path):
    nbfilter.learn("spam", [SPAM])
    whole, before = sample_model.read_bytes(), nbfilter.json("status")
    lines = gzip.decompress(whole).splitlines(keepends=True)
    for data, complaint in (
        (whole[:-4], "cut short"),
        (gzip.compress(b"".join(lines[:-1])), "cut short"),
        (gzip.compress(b"".join(lines[:1] + lines[2:])), "cut short"),
        (gzip.compress(b"".join(lines).replace(b'"version":3', b'"version":99')), "newer"),
        (gzip.compress(b"".join(lines).replace(b'"spam":50', b'"spam":-50')), "damaged"),
        (gzip.compress(re.sub(rb'(Tuesday.s meeting",".{20})....', rb"\1AAAA", b"".join(lines))), "damaged"),
        (gzip.compress(re.sub(rb'(Tuesday.s meeting",".{100})[^"]*', rb"\1", b"".join(lines))), "cut short"),
        (gzip.compress(b"{}\n"), "not an nbfilter backup"),
        (SPAM, "not an nbfilter backup"),
        (b"", "empty"),
    ):
        (tmp_path / "bad").write_bytes(data)
        assert complaint in nbfilter.run("restore", tmp_path / "bad", "--overwrite", status=1)
    assert nbfilter.json("status") == before


async def test_a_backup_made_during_learning_is_consistent(nbfilter, store, config, install, own_redis, tmp_path):
    runner, number = TransactionRunner(store, config, is_bulk=True), 0
    await submit_labels(runner, [make_event(0, "ham")])
    making = asyncio.create_task(asyncio.to_thread(nbfilter.run, "backup", tmp_path / "backup.gz"))
    while not making.done():
        await submit_labels(runner, [make_event(number := number + 1, ("spam", "ham")[number % 2])])
    await making
    other = install(redis__url=own_redis.url)
    other.run("restore", tmp_path / "backup.gz")
    async with open_store(load_config(str(other.file)), None) as restored:
        assert await stored_counts(restored) == await journalled_counts(restored)
        assert 0 < len(await journal(restored)) == (await restored.model.state()).entries


def test_a_lost_model_is_noticed_and_its_backups_are_spared(install, own_redis, sample_model, tmp_path):
    site = install(redis__url=own_redis.url)
    site.run("restore", sample_model)
    site.serve("milter", "http")
    good = write(tmp_path / "dated" / "nbfilter-20200102-030405.gz", sample_model.read_bytes())
    wait_for(lambda: list(site.state.glob("model-size-*")))
    own_redis.client.flushall()
    site.learn("spam", [SPAM])
    assert "it had 100 messages" in wait_for(lambda: site.events("model_lost"))[0]["cause"]
    assert "broken  model: the model has shrunk" in site.run("doctor", status=1)
    assert "nbfilter_model_lost 1.0" in site.get("/metrics")[1]
    assert "so it was kept" in site.run("backup", good, status=1)
    assert f"Kept {good}" in site.run("backup", good.parent, "--keep", 1)
    site.run("restore", good, "--overwrite")
    assert site.json("status")["loss"] == ""


def test_a_missing_table_is_a_loss_too(install, own_redis, sample_model):
    site = install(redis__url=own_redis.url)
    site.run("restore", sample_model)
    own_redis.client.delete("{nbfilter:model}:journal")
    assert "a part of the model" in site.json("status")["loss"]


def test_a_model_that_lacks_a_table_pushes_no_backup_out(install, own_redis, sample_model, tmp_path):
    site = install(redis__url=own_redis.url)
    site.run("restore", sample_model)
    good = write(tmp_path / "dated" / "nbfilter-20200102-030405.gz", sample_model.read_bytes())
    own_redis.client.delete("{nbfilter:model}:journal")
    assert "no backup was made" in site.run("backup", good.parent, "--keep", 1, status=1)
    assert list(good.parent.iterdir()) == [good]


def test_reports_wait_for_a_lost_model_to_be_restored(install, own_redis, sample_model, hop):
    site = install(redis__url=own_redis.url)
    site.run("restore", sample_model)
    office = Office(site, hop)
    wait_for(lambda: list(site.state.glob("model-size-*")))
    own_redis.client.flushall()
    assert "queued" in str(office.report(report_of(MISS)))
    site.run("restore", sample_model)
    assert wait_for(lambda: site.json("status")["spam"] == 51)


@pytest.mark.parametrize(("command", "status"), [("doctor", 1), ("backup", 75)])
def test_a_damaged_record_is_named(install, own_redis, sample_model, tmp_path, command, status):
    site = install(redis__url=own_redis.url)
    site.run("restore", sample_model)
    own_redis.client.hset("{nbfilter:model}:journal", "7", bytes(512))
    assert "is damaged" in site.run(command, *[tmp_path / "new.gz"] * (command == "backup"), status=status)


def test_a_host_with_small_budgets_spares_what_another_restored(install, own_redis, sample_model):
    install(redis__url=own_redis.url).run("restore", sample_model)
    [wish] = own_redis.client.hvals("nbfilter:budgets")
    assert json.loads(wish)["storage"]["model_megabytes"] == Storage().model_megabytes


def test_a_folder_keeps_the_latest_backups(trained, sample_model, tmp_path):
    old = [write(tmp_path / "dated" / f"nbfilter-2020010{day}-000000.gz", sample_model.read_bytes()) for day in (1, 2)]
    trained.run("backup", old[0].parent, "--keep", 2)
    assert [file.exists() for file in old] == [False, True]


async def test_a_restore_that_ends_after_its_swap_is_finished_by_the_next_user(
    trained, store, config, tmp_path, monkeypatch
):
    trained.learn("spam", [MISS], "--reporter", ALICE)
    trained.run("backup", tmp_path / "backup.gz")
    trained.learn("spam", [HAM], "--reporter", ALICE)
    await store.layers.put(BOB, await store.layers.layer(ALICE))
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(backup, "finish_restore", mock.Mock(side_effect=KeyboardInterrupt))
        await backup.restore_backup(store, tmp_path / "backup.gz", overwrite=True)
    event = LabelEvent(config.reader().read(SPAM), "spam", 0, ALICE, LabelSource.REPORT)
    await submit_labels(TransactionRunner(store, config), [event])
    identities = {config.reader().read(data).identity for data in (MISS, SPAM)}
    assert (set(await store.layers.layer(ALICE)), await store.layers.layer(BOB)) == (identities, {})


async def test_a_backup_has_no_file_until_it_is_whole_and_holds_the_correspondents(trained, store, tmp_path):
    await store.correspondents.add(ALICE, [(["friend@remote.test"], [])])
    (folder := tmp_path / "backups").mkdir()
    writing, seen = asyncio.create_task(backup.write_backup(store, folder / "backup.gz")), set()
    while not writing.done():
        seen |= {file.name for file in folder.iterdir()}
        await asyncio.sleep(0)
    assert seen <= {"backup.gz"}
    await store.correspondents.erase(ALICE)
    await backup.restore_backup(store, folder / "backup.gz", overwrite=True)
    assert [user async for user, _ in store.correspondents.of_each_user()] == [ALICE]
