"""Searches and pages on a full record of scans, while mail flows: python -m benchmarks.search [INDEX [RECORDS]]"""

import asyncio
import os
import random
import sys
import threading
import time
from collections import Counter

import msgspec

from benchmarks.common import index_given, installation, percentiles, split, timed
from nbfilter.config.loading import load_config
from nbfilter.store.embedded.server import private_redis
from nbfilter.store.opening import open_store
from nbfilter.store.packing import join_tokens
from nbfilter.store.scan_records import Copy, Query
from nbfilter.store.scans import new_scan_id
from support.clients import Milter

RECORDS = int(sys.argv[2]) if sys.argv[2:] else 300_000
PAGES = [
    "/mail",
    "/mail?subject=nothing+like+this",
    "/mail?subject=請求",
    "/mail?from=nobody@nowhere",
    "/mail?from=com&to=user17@&verdict=spam",
    "/mail?from=e&to=e&subject=e&verdict=outgoing",
    "/mail?from=com&to=user&subject=e+zqzqz",
    "/mail?find=4NOSUCHQUEUEID",
    "/mail?until=6d",
    "/",
    "/summary?since=1y",
    "/journal",
]


async def fill(config):
    """With the real scans' fields, each made different from the others by its ids, recipient and scores."""
    chance = random.Random(0)
    with private_redis(config) as private:
        async with open_store(config, private) as store:
            real = [
                (each, join_tokens(*await store.scans.tokens(each))) for each in await store.scans.search(Query(), 5000)
            ]
            before = (await store.redis.call("INFO"))["used_memory"]
            for start in range(0, RECORDS, 100):
                batch = []
                for at, (record, tokens) in enumerate(chance.sample(real, 100), start):
                    users, ids = [f"user{chance.randrange(200)}@example.org"], os.urandom(30).hex()
                    own = {"id": new_scan_id(), "queue_id": ids[:11].upper(), "identity": ids[11:35], "users": users}
                    own |= {"time": time.time() - 6.9 * 86400 * (1 - at / RECORDS), "subject": f"{record.subject} {at}"}
                    own |= {"message_id": f"{ids[35:]}{record.message_id[25:]}"}
                    parts = tuple(
                        (name, part + chance.randrange(2**20) / 2**20) for name, part in record.decision.contributions
                    )
                    own["score"] = record.score + chance.random()
                    own["copies"] = [
                        Copy(users, msgspec.structs.replace(record.decision, contributions=parts, score=own["score"]))
                    ]
                    batch.append((msgspec.structs.replace(record, **own), tokens if at > RECORDS - 40_000 else b""))
                await store.scans.add(batch)
            for hour in range(365 * 24):
                events = Counter({"ham": 900, "spam": 300, "unsure": 9, "action:tag": 300, "mistake:spam": 2})
                events.update([f"user:spam:user{hour % 200}@example.org", f"sender:spam:{hour}@spam.test"])
                await store.history.add(time.time() - 3600 * hour, events, {})
            await store.scans.tidy(config.storage)
            grown = (await store.redis.call("INFO"))["used_memory"] - before
            print(f"{(await store.scans.extent()).records:,} records and a year's counts take {grown / 1e6:.0f} MB")


def main():
    rows, mail = split(index_given())
    with installation(rows) as site, Milter(site.serve("milter", "http").ports["milter"]) as milter:
        for _, data in mail[:1500]:
            milter.send(data)
        time.sleep(0.5)
        asyncio.run(fill(load_config(str(site.file))))
        print(site.run("find", "--limit", 1).splitlines()[-1])
        login = {"Authorization": f"Bearer {site.run('token').strip()}"}
        waits, is_done = [], threading.Event()

        def keep_sending():
            while not is_done.wait(0.02):
                waits.append(timed(milter.send, mail[len(waits) % 100][1]))

        (sender := threading.Thread(target=keep_sending)).start()
        for path in [*PAGES, f"/mail/{site.json('find', '--limit', 1)['id']}"]:
            quoted = path.replace("請求", "%E8%AB%8B%E6%B1%82")
            seconds = sorted(timed(lambda quoted=quoted: site.get(quoted, **login)) for _ in range(5))
            print(f"{path}: {1000 * seconds[2]:.0f} ms")
        is_done.set()
        sender.join()
        print(f"Scans meanwhile: {percentiles(waits)}")
        for words in (["find", "--subject", "nothing like this"], ["summary", "--since", "1y"]):
            print(f"nbfilter {' '.join(words)}: {1000 * timed(site.run, *words):.0f} ms")


main()
