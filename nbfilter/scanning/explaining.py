"""Why a message scores as it does: its tokens' counts and weights, and the reports behind them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from nbfilter.bayes.groups import group_of
from nbfilter.bayes.models import MODELS
from nbfilter.features.parsing import ParsedMessage
from nbfilter.scanning.scoring import Scorer
from nbfilter.store import records
from nbfilter.store.model_store import STATE_FIELD
from nbfilter.store.opening import Store
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import Entry, read_tally
from nbfilter.store.scan_records import ScanRecord

_SHOWN_OF_GROUP = {"words": 8, "links": 3, "sender": 3, "form": 3}
SEARCHED_ENTRIES = 20_000


@dataclass
class Evidence:
    token: str
    spam: int
    ham: int
    weight: float
    """What this token adds to the score, repeats included."""
    group: str
    entries: list[int] = field(default_factory=list)
    """For a decisive token, the journal entries that counted it most."""


class Group(NamedTuple):
    name: str
    weight: float
    heaviest: list[Evidence]
    rest: list[tuple[str, float]]
    """The others, summed by the way that they point."""


@dataclass
class Explanation:
    bias: float
    evidence: list[Evidence]
    """Heaviest first."""
    sources: list[Entry]
    adjustments: Mapping[str, float]
    """Named parts of the bias. With `stretch`, the words are those of the text's spammiest stretch."""

    @property
    def parts_of_bias(self) -> list[tuple[str, float]]:
        return [*self.adjustments.items(), ("bias", self.bias - sum(self.adjustments.values()))]

    @property
    def score(self) -> float:
        return self.bias + sum(evidence.weight for evidence in self.evidence)

    def groups(self, with_all: bool = False) -> list[Group]:
        groups = []
        for name, shown in _SHOWN_OF_GROUP.items():
            own = [each for each in self.evidence if each.group == name]
            heaviest = own if with_all else [each for each in own[:shown] if each.weight]
            others = [each.weight for each in own[len(heaviest) :]]
            sides = {"spam": [each for each in others if each > 0], "good mail": [each for each in others if each < 0]}
            rest = [(f"{len(some)} more that point to {side}", sum(some)) for side, some in sides.items() if some]
            rest += [(f"{others.count(0)} unknown or neutral", 0.0)] if 0 in others else []
            groups += [Group(name, sum(each.weight for each in own), heaviest, rest)] if own else []
        return groups


async def explain(store: Store, parsed: ParsedMessage) -> Explanation:
    model = MODELS[store.model.model_name]
    judgement = (await Scorer(store).assess(parsed)).judgement
    assert judgement is not None
    scales = {
        token: (model.scale(number, len(part)) * repeats, group_of(number, token))
        for number, part in enumerate(judgement.tokens)
        for token, repeats in Counter(part).items()
    }
    raw_state, *values = await store.model.counts([STATE_FIELD, *scales])
    totals = store.model.decode_state(raw_state).totals
    evidence = [
        Evidence(token.decode(), spam, ham, scale * model.weight(spam, ham, totals), group)
        for (token, (scale, group)), (spam, ham, _, _) in zip(scales.items(), map(read_tally, values), strict=True)
    ]
    evidence.sort(key=lambda each: (-abs(each.weight), each.token))
    found = Explanation(model.bias(totals) + sum(judgement.adjustments.values()), evidence, [], judgement.adjustments)
    found.sources = await _trace(store, [each for group in found.groups() for each in group.heaviest])
    return found


async def _trace(store: Store, decisive: list[Evidence]) -> list[Entry]:
    """The entries that put most weight on the decisive tokens. Fills in each token's own list."""
    by_token = {evidence.token.encode(): evidence for evidence in decisive}
    counted: dict[bytes, Counter[int]] = {token: Counter() for token in by_token}
    influence: dict[int, float] = {}
    entries: dict[int, Entry] = {}
    searched = 0
    async for entry in store.model.walk(records.ALL):
        searched += 1
        if searched > SEARCHED_ENTRIES or not decisive:
            break
        if not entry.sample_weight:
            continue
        for token in by_token.keys() & chain(*unpack_tokens(entry.tokens)):
            evidence = by_token[token]
            if (evidence.weight > 0) == (entry.label == "spam"):
                counted[token][entry.id] = entry.sample_weight
                share = entry.sample_weight / max(evidence.spam, evidence.ham)
                influence[entry.id] = influence.get(entry.id, 0) + abs(evidence.weight) * share
                entries[entry.id] = entry
    for token, evidence in by_token.items():
        evidence.entries = [entry_id for entry_id, _ in counted[token].most_common(3)]
    return [entries[entry_id] for entry_id in sorted(influence, key=lambda each: -influence[each])[:10]]


async def recall(store: Store, record: ScanRecord) -> ParsedMessage | None:
    """The message as it was read when scanned, unless its record has just expired."""
    if (stored := await store.scans.tokens(record)) is None:
        return None
    names = record.identity, record.author, record.subject, record.message_id
    is_gtube = record.decision.reason == "gtube"
    return ParsedMessage(
        stored[0], *names, is_gtube, passages=stored[1], tokenizer=record.tokenizer, origin=record.sender
    )
