"""Score messages against the live model, in one round trip."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

from nbfilter.bayes.groups import weights_by_group
from nbfilter.bayes.impersonation import Suspicion
from nbfilter.bayes.scoring import get_required_tokens, is_trained_category, score_message
from nbfilter.bayes.similarity import Similarity, UserLabel
from nbfilter.features.kinds import is_bulk, kind_of
from nbfilter.features.parsing import ParsedMessage
from nbfilter.policy.inputs import Assessment, Relation
from nbfilter.scanning.weights import Weights
from nbfilter.store.correspondents import Correspondents
from nbfilter.store.opening import Store


class Scorer:
    def __init__(self, store: Store) -> None:
        self._layers, self._correspondents = store.layers, store.correspondents
        self._weights = Weights(store)
        self._one_at_a_time = asyncio.Lock()

    async def assess(self, parsed: ParsedMessage, users: Sequence[str] = ()) -> Assessment:
        [assessment] = await self.assess_all([(parsed, users)])
        return assessment

    async def assess_all(self, mail: Sequence[tuple[ParsedMessage, Sequence[str]]]) -> list[Assessment]:
        """Each message comes with the users whose own reports and correspondents count for it."""
        everyone = list({user for _, users in mail for user in users})
        commands = list(map(self._layers.sketches_command, everyone))
        commands += [
            self._correspondents.lookup_command(user, parsed.author, parsed.answers, parsed.returned_ids)
            for parsed, users in mail
            for user in (users if _may_be_correspondents(parsed) else ())
        ]
        groups = [group for parsed, _ in mail for group in get_required_tokens(parsed.tokens, parsed.passages)]
        async with self._one_at_a_time:
            replies = iter(await self._weights.load(groups, commands))
        layers = {user: layer for user in everyone if (layer := next(replies))}
        model, totals, weight_of = self._weights.model, self._weights.state.totals, self._weights.by_token.__getitem__
        assessments = []
        for parsed, users in mail:
            kind = kind_of(parsed.tokens)
            judgement = score_message(model, parsed.tokens, parsed.passages, weight_of, totals)
            own = find_user_labels(parsed, users, layers, judgement.suspicion) if layers else {}
            relations = _relations(parsed, users, replies) if _may_be_correspondents(parsed) else {}
            parts = weights_by_group(model, judgement.tokens, weight_of) | {"bias": model.bias(totals)}
            # To a binary fraction, which the record of scans can compress.
            contributions = tuple(
                (name, round(part * 2**20) / 2**20) for name, part in (parts | dict(judgement.adjustments)).items()
            )
            assessments.append(
                Assessment(
                    judgement.score,
                    totals,
                    own,
                    kind,
                    is_trained_category(kind, totals),
                    judgement,
                    relations,
                    contributions,
                )
            )
        return assessments


def _may_be_correspondents(parsed: ParsedMessage) -> bool:
    """From alone can be forged. An answer proves itself, by knowing the id of a message to that very address."""
    return parsed.origin.proof == "proved" or bool(parsed.returned_ids) or _may_be_reply(parsed)


def _may_be_reply(parsed: ParsedMessage) -> bool:
    return bool(parsed.answers and parsed.author and not parsed.origin.fails_dmarc)


def _relations(parsed: ParsedMessage, users: Sequence[str], replies: Iterator[Any]) -> dict[str, Relation]:
    found: dict[str, Relation] = {}
    for user in users:
        is_written_to, is_answer, is_returned = Correspondents.read_lookup(next(replies), len(parsed.answers))
        if is_returned:
            found[user] = "bounce"
        elif is_answer and _may_be_reply(parsed):
            found[user] = "reply"
        elif is_written_to and parsed.origin.proof == "proved":
            found[user] = "correspondent"
    return found


def find_user_labels(
    parsed: ParsedMessage, users: Sequence[str], layers: dict[str, list[bytes]], suspicion: Suspicion
) -> dict[str, UserLabel]:
    if not (reporters := layers.keys() & users):
        return {}
    similarity = Similarity(parsed.tokens, parsed.author, is_bulk(kind_of(parsed.tokens)), suspicion)
    return {user: own for user in reporters if (own := similarity.find_label(layers[user]))}
