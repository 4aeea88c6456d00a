"""docs/moving.md, followed in a virtual machine with real systemd, rspamd and OpenDKIM.

It takes half an hour, so it runs only on request: NBFILTER_VM_ROOT=/var/tmp/nbfilter-vm make test FLAGS="-k moving"
"""

import json
import os
import re
from pathlib import Path

import pytest

from nbfilter.demo.samples import samples
from support.mail import HAM, MISS, SPAM
from support.system import ROOT, need
from support.virtual_machine import VirtualMachine, add_sources, build_root

PAGE = (ROOT / "docs" / "moving.md").read_text()
SETTINGS = "postconf -n; postconf -M; doveconf -n"
SETTINGS_FILE = "/etc/nbfilter/nbfilter.toml"

pytestmark = pytest.mark.skipif(not os.environ.get("NBFILTER_VM_ROOT"), reason="set NBFILTER_VM_ROOT to run it")


@pytest.fixture(scope="module")
def machine():
    need("debootstrap", root=True)
    build_root(root := Path(os.environ["NBFILTER_VM_ROOT"]))
    add_sources(root)
    mail = {f"{label}/{at}": each.as_bytes() for label in ("spam", "ham") for at, each in enumerate(samples(label))}
    for name, data in (mail | {"SPAM": SPAM, "HAM": HAM, "MISS": MISS}).items():
        (root / "root/mail" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "root/mail" / name).write_bytes(data)
    with VirtualMachine(root) as machine:
        machine.run("sh /root/new/tests/virtual_site/set-up")
        yield machine


def follow(machine, command, status=0):
    assert re.search(rf"(?m)^{re.escape(command)}( +#.*)?$", PAGE), "the page has no such step"
    return machine.run(f"cd /root/new; {command}", status)


def deliver(machine, name, *flags):
    """(its folder, its headers)."""
    return json.loads(machine.run(f"/root/new/tests/virtual_site/probe deliver {name} {' '.join(flags)}"))


def assert_signed_and_filtered(machine, junk_folders=("Spam",)):
    """All that the probe has sent meanwhile."""
    seen = json.loads(machine.run("/root/new/tests/virtual_site/probe tally"))
    assert seen["signed"] == seen["submitted"] > 10
    assert sum(seen["folders"].get(name, 0) for name in junk_folders) == seen["spam"] > 10
    assert seen["refused"] == 0


def test_install_watch_switch_and_uninstall(machine):
    before = machine.run(SETTINGS)
    assert "nothing was changed" in follow(machine, "deploy/install.sh --postfix --dovecot --dry-run")
    assert machine.run(f"test ! -e /opt/nbfilter; {SETTINGS}") == before
    assert "shadow mode" in follow(machine, "deploy/install.sh --postfix --dovecot")
    assert "more spam" in follow(machine, "nbfilter shadow off", status=1)

    assert "Would take" in follow(machine, "nbfilter learn --doveadm --preview")
    assert "No verdicts yet" not in follow(machine, "nbfilter learn --doveadm")
    follow(machine, "nbfilter doctor")
    follow(machine, "systemctl enable --now nbfilter-site.timer")
    machine.run("systemctl start nbfilter-site.service")

    folder, headers = deliver(machine, "SPAM")
    assert (folder, "X-Spam-Flag" in headers, "shadow" in headers) == ("INBOX", False, True)
    assert deliver(machine, "SPAM", "--move-to", "Spam")[0] == "INBOX"
    machine.run(
        "until nbfilter journal --reporter alice | grep move; do sleep 1; done; test -s /run/old-filter/learned"
    )
    assert re.search(r"bore out nbfilter +1\n", follow(machine, "nbfilter summary"))

    follow(machine, "nbfilter shadow off")
    assert deliver(machine, "SPAM")[0] == "Spam"
    assert "personal" in deliver(machine, "SPAM", "--to", "sales")[1]
    assert deliver(machine, "HAM", "--old-filter-flags")[0] == "INBOX"

    block_list = """printf '[policy.overrides."alice@example.org"]\\nblock = ["remote.test"]\\n'"""
    machine.run(f"cp -a {SETTINGS_FILE} /tmp/saved.toml; {block_list} >>{SETTINGS_FILE}")
    machine.run(f"sed -i '1i workers = 3' {SETTINGS_FILE}; systemctl reload nbfilter; sleep 30")
    folder, headers = deliver(machine, "HAM", "--to", "alice,bob")
    assert (folder, "block_list" in headers) == ("Spam", True)
    assert (
        machine.run("systemctl show -P MemoryMax nbfilter") == machine.run("nbfilter config memory") == str(4160 << 20)
    )
    machine.run(f"cp -a /tmp/saved.toml {SETTINGS_FILE}; systemctl reload nbfilter")
    follow(machine, "nbfilter shadow on")
    assert deliver(machine, "HAM", "--old-filter-flags")[0] == "Spam"

    machine.run("systemctl stop nbfilter && systemctl enable --now nbfilter.socket && systemctl start nbfilter")
    machine.run("sed -i '1i workers = -1' /etc/nbfilter/nbfilter.toml; systemctl restart nbfilter", status=1)
    assert machine.run("sleep 20; systemctl is-active nbfilter.socket nbfilter.service", status=3) == "inactive\nfailed"
    machine.run("sed -i 1d /etc/nbfilter/nbfilter.toml; systemctl start nbfilter.socket nbfilter")

    restart = "while ! test -e /tmp/go; do sleep 1; done; systemctl restart nbfilter"
    mbox = "for n in $(seq 600); do printf 'From a\\nSubject: note %s\\n\\nminutes of meeting %s\\n\\n' $n $n; done"
    feed = f"{{ {mbox}; sleep 60; touch /tmp/go; sleep 60; {mbox} | sed s/note/memo/; }}"
    assert "1200 learned" in machine.run(f"({restart}) & {feed} | nbfilter learn --ham -")

    follow(machine, "deploy/install.sh --uninstall")
    assert machine.run(f"test ! -e /opt/nbfilter; ! pgrep -u nbfilter; {SETTINGS}") == before
    assert_signed_and_filtered(machine)


def test_upgrade_from_the_last_release_and_roll_back(machine):
    machine.run("rm -rf /etc/nbfilter /var/lib/nbfilter /etc/dovecot/conf.d/92-old-learning.conf; doveadm reload")
    # That installer's last step, compiling the scripts, fails on Dovecot 2.4.1.
    machine.run("/root/old/deploy/install.sh --dovecot || sievec -c /etc/dovecot/dovecot.conf /etc/dovecot/nbfilter")
    machine.run("doveadm reload; nbfilter learn --spam /root/mail/spam --ham /root/mail/ham")
    machine.run("cd /root/old; deploy/install.sh --postfix")
    released = machine.run(SETTINGS)

    assert "shadow" not in follow(machine, "deploy/install.sh --postfix --dovecot")
    assert deliver(machine, "MISS", "--move-to", "Spam")[0] == "INBOX"
    machine.run("until nbfilter journal --reporter alice | grep move; do sleep 1; done; nbfilter doctor")
    assert machine.run("nbfilter --version") == "nbfilter 0.3.0"

    follow(machine, "deploy/install.sh --rollback")
    assert machine.run("nbfilter --version") == "nbfilter 0.1.0"
    assert json.loads(machine.run("nbfilter status --json"))["trained"]
    assert "NBFILTER_BAYES" in deliver(machine, "SPAM")[1]
    assert machine.run(SETTINGS) == released

    follow(machine, "deploy/install.sh --uninstall")
    assert "nbfilter" not in machine.run(SETTINGS)
    assert_signed_and_filtered(machine, ("Spam", "Junk"))  # version 0.1.0 makes a second one
