"""nbfilter beside the Bayes classifiers of rspamd and bogofilter.

    python -m benchmarks.peers accuracy INDEX    score, then learn, each message, from empty models
    python -m benchmarks.peers life INDEX        a site's life, as `eval --users 20 --first 1000` plays it
    python -m benchmarks.peers cpu INDEX         CPU a message and Redis memory, after 2,000 are learned

Run as root. To use an rspamd installed in another root, such as one made by debootstrap, set RSPAMD_ROOT.
"""

import asyncio
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from benchmarks.common import cpu_seconds, installation, split, timed
from nbfilter.config.schema import Config
from nbfilter.evaluation.figures import figures
from nbfilter.evaluation.replay import Habits, Result, Site, replay
from nbfilter.mailboxes.files import read_index
from nbfilter.moderation.events import LabelEvent
from support import corpus
from support.clients import Milter, send
from support.servers import NextHop, RedisServer
from support.system import answers, free_port, wait_for


def rspamd_settings(home, suffix_list, redis_port, http_port, milter_port):
    """The stock classifier, less its 200-message minimum. No rule modules, so nothing leaves this host."""
    files = {"pidfile": f"{home}/pid", "tempdir": home, "hs_cache_dir": home, "url_tld": suffix_list}
    headers = ["User-Agent", "X-Mailer", "Content-Type", "X-MimeOLE"]
    return {
        "options": {
            "filters": "",
            "dns": {"nameserver": ["127.0.0.1:9"]},
            "classify_headers": headers,
            "words_decay": 600,
            **files,
        },
        "lang_detection": {"languages": "/usr/share/rspamd/languages"},
        "logging": {"type": "console", "level": "error"},
        "redis": {"servers": f"127.0.0.1:{redis_port}"},
        "actions": {"add_header": 3, "reject": 1000},
        "group": {"bayes": {"symbols": {"BAYES_SPAM": {"weight": 5}, "BAYES_HAM": {"weight": -5}}}},
        "classifier": {
            "bayes": {
                "backend": "redis",
                "new_schema": True,
                "tokenizer": {"name": "osb"},
                "cache": {},
                "min_learns": 1,
                "min_tokens": 1,
                "learn_condition": 'return require("lua_bayes_learn").can_learn',
                "statfile": {"BAYES_SPAM": {"spam": True}, "BAYES_HAM": {"spam": False}},
            }
        },
        "worker": {
            "controller": {"bind_socket": f"127.0.0.1:{http_port}", "secure_ip": "127.0.0.1"},
            "rspamd_proxy": {
                "bind_socket": f"127.0.0.1:{milter_port}",
                "count": 1,
                "milter": True,
                "upstream": {"here": {"default": True, "self_scan": True}},
            },
        },
    }


def redis_server(stack):
    server = RedisServer(stack.enter_context(tempfile.TemporaryDirectory()), "--save", "")
    stack.callback(server.kill)
    return server


class Rspamd:
    def __init__(self, stack):
        root = Path(os.environ.get("RSPAMD_ROOT", "/"))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=root / "tmp")))
        folder.chmod(0o777)
        self.redis, self.http, self.milter = redis_server(stack), free_port(), free_port()
        home, suffixes = f"/tmp/{folder.name}", next(root.glob("usr/share/*/effective_tld_names.dat")).relative_to(root)
        (folder / "settings").write_text(
            json.dumps(rspamd_settings(home, f"/{suffixes}", self.redis.port, self.http, self.milter))
        )
        places = [f"--var={name}={home}" for name in ("DBDIR", "RUNDIR", "LOGDIR", "LOCAL_CONFDIR")]
        command = ["chroot", root, "rspamd", "-f", "-u", "_rspamd", "-g", "_rspamd", "-c", f"{home}/settings", *places]
        self.process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(self.process.terminate)
        wait_for(lambda: answers(self.http))

    def _post(self, path, data):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{self.http}/{path}", data
        ) as reply:
            return reply.read()

    def score(self, data):
        symbols = json.loads(self._post("checkv2", data))["symbols"]
        return sum(symbol["score"] for name, symbol in symbols.items() if name.startswith("BAYES_"))

    def learn(self, label, data):
        with contextlib.suppress(urllib.error.HTTPError):  # it declines repeats and mail that it is sure of
            self._post(f"learn{label}", data)


class Bogofilter:
    def __init__(self, stack):
        self.command = [
            "bogofilter",
            "-C",
            "--db-transaction=no",
            "-d",
            stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")),
        ]

    def score(self, data):
        return float(subprocess.run([*self.command, "-TT"], input=data, capture_output=True).stdout or 0.5)

    def learn(self, label, data):
        subprocess.run([*self.command, "-s" if label == "spam" else "-n"], input=data, check=True)


THRESHOLDS = {Rspamd: [3, 0.5, 0], Bogofilter: [0.99, 0.8, 0.55]}


def accuracy(index, stack):
    for peer in (Rspamd(stack), Bogofilter(stack)):
        results = []
        for label, path in read_index(index):
            results.append(Result("", label, peer.score(data := path.read_bytes()), "ham", ""))
            peer.learn(label, data)
        found = figures(results)
        print(
            f"{type(peer).__name__}: (1-ROCA)% {found.one_minus_roca:.3f}, "
            f"missed at 0.1% {found.missed_at_ham_lost_0_1:.1f}%"
        )


class PeerSite:
    """Stands in for `replay.Site`. A peer has no guard and no personal layers, so every report is learned."""

    def __init__(self, peer, threshold, samples):
        self._peer, self._threshold = peer, threshold
        self._files = {id(sample.parsed): Path(sample.name) for sample in samples}

    async def judge(self, sample, user):
        score = self._peer.score(Path(sample.name).read_bytes())
        return Result("", sample.label, score, "spam" if score > self._threshold else "ham", "")

    async def submit_label(self, event):
        self._peer.learn(event.label, self._files[id(event.message)].read_bytes())

    async def import_labels(self, events):
        for event in events:
            await self.submit_label(event)

    async def import_mailbox(self, samples):
        await self.import_labels(LabelEvent(sample.parsed, sample.label, 0) for sample in samples)


def life(index, _):
    mail = corpus.load(index)
    filters = [("nbfilter", None, None)] + [(kind.__name__, kind, at) for kind in THRESHOLDS for at in THRESHOLDS[kind]]
    for (name, kind, threshold), kept in product(filters, ({"ham": 0, "spam": 0}, {"ham": 0.5, "spam": 0.015})):
        results = []
        for seed in range(3):
            habits = Habits(delay=20, seed=seed, first=1000, users=20, kept=kept)
            shuffled = mail[:1000] + random.Random(seed).sample(mail[1000:], len(mail) - 1000)
            with contextlib.ExitStack() as stack:
                site = PeerSite(kind(stack), threshold, mail) if kind else Site(Config())
                results += asyncio.run(replay(shuffled, site, habits))
        found = figures(results)
        print(
            f"{name} {threshold or ''}{', with kept mail' if kept['ham'] else ''}: cost {found.cost:.0f}, "
            f"{found.ham_flagged:.1f}% of good mail junked, {found.spam_missed:.1f}% of spam missed",
            flush=True,
        )


def by_milter(port):
    def door(data):
        with Milter(port) as client:
            client.send(data)

    return door


def cpu(index, stack):
    training, labelled = split(index)
    rspamd, hop, messages = Rspamd(stack), NextHop(), [data for _, data in labelled[:2000]]
    for label, path in training:
        rspamd.learn(label, path.read_bytes())
    runners = {"rspamd, milter": (by_milter(rspamd.milter), rspamd.process, rspamd.redis)}
    for name, bypass in product(("milter", "smtp"), ("off", "on")):
        redis = redis_server(stack)
        site = stack.enter_context(installation(training, redis__url=redis.url)).serve(name, next_hop__smtp=hop.address)
        door = by_milter(site.ports[name]) if name == "milter" else lambda data, port=site.ports[name]: send(port, data)
        site.run("bypass", bypass)
        runners[f"nbfilter, {name}, bypass {bypass}"] = door, site.process, redis

    def spent():
        return [cpu_seconds(process.pid, redis.process.pid) for _, process, redis in runners.values()]

    memory, before = [redis.client.info()["used_memory"] for _, _, redis in runners.values()], spent()
    with ThreadPoolExecutor(8) as senders:
        for first in range(0, len(messages), 100):  # in turns, so that the machine's moods fall on all alike
            for door, _, _ in runners.values():
                list(senders.map(door, messages[first : first + 100]))
    for name, start, end, used in zip(runners, before, spent(), memory, strict=True):
        print(
            f"{name}: {1000 * (end - start) / len(messages):.2f} ms CPU a message, "
            f"Redis {used / 1e6:.1f} MB after training"
        )
    read = corpus.read
    read(b"From: a@b.example\nContent-Type: text/html\n\n\xff")  # loads the libraries
    print(f"tokens alone: {1000 * sum(timed(read, data) for data in messages) / len(messages):.2f} ms a message")


if len(sys.argv) != 3:
    sys.exit(__doc__)
with contextlib.ExitStack() as stack:
    {"accuracy": accuracy, "life": life, "cpu": cpu}[sys.argv[1]](Path(sys.argv[2]).resolve(), stack)
