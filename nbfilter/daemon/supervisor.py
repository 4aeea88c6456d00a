"""The daemon's first process: it holds the sockets, keeps its children running, and answers signals."""

import asyncio
import ctypes
import mmap
import multiprocessing
import os
import resource
import signal
import time
from collections.abc import Callable
from functools import partial

import structlog

from nbfilter.config.schema import Config
from nbfilter.daemon import systemd
from nbfilter.daemon.child import RETIRE, Life
from nbfilter.daemon.listeners import Listeners, Sockets
from nbfilter.daemon.logs import start_logging
from nbfilter.daemon.maintenance import run_maintenance
from nbfilter.daemon.memory_limits import get_worker_count
from nbfilter.daemon.preflight import check_files, prepare_folders
from nbfilter.daemon.worker import STOP_SECONDS, filter_mail
from nbfilter.errors import ConfigError, NbfilterError, StoreUnavailable
from nbfilter.policy.decisions import Policy
from nbfilter.store.embedded.server import PrivateRedis, private_redis
from nbfilter.store.opening import open_store

STUCK_SECONDS = 30
_REVIVAL_SECONDS = 10
_SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD, RETIRE]

log = structlog.get_logger()


class _Child:
    def __init__(self, role: str, config: Config, private: PrivateRedis | None, sockets: Sockets) -> None:
        self.role, self.started = role, time.monotonic()
        self.heartbeat = ctypes.c_double.from_buffer(mmap.mmap(-1, 8))
        supervisor = os.getpid()

        def run() -> None:
            own = [(name, link) for name, link in sockets if (name == "http") == (role == "maintenance")]
            for _, link in set(sockets) - set(own):
                link.close()
            work = filter_mail if role == "worker" else run_maintenance
            Life(self.heartbeat, supervisor).run(partial(work, config, private, own))

        self.process = multiprocessing.get_context("fork").Process(target=run)
        self.process.start()

    def signal(self, number: int) -> None:
        if self.process.is_alive() and self.process.pid:
            os.kill(self.process.pid, number)


class Supervisor:
    def __init__(self, load: Callable[[], Config]) -> None:
        self._load = load
        self._config = load()
        self._listeners = Listeners()
        self._private: PrivateRedis | None = None
        self._next_revival = 0.0
        self._sockets: Sockets = []
        self._children: list[_Child] = []
        self._retired: list[_Child] = []

    def run(self) -> None:
        start_logging(self._config.log_level)
        check_files(self._config)
        prepare_folders(self._config)
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # a proxy needs two for each client
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        with private_redis(self._config, lambda news: log.warning("store_recovered", cause=news)) as self._private:
            try:
                self._check_store(self._config)
                self._start(self._config)
                log.info("started", pid=os.getpid(), listeners=sorted({name for name, _ in self._sockets}))
                self._watch()
            finally:
                self._stop()

    def _check_store(self, config: Config) -> None:
        """A store of another model stops us. One that is down does not: mail must flow."""

        async def read_shortfall() -> str:
            async with open_store(config, self._private) as store:
                [raw_state] = await store.redis.batch([store.model.state_command()], is_for_scan=True)
                return Policy(config).shortfall(store.model.decode_state(raw_state).totals)

        try:
            if self._private:
                self._private.wait_until_ready()
            if shortfall := asyncio.run(read_shortfall()):
                log.warning("untrained", cause=f"no verdicts yet: the model {shortfall}", fix="nbfilter learn")
        except StoreUnavailable as error:
            log.warning("store_unavailable", cause=str(error))

    def _start(self, config: Config) -> None:
        self._sockets = self._listeners.open(config)
        self._config, old = config, self._children
        start_logging(config.log_level)
        roles = ["maintenance"] + ["worker"] * get_worker_count(config)
        self._children = [_Child(role, config, self._private, self._sockets) for role in roles]
        while any(not child.heartbeat.value and child.process.is_alive() for child in self._children):
            time.sleep(0.005)
        for child in old:
            child.signal(RETIRE)
        self._retired += old
        systemd.notify("READY=1")

    def _watch(self) -> None:
        while True:
            received = signal.sigtimedwait(_SIGNALS, 0.5)
            if received and received.si_signo in (signal.SIGTERM, signal.SIGINT):
                return
            if received and received.si_signo == signal.SIGHUP:
                self._reload()
            self._replace_failed_children()
            self._retired = [child for child in self._retired if child.process.is_alive()]
            if self._private and time.monotonic() > self._next_revival:
                try:
                    self._private.revive()
                except (NbfilterError, OSError) as error:
                    self._next_revival = time.monotonic() + _REVIVAL_SECONDS
                    log.error("store_unavailable", cause=str(error), fix="nbfilter doctor")
            systemd.notify("WATCHDOG=1")

    def _replace_failed_children(self) -> None:
        now = time.monotonic()
        for position, child in enumerate(self._children):
            if child.process.is_alive():
                if now - max(child.heartbeat.value, child.started) > STUCK_SECONDS:
                    log.error("child_stuck", role=child.role, pid=child.process.pid)
                    child.process.kill()
            elif now - child.started > 0.5:  # one that dies at birth is not restarted in a tight loop
                log.error("child_died", role=child.role, pid=child.process.pid, status=child.process.exitcode)
                self._children[position] = _Child(child.role, self._config, self._private, self._sockets)

    def _reload(self) -> None:
        systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config, old = self._load(), self._config
            if (config.state_dir, bool(config.redis.url)) != (old.state_dir, bool(old.redis.url)):
                raise ConfigError("a change of `state_dir`, or to or from the private Redis, needs a restart")
            check_files(config)
            prepare_folders(config)
            self._check_store(config)
            self._start(config)
            log.info("reloaded")
        except (NbfilterError, OSError, ValueError) as error:
            log.error("reload_failed", cause=str(error), result="the old settings stay in force")
            systemd.notify("READY=1")

    def _stop(self) -> None:
        systemd.notify("STOPPING=1")
        self._listeners.close()
        children = self._children + self._retired
        for child in children:
            child.signal(signal.SIGTERM)
        deadline = time.monotonic() + STOP_SECONDS + 5
        for child in children:
            while child.process.is_alive() and time.monotonic() < deadline:
                child.process.join(0.5)
                systemd.notify("WATCHDOG=1")
            child.process.kill()
        if children:
            log.info("stopped")
