"""Scores messages against a transaction's view of the shared model, and counts examples into it."""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter

from nbfilter.bayes import models, update_rule
from nbfilter.bayes.counts import Counts
from nbfilter.bayes.impersonation import Claim, Suspicion, suspect, tallies_to_add
from nbfilter.bayes.scoring import (
    DEFAULT_SPAM_THRESHOLD,
    ScoreBreakdown,
    adjust_score,
    get_required_tokens,
    score_message,
)
from nbfilter.bayes.similarity import get_domain_tokens
from nbfilter.config.schema import Config
from nbfilter.features.kinds import kind_of
from nbfilter.features.parsing import ParsedMessage
from nbfilter.store.packing import pack_tokens
from nbfilter.store.records import Entry, EntryStatus
from nbfilter.store.transaction import ModelTransaction
from nbfilter.tokens import AUTHOR, SIGN, Label, Passage, Tokens


class Trainer:
    def __init__(
        self, transaction: ModelTransaction, config: Config, token_cache: dict[bytes, Tokens] | None = None
    ) -> None:
        """`token_cache` keeps the unpacked validation sample between transactions."""
        self.transaction, self.journal, self.state = transaction, transaction.journal, transaction.state
        self.config, self.model = config, models.MODELS[self.state.model]
        self.token_cache = {} if token_cache is None else token_cache
        self.thresholds: dict[Label, float] = {
            "spam": models.log_odds(config.policy.tag_above),
            "ham": models.log_odds(config.policy.unsure_above),
        }

    @property
    def is_trained(self) -> bool:
        return min(self.state.totals.spam, self.state.totals.ham) >= self.config.policy.min_training

    def is_misclassified(self, label: Label, score: float, margin: float = 0) -> bool:
        """Return whether `score` is less than `margin` past the threshold of `label`, and counting can fix it."""
        return (
            self.model.counts_as_needed and self.is_trained and SIGN[label] * (score - self.thresholds[label]) < margin
        )

    async def score_message(self, tokens: Tokens, passages: Sequence[Passage] = ()) -> ScoreBreakdown:
        get_weight = await self._load_weights(get_required_tokens(tokens, passages))
        return score_message(self.model, tokens, passages, get_weight, self.state.totals)

    async def score_examples(self, entries: Sequence[Entry], own_weights: Sequence[int] = ()) -> list[float]:
        """Score `entries` as a scan would. Subtracting `own_weights` scores each as a new message like it."""
        loaded, totals = await self.transaction.get_entry_counts(entries), self.state.totals
        senders = [Tokens((), (), list(map(attrgetter("token"), sender))) for _, _, sender in loaded]
        get_weight = await self._load_weights([Claim.of(tokens.sender).tallies for tokens in senders])
        scores = []
        for index, (entry, counts) in enumerate(zip(entries, loaded, strict=True)):
            if self.model.counts_as_needed:
                margin = update_rule.Margin(counts, entry.label).compute(-own_weights[index] if own_weights else 0)
                score = self.model.bias(totals) + SIGN[entry.label] * margin
            else:
                score = models.score(self.model, counts, lambda count: get_weight(count.token), totals)
            scores.append(adjust_score(self.model, score, senders[index], get_weight, totals).score)
        return scores

    async def detect_spoofing(self, tokens: Tokens) -> Suspicion:
        claim = Claim.of(tokens.sender)
        return suspect(claim, await self._load_weights([claim.tallies])) if claim.is_checked else Suspicion()

    async def _load_weights(self, groups: Sequence[Collection[bytes]]) -> Callable[[bytes], float]:
        await self.transaction.load_counts([groups])
        get_count, model, totals = self.transaction.get_loaded_count, self.model, self.state.totals
        if model.counts_as_needed:
            return lambda token: get_count(token).weight
        return lambda token: model.weight(get_count(token).spam, get_count(token).ham, totals)

    async def set_tokens(
        self, entry: Entry, message: ParsedMessage, tokens: Tokens, counts: Counts | None = None
    ) -> None:
        """Store `tokens` in `entry`, which is not an example yet. `counts` are those of `message`, if loaded.

        A forgery has the words and structure of the sender that it impersonates. So it keeps only its From domain,
        and the links that no ham has.
        """
        suspicion = await self.detect_spoofing(message.tokens)
        entry.sender_counters = tallies_to_add(Claim.of(message.tokens.sender), entry.label, suspicion)
        entry.is_forgery = False
        if entry.label == "spam" and entry.sender_counters:
            entry.is_forgery = (await self.score_message(tokens._replace(sender=()))).score < DEFAULT_SPAM_THRESHOLD
        if entry.is_forgery:
            domains = get_domain_tokens(tokens)
            links = [
                token for token in domains.intersection(tokens.form) if not self.transaction.get_loaded_count(token).ham
            ]
            tokens = Tokens(links, (), [token for token in domains if token.startswith(AUTHOR)])
        if tokens is not message.tokens or counts is None:
            [counts] = await self.transaction.load_counts([tokens])
        with self.journal.editing(entry):
            entry.tokens = (tokens is message.tokens and message.packed_tokens) or pack_tokens(tokens)
        self.transaction.cache_entry_counts(entry, counts)

    async def replace_tokens(self, entry: Entry, message: ParsedMessage) -> None:
        """Retrain `entry` on the tokens of `message`. The updates that it caused on other examples remain."""
        [counts], status = await self.transaction.get_entry_counts([entry]), entry.status
        self.transaction.uncount(entry, counts, entry.updates)
        await self.set_status(entry, "personal", entry.status_reason)
        entry.category = kind_of(message.tokens)
        await self.set_tokens(entry, message, message.tokens)
        if status in ("shared", "folded"):
            await self.add_example(entry, entry.status_reason)
        await self.set_status(entry, status, entry.status_reason)

    async def set_status(self, entry: Entry, status: EntryStatus, reason: str) -> None:
        was_example = entry.is_example
        with self.journal.editing(entry):
            entry.status, entry.status_reason = status, reason
        if sign := entry.is_example - was_example:
            await self.transaction.count_message(entry, sign)

    async def add_example(self, entry: Entry, reason: str) -> None:
        """Make `entry` an example, and count it. No other example is replayed."""
        await self.set_status(entry, "shared", reason)
        if self.model.counts_as_needed:
            await self.replay([entry.id], [entry])
        else:
            self.transaction.count(entry, (await self.transaction.get_entry_counts([entry]))[0], 1, entry)

    async def train(self, entry: Entry, reason: str = "") -> None:
        """Add `entry` to the shared model without validation. If it is counted, replay one example of each class."""
        replay_ids = await self.sample_replays(entry)
        await self.add_example(entry, reason)
        await self.replay(replay_ids if entry.updates else [], [entry])

    async def sample_replays(self, entry: Entry) -> list[int]:
        class_sizes = self.state.examples if self.model.counts_as_needed else {}
        return await self.journal.get_example_ids(update_rule.sample_indexes(entry.identity, class_sizes))

    async def replay(self, entry_ids: Sequence[int], causes: Sequence[Entry]) -> int:
        """Retrain on each example in `entry_ids` that is below its margin, and return how many were.

        The updates are attributed to `causes`, round-robin, so that undoing a cause reverts them.
        """
        examples, updated_count = [entry for entry in await self.journal.get_entries(entry_ids) if entry.is_example], 0
        totals = self.state.totals
        for entry, counts in zip(examples, await self.transaction.get_entry_counts(examples), strict=True):
            if weight := update_rule.compute_sample_weight(
                counts, entry.label, entry.update_type, entry.sample_weight, totals
            ):
                self.transaction.count(entry, counts, weight, causes[updated_count % len(causes)] if causes else None)
                updated_count += 1
        return updated_count
