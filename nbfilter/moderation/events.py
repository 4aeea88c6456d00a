"""The one form in which every route delivers a label, and the result of applying it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nbfilter.config.users import OPERATOR
from nbfilter.features.parsing import ParsedMessage
from nbfilter.store.records import Entry, LabelSource
from nbfilter.store.tombstones import get_owned_digest
from nbfilter.tokens import Label

Outcome = Literal["learned", "corrected", "refreshed", "known", "held", "personal", "ignored", "undone"]


@dataclass(slots=True)
class LabelEvent:
    message: ParsedMessage
    label: Label
    time: float
    owner: str = OPERATOR
    source: LabelSource = LabelSource.IMPORT
    route: str = "command"
    ordinal: int = 0
    """Its index in the mailbox that is being imported."""
    spool_delay: float = 0
    is_uncertain: bool = False
    """Whether the message was identified only by its sender and subject. Such a report stays personal."""
    is_bootstrap: bool = False
    """Whether it is part of an import into an untrained model, which has nothing to validate it against."""
    respects_undo: bool = False
    """Whether it is skipped if the operator has undone this label on this message."""

    @property
    def needs_validation(self) -> bool:
        return self.source <= LabelSource.REPORT and not self.is_bootstrap and not self.is_uncertain

    def get_undo_digests(self) -> list[str]:
        """Return the tombstones that block it: its owner's, and those of an import that format 2 left ownerless."""
        owners = (self.owner, OPERATOR) if self.respects_undo else ()
        return [get_owned_digest(digest, owner) for digest in self.message.identities for owner in owners]


class LabelResult(NamedTuple):
    outcome: Outcome
    entry: Entry | None = None
    """The entry with this label, unless none is stored."""
    score_before: float = 0.0
    """The shared score, like `score_after`. Neither is computed for an import that is not validated."""
    score_after: float = 0.0
    replaced_overrides: Sequence[Entry] = ()
    """The operator's earlier labels that conflict with this one."""
    sketches: Sequence[tuple[Entry, bytes]] = ()
    """The reports whose sketches must be written to their owners' personal stores."""
