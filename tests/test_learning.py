import asyncio
import contextlib
import copy
import multiprocessing
import random
import re
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from nbfilter.config.loading import load_config
from nbfilter.errors import StoreUnavailable
from nbfilter.moderation import journal_commands
from nbfilter.moderation.processor import submit_labels
from nbfilter.moderation.rebuild import rebuild_model
from nbfilter.scanning.scoring import Scorer
from nbfilter.store import records
from nbfilter.store.opening import open_store
from nbfilter.store.records import LabelSource
from nbfilter.store.selection import Selection, select_entries
from nbfilter.training import eviction
from nbfilter.training.runner import TransactionRunner
from support.model import folded, journal, journalled_counts, make_event, reading, stored_counts


async def shrink(runner):
    """Fold and forget all that may be."""
    config = copy.deepcopy(runner.config)
    config.storage.journal_megabytes = 1e-6
    evictor = eviction.Evictor(TransactionRunner(runner.store, config))
    while await evictor.run_step():
        pass


def act_at_random(settings_file, seed):
    async def act():
        config, chance = load_config(settings_file), random.Random(seed)
        async with open_store(config, None) as store:
            runner = TransactionRunner(store, config, is_bulk=bool(seed % 2))
            for _ in range(60):
                reporter = chance.choice(["alice", "bob", "carol"])
                selection = Selection(reporter, includes_inactive=chance.random() < 0.5)
                if chance.random() < 0.75:
                    lesson = make_event(
                        chance.randrange(12), chance.choice(["spam", "ham"]), reporter, model=config.model
                    )
                    lesson.source = chance.choice([*list(LabelSource)[1:], LabelSource.REPORT, LabelSource.REPORT])
                    lesson.is_bootstrap = chance.random() < 0.2
                    lesson.is_uncertain = lesson.source is LabelSource.REPORT and chance.random() < 0.2
                    await submit_labels(runner, [lesson] * chance.randint(1, 2))
                elif ids := [entry.id async for entry in select_entries(store.model, selection)]:
                    if chance.random() < 0.7:
                        await journal_commands.undo_entries(runner, chance.sample(ids, min(2, len(ids))))
                    else:
                        await journal_commands.decide_held(runner, ids, chance.random() < 0.7)

    asyncio.run(act())


@pytest.mark.parametrize(("model", "seed"), [("default", 0), ("default", 10), ("default", 20), ("textbook", 30)])
async def test_any_interleaving_leaves_counts_equal_to_baseline_plus_journal(nbfilter, model, seed, monkeypatch):
    nbfilter.configure(model=model, policy__min_training=2, feedback__hourly_corrections=2)
    config = load_config(str(nbfilter.file))
    async with open_store(config, None) as store:
        runner = TransactionRunner(store, config)
        await submit_labels(runner, [make_event(100 + n, ("spam", "ham")[n % 2], model=model) for n in range(20)])
        monkeypatch.setattr(eviction, "MIN_KEPT_PER_CLASS", 3)
        await shrink(runner)
        assert (len(await journal(store)), len(await folded(store))) == (6, 6)
        start = await stored_counts(store)
        baseline = start - await journalled_counts(store)
        assert baseline

        spawn = multiprocessing.get_context("spawn")
        actors = [spawn.Process(target=act_at_random, args=(str(nbfilter.file), seed + n)) for n in range(3)]
        for actor in actors:
            actor.start()
        for actor in actors:
            actor.join()
        assert [actor.exitcode for actor in actors] == [0, 0, 0]

        counts, entries, state = await stored_counts(store), await journal(store), await store.model.state()
        assert counts == baseline + await journalled_counts(store)
        assert sum(entry.status not in ("replaced", "ignored") for entry in entries) == state.entries > 6
        shared = [(entry.identity, entry.reporter) for entry in entries if entry.status == "shared"]
        assert len(set(shared)) == len(shared) == sum(state.examples.values()) - 6
        assert not any(entry.updates for entry in entries if not entry.is_example)
        assert state.totals.vocabulary == len({token for _, token in counts})
        assert state.totals.spam + state.totals.ham == 14 + len(shared)
        await journal_commands.undo_entries(runner, [entry.id for entry in entries if entry.reporter != "operator"])
        assert await stored_counts(store) == start


async def test_a_change_that_trips_over_another_writer_is_tried_again(store, config):
    async def work(trainer):
        if not trainer.state.entries:
            await submit_labels(TransactionRunner(store, config), [make_event(1, "spam")])
            raise ValueError("counts and totals from different moments")
        return trainer.state.entries

    assert await TransactionRunner(store, config).run(work) == 1


async def test_undo_after_pruning_takes_only_what_the_report_added(store, config):
    runner = TransactionRunner(store, config)
    [first] = await submit_labels(runner, [make_event(1, "spam", "alice")])
    config.storage.model_megabytes = 5 * records.TOKEN_BYTES / 1e6
    evictor = eviction.Evictor(runner)
    while await evictor.run_step():
        pass
    assert len(await stored_counts(store)) == (await store.model.state()).totals.vocabulary == 5
    await submit_labels(runner, [make_event(1, "spam", "bob")])
    await journal_commands.undo_entries(runner, [first.entry.id])
    assert await stored_counts(store) == await journalled_counts(store) != Counter()


async def test_undo_is_exact_after_the_examples_that_a_report_rehearsed_are_forgotten(store, config, monkeypatch):
    runner = TransactionRunner(store, config)
    await submit_labels(runner, [make_event(number, "ham") for number in range(30)])
    before = await stored_counts(store)
    outcomes = await submit_labels(runner, [make_event(100 + number, "spam", "bob") for number in range(10)])
    monkeypatch.setattr(eviction, "MIN_KEPT_PER_CLASS", 10)
    await shrink(runner)
    assert any(entry.evicted_examples for entry in await journal(store))
    await journal_commands.undo_entries(runner, [outcome.entry.id for outcome in outcomes])
    assert await stored_counts(store) == before
    kept = await journal(store) + await folded(store)
    assert (await store.model.state()).journal_bytes == sum(entry.size for entry in kept)


async def test_what_has_folded_is_known_when_it_is_imported_again(store, config, monkeypatch):
    runner, mail = (
        TransactionRunner(store, config),
        [make_event(number, ("spam", "ham")[number % 2]) for number in range(60)],
    )
    await submit_labels(runner, mail)
    monkeypatch.setattr(eviction, "MIN_KEPT_PER_CLASS", 5)
    await shrink(runner)
    assert {outcome.outcome for outcome in await submit_labels(runner, mail)} == {"known"}
    assert [outcome.outcome for outcome in await submit_labels(runner, [make_event(0, "ham")])] != ["known"]


async def test_folded_examples_have_no_names_but_can_be_erased(store, config, monkeypatch):
    runner = TransactionRunner(store, config)
    await submit_labels(runner, [make_event(number, "spam", "alice") for number in range(4)])
    monkeypatch.setattr(eviction, "MIN_KEPT_PER_CLASS", 2)
    await shrink(runner)
    stored = b"".join(map(records.encode_record, await folded(store)))
    assert stored
    assert not re.search(b"alice|someone|about", stored)
    assert await journal_commands.erase_entries(runner, "alice", str) == 4
    assert not await stored_counts(store)


async def test_entries_grow_old_by_running_time_and_not_by_the_clock(store, config, monkeypatch):
    runner, evictor, real_time = (
        TransactionRunner(store, config),
        eviction.Evictor(TransactionRunner(store, config)),
        time.time,
    )
    await submit_labels(runner, [make_event(number, "spam") for number in range(4)])
    monkeypatch.setattr(eviction, "MIN_KEPT_PER_CLASS", 1)
    monkeypatch.setattr(time, "time", lambda: real_time() + 100 * 86400)
    await evictor.run_step()
    assert len(await journal(store)) == 4
    monkeypatch.setattr(eviction, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 91 * 86400))
    await evictor.run_step()
    assert len(await journal(store)) == 1


async def test_a_vote_made_by_a_fast_clock_can_be_corrected(store, config):
    runner, spooled = TransactionRunner(store, config), make_event(1, "spam", "alice", age=1)
    spooled.spool_delay = 1
    lessons = [make_event(1, "spam", "alice", age=-3600), make_event(1, "ham", "alice", age=-3600 + 60), spooled]
    assert [each.outcome for each in await submit_labels(runner, lessons)] == ["learned", "corrected", "corrected"]
    assert (await Scorer(store).assess(reading(1), ["alice"])).opinions["alice"].label == "spam"


async def test_undoing_the_lesson_that_made_later_ones_easy_counts_those(store, config):
    runner, copies = (
        TransactionRunner(store, config),
        [make_event(1, "spam", name) for name in ("alice", "bob", "carol")],
    )
    await submit_labels(runner, [make_event(100 + number, "ham") for number in range(5)])
    first, *_ = await submit_labels(runner, copies)
    await journal_commands.undo_entries(runner, [first.entry.id])
    assert (await Scorer(store).assess(reading(1))).score > 5


async def changed_mind_then_agreed(store, config):
    """Carol's shared vote, her held report against it, and Alice's report that agrees with that."""
    config.policy.min_training = 2
    runner = TransactionRunner(store, config)
    await submit_labels(runner, [make_event(100 + n, ("spam", "ham")[n % 2]) for n in range(4)])
    votes = [make_event(1, "ham", "carol"), make_event(1, "spam", "carol"), make_event(1, "spam", "alice")]
    config.feedback.daily_quota = 1
    for vote in votes:
        vote.is_bootstrap = False
    outcomes = [(await submit_labels(runner, [vote]))[0] for vote in votes]
    assert [each.outcome for each in outcomes] == ["learned", "held", "learned"]
    return runner, outcomes[-1].entry.id


async def test_undoing_a_middle_vote_does_not_bring_back_a_folded_one(store, config, monkeypatch):
    runner = TransactionRunner(store, config)
    await submit_labels(runner, [make_event(1, "spam", "alice")])
    await submit_labels(runner, [make_event(100 + n, "spam") for n in range(2)])
    monkeypatch.setattr(eviction, "MIN_KEPT_PER_CLASS", 1)
    config.storage.journal_days = -1
    while await eviction.Evictor(runner).run_step():
        pass
    assert len(await folded(store)) == 2
    [middle] = await submit_labels(runner, [make_event(1, "ham", "alice")])
    await submit_labels(runner, [make_event(1, "spam", "alice")])
    await journal_commands.undo_entries(runner, [middle.entry.id])
    assert (await store.model.state()).totals.spam == 3


async def carols_shared_labels(store):
    return [each.label for each in await journal(store) if (each.reporter, each.status) == ("carol", "shared")]


async def test_a_vote_that_is_shared_by_agreement_replaces_its_reporters_earlier_one(store, config):
    await changed_mind_then_agreed(store, config)
    assert await carols_shared_labels(store) == ["spam"]


async def test_undoing_the_agreement_brings_the_earlier_vote_back(store, config):
    runner, agreement = await changed_mind_then_agreed(store, config)
    await journal_commands.undo_entries(runner, [agreement])
    assert await carols_shared_labels(store) == ["ham"]


async def test_pruning_and_undo_work_when_redis_is_full(install, own_redis):
    config = load_config(str(install(redis__url=own_redis.url, storage__model_megabytes=0.002).file))
    async with open_store(config, None) as store:
        runner = TransactionRunner(store, config)
        outcomes = await submit_labels(runner, [make_event(number, "spam") for number in range(20)])
        own_redis.client.config_set("maxmemory", 1)
        assert (await Scorer(store).assess(reading(1))).score > 0
        evictor = eviction.Evictor(runner)
        while await evictor.run_step():
            pass
        assert (await store.model.state()).totals.vocabulary == 25
        assert await journal_commands.undo_entries(runner, [outcomes[0].entry.id]) == 1


async def test_the_journal_keeps_to_its_size_and_folding_changes_no_count(store, config, monkeypatch):
    runner = TransactionRunner(store, config)
    await submit_labels(runner, [make_event(number, ("spam", "ham")[number % 2]) for number in range(60)])
    before = await stored_counts(store)
    monkeypatch.setattr(eviction, "MIN_KEPT_PER_CLASS", 5)
    config.storage.journal_megabytes = 0.03
    evictor = eviction.Evictor(runner)
    while await evictor.run_step():
        pass
    assert 20_000 < (await store.model.state()).journal_bytes <= 30_000
    assert await stored_counts(store) == before
    await rebuild_model(runner)
    assert await stored_counts(store) == await journalled_counts(store) != before


async def test_cached_weights_are_never_stale(store, config):
    runner, warm, chance = TransactionRunner(store, config), Scorer(store), random.Random(0)
    for step in range(30):
        for lesson in range(chance.randrange(3)):
            await submit_labels(runner, [make_event(step * 3 + lesson, chance.choice(["spam", "ham"]))])
        mail = [reading(chance.randrange(90)) for _ in range(4)]
        assert await asyncio.gather(*map(warm.assess, mail)) == [await Scorer(store).assess(each) for each in mail]


async def test_a_busy_worker_does_not_blame_redis(store):
    assessing = asyncio.create_task(Scorer(store).assess(reading(1)))
    await asyncio.sleep(0)
    asyncio.get_running_loop().call_soon(time.sleep, 1.2)
    assert (await assessing).score < 0


@pytest.mark.parametrize("fault", ["ignores the deadline", "is cancelled by another"])
async def test_a_scan_ends_in_time_whatever_the_connection_does(store, monkeypatch, fault):
    async def send(*_, **__):
        if fault == "is cancelled by another":
            raise asyncio.CancelledError
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.sleep(30)

    monkeypatch.setattr(store.redis, "_send", send)
    with pytest.raises(StoreUnavailable, match="did not answer in time"):
        await Scorer(store).assess(reading(1))


async def test_a_personal_layer_keeps_the_latest_reports(store, config):
    await submit_labels(
        TransactionRunner(store, config),
        [make_event(number, "spam", "alice", age=200 - number) for number in range(120)],
    )
    assert set(await store.layers.layer("alice")) == {reading(number).identity for number in range(20, 120)}
