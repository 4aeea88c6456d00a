"""Ports, waiting, and programs that may be missing."""

import itertools
import os
import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
os.environ["PATH"] += ":/usr/sbin"

# Below the kernel's own range, and apart for each pytest worker, so that nothing takes a port before we do.
_WORKER = os.environ.get("PYTEST_XDIST_WORKER")
_FIRST_PORT = 20000 + 1000 * (int(_WORKER[2:]) if _WORKER else 4 + os.getpid() % 8)
_ports = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))
QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def free_port():
    while True:
        port = next(_ports)
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port


def wait_for(condition, seconds=20):
    """What `condition` gives once that is true."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def connect(address):
    """To a port of 127.0.0.1, a (host, port), or a path."""
    if isinstance(address, str | Path):
        link = socket.socket(socket.AF_UNIX)
        link.settimeout(60)
        try:
            link.connect(str(address))
        except OSError:
            link.close()
            raise
        return link
    link = socket.create_connection(("127.0.0.1", address) if isinstance(address, int) else address, 60)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def answers(address):
    try:
        connect(address).close()
    except OSError:
        return False
    return True


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def need(*programs, root=False):
    for program in programs:
        if not shutil.which(program):
            missing(program)
    if root and os.geteuid() != 0:
        missing("root")
