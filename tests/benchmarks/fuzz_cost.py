"""Fuzz reading for time, memory and crashes: python -m benchmarks.fuzz_cost [SECONDS [FIRST_SEED]]

Each message is read in a process of its own, under a memory limit. `generate_message(random.Random(SEED))` gives a
finding again.
"""

import itertools
import os
import random
import resource
import signal
import sys
import time

import psutil

from nbfilter.config.schema import Config
from nbfilter.daemon.preflight import check_files
from support.hostile_grammar import generate_message

# Scoring has the rest of a message's 250 ms.
MAX_SECONDS, MAX_BYTES = 0.2, 100 * 2**20


def measure_seconds(parser, data):
    """Return the CPU time to read `data`, and a description of its failure or an empty string."""
    read_end, write_end = os.pipe()
    if not (pid := os.fork()):
        limit = psutil.Process().memory_info().data + MAX_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        signal.alarm(10)
        started = time.process_time()
        bugs = parser.read(data).bugs
        os.write(write_end, f"{time.process_time() - started} {bugs or ''}".encode())
        os._exit(0)
    os.close(write_end)
    with open(read_end) as pipe:
        seconds, _, failure = pipe.read().partition(" ")
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return (0, f"exit code {exit_code}") if exit_code else (float(seconds), failure)


def main(duration=1800, first_seed=0):
    config = Config(authserv_ids=["mx"], postfix_dir="")
    check_files(config)  # loads the libraries, as the daemon does
    parser, deadline, finding_count, slowest = config.reader(), time.monotonic() + duration, 0, (0, 0)
    for seed in itertools.count(first_seed):
        data = generate_message(random.Random(seed))
        seconds, failure = measure_seconds(parser, data)
        if seconds > MAX_SECONDS:  # once more, in case the machine was busy
            seconds = min(seconds, measure_seconds(parser, data)[0])
        slowest = max(slowest, (seconds, seed))
        if failure or seconds > MAX_SECONDS:
            finding_count += 1
            print(f"seed {seed}: {len(data):,} bytes, {seconds * 1000:.0f} ms {failure}", flush=True)
        if time.monotonic() > deadline:
            break
    print(f"{seed - first_seed + 1} messages, {finding_count} findings")
    print(f"slowest: {slowest[0] * 1000:.0f} ms, seed {slowest[1]}")
    return bool(finding_count)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
