"""What the selector is asked for: the operands of a block, extracted together so that they share work."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rvopt.rewrite.term import Term, apply

UseKind = Literal["value", "address", "test"]


@dataclass(frozen=True)
class Root:
    """A register-wide term, and how it is used. The selector answers with a term of instructions:

    - for a `value`, a leaf, the constant 0 (x0), or `rv.NAME(operands)`, an immediate being a constant;
    - for an `address`, `rv.at(base, offset)`;
    - for a `test`, a branch such as `rv.blt(x, y)`, which is taken when the term is not zero.

    Among values may be `rv.pick(branch, if taken, otherwise)`, and `rv.__mulsi3(x, y)` and the like,
    which call libgcc.
    """

    term: Term
    use: UseKind = "value"
    demanded: int = -1  # The bits that matter.
    register: int | None = None  # The argument register in which the ABI wants it, if any.

    @property
    def as_used(self) -> Term:
        """The term that goes into the e-graph."""
        return self.term if self.use == "value" else apply(self.use, self.term)


@dataclass(frozen=True)
class Region:
    """Roots in order of use. The code for one reads only leaves that it or an earlier one mentions."""

    roots: tuple[Root, ...]
    frequency: float = 1.0
    # In a loop, the variables that the loop does not change: work on those and constants alone is hoisted.
    invariant: frozenset[Term] | None = None


def is_leaf(term: Term) -> bool:
    """A variable, a symbol or a slot."""
    return not term.args and not term.is_const
