"""Real OpenDKIM and OpenDMARC with the settings in deploy/, and a DNS server of their own on loopback."""

import os
import subprocess

from support.mail import dkim_record
from support.system import ROOT, answers, free_port, need, wait_for

SIGNER = "shop.example"  # OpenDKIM's resolver never asks about .test
NEUTRAL_DOMAIN = "list.example"


class Verifiers:
    """`SIGNER` publishes its DKIM key, an SPF record that no test client is in, and a DMARC policy."""

    def __init__(self, folder):
        need("opendkim", "opendmarc", "dnsmasq", "unshare", root=True)
        self.ports = {"opendkim": free_port(), "opendmarc": free_port()}
        self.milters = ", ".join(f"inet:127.0.0.1:{port}" for port in self.ports.values())
        self._folder, self._processes = folder, []

    def __enter__(self):
        server, key = f"127.53.{os.getpid() // 250 % 250}.{os.getpid() % 250 + 1}", dkim_record()
        records = {
            f"test._domainkey.{SIGNER}": f"{key[:200]},{key[200:]}",
            SIGNER: "v=spf1 ip4:192.0.2.1 -all",
            NEUTRAL_DOMAIN: "v=spf1 ?all",
            f"_dmarc.{SIGNER}": "v=DMARC1; p=reject",
        }
        options = [
            "--keep-in-foreground",
            "--conf-file=/dev/null",
            "--pid-file=",
            "--no-resolv",
            "--no-hosts",
            "--local=/#/",
        ]
        options += [f"--listen-address={server}", "--bind-interfaces"]
        self._start("dnsmasq", *options, *(f"--txt-record={name},{text}" for name, text in records.items()))
        (resolver := self._folder / "resolv.conf").write_text(f"nameserver {server}\n")
        for name, port in self.ports.items():
            lines = (ROOT / "deploy" / "verifiers" / f"{name}.conf").read_text().splitlines()
            lines = [line for line in lines if not line.startswith(("Socket", "UserID", "PidFile", "Syslog"))]
            lines += [f"Socket inet:{port}@127.0.0.1", *([f"Nameservers {server}"] if name == "opendkim" else [])]
            (settings := self._folder / f"{name}.conf").write_text("\n".join(lines) + "\n")
            script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'  # OpenDMARC has no setting for its resolver
            self._start(
                "unshare",
                "--mount",
                "sh",
                "-c",
                script,
                resolver,
                name,
                "-f",
                "-c" if name == "opendmarc" else "-x",
                settings,
            )
        wait_for(lambda: all(map(answers, self.ports.values())))
        return self

    def stop(self, *programs):
        """Kill those of dnsmasq, opendkim and opendmarc that `programs` names."""
        for process in self._processes:
            if not set(programs).isdisjoint(process.args):
                process.kill()
                process.wait()

    def _start(self, *command):
        self._processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL))

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
