"""Debian 13 with real systemd, under qemu's software emulation. It has no network."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support.system import ROOT, need, wait_for

RELEASE = "43afa74"
_PACKAGES = """systemd-sysv udev dbus linux-image-cloud-amd64 iproute2 procps ca-certificates python3-venv redis-server
    postfix dovecot-imapd dovecot-lmtpd dovecot-sieve rspamd opendkim opendkim-tools"""
_SHELL_UNIT = """[Service]
ExecStart=/bin/sh -c 'stty raw -echo; exec /bin/sh +i 2>/dev/null'
StandardInput=tty
TTYPath=/dev/ttyS1
Restart=always
[Install]
WantedBy=multi-user.target
"""


def _in_root(root, script):
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C.UTF-8", "PIP_FIND_LINKS": ""}
    subprocess.run(["chroot", root, "sh", "-ec", script], env=environment, check=True)


def build_root(root):
    """Once: later runs find it there."""
    if (root / "built").exists():
        return
    subprocess.run(["debootstrap", "--variant=minbase", "trixie", root], check=True)
    (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    (root / "usr/sbin/policy-rc.d").chmod(0o755)
    _in_root(root, f"apt-get update -qq; apt-get install -y -qq --no-install-recommends {' '.join(_PACKAGES.split())}")
    (root / "usr/sbin/policy-rc.d").unlink()
    (root / "etc/fstab").write_text("/dev/vda / ext4 defaults 0 1\n")
    (root / "etc/systemd/system/shell.service").write_text(_SHELL_UNIT)
    _in_root(root, "systemctl enable shell; systemctl disable redis-server rspamd; apt-get clean; touch /built")


def add_sources(root):
    """This tree, the last release, and the wheels of both."""
    for name in ("new", "old"):
        shutil.rmtree(root / "root" / name, ignore_errors=True)
        (root / "root" / name).mkdir()
    copy = f"git ls-files -zco --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -xC {root}/root/new"
    subprocess.run(f"{copy}; git archive {RELEASE} | tar -xC {root}/root/old", shell=True, cwd=ROOT, check=True)
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / "etc/ssl/certs/ca-certificates.crt")
    (root / "etc/pip.conf").unlink(missing_ok=True)
    download = "/tmp/pip/bin/pip download -q -d /root/wheels -c $tree/requirements.lock $tree hatchling"
    _in_root(root, f"python3 -m venv /tmp/pip; for tree in /root/new /root/old; do {download}; done")
    (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /root/wheels\n")


class VirtualMachine:
    def __init__(self, root):
        need("qemu-system-x86_64", "mkfs.ext4", root=True)
        self._root, self._folder = root, Path(tempfile.mkdtemp(prefix="nbf-vm-"))

    def __enter__(self):
        disk, port = self._folder / "disk", self._folder / "shell"
        subprocess.run(["mkfs.ext4", "-q", "-d", self._root, disk, "4G"], check=True)
        kernel_options = "root=/dev/vda rw console=ttyS0 mitigations=off systemd.default_device_timeout_sec=600"
        command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", "2048", "-nic", "none"]
        command += ["-kernel", max(self._root.glob("boot/vmlinuz-*")), "-initrd", max(self._root.glob("boot/initrd*"))]
        command += ["-append", kernel_options, "-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"]
        command += ["-device", "virtio-rng-pci", "-display", "none", "-serial", f"file:{self._folder}/console"]
        self._qemu = subprocess.Popen([*command, "-serial", f"unix:{port},server=on,wait=off"])
        wait_for(port.exists)
        self._link = socket.socket(socket.AF_UNIX)
        self._link.connect(str(port))
        self._link.settimeout(1800)
        self._output = self._link.makefile("rb")
        wait_for(lambda: b"login:" in (self._folder / "console").read_bytes(), 900)
        return self

    def __exit__(self, *_):
        self._qemu.kill()
        self._qemu.wait()
        self._link.close()
        shutil.rmtree(self._folder)

    def run(self, script, status=0):
        """The script's output."""
        mark, lines = os.urandom(8).hex(), []
        self._link.sendall(f"cat >/tmp/step <<'{mark}'\n{script}\n{mark}\n".encode())
        step = "HOME=/root timeout 1500 bash -e /tmp/step </dev/null >/tmp/output 2>&1"
        self._link.sendall(f"{step}; status=$?; cat /tmp/output; echo; echo {mark} $status\n".encode())
        while not (line := self._output.readline().decode(errors="replace")).startswith(mark):
            assert line, "the machine has stopped"
            lines.append(line)
        output = "".join(lines).strip()
        print(f"$ {script}\n{output[-3000:]}", flush=True)
        assert int(line.split()[1]) == status
        return output
