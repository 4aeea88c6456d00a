"""One message's case: what was decided for each recipient, why, and what would be decided now."""

from dataclasses import dataclass, field

import msgspec

from nbfilter.bayes.decision import Decision
from nbfilter.config.schema import Config
from nbfilter.errors import NbfilterError
from nbfilter.features.parsing import ParsedMessage
from nbfilter.operations import sentences
from nbfilter.policy.decisions import Policy
from nbfilter.policy.inputs import ScanResult
from nbfilter.scanning.explaining import Explanation, explain, recall
from nbfilter.scanning.scoring import Scorer
from nbfilter.scanning.switches import shadow_switch
from nbfilter.store.opening import Store
from nbfilter.store.records import Entry
from nbfilter.store.scan_records import Copy, Query, ScanRecord
from nbfilter.store.selection import Selection, select_entries
from nbfilter.tokens import Label

_MOST_USERS, _MOST_REPORTS, _MOST_OTHER_SCANS = 100, 100, 10


class TokensGone(NbfilterError):
    def __init__(self, record: ScanRecord) -> None:
        why = "was not read for its words" if record.verdict == "outgoing" or not record.identity else "is too old"
        super().__init__(f"this message {why}, so its tokens are not kept: give `nbfilter learn` or `explain` its file")


@dataclass
class Case:
    record: ScanRecord | None = None
    """None for a message that was given as a file."""
    now: list[Copy] = field(default_factory=list)
    """What the next copy would get. Empty, like `explanation`, if its tokens are no longer kept."""
    explanation: Explanation | None = None
    reports: list[Entry] = field(default_factory=list)
    """Of this message, and the personal ones that decided it then or would now."""
    other_scans: list[ScanRecord] = field(default_factory=list)
    """With the same Message-ID, as when a list sends each recipient their own copy."""

    @property
    def changes(self) -> list[str]:
        delivered = self.record.delivered if self.record else []
        pairs = zip(delivered, self.now, strict=False)
        return [sentences.change(then.users, then.decision, now.decision) for then, now in pairs]


class Cases:
    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._policy, self._scorer = store, Policy(config), Scorer(store)
        self._shadow = shadow_switch(config)

    async def decide(self, parsed: ParsedMessage, user: str | None) -> Copy:
        users = [self._policy.users.resolve(user)] if user else []
        result = ScanResult.of(parsed, await self._scorer.assess(parsed, users))
        return Copy(users, self._policy.decide(result, users, True))

    async def of_message(self, parsed: ParsedMessage, user: str | None = None) -> Case:
        now = [await self.decide(parsed, user)]
        return Case(None, now, await explain(self._store, parsed), await self._reports(parsed.identities, now))

    async def of_record(self, record: ScanRecord) -> Case:
        case = Case(record)
        if parsed := await recall(self._store, record):
            case.now, case.explanation = await self._next_copies(record, parsed), await explain(self._store, parsed)
        if record.message_id:
            found = await self._store.scans.search(Query(id=record.message_id), _MOST_OTHER_SCANS + 1)
            case.other_scans = [each for each in found if each.id != record.id][:_MOST_OTHER_SCANS]
        case.reports = await self._reports([record.identity], record.delivered + case.now)
        return case

    async def message_of(self, record: ScanRecord) -> ParsedMessage:
        if (parsed := await recall(self._store, record)) is None:
            raise TokensGone(record)
        return parsed

    async def outlook(self, record: ScanRecord, label: Label) -> list[str]:
        """After a correction: whether the next copy gets that verdict, and if not, what to change."""
        copies = await self._next_copies(record, await self.message_of(record))
        shadow = ["Shadow mode is on, so the other filter decides. Without it:"] * self._shadow.is_on
        return shadow + [sentences.outlook(copy.users, copy.decision, label) for copy in copies]

    async def _next_copies(self, record: ScanRecord, parsed: ParsedMessage) -> list[Copy]:
        assessment = await self._scorer.assess(parsed, record.users[:_MOST_USERS])
        for copy in record.delivered:  # the ids that it answered are not kept
            if copy.decision.reason in ("reply", "bounce"):
                assessment.relations |= dict.fromkeys(
                    copy.users, "reply" if copy.decision.reason == "reply" else "bounce"
                )
        result = result_of(record, ScanResult.of(parsed, assessment))
        return [
            Copy(each.users, self._policy.decide(result, each.users, record.action == "reject"))
            for each in record.delivered
        ]

    async def _reports(self, identities: list[str], copies: list[Copy]) -> list[Entry]:
        model_store = self._store.model
        own = (
            [entry async for entry in select_entries(model_store, Selection(identities=identities))]
            if all(identities)
            else []
        )
        personal = await model_store.entries([copy.decision.report for copy in copies if copy.decision.report])
        return list({entry.id: entry for entry in (*personal, *own[:_MOST_REPORTS])}.values())


def result_of(record: ScanRecord, result: ScanResult) -> ScanResult:
    """With what the record knows of the envelope."""
    return msgspec.structs.replace(result, origin=record.sender, client=record.client, mailboxes=record.mailboxes)


def decision_for(copies: list[Copy], user: str | None) -> Decision:
    return next(
        (copy.decision for copy in copies if user in copy.users), Policy.mildest(each.decision for each in copies)
    )
