"""The limits on mail in flight, under a cap on the worker's memory that the kernel enforces."""

import contextlib
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.clients import ALICE, Client, Milter, Smtp, send, spamc
from support.mail import HAM, message, report_of
from support.office import ADDRESSES, TO_SPAM
from support.system import wait_for

MEGABYTE = 2**20
LARGE = message(("x" * 998 + "\n") * 15_000)
LIMITS = {"limits__message_megabytes": 16, "limits__in_flight_megabytes": 64}


def capped(site, hop, megabytes):
    """To so much more than it uses when idle."""
    site.serve("smtp", "submission", "milter", "spamc", next_hop__smtp=hop.address, **LIMITS, **ADDRESSES)
    send(site.ports["smtp"], HAM)
    worker = site.children()[1]
    worker.rlimit(psutil.RLIMIT_DATA, (worker.memory_info().data + megabytes * MEGABYTE, resource.RLIM_INFINITY))
    return site.ports


def by_milter(port):
    with Milter(port) as milter:
        return "250" if (reply := milter.send(LARGE)[-1]) == b"c" else reply[1:4].decode()


SENDERS = {
    "smtp": lambda port: send(port, LARGE)[:3],
    "milter": by_milter,
    "spamc": lambda port: "250" if spamc(port, "PROCESS", LARGE).endswith(LARGE[-MEGABYTE:]) else "452",
    "submission": lambda port: send(port, report_of(LARGE), [TO_SPAM], ALICE)[:3],
}


@pytest.mark.parametrize("listener", SENDERS)
def test_memory_follows_the_budget(trained, hop, listener):
    def attempt(_):
        with contextlib.suppress(ConnectionError):  # spamc hangs up on what it refuses
            return SENDERS[listener](ports[listener])
        return "452"

    ports = capped(trained, hop, 64 + 40)
    with ThreadPoolExecutor(8) as senders:
        replies = list(senders.map(attempt, range(8)))
    assert set(replies) - {"452"} == {"250"}
    assert "memory" not in [event["limit"] for event in trained.events("limit_reached")]


def test_a_cap_below_the_budget_is_not_blamed_on_the_next_hop(trained, hop):
    port = capped(trained, hop, 8)["smtp"]
    assert send(port, LARGE).startswith("452 4.3.1")
    assert send(port, HAM).startswith("250")


def test_clients_that_hold_the_budget_and_trickle_do_not_starve_others(trained, hop):
    port = capped(trained, hop, 64 + 40)["smtp"]
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(Smtp(port)) for _ in range(4)]
        for client in slow:
            client.begin()
            client.link.sendall(b"x" * (16 * MEGABYTE - 2))
        assert send(port, HAM).startswith("250")
        wait_for(lambda: send(port, LARGE).startswith("250"))
        assert "452" in [client.ask(b"\r\n.")[:3] for client in slow]


def test_the_most_connections_and_recipients_fit_too(trained, hop):
    ports = capped(trained, hop, 64 + 40)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as stack:
        busy = stack.enter_context(Smtp(ports["smtp"]))
        for _ in range(999):
            stack.enter_context(Client(ports["smtp"])).file.readline()
        assert stack.enter_context(Client(ports["smtp"])).file.readline().startswith(b"421")
        users = [f"user{number}@example.org" for number in range(1001)]
        assert busy.begin(users).startswith("452")
        busy.ask("RSET")
        assert busy.send(LARGE, users[:1000]).startswith("250")
    assert (
        send(ports["submission"], report_of(*(message(f"note {at}") for at in range(200))), [TO_SPAM], ALICE)[:3]
        == "250"
    )


def test_a_message_that_waits_for_its_next_hop_is_not_evicted(trained, hop):
    trained.serve("smtp", next_hop__smtp=hop.address, limits__in_flight_megabytes=2, limits__message_megabytes=2)
    slow, other, large = Smtp(trained.ports["smtp"]), Smtp(trained.ports["smtp"]), message(f"{'x' * 70}\n" * 20_000)
    slow.begin(), other.begin()
    slow.link.sendall(large)
    hop.drop_connections()
    time.sleep(5.2)  # by now it counts as slow
    hop.faults["greeting"] = "stall"
    slow.link.sendall(b".\r\n")
    assert hop.is_stalled.wait(5)
    other.link.sendall(large)
    wait_for(lambda: trained.events("limit_reached"))
    hop.faults.clear()
    hop.resume.set()
    slow.reply()
    assert [each.data.endswith(large) for each in hop.deliveries] == [True]
