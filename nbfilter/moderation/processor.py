"""The one path of every label: `submit_labels` applies events in one transaction, and `apply_label` is its steps."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from nbfilter.bayes.counts import Counts
from nbfilter.bayes.impersonation import Claim
from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.bayes.scoring import ScoreBreakdown
from nbfilter.bayes.similarity import compute_text_keys
from nbfilter.bayes.update_rule import compute_priority
from nbfilter.features.kinds import is_bounce, kind_of
from nbfilter.moderation.admission import admit_entry, exclude_entry
from nbfilter.moderation.events import LabelEvent, LabelResult, Outcome
from nbfilter.moderation.neighbors import Neighbor, build_report_sketch, find_neighbors
from nbfilter.moderation.overrides import apply_override
from nbfilter.moderation.repeats import find_current_labels, handle_repeat
from nbfilter.store.opening import Store
from nbfilter.store.records import Entry, LabelSource, by_message, get_neighbor_keys, get_sender_key
from nbfilter.store.status_reasons import StatusReason
from nbfilter.tokens import OPPOSITE, Tokens
from nbfilter.training.reverting import supersede
from nbfilter.training.runner import TransactionRunner
from nbfilter.training.trainer import Trainer


async def submit_labels(runner: TransactionRunner, events: list[LabelEvent]) -> list[LabelResult]:
    """Apply `events`. They are durable when this returns, and repeating it after a failure is safe."""

    async def apply_all(trainer: Trainer) -> list[LabelResult]:
        results = []
        for event, counts in zip(events, await _prefetch(trainer, events, runner.is_bulk), strict=True):
            results.append(await apply_label(trainer, event, counts))
            if not runner.is_bulk:
                await asyncio.sleep(0)  # mail keeps flowing during a long report
        return results

    # Even "known" must be confirmed: the first attempt may have reached only a primary that has since been replaced.
    results = await runner.run(apply_all, must_commit=True)
    await write_sketches(runner.store, (pair for result in results for pair in result.sketches))
    return results


async def write_sketches(store: Store, sketches: Iterable[tuple[Entry, bytes]]) -> None:
    by_user: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
    for entry, sketch in sketches:
        by_user[entry.reporter][entry.identity] = sketch
    for user, user_sketches in by_user.items():
        await store.layers.put(user, user_sketches)


async def apply_label(trainer: Trainer, event: LabelEvent, counts: Counts | None = None) -> LabelResult:
    """Resolve, validate and train on `event`. `counts` are those of its message, if they are loaded."""
    message, replaced = event.message, []
    is_scored = event.source is not LabelSource.IMPORT and not event.is_bootstrap
    before = (
        await trainer.score_message(message.tokens, message.passages)
        if is_scored
        else ScoreBreakdown(0, message.tokens)
    )
    is_correction = is_scored and trainer.is_misclassified(event.label, before.score)
    own_labels, other_labels = await find_current_labels(trainer, event)
    outcome, entry = await handle_repeat(trainer, event, is_correction, own_labels, other_labels)
    if outcome is None:
        entry = await _create_entry(trainer, event, is_correction)
        for earlier in own_labels:
            await supersede(trainer, earlier, "replaced", earlier.status_reason, entry)
        await trainer.set_tokens(entry, message, _select_tokens(entry, message.tokens, before), counts)
        if event.source is LabelSource.OVERRIDE:
            replaced = [other for other in own_labels if other.source is event.source and other.label != event.label]
            replaced += await apply_override(trainer, entry, message)
        elif event.source is LabelSource.IMPORT:
            for other in other_labels:
                if other.is_example and other.label != event.label and other.source <= LabelSource.FOLDER:
                    await supersede(trainer, other, "replaced", StatusReason.OUTRANKED, entry)
            await trainer.train(entry)
        elif event.is_uncertain:
            await exclude_entry(trainer, entry, "personal", StatusReason.UNCERTAIN_MATCH)
        else:
            await admit_entry(trainer, entry, message.tokens)
        outcome = _get_outcome(entry, own_labels)
    after = await trainer.score_message(message.tokens, message.passages) if is_scored else before
    sketches = await _build_sketches(trainer, entry, message.tokens) if entry and entry.label == event.label else []
    return LabelResult(outcome, entry, before.score, after.score, replaced, sketches)


def _get_outcome(entry: Entry, own_labels: list[Entry]) -> Outcome:
    if entry.status == "held" or entry.status == "personal" or entry.status == "ignored":
        return "known" if entry.status_reason == StatusReason.DUPLICATE else entry.status
    return "corrected" if own_labels and own_labels[-1].label != entry.label else "learned"


async def _create_entry(trainer: Trainer, event: LabelEvent, is_correction: bool) -> Entry:
    """Add an entry for `event` to the journal. It has no tokens yet, and is not an example."""
    state, message, source = trainer.state, event.message, event.source
    state.last_entry += 1
    state.last_learned, state.tokenizer = event.time, max(state.tokenizer, message.tokenizer)
    names = message.identity, message.author, message.subject[:80]
    entry = Entry(state.last_entry, event.time, event.owner, event.label, event.route, *names, b"", source=source)
    entry.status, entry.store_age, entry.tokenizer = "personal", state.age, message.tokenizer
    entry.category, entry.is_bounce = kind_of(message.tokens), is_bounce(message.tokens)
    entry.is_correction = is_correction
    entry.is_validated = entry.uses_quota = event.needs_validation
    entry.priority = compute_priority(message.identity, event.ordinal, is_report=False)
    if is_correction and source >= LabelSource.REPORT:
        entry.update_type = "correction"
    elif entry.is_validated and source < LabelSource.REPORT and event.label == "ham" and not is_correction:
        entry.update_type = "kept"
    if source is LabelSource.REPORT and entry.is_validated:
        reporter = await trainer.journal.get_reporter(event.owner)
        reporter.report_count += 1
        trainer.journal.put_reporter(event.owner, reporter)
        entry.priority = compute_priority(message.identity, reporter.report_count, is_report=True)
        entry.is_over_share = reporter.report_count > PARAMETERS.user_share
    elif not event.is_uncertain:  # `index_report` indexes a report
        entry.text_keys = compute_text_keys(message.tokens)
    trainer.journal.add(entry)
    return entry


def _select_tokens(entry: Entry, tokens: Tokens, breakdown: ScoreBreakdown) -> Tokens:
    """A report or an override trains on the payload of spam, or on the ends of ham and the window against it."""
    if entry.source < LabelSource.REPORT or "stretch" not in breakdown.adjustments:
        return tokens
    return breakdown.tokens if entry.label == "spam" else tokens._replace(text={*tokens.text, *breakdown.tokens.text})


async def _build_sketches(trainer: Trainer, entry: Entry, tokens: Tokens) -> list[tuple[Entry, bytes]]:
    """Return the sketch of a report, and new sketches of the spam reports that share a template with a ham label."""
    labelled = [Neighbor(entry, tokens, True)]
    if entry.label == "ham" and entry.source is not LabelSource.IMPORT:
        similar_spam = await find_neighbors(trainer, entry, tokens, "spam")
        labelled += [neighbor for neighbor in similar_spam if neighbor.entry.identity != entry.identity]
    return [
        (other, await build_report_sketch(trainer, other, tokens)) for other, tokens, _ in labelled if other.has_sketch
    ]


async def _prefetch(trainer: Trainer, events: list[LabelEvent], is_bulk: bool) -> list[Counts]:
    """Load in a few round trips what `apply_label` would load for each event, and return each message's counts."""
    journal, digests = trainer.journal, [digest for event in events for digest in event.message.identities]
    await journal.get_entries_by_key(list(map(by_message, digests)), trainer.config.limits.recipients)
    await journal.evicted.load(digests)
    await journal.undone.load(digest for event in events for digest in event.get_undo_digests())
    neighbor_keys = []
    for event in (event for event in events if event.source < LabelSource.REPORT):
        sender_key = get_sender_key(event.message.author, is_bounce(event.message.tokens))
        neighbor_keys += get_neighbor_keys(OPPOSITE[event.label], compute_text_keys(event.message.tokens), sender_key)
    await journal.get_entries_by_key(neighbor_keys, PARAMETERS.neighbor_count)
    if is_bulk and len(events) > 1:
        await journal.load_orders()
    claims = [Claim.of(event.message.tokens.sender) for event in events]
    groups = [[claim.tallies for claim in claims if claim.is_checked], *(event.message.tokens for event in events)]
    return (await trainer.transaction.load_counts(groups))[1:]
