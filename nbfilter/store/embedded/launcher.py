"""A small process that runs the private Redis for as long as any nbfilter process uses it.

Users hold a shared lock on the Redis folder. The kernel drops a lock however its holder dies, so the
server is never orphaned, and it does not matter which of several users started it.
Run as a script, with the standard library only, so that it starts quickly.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading

SOCKET, LOG, LOCK, DATA = "redis.sock", "redis.log", "keeper.lock", "appendonlydir"
DISK_FULL = "disk-full"
"""This file is there while Redis does not sync each write."""

_MOST_RESERVE_BYTES = 32 * 1024 * 1024
_POLL_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1
# Without the preamble the files hold plain commands, which every version of Redis and Valkey can read.
# Redis would cut a file at any damage that looks like its end, so `recovery` decides that.
# fmt: off
_OPTIONS = [
    "--port", "0", "--unixsocket", SOCKET, "--unixsocketperm", "700", "--logfile", LOG, "--loglevel", "warning",
    "--appendonly", "yes", "--save", "", "--aof-use-rdb-preamble", "no", "--aof-load-truncated", "no",
]
# fmt: on


def is_disk_full(folder: str) -> bool:
    """Nearly so: what is being written just now must still fit."""
    disk = os.statvfs(folder)
    free = disk.f_bfree if os.stat(folder).st_uid == 0 else disk.f_bavail
    return free * disk.f_frsize < min(_MOST_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 16)


def launch(folder: str, *programs: str) -> int:
    """Tries each program in turn, until one can read the files."""
    os.chdir(folder)
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the daemon blocks the signals that it waits for
    owner = os.stat(".")
    if os.geteuid() == 0 and owner.st_uid != 0:  # root's files would lock the daemon out
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    only_launcher = os.open(LOCK, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(only_launcher, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return 0
    woken, unused = threading.Event(), threading.Event()

    def wait_until_unused() -> None:
        fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX)
        unused.set()
        woken.set()

    threading.Thread(target=wait_until_unused, daemon=True).start()
    for program in programs:
        while not unused.is_set():
            server = _Server(program, only_launcher, woken)
            while not woken.wait(_POLL_SECONDS):
                server.look_after()
            woken.clear()
            if unused.is_set():
                server.stop()
            elif server.process.returncode > 0 and not (server.syncs and is_disk_full(".")):
                break
        else:
            return 0
    return 1


class _Server:
    """A Redis that syncs each write exits when one fails. Otherwise it only refuses writes, and scoring goes on."""

    def __init__(self, program: str, lock: int, ended: threading.Event) -> None:
        self.syncs = not is_disk_full(".")
        self._has_other_format = os.path.isdir(DATA) and any(name.endswith(".rdb") for name in os.listdir(DATA))
        self._note_syncing()
        prctl = ctypes.CDLL(None).prctl
        self.process = subprocess.Popen(
            [program, *_OPTIONS, "--appendfsync", "always" if self.syncs else "everysec"],
            pass_fds=[lock],
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        threading.Thread(target=lambda: (self.process.wait(), ended.set()), daemon=True).start()  # type: ignore[func-returns-value]

    def _note_syncing(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(DISK_FULL) if self.syncs else os.close(os.open(DISK_FULL, os.O_CREAT | os.O_WRONLY))

    def look_after(self) -> None:
        if (has_room := not is_disk_full(".")) != self.syncs:
            if _ask(b"CONFIG SET appendfsync %b" % (b"always" if has_room else b"everysec")) == b"+":
                self.syncs = has_room
                self._note_syncing()
        elif self._has_other_format and has_room and _ask(b"BGREWRITEAOF") == b"+":
            self._has_other_format = False

    def stop(self) -> None:
        self.process.terminate()
        _ask(b"SHUTDOWN")  # Redis can take 100 ms to notice a signal
        try:
            self.process.wait(10 if self.syncs else 1)
        except subprocess.TimeoutExpired:
            self.process.kill()  # every acknowledged write is on disk already
            self.process.wait()


def _ask(command: bytes) -> bytes:
    """The reply's first byte."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as link:
        link.settimeout(2)
        link.connect(SOCKET)
        link.sendall(command + b"\r\n")
        return link.recv(200)[:1]
    return b""


if __name__ == "__main__":
    sys.exit(launch(*sys.argv[1:]))
