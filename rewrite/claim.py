"""What must be proved. Rules, transfer functions and folding all come down to claims."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rewrite.term import Term


@dataclass(frozen=True)
class Claim:
    """For all values of the variables for which `given` is not zero, `left` equals `right`."""

    left: Term
    right: Term
    given: Term
    widths: str  # For people: "32 bits", "8 and 64 bits".


@dataclass(frozen=True)
class Statement:
    """A line of a rule file or a row of a table, with a claim for each width at which it is used."""

    name: str
    file: str
    line: int
    claims: Callable[[], list[Claim]]
