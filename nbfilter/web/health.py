"""/metrics, /healthz and /readyz. They show no mail, so they need no token."""

import asyncio
import os
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from nbfilter.config.schema import Config
from nbfilter.errors import NbfilterError
from nbfilter.operations.status import Status, read_status, spool_status
from nbfilter.protocols.relay import next_hops
from nbfilter.scanning.switches import bypass_switch
from nbfilter.store.embedded.launcher import is_disk_full
from nbfilter.store.opening import Store
from nbfilter.training.self_check import SelfCheck


class _Gauges(Collector):
    def __init__(self, config: Config, status: Status | None, outgoing: list[tuple[str, str, int]]) -> None:
        self._config, self._status, self._outgoing = config, status, outgoing

    def collect(self) -> Iterator[Metric]:
        status, spool = self._status, spool_status(self._config)
        directories = filter(os.path.isdir, (self._config.state_dir, self._config.feedback.spool_dir))
        gauges: list[tuple[str, str, float]] = [
            ("store_up", "Whether Redis answers.", status is not None),
            (
                "disk_full",
                "Whether the disk of state_dir or of the spool is full.",
                any(map(is_disk_full, directories)),
            ),
            ("bypass", "Whether mail passes unscored by order.", bypass_switch(self._config).is_on),
            ("spool_reports", "Reports that wait to be learned.", spool.waiting),
            ("spool_oldest_seconds", "The age of the oldest of them.", spool.oldest_seconds),
            ("spool_set_aside", "Files in the spool that are not reports.", spool.set_aside),
        ]
        if status:
            gauges += [
                ("trained", "Whether the model gives verdicts.", status.trained),
                ("model_lost", "Whether the model has vanished or shrunk.", bool(status.loss)),
                ("learned_spam", "Spam in the shared model.", status.spam),
                ("learned_ham", "Ham in the shared model.", status.ham),
                ("tokens", "Tokens in the shared model.", status.tokens),
                ("journal_bytes", "The journal's share of Redis.", status.journal_bytes),
                ("held_reports", "Reports that wait for the operator.", status.held),
                ("last_learned_timestamp_seconds", "When the latest report was made.", status.last_learned or 0),
                ("known_ham_tagged_ratio", "Known good mail that would be tagged now.", status.known_mail.ham_tagged),
                ("known_spam_missed_ratio", "Known spam that would be missed now.", status.known_mail.spam_missed),
                ("known_mail_misjudged", "Whether either is too much.", status.known_mail.is_failing),
            ]
            description = "Messages of the last week, of each kind of which too little good mail is learned."
            unfamiliar = GaugeMetricFamily("nbfilter_unfamiliar_messages", description, labels=["kind"])
            for each in status.unfamiliar_kinds:
                unfamiliar.add_metric([each.kind], each.messages)
            yield unfamiliar
        description = "Messages that users sent, by how they scored."
        outgoing = CounterMetricFamily("nbfilter_outgoing_messages", description, labels=["login", "verdict"])
        for login, verdict, count in self._outgoing:
            outgoing.add_metric([login, verdict], count)
        yield outgoing
        for name, description, value in gauges:
            yield GaugeMetricFamily(f"nbfilter_{name}", description, float(value))


class Health:
    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config
        self._next_hops = next_hops(config)
        self._self_check = SelfCheck(store, config)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/metrics", self.metrics), web.get("/healthz", self.alive), web.get("/readyz", self.ready)]

    async def status(self) -> Status:
        return await read_status(self._store, self._config, self._self_check)

    async def problems(self) -> list[str]:
        """What keeps mail from being scored and passed on."""
        found = []
        try:
            await self._read_state()
        except NbfilterError as error:
            found.append(str(error))
        for hop in self._next_hops.values():
            try:
                async with asyncio.timeout(3):
                    (await hop.connect()).quit()
            except (NbfilterError, TimeoutError) as error:
                found.append(f"the next hop {hop.address} is unavailable: {str(error) or 'it is silent'}")
        return found

    async def _read_state(self) -> None:
        """As a scan would, with its deadline."""
        [raw_state] = await self._store.redis.batch([self._store.model.state_command()], is_for_scan=True)
        self._store.model.decode_state(raw_state)

    async def alive(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(self, request: web.Request) -> web.Response:
        problems = await self.problems()
        return web.Response(status=503 if problems else 200, text="\n".join(problems or ["ok"]) + "\n")

    async def metrics(self, request: web.Request) -> web.Response:
        try:
            await self._read_state()
            status, outgoing = await self.status(), await self._store.outgoing_counts.get_counts()
        except NbfilterError:
            status, outgoing = None, []
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        registry.register(_Gauges(self._config, status, outgoing))
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})
