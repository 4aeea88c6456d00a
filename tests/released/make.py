"""Pins what a release stores: python -m released.make PROGRAM NAME

PROGRAM is that release's `nbfilter`. This writes the folder NAME here, with its private store, its backup, and what it
said of them. Run it once for each release that changes a format, and never again for that release.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import redis

from released import mail
from support import daemon
from support.clients import ALICE, BOB, send
from support.mail import header, message, report_of
from support.servers import NextHop
from support.system import wait_for

CAROL, MALLORY = "carol@example.org", "mallory@example.org"


def train(site):
    """Import enough mail that the oldest entries, one site import among them, can be anonymized."""
    site.learn("ham", mail.FOLDED)
    site.run("learn", "--site", mail.write_site(site.folder / "vmail"), "--user", BOB)
    site.learn("spam", mail.SPAM[:5])
    site.learn("ham", mail.HAM)
    site.learn("ham", mail.FILLER)
    site.learn("spam", mail.SPAM[5:])
    site.run("learn", "--site", site.folder / "vmail")
    site.run("learn", "--spam", "-", stdin=mail.OVERRIDDEN)


def send_reports(site):
    """Produce an entry of each status, and suspend MALLORY."""

    def report(user, label, data):
        print(send(site.ports["submission"], data, [f"{label}@example.org"], user))

    quote = f"From: {header(mail.PERSONAL, 'From')}\nSubject: {header(mail.PERSONAL, 'Subject')}\n"
    report(ALICE, "spam", report_of(mail.SHARED, mail.DISPUTED))
    report(BOB, "spam", message(quote))
    report(BOB, "ham", report_of(mail.DISPUTED, mail.OVERRIDDEN))
    for index in range(4):
        report(f"user{index}@example.org", "spam", report_of(*mail.OUTVOTED))
    report(MALLORY, "ham", report_of(mail.note(300), *mail.OUTVOTED))
    report(CAROL, "spam", report_of(*map(mail.offer, range(300, 304)), mail.DROPPED, mail.RELEASED, mail.OVER_QUOTA))
    site.run("drop", "--message", "-", "--yes", stdin=mail.DROPPED)
    site.run("release", "--message", "-", "--yes", stdin=mail.RELEASED)


def anonymize_oldest_entries(site):
    budget = site.json("status")["journal_bytes"] - 8000
    site.serve("milter", storage__journal_megabytes=budget / 1e6)
    wait_for(lambda: site.json("status")["journal_entries"] < 1100)
    site.stop()


def run_daemon(site, hop):
    """Scan mail and take reports. Return the scans' ids."""
    ports = site.serve(
        "smtp",
        "submission",
        next_hop__smtp=hop.address,
        feedback__spam_addresses=["spam@example.org"],
        feedback__ham_addresses=["ham@example.org"],
        feedback__daily_quota=4,
        storage__journal_megabytes=128,
    ).ports
    for data in (mail.SHARED, mail.DISPUTED, mail.PERSONAL):
        send(ports["smtp"], data, [ALICE, BOB])
    send_reports(site)
    client = redis.Redis(unix_socket_path=str(site.state / "redis" / "redis.sock"))
    for key in client.scan_iter():
        client.persist(key)  # or the per-user reports would expire a year after this ran
    client.bgrewriteaof()
    wait_for(lambda: not client.info()["aof_rewrite_in_progress"])
    site.stop()
    return [header(delivery.data, "X-Nbfilter-Id") for delivery in hop.deliveries]


def get_token_counts(site, data):
    tokens = site.json("explain", "-", stdin=data)["tokens"]
    return dict(sorted((row["token"], f"{row['spam']}/{row['ham']}") for row in tokens))


def get_token_score(site, data):
    """Return the part of the score that comes from stored counts, which no later version may change."""
    return sum(token["weight"] for token in site.json("explain", "-", stdin=data)["tokens"])


def main(program, name):
    daemon.PROGRAM[:] = [program]
    folder, hop = Path(__file__).with_name(name), NextHop()
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        site = daemon.Nbfilter(scratch, storage__scan_days=3650)
        train(site)
        anonymize_oldest_entries(site)
        said = {
            "scans": run_daemon(site, hop),
            "status": {key: site.json("status")[key] for key in ("spam", "ham", "tokens", "journal_entries", "held")},
            "reports": [row for row in site.rows("journal") if row["route"] != "command"],
            "scores": {key: get_token_score(site, data) for key, data in mail.PROBES.items()},
            "counts": {key: get_token_counts(site, data) for key, data in mail.PROBES.items()},
        }
        site.run("backup", folder / "backup.gz")
        (folder / "said.json").write_text(json.dumps(said, indent=1) + "\n")
        with tarfile.open(folder / "store.tar.xz", "w:xz") as archive:
            archive.add(site.state / "redis" / "appendonlydir", "redis/appendonlydir")
    hop.close()


main(*sys.argv[1:])
