"""Starts the private Redis, and finds out why it does not start."""

import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from nbfilter.config.schema import Config
from nbfilter.errors import ConfigError, DamagedStore, DiskFull, StoreUnavailable
from nbfilter.store.embedded import launcher

START_SECONDS = 120
_DAEMON_RESTART_SECONDS = 5


class PrivateRedis:
    """Keeps the server in use from its creation until `close`, or until this process and its forks are gone."""

    def __init__(self, state_dir: str, on_recovery: Callable[[str], object]) -> None:
        self._on_recovery = on_recovery
        self.folder = Path(state_dir, "redis")
        self._launcher: subprocess.Popen[bytes] | None = None
        try:
            make_state_folder(self.folder)
            self._in_use = os.open(self.folder, os.O_RDONLY)
        except OSError as error:
            raise ConfigError(
                f"cannot use {self.folder}: {error.strerror}. Run as its owner, or choose another --state-dir"
            ) from None
        fcntl.flock(self._in_use, fcntl.LOCK_SH)
        self.socket = str(self.folder / "redis.sock")
        if len(os.fsencode(self.socket)) > 100:  # the kernel's limit on a socket's path
            self.socket = f"/proc/self/fd/{self._in_use}/redis.sock"

    def revive(self) -> None:
        """Start the server if it is not there, without waiting for it. Raises if the last try has failed for good."""
        if (self._launcher is not None and self._launcher.poll() is None) or self._ping(0.2) is not None:
            return
        if self._launcher is not None and self._launcher.returncode > 0:
            self._launcher = None
            self._recover()
        # Redis first: version 0.1.0 let it write a format that Valkey cannot read. Each can read what is written now.
        if not (programs := list(filter(None, map(shutil.which, ("redis-server", "valkey-server"))))):
            raise ConfigError("no Redis server is installed: run `apt-get install redis-server`, or give --redis URL")
        command = [sys.executable, "-I", "-S", launcher.__file__, str(self.folder), *programs]
        # Redis would tell systemd that our service is ready, and it refuses a locale that is not installed.
        environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"} | {"LC_ALL": "C"}
        quiet = subprocess.DEVNULL
        self._launcher = subprocess.Popen(
            command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True, env=environment
        )

    def _recover(self) -> None:
        from nbfilter.store.embedded.recovery import mend_torn_end

        with self._without_server() as is_alone:
            if is_alone and (news := mend_torn_end(self.folder)):
                self._on_recovery(news)
            elif is_alone:
                log = self.folder / launcher.LOG
                lines = log.read_bytes()[-2000:].decode(errors="replace").splitlines() if log.exists() else []
                complaint = " ".join(line.partition(" # ")[2] for line in lines[-2:]) or "it left no log"
                if any(word in complaint for word in ("RDB", "AOF", "append only file", "manifest")):
                    raise DamagedStore(f"no installed Redis or Valkey can read the files in {self.folder}: {complaint}")
                raise StoreUnavailable(f"the private Redis in {self.folder} did not start: {complaint}")

    @contextlib.contextmanager
    def _without_server(self) -> Iterator[bool]:
        """Whether no server runs. None can start meanwhile."""
        with (self.folder / launcher.LOCK).open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    def set_files_aside(self) -> Path:
        from nbfilter.store.embedded.recovery import new_copy_name

        for _ in range(10 * START_SECONDS):  # a daemon may be trying to start it
            with self._without_server() as is_alone:
                if is_alone:
                    return (self.folder / launcher.DATA).rename(new_copy_name(self.folder))
            time.sleep(0.1)
        raise StoreUnavailable(f"the private Redis in {self.folder} is in use")

    def check_disk(self) -> None:
        """Raises unless a write would last."""
        if not (self.folder.exists() and os.path.samestat(self.folder.stat(), os.fstat(self._in_use))):
            raise StoreUnavailable(f"{self.folder} has been removed or replaced: restart the daemon")
        if launcher.is_disk_full(str(self.folder)) or os.access(self.folder / launcher.DISK_FULL, os.F_OK):
            raise DiskFull(f"the disk that holds {self.folder} is full, so nothing can be learned or recorded")

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        # While its disk is full, Redis answers a ping with that complaint.
        while not (answer := self._ping(5)) or not answer.startswith((b"+PONG", b"-MISCONF")):
            if answer == b"" or time.monotonic() > deadline:
                raise StoreUnavailable(f"the private Redis in {self.folder} does not answer")
            self.revive()
            time.sleep(0.003)

    def wait_for_restart(self) -> None:
        """systemd ends the server with the daemon. A daemon that restarts should start the next, inside its sandbox."""
        deadline = time.monotonic() + (0 if self._launcher else _DAEMON_RESTART_SECONDS)
        while self._ping(5) is None and time.monotonic() < deadline:
            time.sleep(0.05)
        self.wait_until_ready()

    def _ping(self, seconds: float) -> bytes | None:
        """None if nothing listens; empty if something does, but is silent."""
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(seconds)
            try:
                link.connect(self.socket)
                link.sendall(b"PING\r\n")
                return link.recv(200) or None
            except (TimeoutError, BlockingIOError):
                return b""
            except OSError:
                return None

    def close(self) -> None:
        """The last user waits for the server to end, so that its files can be moved or removed at once."""
        is_last = self._try_lock(fcntl.LOCK_EX) or not self._try_lock(fcntl.LOCK_SH)
        os.close(self._in_use)
        deadline = time.monotonic() + 2
        while is_last and time.monotonic() < deadline:
            if self._launcher.poll() is not None if self._launcher else not (self.folder / "redis.sock").exists():
                break
            time.sleep(0.001)

    def _try_lock(self, kind: int) -> bool:
        try:
            fcntl.flock(self._in_use, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def make_state_folder(folder: Path) -> None:
    """A private folder. If root makes it, it goes to the owner of the folder above."""
    if not folder.is_dir():
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        if os.geteuid() == 0:
            os.chown(folder, folder.parent.stat().st_uid, folder.parent.stat().st_gid)


def _warn(news: str) -> None:
    print(f"Warning: {news}.", file=sys.stderr)


@contextlib.contextmanager
def private_redis(config: Config, on_recovery: Callable[[str], object] = _warn) -> Iterator[PrivateRedis | None]:
    """None where the settings name a Redis. The server is starting, and may not answer yet."""
    if config.redis.url:
        yield None
        return
    with contextlib.closing(PrivateRedis(config.state_dir, on_recovery)) as server:
        server.revive()
        yield server
