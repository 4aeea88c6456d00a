"""Time every interface on small and large input, with the private Redis: python -m benchmarks.interfaces [INDEX]"""

import contextlib
import mailbox
import multiprocessing
import os
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import (
    cpu_seconds,
    index_given,
    installation,
    large_message,
    percentiles,
    split,
    timed,
    write_index,
)
from nbfilter.mailboxes.files import read_index
from support.clients import Milter, Smtp, send, spamc, stuff
from support.hostile import HOSTILE
from support.mail import report_of
from support.system import answers, free_port, wait_for

LISTENERS = ("smtp", "lmtp", "milter", "spamc", "submission")


def milter(port, data):
    with Milter(port) as client:
        assert client.send(data)[-1] == b"c"


def accepted(reply):
    assert reply.startswith("250"), reply


def report(site, label, wrapped, number):
    accepted(send(site.ports["submission"], wrapped, [f"{label}@x"], f"user{number % 200}@example.org"))


def doors(site):
    return {
        "proxy": lambda data: accepted(send(site.ports["smtp"], data)),
        "LMTP": lambda data: accepted(send(site.ports["lmtp"], data, hello="LHLO")),
        "milter": lambda data: milter(site.ports["milter"], data),
        "spamc": lambda data: spamc(site.ports["spamc"], "CHECK", data),
    }


@contextlib.contextmanager
def sink(*flags):
    """Postfix's smtp-sink as the next hop, so that its work does not delay the clients in this process."""
    port, user = free_port(), ["-u", "nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen(["smtp-sink", *flags, *user, "-m", "600", f"127.0.0.1:{port}", "600"]) as server:
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


@contextlib.contextmanager
def serving(training):
    addresses = {"feedback__spam_addresses": ["spam@x"], "feedback__ham_addresses": ["ham@x"]}
    with sink() as smtp, sink("-L") as lmtp, installation(training, **addresses) as site:
        yield site.serve(*LISTENERS, next_hop__smtp=smtp, next_hop__lmtp=lmtp)


def paced(door, messages, per_second):
    """Latencies from when each message was due, so that a stall counts against all that it delays."""
    start = time.perf_counter() + 0.1

    def one(position):
        due = start + position / per_second
        time.sleep(max(0, due - time.perf_counter()))
        door(messages[position])
        return time.perf_counter() - due

    with ThreadPoolExecutor(8) as senders:
        return list(senders.map(one, range(len(messages))))


def time_door(name, training, labelled):
    messages, half = [data for _, data in labelled], len(labelled) // 2
    with serving(training) as site:
        door = doors(site)[name]

        def with_reports(position):
            door(messages[position])
            if position % 100 == 99:
                report(site, labelled[position][0], report_of(messages[position]), position // 100)

        with ThreadPoolExecutor(8) as senders:
            before = cpu_seconds(site.process.pid)
            rate = half / timed(lambda: list(senders.map(with_reports, range(half))))
            cpu = (cpu_seconds(site.process.pid) - before) / half
        latency = percentiles(paced(door, messages[half:], rate / 2))
        large, before = large_message(25), cpu_seconds(site.process.pid)
        for _ in range(4):
            door(large)
        large_cpu = (cpu_seconds(site.process.pid) - before) / 4
        print(
            f"{name}: {1000 * cpu:.2f} ms CPU, {rate:.0f}/s; at half load {latency}; 25 MB: "
            f"{1000 * large_cpu:.0f} ms CPU"
        )


def time_without_filter(labelled):
    """What the client and the next hop add to the latencies above."""
    with sink() as address:
        port = int(address.rpartition(":")[2])
        wait_for(lambda: answers(port))
        latencies = paced(lambda data: accepted(send(port, data)), [data for _, data in labelled[:2000]], 500)
    print(f"straight to the next hop: {percentiles(latencies)}")


def send_large_mail(port, stop):
    """In a process of its own, so that the client's work delays no small message."""
    wire = stuff(large_message(25)) + b"."
    while not stop.is_set():
        with Smtp(port) as client:
            client.begin()
            accepted(client.ask(wire))
        time.sleep(0.3)


def time_under_stress(training, labelled):
    with serving(training) as site:
        reports = [timed(report, site, label, report_of(data), n) for n, (label, data) in enumerate(labelled[:300])]
        print(
            f"report: {percentiles(reports)}; of 25 MB: "
            f"{1000 * timed(report, site, 'ham', report_of(large_message(25)), 0):.0f} ms"
        )
        for make in HOSTILE.values():
            doors(site)["proxy"](make())
            doors(site)["spamc"](make())
        scans = [event["duration_ms"] for event in site.events("message") if event["door"] == "spamc"]
        hostile = max(zip(scans, HOSTILE, strict=True))
        print(f"slowest scan of hostile mail: {hostile[0]:.0f} ms, {hostile[1]}")

    with serving(training) as site:
        worker = site.children()[1]
        idle = worker.memory_info().rss
        with contextlib.ExitStack() as clients:
            for _, data in labelled[:500]:
                client = clients.enter_context(Smtp(site.ports["smtp"], hello="HELO"))
                assert client.begin().startswith("354")
                client.link.sendall(stuff(data))
            print(f"worker: {idle >> 20} MB idle, {worker.memory_info().rss >> 20} MB with 500 messages under way")
        stop = multiprocessing.Event()
        large = multiprocessing.Process(target=send_large_mail, args=(site.ports["smtp"], stop))
        large.start()
        time.sleep(1)
        latencies = paced(lambda data: milter(site.ports["milter"], data), [data for _, data in labelled[:1000]], 100)
        stop.set()
        large.join()
        print(f"small mail while 25 MB messages pass the same worker: {percentiles(latencies)}")


def time_commands(index, training):
    rows = read_index(index)
    with installation(training) as site:
        (site.folder / "large").write_bytes(large_message(25))

        def median(*words):
            return f"{1000 * statistics.median(timed(site.run, *words) for _ in range(9)):.0f} ms"

        print(f"score, starting its own Redis: {median('score', rows[-1][1])}")
        site.serve("milter")
        print(f"score: {median('score', rows[-1][1])}; 25 MB: {median('score', site.folder / 'large')}")
        print(f"explain: {median('explain', rows[-1][1])}")
        box = mailbox.mbox(site.folder / "mbox")
        count = len([box.add(path.read_bytes()) for label, path in rows[len(training) :] if label == "ham"])
        box.close()
        for name, reporter, path in (
            ("1 message", "a@x", rows[-1][1]),
            (f"{count} from an mbox", "b@x", site.folder / "mbox"),
        ):
            learn = timed(site.run, "learn", "--ham", path, "--reporter", reporter)
            print(
                f"learn {name}: {learn:.2f} s; undo: {timed(site.run, 'undo', '--reporter', reporter, '--yes'):.2f} s"
            )
        print(f"score of that mbox: {timed(site.run, 'score', site.folder / 'mbox'):.2f} s")
        if shutil.which("bogofilter"):
            command = ["bogofilter", "-C", "-d", site.folder, "-n", "-M", "-I", site.folder / "mbox"]
            print(f"bogofilter on that mbox: {timed(subprocess.check_call, command):.2f} s")
        print(f"backup: {timed(site.run, 'backup', site.folder / 'backup'):.2f} s")
        print(f"restore: {timed(site.run, 'restore', site.folder / 'backup', '--yes'):.2f} s")
        print(f"rebuild: {timed(site.run, 'rebuild', '--yes'):.2f} s")
        for some in (rows[:100], rows):
            print(f"eval of {len(some)}: {timed(site.run, 'eval', write_index(site.folder / 'some', some)):.2f} s")


if __name__ == "__main__":
    training, labelled = split(index_given())
    for name in ("proxy", "LMTP", "milter", "spamc"):
        time_door(name, training, labelled)
    time_without_filter(labelled)
    time_under_stress(training, labelled)
    time_commands(index_given(), training)
