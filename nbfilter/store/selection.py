"""Finds entries of the journal by their owner, message, time or status."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from nbfilter.store import records
from nbfilter.store.model_store import ModelStore
from nbfilter.store.records import Entry


@dataclass
class Selection:
    """The entries that meet every given condition."""

    reporter: str | None = None
    identities: Sequence[str] = ()
    since: float | None = None
    until: float | None = None
    ids: Sequence[int] = ()
    only_held: bool = False
    includes_inactive: bool = False
    """Whether replaced and ignored entries match."""
    before: int | None = None

    def matches(self, entry: Entry) -> bool:
        return (
            self.reporter in (None, entry.reporter)
            and (not self.identities or entry.identity in self.identities)
            and (self.since is None or entry.time >= self.since)
            and (self.until is None or entry.time <= self.until)
            and (not self.only_held or entry.status == "held")
            and (self.includes_inactive or entry.status not in ("replaced", "ignored"))
            and entry.status != "folded"
            and (self.before is None or entry.id < self.before)
        )


async def select_entries(model_store: ModelStore, selection: Selection) -> AsyncIterator[Entry]:
    """Yield the matching entries, newest first."""
    if selection.ids:
        for entry in filter(selection.matches, await model_store.entries(sorted(set(selection.ids), reverse=True))):
            yield entry
        return
    keys = [records.HELD if selection.only_held else records.ALL]
    if selection.identities:
        keys = list(map(records.by_message, selection.identities))
    elif selection.reporter is not None:
        keys = [records.by_reporter(selection.reporter)]
    for key in keys:
        async for entry in model_store.walk(key, None if selection.identities else selection.before):
            if selection.matches(entry):
                yield entry
