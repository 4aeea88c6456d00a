"""Checks of a whole installation. Each names what is wrong and the fix; none delivers mail or leaves a trace."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from typing import Literal

import msgspec

from nbfilter.bayes.impersonation import Claim
from nbfilter.config.loading import LISTENERS
from nbfilter.config.schema import Config
from nbfilter.config.values import Address
from nbfilter.daemon.preflight import check_files
from nbfilter.errors import ConfigError, DamagedStore, DiskFull, NbfilterError
from nbfilter.features.parsing import MessageParser
from nbfilter.moderation.events import LabelEvent
from nbfilter.moderation.processor import submit_labels
from nbfilter.operations.checks import Check
from nbfilter.operations.periods import local_time
from nbfilter.operations.postfix_checks import check_postfix
from nbfilter.operations.status import Status, read_status, spool_status
from nbfilter.protocols import milter_wire
from nbfilter.protocols.relay import next_hops
from nbfilter.scanning.scoring import Scorer
from nbfilter.scanning.switches import bypass_switch, shadow_switch
from nbfilter.store.backup import check_contents
from nbfilter.store.data_loss import DataLossDetector
from nbfilter.store.embedded.launcher import is_disk_full
from nbfilter.store.embedded.recovery import kept_copies
from nbfilter.store.embedded.server import PrivateRedis, private_redis
from nbfilter.store.opening import Store, open_store
from nbfilter.store.records import ALL, LabelSource
from nbfilter.store.scan_records import Query
from nbfilter.training.runner import TransactionRunner

QUIET_DAYS = 21
LOPSIDED = 10
_RECENT_SCANS = 50

_OFFER = milter_wire.packet(
    milter_wire.Command.NEGOTIATE, milter_wire.OPTIONS.pack(milter_wire.VERSION, 0x1FF, 0x1FFFFF)
)
# For each kind of listener: what to send, and how a right answer starts.
_PROBES = {
    "milter": (_OFFER, b"\0\0\0\rO"),
    "spamc": (b"PING SPAMC/1.5\r\n\r\n", b"SPAMD/1.5 0"),
    "http": (b"GET /healthz HTTP/1.0\r\n\r\n", b"HTTP/1.0 200"),
}
_SMTP_PROBE = (b"", b"220 nbfilter")


async def examine(config: Config) -> AsyncIterator[Check]:
    try:
        check_files(config)
        yield Check("configuration", "ok", "valid")
    except NbfilterError as error:
        yield Check("configuration", "broken", str(error), "mend that setting")
        return
    addresses = {name: Address.parse(text) for name in LISTENERS if (text := getattr(config.listen, name))}
    if not addresses.keys() - {"http"}:
        yield Check("listeners", "warning", "none is set, so none was tried", "set `listen.milter` or `listen.smtp`")
    for name, address in addresses.items():
        yield await _check_listener(name, address)
    if (
        config.feedback.spam_addresses + config.feedback.ham_addresses
        and not {"milter", "submission"} & addresses.keys()
    ):
        fix = "set `listen.milter` or `listen.submission`"
        yield Check("report addresses", "warning", "no listener takes reports to them", fix)
    async for check in _check_next_hops(config):
        yield check
    if bypass_switch(config).is_on:
        yield Check("bypass", "warning", "mail passes unscored", "nbfilter bypass off")
    if shadow_switch(config).is_on:
        yield Check(
            "shadow",
            "warning",
            "another filter decides",
            "compare them with `nbfilter summary`, then `nbfilter shadow off`",
        )
    for check in await check_postfix(config):
        yield check
    yield _check_spool(config)
    try:
        with private_redis(config) as private:
            if private:
                private.wait_until_ready()
                for copy in kept_copies(private.folder):
                    finding = f"Redis's files were damaged once, and {copy} is what they held"
                    yield Check("recovery", "warning", finding, "delete that once you no longer want it")
            async with open_store(config, private) as store:
                status = await read_status(store, config)
                yield Check("redis", "ok", f"{store.redis.place} answers")
                if status.loss:
                    mark_file = DataLossDetector(config).file
                    fix = f"nbfilter restore --overwrite FILE. To go on without it, delete {mark_file}"
                    yield Check("model", "broken", status.loss, fix)
                for check in [*await _check_redis(store), *_check_model(status), *await _check_reporters(store)]:
                    yield check
                yield await _check_verifier(store, config)
                await check_contents(store)
            if private:
                private.check_disk()
            yield await _check_learning(config, private)
    except DiskFull as error:
        yield Check("disk", "broken", str(error), "free some space there; mail is still scored meanwhile")
    except DamagedStore as error:
        fix = "`nbfilter restore FILE --overwrite`. With no backup, install the server that wrote them"
        yield Check("redis", "broken", str(error), f"{fix}, or mend a copy with `redis-check-aof --fix`")
    except ConfigError as error:
        yield Check("store", "broken", str(error), "change the settings as that says")
    except NbfilterError as error:
        yield Check("redis", "broken", str(error), "start Redis, or mend the `redis` settings")


async def _check_listener(name: str, address: Address) -> Check:
    question, expected = _PROBES.get(name, _SMTP_PROBE)
    try:
        async with asyncio.timeout(5):
            if address.port is None:
                reader, writer = await asyncio.open_unix_connection(address.host)
            else:
                host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host)
                reader, writer = await asyncio.open_connection(host, address.port)
            writer.write(question)
            answer = await reader.read(100)
            writer.close()
    except PermissionError:
        return Check(f"listen.{name}", "broken", f"this user may not open {address}", "run doctor as root")
    except OSError:
        return Check(f"listen.{name}", "broken", f"nothing answers at {address}", "systemctl restart nbfilter")
    if not answer.startswith(expected):
        fix = "stop the other program there, or see the log for `peer_refused` and `limit_reached`"
        return Check(f"listen.{name}", "broken", f"{address} does not answer as nbfilter would", fix)
    return Check(f"listen.{name}", "ok", f"{address} answers")


async def _check_next_hops(config: Config) -> AsyncIterator[Check]:
    for name, hop in next_hops(config).items():
        title = f"next hop of {name}"
        try:
            link = await hop.connect()
            await link.ask(b"QUIT")
            link.abort()
        except NbfilterError as error:
            yield Check(title, "broken", f"{hop.address}: {error}", "start it, or mend the `next_hop` settings")
            continue
        if name != "lmtp" and b"XFORWARD" not in link.extensions:
            fix = "in Postfix, set smtpd_authorized_xforward_hosts on that listener"
            yield Check(title, "warning", f"{hop.address} takes no XFORWARD, so remote mail looks local", fix)
        else:
            yield Check(title, "ok", f"{hop.address} answers")


def _check_spool(config: Config) -> Check:
    folder, spool = config.feedback.spool_dir, spool_status(config)
    if os.path.exists(folder) and not os.access(folder, os.R_OK | os.W_OK):
        return Check("spool", "broken", f"this user cannot use {folder}", "run doctor as root, or mend its owner")
    if os.path.exists(folder) and is_disk_full(folder):
        finding = f"the disk that holds {folder} is full, so reports cannot wait there safely"
        return Check("spool", "broken", finding, "free some space there")
    if spool.oldest_seconds > 120:
        finding = f"{spool.waiting} reports are stuck, the oldest for {spool.oldest_seconds / 60:.0f} minutes"
        return Check(
            "spool", "broken", finding, "start the daemon and Redis; the log's `maintenance_failed` has the cause"
        )
    if spool.set_aside:
        fix = "the log's `report_set_aside` has the cause. Once that is fixed, rename them to *.report, or delete them"
        return Check("spool", "warning", f"{spool.set_aside} files {folder}/*.bad could not be learned", fix)
    return Check("spool", "ok", f"{spool.waiting} reports wait")


async def _check_redis(store: Store) -> list[Check]:
    try:
        info = await store.redis.info(store.model.keys["counts"])
    except NbfilterError:
        return [Check("persistence", "warning", "this Redis user may not run INFO", "add +info to its ACL")]
    checks = []
    if not info.get("aof_enabled"):
        finding = "Redis keeps no append-only file, so a crash loses reports that were acknowledged"
        checks.append(Check("persistence", "broken", finding, "set `appendonly yes` in redis.conf"))
    elif info.get("aof_last_write_status") != "ok":
        checks.append(Check("persistence", "broken", "Redis cannot write its append-only file", "free its disk"))
    else:
        checks.append(Check("persistence", "ok", "the append-only file is on"))
    policy, limit = info.get("maxmemory_policy", "noeviction"), info.get("maxmemory", 0)
    if policy != "noeviction":
        loses = "the whole model" if policy.startswith("allkeys") else "users' own layers"
        state: Literal["broken", "warning"] = "broken" if limit else "warning"
        checks.append(Check("eviction", state, f"{policy} can delete {loses}", "set `maxmemory-policy noeviction`"))
    elif limit and info["used_memory"] > 0.9 * limit:
        fix = "raise `maxmemory`, or lower the `storage` budgets"
        checks.append(Check("eviction", "warning", "Redis is over 90% full, and learning stops when it is full", fix))
    else:
        checks.append(Check("eviction", "ok", "Redis never deletes the model"))
    return checks


def _check_model(status: Status) -> list[Check]:
    learned = f"{status.spam:,} spam and {status.ham:,} ham"
    if not status.trained:
        fix = "nbfilter learn --site DIR, with the folder that holds your users' mail, or nbfilter learn --doveadm"
        checks = [Check("training", "broken", f"no verdicts yet: the model {status.shortfall}", fix)]
    elif max(status.spam, status.ham) >= LOPSIDED * min(status.spam, status.ham):
        fix = f"nbfilter learn --{'ham' if status.spam > status.ham else 'spam'} PATH"
        checks = [Check("training", "warning", f"lopsided, at {learned}", fix)]
    else:
        checks = [Check("training", "ok", learned)]
    checks += _check_knowledge(status) if status.trained else []
    if status.last_learned and status.last_learned < time.time() - QUIET_DAYS * 86400:
        finding = f"no feedback since {local_time(status.last_learned)}"
        checks.append(Check("feedback", "warning", finding, "move a message to Junk, then see `nbfilter journal`"))
    if status.held:
        checks.append(Check("feedback", "warning", f"{status.held} reports are held", "nbfilter journal --held"))
    for name in status.suspended_reporters:
        fix = "see `nbfilter journal --held`, then undo their wrong reports, or release one to end the suspension"
        checks.append(Check("feedback", "warning", f"{name} is suspended, so their reports are held", fix))
    if scanned := sum(status.last_24_hours.values()):
        unscored = status.last_24_hours.get("unscored", 0)
        finding = f"{scanned:,} messages in 24 hours, {unscored:,} of them unscored"
        checks.append(
            Check("traffic", "warning", finding, "see the log") if unscored else Check("traffic", "ok", finding)
        )
    else:
        fix = "check that the mail server's settings point at nbfilter"
        checks.append(Check("traffic", "warning", "no mail was scanned in 24 hours", fix))
    return checks


def _check_knowledge(status: Status) -> list[Check]:
    known = status.known_mail
    fix = "undo any wrong lessons that `nbfilter journal` shows, then run `nbfilter rebuild`"
    checks = [
        Check("known mail", "broken", str(known), fix) if known.is_failing else Check("known mail", "ok", str(known))
    ]
    if status.is_upgrading:
        finding = "an earlier version wrote this store, and its upgrade is not complete"
        checks.append(Check("upgrade", "warning", finding, "start the daemon, which does that by itself"))
    fix = "teach good mail of this kind with `nbfilter learn --ham PATH`; until then it may be tagged, but not rejected"
    return checks + [Check("unfamiliar mail", "warning", str(kind), fix) for kind in status.unfamiliar_kinds]


async def _check_verifier(store: Store, config: Config) -> Check:
    if not config.authserv_ids:
        finding = "none is named, so a phish cannot be told from the mail that it copies"
        fix = "verify DKIM and DMARC before nbfilter and set `authserv_ids`; `deploy/install.sh --verifiers` does both"
        return Check("verifier", "warning", finding, fix)
    recent = [await store.scans.tokens(record) for record in await store.scans.search(Query(), _RECENT_SCANS)]
    recent = list(filter(None, recent))
    checked = sum(Claim.of(stored[0].sender).is_checked for stored in recent if stored)
    finding = f"{checked} of the last {len(recent)} messages have results from {', '.join(config.authserv_ids)}"
    if recent and not checked:
        fix = "run the verifiers before nbfilter, and name them as their Authentication-Results headers do"
        return Check("verifier", "warning", finding, fix)
    return Check("verifier", "ok", finding)


async def _check_reporters(store: Store) -> list[Check]:
    [latest] = await store.model.newest([ALL], 100)
    if all(
        "@" in entry.reporter or entry.source is not LabelSource.REPORT for entry in await store.model.entries(latest)
    ):
        return []
    finding = "some users report under a login with no domain, so their mail does not get their own verdicts"
    return [Check("logins", "warning", finding, "set `feedback.default_domain`")]


async def _check_learning(config: Config, private: PrivateRedis | None) -> Check:
    """On a scratch model in the real Redis, so that scripts, permissions and free memory are all tried."""
    redis = msgspec.structs.replace(config.redis, prefix=f"{config.redis.prefix}:doctor:{os.urandom(4).hex()}")
    scratch = msgspec.structs.replace(config, redis=redis)
    spam, ham = map(
        MessageParser(config.model).read, [b"Subject: prize\n\nclaim it now\n", b"Subject: agenda\n\nsee notes\n"]
    )
    async with open_store(scratch, private) as store:
        scorer = Scorer(store)
        try:
            before = (await scorer.assess(spam)).score
            events = [LabelEvent(ham, "ham", time.time()), LabelEvent(spam, "spam", time.time())]
            await submit_labels(TransactionRunner(store, scratch), events)
            after = (await scorer.assess(spam)).score
        except NbfilterError as error:
            return Check("learning", "broken", str(error), "let this Redis user write and run scripts, or free memory")
        finally:
            await store.model.delete()
    finding = f"a lesson moved a scratch model's score from {before:.1f} to {after:.1f}"
    return Check("learning", "ok", finding) if after > before else Check("learning", "broken", finding, "report a bug")
