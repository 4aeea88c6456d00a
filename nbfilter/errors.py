"""The failures that a user can mend, whose text is shown as it is, and the record of one that they cannot."""

import traceback
from typing import NamedTuple


class BugReport(NamedTuple):
    """An unexpected exception. Its own text may quote mail, so only its type and location are kept."""

    error: str
    frames: list[str]

    @classmethod
    def from_exception(cls, error: BaseException) -> "BugReport":
        frames = list(traceback.walk_tb(error.__traceback__))[-8:]
        return cls(type(error).__name__, [f"{frame.f_code.co_filename}:{line}" for frame, line in frames])


class NbfilterError(Exception):
    """Names the cause and, where there is one, the fix."""


class ConfigError(NbfilterError):
    """A setting is wrong, so starting again will not help."""


class BadValue(NbfilterError):
    """In an argument or a form."""


class StoreUnavailable(NbfilterError):
    """Redis did not do the work; trying later may help."""


class DiskFull(StoreUnavailable):
    """The private Redis can be read, but not written."""


class DamagedStore(StoreUnavailable):
    """The private Redis cannot read its files. Restoring a backup sets them aside."""
