"""Score, then learn, each message in turn, on a model that lives only in memory."""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from nbfilter.bayes.decision import Verdict
from nbfilter.config.schema import Config
from nbfilter.evaluation.corpus import Sample
from nbfilter.mailboxes.importing import ImportTotals
from nbfilter.moderation.admission import run_pending_audits
from nbfilter.moderation.events import LabelEvent, LabelResult
from nbfilter.moderation.processor import apply_label
from nbfilter.policy.decisions import Policy
from nbfilter.policy.inputs import Assessment, ScanResult
from nbfilter.scanning.scoring import find_user_labels
from nbfilter.store.layers import MOST_REPORTS
from nbfilter.store.model_store import new_state
from nbfilter.store.records import LabelSource
from nbfilter.store.transaction import ModelTransaction
from nbfilter.tokens import OPPOSITE, Label
from nbfilter.training.runner import InMemoryRunner
from nbfilter.training.trainer import Trainer

_IMPORT_INTERVAL = 100


@dataclass
class Habits:
    """How feedback is given. By default the operator gives it, at once and rightly, on every message."""

    delay: int = 0
    """Messages that arrive before a label does."""
    only_errors: bool = False
    """Once the model gives verdicts."""
    wrong: float = 0.0
    seed: int = 0
    first: int = 0
    """Messages that the operator imports before the site opens. They are not judged."""
    users: int = 0
    """With users, each message goes to one of them, and their reports of mistakes are the feedback."""
    reported: dict[Label, float] = field(default_factory=lambda: {"ham": 0.8, "spam": 0.5})
    """The share of each class's mistakes that users report."""
    kept: dict[Label, float] = field(default_factory=lambda: {"ham": 0, "spam": 0})
    """The share of each class's delivered mail that users keep, and the operator imports as good."""
    opened: dict[Label, float] = field(default_factory=lambda: {"ham": 0, "spam": 0})
    """The share of each class's delivered mail that users open and do not delete, and a site import finds."""
    filed: float = 0
    """The share of opened ham that users move to another folder."""
    messages_a_day: int = 1000


class Result(NamedTuple):
    name: str
    label: Label
    score: float
    verdict: Verdict
    subject: str


def judged(policy: Policy, sample: Sample, assessment: Assessment, user: str = "") -> Result:
    decision = policy.decide(ScanResult(assessment), [user] if user else [], may_reject=False)
    return Result(sample.name, sample.label, decision.score, decision.verdict, sample.parsed.subject)


class Site:
    """The daemon's moderation, training and per-user reports, with no Redis behind them."""

    def __init__(self, config: Config) -> None:
        self.trainer, self._policy = Trainer(ModelTransaction(new_state(config.model)), config), Policy(config)
        self.reports: Counter[str] = Counter()
        """The outcomes of users' reports."""
        self._sketches: defaultdict[str, dict[str, bytes]] = defaultdict(dict)

    async def judge(self, sample: Sample, user: str = "") -> Result:
        sketches = {user: list(user_sketches.values())} if (user_sketches := self._sketches.get(user)) else {}
        breakdown = await self.trainer.score_message(sample.parsed.tokens, sample.parsed.passages)
        user_labels = find_user_labels(sample.parsed, [user], sketches, breakdown.suspicion)
        return judged(self._policy, sample, Assessment(breakdown.score, self.trainer.state.totals, user_labels), user)

    async def submit_label(self, event: LabelEvent) -> LabelResult:
        result = await apply_label(self.trainer, event)
        if event.source is LabelSource.REPORT and not event.is_uncertain:
            await run_pending_audits(self.trainer)
            self.reports[result.outcome] += 1
        for entry, sketch in result.sketches:
            user_sketches = self._sketches[entry.reporter]
            user_sketches[entry.identity] = sketch
            if len(user_sketches) > MOST_REPORTS:
                del user_sketches[next(iter(user_sketches))]
        return result

    async def import_labels(self, events: Iterable[LabelEvent]) -> None:
        """Apply `events` as one `nbfilter learn` command."""
        totals = ImportTotals(InMemoryRunner(self.trainer), self.trainer.state, self.trainer.config)
        for event in events:
            totals.add_result(await self.submit_label(event))
        await totals.settle()

    async def import_mailbox(self, samples: Iterable[Sample]) -> None:
        """Import `samples` in the operator's name."""
        await self.import_labels(
            LabelEvent(sample.parsed, sample.label, 0, ordinal=ordinal) for ordinal, sample in enumerate(samples)
        )


async def replay(samples: Iterable[Sample], site: Site, habits: Habits) -> list[Result]:
    rng, samples = random.Random(habits.seed), iter(samples)
    await site.import_mailbox(islice(samples, habits.first))
    results: list[Result] = []
    pending_imports: list[LabelEvent] = []
    delayed: deque[tuple[int, LabelEvent]] = deque()
    for index, sample in enumerate(samples):
        user = f"user{rng.randrange(habits.users)}@site.example" if habits.users else ""
        results.append(result := await site.judge(sample, user))
        # The same number of draws for every message, so that runs with different verdicts stay comparable.
        noise_draw, report_draw, keep_draw, file_draw = (rng.random() for _ in range(4))
        label = OPPOSITE[sample.label] if noise_draw < habits.wrong else sample.label
        is_trained, is_tagged = result.verdict != "untrained", result.verdict == "spam"
        looks_right = is_trained and is_tagged == (label == "spam")
        event = LabelEvent(sample.parsed, label, index * 86400 / habits.messages_a_day)
        if not user or not is_trained:
            if habits.only_errors and is_trained:
                event.source = LabelSource.OVERRIDE
            if not (habits.only_errors and looks_right):
                delayed.append((index + habits.delay, event))
        elif not looks_right and report_draw < habits.reported[label]:
            event.owner, event.source, event.route = user, LabelSource.REPORT, "move"
            delayed.append((index + habits.delay, event))
        elif not is_tagged and keep_draw < habits.kept[sample.label]:
            pending_imports.append(LabelEvent(sample.parsed, "ham", event.time, ordinal=len(pending_imports)))
        elif not is_tagged and keep_draw < habits.opened[sample.label]:
            source = LabelSource.FOLDER if sample.label == "ham" and file_draw < habits.filed else LabelSource.OPENED
            pending_imports.append(LabelEvent(sample.parsed, "ham", event.time, user, source, "site"))
        while delayed and delayed[0][0] <= index:
            await site.submit_label(delayed.popleft()[1])
        if pending_imports and (index + 1) % _IMPORT_INTERVAL == 0:
            await site.import_labels(pending_imports)
            pending_imports = []
    return results
