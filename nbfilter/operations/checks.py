"""One finding of `nbfilter doctor`."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class Check:
    name: str
    state: Literal["ok", "warning", "broken"]
    finding: str
    fix: str = ""
