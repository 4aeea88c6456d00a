"""The one decision function behind every listener."""

import time
from collections.abc import Sequence

import msgspec
import structlog

from nbfilter import metrics
from nbfilter.bayes.decision import Decision
from nbfilter.config.schema import Config
from nbfilter.errors import NbfilterError
from nbfilter.features.parsing import ParsedMessage
from nbfilter.features.sender import Origin
from nbfilter.mail.edits import Edits, is_signed
from nbfilter.mail.mime import parse
from nbfilter.mail.verdicts import is_flagged
from nbfilter.policy.decisions import Policy
from nbfilter.policy.headers import build_edits
from nbfilter.policy.inputs import Assessment, Envelope, ScanResult
from nbfilter.scanning.aliases import PostfixAliases
from nbfilter.scanning.batching import Batcher
from nbfilter.scanning.outgoing import OutgoingMail
from nbfilter.scanning.personal_verdicts import PersonalVerdicts
from nbfilter.scanning.recording import Recorder
from nbfilter.scanning.scoring import Scorer
from nbfilter.scanning.switches import bypass_switch, shadow_switch
from nbfilter.store.opening import Store
from nbfilter.store.packing import join_tokens
from nbfilter.store.scan_records import Copy, ScanRecord
from nbfilter.store.scans import new_scan_id
from nbfilter.tokens import Passage

# Beyond this, the mail is bulk, and reading every recipient's layer would cost more than the scan.
MOST_PERSONAL_RECIPIENTS = 100
_MOST_RECORDED_BLOCKS = 60

_UNSCORED_OUTGOING = Decision("outgoing", "pass", 0.0, 0.0, "authenticated")


class Scan(msgspec.Struct):
    id: str
    envelope: Envelope
    result: ScanResult
    started: float
    size: int
    is_shadow: bool
    is_flagged: bool = False
    """By the other filter, in shadow mode."""
    keeps_subject: bool = False
    users: list[str] = []
    parsed: ParsedMessage | None = None
    outgoing: Decision = _UNSCORED_OUTGOING
    """A user's outgoing mail has one decision for all."""
    copies: dict[Decision, list[str]] = {}
    personal_decisions: dict[str, Decision] = {}
    """By user, those that Dovecot will put in place of their copy's."""


class Scanner:
    def __init__(self, store: Store, config: Config) -> None:
        self.policy = Policy(config)
        self.reader = config.reader()
        self.recorder = Recorder(store, config.storage.scan_days > 0)
        self.shadow = shadow_switch(config)
        self._bypass = bypass_switch(config)
        self._aliases = PostfixAliases(config)
        self._outgoing = OutgoingMail(store, config)
        self._scorer = Scorer(store)
        self._personal_verdicts = PersonalVerdicts(config.feedback)
        self._subject_tag = config.policy.subject_tag
        self._spares_signed_subjects = bool(self._subject_tag) and not config.policy.tag_signed_subjects
        self._log = structlog.get_logger().bind()
        self._batcher = Batcher(self._scan_batch)
        self._failed_at, self._failure = 0.0, ""

    async def scan(self, data: bytes, envelope: Envelope) -> Scan:
        """Never raises: mail that cannot be scored is marked so."""
        result = ScanResult(
            None, problem="error", origin=Origin(envelope_sender=envelope.sender), client=envelope.client
        )
        scan = Scan(new_scan_id(), envelope, result, time.perf_counter(), len(data), self.shadow.is_on)
        if not envelope.is_outgoing and (aliases := list(filter(self._aliases.may_be_alias, envelope.recipients))):
            try:
                result.mailboxes = await self._aliases.expand(aliases)
            except NbfilterError as error:
                result.are_mailboxes_known = False
                metrics.note_failure("aliases", "aliases_unknown", id=scan.id, cause=str(error))
        scan.users = self.policy.users_behind(result, envelope.recipients)
        await self._batcher.submit((scan, data))
        metrics.scan_seconds.observe(time.perf_counter() - scan.started)
        if envelope.is_outgoing and scan.parsed and result.assessment:
            scan.outgoing = await self._decide_outgoing(scan, scan.parsed, data)
        return scan

    async def _decide_outgoing(self, scan: Scan, parsed: ParsedMessage, data: bytes) -> Decision:
        envelope = scan.envelope
        own = self.policy.decide(ScanResult(scan.result.assessment, scan.result.is_gtube), [], may_reject=False)
        is_deferred = bool(envelope.login) and await self._outgoing.note(
            self.policy.users.resolve(envelope.login),
            envelope.recipients if envelope.sender else [],
            data,
            parsed,
            own.verdict == "spam",
        )
        reason = "authenticated, looks like spam" if own.verdict == "spam" else "authenticated"
        return msgspec.structs.replace(
            own, verdict="outgoing", action="defer" if is_deferred else "pass", reason=reason
        )

    async def _scan_batch(self, batch: list[tuple[Scan, bytes]]) -> None:
        is_bypassed = self._bypass.is_on
        read = [(scan, parsed) for scan, data in batch if (parsed := self._read(scan, data, is_bypassed))]
        # Mail that waited behind a failure shares it, or it would wait for two deadlines.
        if read and batch[0][0].started > self._failed_at:
            mail = [
                (each, [] if scan.envelope.is_outgoing else scan.users[:MOST_PERSONAL_RECIPIENTS])
                for scan, each in read
            ]
            try:
                for (scan, _), assessment in zip(read, await self._scorer.assess_all(mail), strict=True):
                    scan.result.assessment, scan.result.problem = assessment, ""
                return
            except NbfilterError as error:
                self._failed_at, self._failure = time.perf_counter(), str(error)
        for scan, _ in read:
            scan.result.problem = "store"
            metrics.note_failure("store", "scan_failed", id=scan.id, cause=self._failure)

    def _read(self, scan: Scan, data: bytes, is_bypassed: bool) -> ParsedMessage | None:
        """None if it is not to be scored. Even then its headers are read, so that it can be found."""
        result = scan.result
        if is_bypassed:
            result.origin, result.problem = None, "bypass"
        try:
            scan.is_flagged = scan.is_shadow and is_flagged(parse(data))
            if is_bypassed:
                scan.parsed = self.reader.read_headers(data)
                return None
            scan.keeps_subject = self._spares_signed_subjects and is_signed(data)
            scan.parsed = parsed = self.reader.read(data, scan.envelope.sender)
        except Exception as error:
            metrics.note_bug(error, id=scan.id)
            return None
        for bug in parsed.bugs:
            metrics.log_bug(bug, id=scan.id)
        result.is_gtube, result.origin = parsed.is_gtube, parsed.origin
        if scan.envelope.is_outgoing:  # its sender is our own user, whom no verifier has looked at
            parsed.tokens = parsed.tokens._replace(sender=())
        return parsed

    def decide(self, scan: Scan, recipients: Sequence[str], may_reject: bool) -> tuple[Decision, Edits]:
        """For one copy of the message, which goes to these recipients."""
        decision, exceptions = scan.outgoing, dict[str, Decision]()
        if not scan.envelope.is_outgoing:
            decision, exceptions = self.policy.decide_with_exceptions(scan.result, recipients, may_reject)
        if scan.is_shadow:
            decision = msgspec.structs.replace(decision, action="pass", is_shadow=True)
        elif exceptions and decision.action != "defer":
            self._publish_exceptions(scan, exceptions)
        scan.copies.setdefault(decision, []).extend(recipients)
        return decision, build_edits(decision, scan.id, "" if scan.keeps_subject else self._subject_tag)

    def _publish_exceptions(self, scan: Scan, exceptions: dict[str, Decision]) -> None:
        try:
            if self._personal_verdicts.publish(scan.id, exceptions):
                scan.personal_decisions.update(
                    zip(map(self.policy.users.resolve, exceptions), exceptions.values(), strict=True)
                )
        except OSError as error:
            metrics.note_failure("spool", "personal_verdicts_not_written", id=scan.id, cause=error.strerror)

    def finish(self, scan: Scan, listener: str, reply: int | None = None) -> None:
        """Log, count and record a message, once its fate is known. `reply` is the SMTP code that its sender got."""
        envelope, decision = scan.envelope, self.policy.mildest(scan.copies)
        self._log.info(
            "message",
            id=scan.id,
            queue_id=envelope.queue_id or None,
            door=listener,
            verdict=decision.verdict,
            score=round(decision.score, 3) if decision.has_score else None,
            probability=round(decision.probability, 4) if decision.has_score else None,
            action=decision.action,
            reason=decision.reason,
            reply=reply,
            **({"login": envelope.login} if envelope.login else {}),
            **({"shadow": True, "other_filter": "spam" if scan.is_flagged else "ham"} if scan.is_shadow else {}),
            **({"exceeded": scan.parsed.exceeded_budgets} if scan.parsed and scan.parsed.exceeded_budgets else {}),
            bytes=scan.size,
            duration_ms=round((time.perf_counter() - scan.started) * 1000, 2),
        )
        metrics.messages(listener, decision.verdict, decision.action).inc()
        parsed, assessment = scan.parsed, scan.result.assessment
        tokens = b""
        if parsed and parsed.identity and self.recorder.keeps_scans and not envelope.is_outgoing:
            tokens = join_tokens(parsed.tokens, _passages_to_record(parsed, assessment))
        kind = assessment.kind if assessment and not envelope.is_outgoing else ""
        self.recorder.note(self._record(scan, decision, reply), kind, tokens)

    def _record(self, scan: Scan, decision: Decision, reply: int | None) -> ScanRecord:
        envelope, parsed = scan.envelope, scan.parsed or self.reader.read_headers(b"")
        is_compared = scan.is_shadow and decision.verdict in ("ham", "unsure", "spam")
        resolve, personal = self.policy.users.resolve, scan.personal_decisions
        copies = [Copy([user], decision) for user, decision in personal.items()]
        copies += [
            Copy([user for user in dict.fromkeys(map(resolve, recipients)) if user not in personal], decision)
            for decision, recipients in scan.copies.items()
        ]
        return ScanRecord(
            scan.id,
            time.time(),
            envelope.queue_id,
            parsed.message_id,
            parsed.identity,
            parsed.author,
            parsed.subject,
            scan.users,
            decision.verdict,
            decision.action,
            decision.score,
            parsed.tokenizer,
            copies,
            _storable(parsed.origin.envelope_sender or envelope.sender or ""),
            resolve(envelope.login),
            envelope.client[:50],
            reply,
            ("spam" if scan.is_flagged else "ham") if is_compared else "",
            (parsed.origin.proof, parsed.origin.fails_dmarc, parsed.origin.spf),
            parsed.origin.name,
            {resolve(alias): tuple(map(resolve, own)) for alias, own in scan.result.mailboxes.items()},
        )


def _storable(address: str) -> str:
    return address[:254].encode(errors="replace").decode()


def _passages_to_record(parsed: ParsedMessage, assessment: Assessment | None) -> list[Passage]:
    """Enough to explain the verdict. To overturn a bad one takes the rest too, or another stretch would decide."""
    if assessment is None or assessment.judgement is None:
        return []
    decisive: list[Passage] = (
        [[assessment.judgement.tokens.text]] if "stretch" in assessment.judgement.adjustments else []
    )
    return decisive + [passage[:_MOST_RECORDED_BLOCKS] for passage in parsed.passages if assessment.score > 0]
