"""Numbered mail and reports through real Postfix, while everything behind it fails in turn."""

import asyncio
import contextlib
import itertools
import os
import random
import re
import smtplib
import socketserver
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import redis

from nbfilter.config.loading import load_config
from nbfilter.store.embedded.server import private_redis
from nbfilter.store.opening import open_store
from support.clients import ALICE, BOB, Client, send
from support.mail import HAM, SPAM, message, report_of
from support.mail_servers import MailSystem
from support.model import journal, journalled_counts, stored_counts
from support.system import connect, free_port, wait_for
from support.topologies import Servers, freeze_until_replaced, primary_of_model

STEPS = ("greeting", "EHLO", "XFORWARD", "MAIL", "RCPT", "DATA", "body", "dot")
_TRIES = 3000


class FaultyWire(socketserver.ThreadingTCPServer):
    """Stands between nbfilter and Postfix's second listener. `fault` is (step, what happens there)."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(self, target):
        super().__init__(("127.0.0.1", free_port()), _Relay)
        self.target, self.fault = target, (None, None)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


class _Relay(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def is_broken_at(self, step):
        at, kind = self.server.fault
        if at != step:
            return False
        if kind == "stall":
            self.rfile.read()  # until nbfilter gives up
        elif kind == "refuse":
            self.wfile.write(b"451 4.3.0 injected\r\n")
        elif kind == "babble":
            self.wfile.write(b"221 injected\r\n")
        return True

    def handle(self):
        with contextlib.suppress(OSError), connect(self.server.target) as link, link.makefile("rb") as replies:

            def reply():
                lines = [replies.readline()]
                while lines[-1][3:4] == b"-":
                    lines.append(replies.readline())
                return b"".join(lines)

            if self.is_broken_at("greeting"):
                return
            self.wfile.write(reply())
            for line in self.rfile:
                if self.is_broken_at(line.split()[0].decode().upper()):
                    return
                link.sendall(line)
                self.wfile.write(answer := reply())
                if answer.startswith(b"354"):
                    body = b"".join(itertools.takewhile(b".\r\n".__ne__, self.rfile))
                    if self.is_broken_at("body") or not body.endswith(b"END\r\n"):
                        return
                    link.sendall(body + b".\r\n")
                    answer = reply()
                    if self.is_broken_at("dot"):
                        return
                    self.wfile.write(answer)


def numbered(number):
    filler = b".a line with a leading dot and \xe9\r\n" * (number % 7 * 30)
    return b"Message-ID: <%d@soak.test>\r\n%b%b%d END\r\n" % (number, (HAM, SPAM)[number % 3 == 0], filler, number)


class Soak:
    def __init__(self, system, messages, reports, fault_seconds, seed):
        self.system, self.site, self.wire = system, system.nbfilter, None
        self.messages, self.reports, self.fault_seconds = messages, reports, fault_seconds
        self.servers = None
        """Those of Sentinel or a Cluster, in place of the private Redis."""
        self.chance, self.faults, self.acknowledged = random.Random(seed), Counter(), 0
        self.failed_tries = defaultdict(list)
        self.dot_windows, self.footprints = [], []

    def _until_accepted(self, key, attempt):
        """As a mail server would, but without its long waits."""
        for _ in range(_TRIES):
            began = time.monotonic()
            code = attempt()
            if code == 250:
                return
            assert 400 <= code < 500, f"{key} bounced with {code}"
            self.failed_tries[key].append((began, time.monotonic()))
            time.sleep(0.1)
        raise AssertionError(f"{key} was never accepted")

    def send_message(self, number):
        self._until_accepted(number, lambda: int(send(self.system.ports["smtp"], numbered(number))[:3] or 421))
        self.acknowledged += 1

    def send_report(self, number):
        report = report_of(message(f"claim your free prize number{number}", f"report {number}"))

        def attempt():
            try:
                return self.system.submit(report, ["spam@example.org"], (ALICE, BOB)[number % 2])[0]
            except smtplib.SMTPException:
                return 421

        self._until_accepted(f"report {number}", attempt)

    @contextlib.contextmanager
    def _dot_window(self):
        """While a fault of this kind lasts, the next hop may have a message whose sender hears 4xx."""
        began = time.monotonic()
        yield
        self.dot_windows.append((began, time.monotonic()))

    def _redis(self):
        return wait_for(lambda: [each for each in self.site.private_redis() if "redis-aof" not in each.cmdline()[0]])[0]

    def kill_worker(self):
        with self._dot_window():
            self.chance.choice(wait_for(self.site.children)).kill()

    def kill_daemon(self):
        with self._dot_window():
            family = self.site.children() if self.chance.random() < 0.5 else []
            self.site.process.kill()
            for child in family:
                child.kill()
            self.site.process.wait()
        self.site.serve()  # what systemd's Restart= does

    def kill_redis(self):
        self._redis().kill()

    def kill_redis_launcher(self):
        self.site.kill_launcher(self._redis())

    def freeze_redis(self):
        server = self._redis()
        server.suspend()
        time.sleep(3 * self.fault_seconds)
        server.resume()

    def fill_redis(self, meanwhile=lambda: None):
        client = redis.Redis(unix_socket_path=str(self.site.state / "redis" / "redis.sock"))
        client.config_set("maxmemory", 1)
        meanwhile()
        time.sleep(2 * self.fault_seconds)
        client.config_set("maxmemory", 0)

    def fill_redis_and_the_spools_disk(self):
        ballast = self.system.base / "spool" / "ballast"
        self.fill_redis(
            lambda: subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=64k", "count=200"], capture_output=True)
        )
        ballast.unlink()

    def cut_the_power(self):
        """The daemon is stopped from reviving Redis until the file ends as it would after a power cut."""
        supervisor, server = psutil.Process(self.site.process.pid), self._redis()
        supervisor.suspend()
        self.site.kill_launcher(server)
        wait_for(lambda: not self.site.private_redis())
        with max((self.site.state / "redis" / "appendonlydir").glob("*.incr.aof"), key=os.path.getmtime).open(
            "ab"
        ) as file:
            file.write(b"*1\r\n$5\r\nMULTI\r\n*4\r\n$4\r\nHS" + bytes(3000))
        supervisor.resume()

    def fill_redis_disk(self):
        ballast = self.site.state / "ballast"
        subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=1M"], capture_output=True)
        time.sleep(3 * self.fault_seconds)
        ballast.unlink()

    def trickle(self):
        """Clients that hold all of the budget for mail in flight, and never finish."""
        with contextlib.ExitStack() as stack:
            for _ in range(8):
                client = stack.enter_context(Client(self.site.ports["spamc"]))
                with contextlib.suppress(OSError):
                    client.link.sendall(b"CHECK SPAMC/1.5\r\n\r\n" + b"x" * (4 * 2**20 - 1))
            failures = len(self.failed_tries)
            assert send(self.system.ports["smtp"], numbered(self.messages + self.faults["trickle"])).startswith("250")
            time.sleep(self.fault_seconds)
            assert len(self.failed_tries) == failures

    def _primary(self):
        return wait_for(lambda: primary_of_model(self.servers), 90)

    def freeze_primary(self):
        freeze_until_replaced(self.servers, self._primary())
        self._keep_reporting_until(lambda: primary_of_model(self.servers))

    def kill_primary(self):
        primary = self._primary()
        [replica] = [each for each in self.servers.all if each.client.info().get("master_port") == primary.port]
        primary.kill()
        self._keep_reporting_until(lambda: replica.client.info()["role"] == "master")
        primary.start()
        self._keep_reporting_until(lambda: primary_of_model(self.servers))

    def _keep_reporting_until(self, condition):
        def has_ended():
            self.reports += 1
            self.send_report(self.reports - 1)
            time.sleep(0.1)
            return condition()

        wait_for(has_ended, 90)

    def break_next_hop(self, step, kind):
        with self._dot_window() if step == "dot" else contextlib.nullcontext():
            self.wire.fault = step, kind
            time.sleep(self.fault_seconds / 2)
            self.wire.fault = None, None

    def _faults(self):
        names = (
            "kill_worker kill_daemon kill_redis kill_redis_launcher freeze_redis fill_redis "
            "fill_redis_and_the_spools_disk cut_the_power fill_redis_disk trickle"
        )
        names = "freeze_primary kill_primary kill_worker kill_daemon" if self.servers else names
        faults = [(name, getattr(self, name)) for name in names.split()]
        for step, kind in itertools.product(STEPS, ("stall", "refuse", "hang up", "babble")) if self.wire else ():
            faults.append((f"next hop: {kind}", partial(self.break_next_hop, step, kind)))
        return self.chance.sample(faults, len(faults))

    def _note_footprint(self):
        family = [psutil.Process(self.site.process.pid), *self.site.children()]
        self.footprints.append(
            (max(each.memory_info().rss for each in family) >> 20, sum(each.num_fds() for each in family))
        )

    def run(self):
        """Every fault happens at least once. The last quarter runs without any, so that a leak could show."""
        jobs = [partial(self.send_message, number) for number in range(self.messages)]
        jobs += [partial(self.send_report, number) for number in range(self.reports)]
        self.chance.shuffle(jobs)
        stormy, calm = jobs[: len(jobs) * 3 // 4], jobs[len(jobs) * 3 // 4 :]
        with ThreadPoolExecutor(8) as senders:
            faults = [
                fault for _ in range(1 + self.messages // (7000 if self.wire else 2500)) for fault in self._faults()
            ]
            for position, (name, fault) in enumerate(faults):
                under_way = [senders.submit(job) for job in stormy[position :: len(faults)]]
                under_way[min(3, len(under_way) - 1)].result()
                fault()
                self.faults[name] += 1
                for job in under_way:
                    job.result()
                wait_for(lambda: len(self.site.children()) == 3 and self.site.get("/readyz")[0] == 200, 60)
            for half in (calm[::2], calm[1::2]):
                list(senders.map(lambda job: job(), half))
                time.sleep(1.2)  # idle connections close
                self._note_footprint()
        wait_for(lambda: not self.system.queued() and not list((self.system.base / "spool").glob("*.report")), 300)

    def check(self):
        copies = Counter()
        for path in self.system.paths() + self.system.paths(folder="Junk"):
            stored = path.read_bytes().replace(b"\n", b"\r\n")
            number = int(re.search(rb"Message-ID: <(\d+)@soak", stored)[1])
            assert stored.endswith(numbered(number)), f"{number} was altered"
            copies[number] += 1
        assert len(copies) == self.acknowledged + self.faults["trickle"] == self.messages + self.faults["trickle"]
        for number, count in copies.items():
            tries = self.failed_tries.get(number, [])
            excused = sum(
                any(start <= ended and began <= end for start, end in self.dot_windows) for began, ended in tries
            )
            assert count - 1 <= (excused if self.wire else 0), f"{number} was delivered {count} times"
        assert not self.system.outside.deliveries
        (memory, files), (memory_later, files_later) = self.footprints
        assert memory_later <= memory + 10
        assert files_later <= files + 8

        self.site.stop()
        wait_for(lambda: not self.site.private_redis())
        asyncio.run(self._check_learning())
        return {
            "faults": dict(self.faults),
            "messages delivered intact": len(copies),
            "second copies, all from the window after the final dot": copies.total() - len(copies),
            "tries answered with 4xx": sum(map(len, self.failed_tries.values())),
            "reports learned exactly once": self.reports,
            "of those, by way of the spool": len(self.site.events("report_spooled")),
            "largest process in MB, before and after the last eighth": (memory, memory_later),
            "open files, the same": (files, files_later),
        }

    async def _check_learning(self):
        config = load_config(str(self.site.file))
        with private_redis(config) as private:
            if private:
                private.wait_until_ready()
            async with open_store(config, private) as store:
                subjects = Counter(entry.subject for entry in await journal(store) if entry.reporter != "operator")
                assert subjects == Counter(f"report {number}" for number in range(self.reports))
                assert (await store.model.state()).totals.spam == 50 + self.reports
                layers = [len(await store.layers.layer(user)) for user in (ALICE, BOB)]
                assert layers == [min(len(range(first, self.reports, 2)), 100) for first in (0, 1)]
                assert await stored_counts(store) == await journalled_counts(store)


def soak(mode, messages, reports, fault_seconds=0.6, seed=0, topology=None):
    settings = {"workers": 2, "feedback__daily_quota": 10**6, "feedback__hourly_corrections": 10**6}
    settings |= {"limits__message_megabytes": 4, "limits__in_flight_megabytes": 8}
    with contextlib.ExitStack() as stack:
        servers = topology and stack.enter_context(Servers(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        if servers:
            settings |= topology(servers)[1] | {"redis__ca_file": servers.ca_file}
        system = stack.enter_context(
            MailSystem(mode, next_hop__timeout=4 * fault_seconds, redis__timeout=0.2, **settings)
        )
        system.nbfilter.state.mkdir()
        for folder, size in ((system.base / "spool", "16m" if servers else "4m"), (system.nbfilter.state, "400m")):
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        run = Soak(system, messages, reports, fault_seconds, seed)
        run.servers = servers
        if mode == "before-queue":
            run.wire = stack.enter_context(FaultyWire(system.ports["back"]))
            stack.callback(run.wire.shutdown)
            system.nbfilter.configure(next_hop__smtp=f"127.0.0.1:{run.wire.server_address[1]}")
        system.nbfilter.learn_samples()
        system.nbfilter.serve("http", "spamc")
        run.run()
        return run.check()
