"""Real Sentinel and Cluster set-ups, with TLS and an ACL user, whose primary is killed under load."""

import itertools
import re
import threading
import time

import pytest

from support.clients import ALICE, send
from support.mail import HAM, MISS, SPAM, header, message, report_of, unique, verdict
from support.system import ROOT, wait_for
from support.topologies import ACL, Servers, cluster, sentinel


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as servers:
        yield servers


@pytest.mark.parametrize("topology", [sentinel, cluster])
def test_mail_flows_and_learning_resumes_when_the_primary_dies(topology, servers, install, sample_model, hop, tmp_path):
    primary, settings = topology(servers)
    install(**settings).run("status", status=75)  # the certificate is not trusted
    site = install(**settings, redis__ca_file=servers.ca_file, feedback__spam_addresses=["spam@example.org"])
    site.run("restore", sample_model)
    ports = site.serve("smtp", "submission", next_hop__smtp=hop.address).ports
    send(ports["smtp"], unique(MISS))
    forward = message(headers=f"References: {header(hop.deliveries[0].data, 'Message-ID')}\n")
    assert send(ports["submission"], forward, ["spam@example.org"], ALICE).endswith("1 learned")
    assert [check["name"] for check in site.rows("doctor") if check["state"] != "ok"] == ["verifier"]  # none is named
    site.run("backup", tmp_path / "backup.gz")

    replies, done = [], threading.Event()

    def load():
        for number in itertools.takewhile(lambda _: not done.wait(0.01), range(6000)):
            replies.append(send(ports["smtp"], HAM, [f"user{number}@example.org"]))

    sender = threading.Thread(target=load)
    sender.start()
    try:
        wait_for(lambda: len(replies) > 10)
        primary.kill()
        for _ in range(3):
            assert send(ports["submission"], report_of(unique(SPAM)), ["spam@example.org"], ALICE).startswith("250")
        wait_for(lambda: len(site.events("report")) >= 4, 60)
        wait_for(lambda: all(verdict(each.data) == "ham" for each in hop.deliveries[-20:]), 60)
    finally:
        done.set()
        sender.join()
    assert {reply[:3] for reply in replies} == {"250"}
    assert "unscored" in {verdict(each.data) for each in hop.deliveries}
    assert site.json("status")["spam"] == 54  # in a Cluster, by a node that it has remembered
    if topology is cluster:
        others = [f"127.0.0.1:{each.port}" for each in servers.all]
        assert install(**settings, redis__ca_file=servers.ca_file, redis__cluster_nodes=others).json("status")[
            "trained"
        ]


def test_the_documented_acl_is_the_one_tested():
    assert ACL in (ROOT / "docs" / "redis.md").read_text()


def test_the_acl_grants_only_commands_that_are_used():
    source = "".join(file.read_text() for file in (ROOT / "nbfilter").rglob("*.py"))
    sent_by_the_library = {"ping", "select", "scan", "command"}
    granted = {word[1:].rpartition("|")[2] for word in ACL.split() if word[0] == "+"} - sent_by_the_library
    assert [name for name in granted if not re.search(f"[\"']{name.upper()}[\"']", source)] == []


def test_a_hosts_settings_do_not_destroy_what_another_keeps(trained, install, hop):
    send(trained.serve("smtp", next_hop__smtp=hop.address).ports["smtp"], HAM)
    wait_for(lambda: trained.rows("find"))
    before = trained.json("status")["tokens"]
    shared = {key: value for key, value in trained.settings.items() if key.startswith("redis")}
    install(**shared, storage__scan_days=0, storage__model_megabytes=0.01, storage__scan_megabytes=0.0001).serve(
        "milter"
    )
    time.sleep(1.5)  # its first round of pruning
    assert (len(trained.rows("find")), trained.json("status")["tokens"]) == (1, before)


async def test_personal_layers_share_their_budget_fairly(nbfilter, store):
    nbfilter.learn("spam", [unique(SPAM) for _ in range(30)], "--reporter", ALICE)
    nbfilter.learn("spam", [unique(SPAM) for _ in range(3)], "--reporter", "bob@example.org")
    newest = {entry["identity"] for entry in nbfilter.rows("journal", "--reporter", ALICE, "--limit", 7)}
    await store.layers.keep_within(10 * 560)
    assert (set(await store.layers.layer(ALICE)), len(await store.layers.layer("bob@example.org"))) == (newest, 3)


def test_two_hosts_share_one_model(trained, install, hop):
    second = install(**{key: value for key, value in trained.settings.items() if key.startswith("redis")})
    port = second.serve("smtp", next_hop__smtp=hop.address).ports["smtp"]
    send(port, MISS)
    trained.learn("spam", [MISS])
    send(port, MISS)
    assert [verdict(each.data) for each in hop.deliveries] == ["ham", "spam"]
