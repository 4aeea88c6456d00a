import os
import shutil
import signal
import socket
import subprocess
import time

import psutil
from prometheus_client.parser import text_string_to_metric_families

from nbfilter.feedback.spool import Spool, Spooled
from support import mail
from support.clients import Milter, Smtp, inserted, send
from support.daemon import ENVIRONMENT
from support.mail import GTUBE, HAM, SPAM, header, verdict
from support.system import answers, free_port, need, wait_for


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_sighup_applies_good_settings_and_keeps_the_old_over_bad_ones(trained, hop):
    port, milter = trained.serve("smtp", next_hop__smtp=hop.address).ports["smtp"], free_port()
    with Smtp(port) as in_flight:
        in_flight.begin()
        trained.configure(policy__reject_above=0.99, listen__milter=f"127.0.0.1:{milter}")
        trained.process.send_signal(signal.SIGHUP)
        wait_for(lambda: trained.events("reloaded"))
        assert in_flight.ask(SPAM + b".").startswith("250")
    wait_for(lambda: len(trained.children()) == 2)
    assert answers(milter)
    trained.configure(policy__reject_above="sometimes")
    trained.process.send_signal(signal.SIGHUP)
    assert "policy.reject_above" in wait_for(lambda: trained.events("reload_failed"))[0]["cause"]
    assert send(port, SPAM).startswith("550")


def test_sigterm_finishes_the_messages_in_flight(install, hop):
    site = install().serve("smtp", next_hop__smtp=hop.address)
    with Smtp(site.ports["smtp"]) as busy, Smtp(site.ports["smtp"]) as idle:
        busy.begin()
        site.process.terminate()
        assert idle.reply().startswith("421")
        assert not answers(site.ports["smtp"])
        assert busy.ask(HAM + b".").startswith("250")
    assert site.process.wait(20) == 0
    assert verdict(hop.deliveries[0].data) == "untrained"
    assert not site.private_redis()


def test_dead_workers_and_a_dead_private_redis_are_replaced(install, hop):
    site = install(workers=2).serve("smtp", next_hop__smtp=hop.address)
    site.learn("spam", [SPAM])
    [redis] = site.private_redis()
    site.kill_launcher(redis)
    for victim in site.children():
        victim.kill()
    wait_for(lambda: is_gone(redis))
    wait_for(lambda: send(site.ports["smtp"], HAM) and verdict(hop.deliveries[-1].data) == "untrained")
    wait_for(lambda: len(site.events("child_died")) == 3)
    assert site.json("status")["spam"] == 1


def test_nothing_outlives_a_killed_daemon(install):
    site = install().serve("milter")
    family = psutil.Process(site.process.pid).children(recursive=True)
    site.process.kill()
    wait_for(lambda: all(map(is_gone, family)))
    assert len(family) == 4


def test_commands_share_the_private_redis_whoever_started_it(install, tmp_path):
    site = install(state_dir=str(tmp_path / ("long" * 40)))
    site.state = tmp_path / ("long" * 40)
    runner = subprocess.Popen(site.command("learn", "--spam", "-"), stdin=subprocess.PIPE, env=ENVIRONMENT)
    [redis] = wait_for(site.private_redis)
    site.serve("milter")
    runner.communicate(SPAM)
    assert site.json("status")["spam"] == 1
    assert site.private_redis() == [redis]
    site.stop()
    assert site.json("status")["spam"] == 1
    assert not site.private_redis()
    assert {path.stat().st_mode & 0o077 for path in (site.state, *site.state.rglob("*"))} == {0}


def test_root_leaves_the_state_to_its_owner(install):
    need(root=True)
    site = install()
    site.state.mkdir()
    shutil.chown(site.state, "nobody")
    for folder in site.state.parents[:4]:
        folder.chmod(folder.stat().st_mode | 0o1)
    site.learn("spam", [SPAM])
    site.run("token")
    assert {path.owner() for path in site.state.rglob("*")} == {"nobody"}


def test_clear_errors_at_the_start(install, tmp_path):
    site = install()
    assert "nothing to listen on" in site.run("serve", status=78)
    assert "apt-get install redis-server" in site.run("status", status=78, env={"PATH": str(tmp_path)})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in site.run("serve", "--milter", f"127.0.0.1:{taken.getsockname()[1]}", status=1)


def test_bypass_passes_mail_unscored(trained, hop):
    port = trained.serve("smtp", next_hop__smtp=hop.address, policy__on_error="defer").ports["smtp"]
    for position in ("on", "off"):
        trained.run("bypass", position)
        send(port, b"X-Spam-Flag: YES\r\n" + SPAM)
    assert [(verdict(each.data), header(each.data, "X-Spam-Flag")) for each in hop.deliveries] == [
        ("unscored", None),
        ("spam", "YES"),
    ]


def test_systemds_notify_and_socket_protocols(install, tmp_path):
    site = install()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, socket.create_server(("127.0.0.1", 0)) as passed:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(20)
        activate = 'LISTEN_PID=$$ exec "$@" 3<&0'
        environment = {"NOTIFY_SOCKET": str(tmp_path / "notify"), "LISTEN_FDS": "1", "LISTEN_FDNAMES": "milter"}
        command = ["sh", "-c", activate, "sh", *site.command("serve")]
        site.serve(popen={"args": command, "env": ENVIRONMENT | environment, "stdin": passed})

        def next_notice():
            return next(notice for notice in iter(lambda: manager.recv(100), b"") if notice != b"WATCHDOG=1")

        assert [manager.recv(100), manager.recv(100)] == [b"READY=1", b"WATCHDOG=1"]
        site.process.send_signal(signal.SIGHUP)
        assert [next_notice()[:26], next_notice()] == [b"RELOADING=1\nMONOTONIC_USEC", b"READY=1"]
        with Milter(passed.getsockname()[1]) as milter:
            assert inserted(milter.send(GTUBE))["X-Spam-Flag"] == "YES"
        site.process.terminate()
        assert next_notice() == b"STOPPING=1"


def metrics(site):
    families = text_string_to_metric_families(site.get("/metrics")[1])
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_metrics_add_up_across_workers_and_health_follows_redis(install, own_redis, hop):
    site = install(redis__url=own_redis.url, workers=2).serve("smtp", "http", next_hop__smtp=hop.address)
    for frozen in site.children()[1:]:
        frozen.suspend()
        for _ in range(3):
            send(site.ports["smtp"], GTUBE)
        frozen.resume()
    site.children()[1].kill()
    assert metrics(site)["nbfilter_messages_total", "tag", "smtp", "spam"] == 6
    assert metrics(site)["nbfilter_trained",] == 0
    assert [site.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    hop.faults = {"greeting": "hang up"}
    assert "next hop" in site.get("/readyz")[1]
    hop.faults = {}
    own_redis.kill()
    assert [site.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    assert metrics(site)["nbfilter_store_up",] == 0


def findings(site, status):
    return {check["name"]: check for check in site.rows("doctor", status=status)}


def test_doctor_passes_a_healthy_site_and_leaves_no_trace(install, own_redis, hop):
    site = install(redis__url=own_redis.url)
    site.learn_samples()
    send(site.serve("smtp", "milter", "spamc", "http", next_hop__smtp=hop.address).ports["smtp"], HAM)
    wait_for(lambda: site.json("status")["last_24_hours"])
    keys = set(own_redis.client.keys())
    checks = findings(site, 0)
    assert {name for name, check in checks.items() if check["state"] != "ok"} == {"verifier"}  # none is named
    assert {"learning", "listen.milter", "next hop of smtp", "persistence"} <= checks.keys()
    assert (set(own_redis.client.keys()), len(hop.deliveries)) == (keys, 1)


def test_doctor_names_each_fault_and_its_fix(install, own_redis):
    site = install(
        redis__url=own_redis.url, listen__smtp=f"127.0.0.1:{free_port()}", next_hop__smtp=f"127.0.0.1:{free_port()}"
    )
    (site.state / "spool").mkdir(parents=True)
    Spool(site.state / "spool").put(Spooled("spam", "move", "alice", time.time() - 30 * 86400, SPAM))
    own_redis.client.config_set("appendonly", "no", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    broken = {name for name, check in findings(site, 1).items() if check["state"] == "broken" and check["fix"]}
    assert broken == {"listen.smtp", "next hop of smtp", "spool", "persistence", "eviction", "training"}

    site.serve()
    wait_for(lambda: site.events("report"))
    assert "no feedback since" in findings(site, 1)["feedback"]["finding"]
    assert "default_domain" in findings(site, 1)["logins"]["fix"]
    site.configure(policy__min_training=1)
    site.learn("ham", [HAM + os.urandom(4).hex().encode() for _ in range(10)])
    assert "lopsided" in findings(site, 1)["training"]["finding"]
    own_redis.client.config_set("maxmemory-policy", "noeviction", "maxmemory", 1)
    assert findings(site, 1)["learning"]["state"] == "broken"
    site.configure(wrokers=1)
    assert "`workers`" in findings(site, 1)["configuration"]["finding"]


def test_learn_outlasts_the_end_of_the_daemons_redis(install):
    site = install().serve("milter")
    mbox = [b"From a Sat Jan  2 10:00:00 2027\n" + mail.message("minutes " * 200, f"Note {at}") for at in range(2400)]
    with subprocess.Popen(site.command("learn", "--ham", "-"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as learn:
        learn.stdin.write(b"".join(mbox[:2000]))
        wait_for(lambda: site.json("status")["ham"])
        site.kill_launcher(*site.private_redis())
        learn.communicate(b"".join(mbox[2000:]))
    assert (learn.returncode, site.json("status")["ham"]) == (0, 2400)
