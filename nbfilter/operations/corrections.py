"""The operator's label on a message on record."""

import time
from collections.abc import Iterable

from nbfilter.moderation.events import LabelEvent, LabelResult
from nbfilter.moderation.processor import submit_labels
from nbfilter.operations.cases import Cases
from nbfilter.store.records import Entry, LabelSource
from nbfilter.store.scan_records import ScanRecord
from nbfilter.tokens import Label
from nbfilter.training.runner import TransactionRunner

_LABEL_NAMES = {"spam": "spam", "ham": "good mail"}


async def correct(
    runner: TransactionRunner, record: ScanRecord, label: Label, route: str
) -> tuple[LabelResult, list[str]]:
    """Override the label of `record`. Return the result, and the sentences to show to the operator."""
    cases = Cases(runner.store, runner.config)
    event = LabelEvent(await cases.message_of(record), label, time.time(), source=LabelSource.OVERRIDE, route=route)
    [result] = await submit_labels(runner, [event])
    summary = f"{'It was already learned' if result.outcome == 'known' else 'Learned'} as {_LABEL_NAMES[label]}"
    summary += f", in report #{result.entry.id}." if result.entry else "."
    return result, [summary, *describe_replaced(result.replaced_overrides), *await cases.outlook(record, label)]


def describe_replaced(overrides: Iterable[Entry]) -> list[str]:
    return [
        f"This replaces your earlier label #{entry.id}, which marked “{entry.subject}” as {_LABEL_NAMES[entry.label]}."
        for entry in overrides
    ]
