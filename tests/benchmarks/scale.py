"""Cost against the size of the model and the number of users, and accuracy after pruning: python -m benchmarks.scale"""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import cpu_seconds, index_given, installation, split
from nbfilter.bayes.similarity import UserLabel, build_sketch
from nbfilter.config.loading import load_config
from nbfilter.evaluation.figures import figures
from nbfilter.evaluation.tuning import score_unseen
from nbfilter.store.opening import open_store
from nbfilter.store.records import TOKEN_BYTES
from nbfilter.training.eviction import Evictor
from nbfilter.training.runner import TransactionRunner
from support import corpus
from support.clients import Milter
from support.servers import RedisServer

training, labelled = split(index_given())
samples = corpus.load(index_given())


def on_store(site, work):
    async def run():
        config = load_config(str(site.file))
        async with open_store(config, None) as store:
            await work(store, config)

    asyncio.run(run())


def cost(tokens, users, reports_each):
    async def fill(store, _):
        extra = tokens - (await store.model.state()).totals.vocabulary
        for first in range(0, extra, 10_000):
            filler = {f"filler{number}": "1 0 0 20000" for number in range(first, min(first + 10_000, extra))}
            server.client.hset(store.model.keys["counts"], mapping=filler)
        readings = [sample.parsed for sample in samples[:reports_each]]
        layer = {each.identity: build_sketch(each.tokens, each.author, UserLabel("ham", 0)) for each in readings}
        for user in range(users if layer else 0):
            await store.layers.put(f"user{user}@x", layer)

    def one(position):
        with Milter(site.ports["milter"]) as client:
            client.send(labelled[position][1], [f"user{position * 7919 % users}@x"])

    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder, "--save", "")
        with installation(training, redis__url=server.url) as site, ThreadPoolExecutor(8) as senders:
            on_store(site, fill)
            pids = site.serve("milter").process.pid, server.process.pid
            before = cpu_seconds(*pids)
            list(senders.map(one, range(len(labelled))))
            cpu, memory = (cpu_seconds(*pids) - before) / len(labelled), server.client.info()["used_memory"]
        server.kill()
    print(
        f"{tokens:,} tokens, {users:,} users with {reports_each} reports: {1000 * cpu:.2f} ms CPU, "
        f"Redis {memory / 1e6:.0f} MB"
    )


async def prune_and_judge(store, config):
    natural = (await store.model.state()).totals.vocabulary
    evictor = Evictor(TransactionRunner(store, config))
    for share in (1, 0.5, 0.1):
        config.storage.model_megabytes = natural * share * TOKEN_BYTES / 1e6
        while await evictor.run_step():
            pass
        found = figures((await score_unseen(store, samples[len(training) :], config))[0])
        print(
            f"{(await store.model.state()).totals.vocabulary:,} tokens: (1-ROCA)% {found.one_minus_roca:.3f}, "
            f"ham flagged {found.ham_flagged:.2f}%, spam missed {found.spam_missed:.1f}%"
        )


for case in ((50_000, 1, 0), (5_000_000, 1, 0), (50_000, 1, 10), (50_000, 10_000, 10), (50_000, 1, 100)):
    cost(*case)
with tempfile.TemporaryDirectory() as folder:
    server = RedisServer(folder, "--save", "")
    with installation(training, redis__url=server.url) as site:
        on_store(site, prune_and_judge)
    server.kill()
