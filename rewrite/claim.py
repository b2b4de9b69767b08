"""What must be proved. Rules, transfer functions and folding all come down to claims."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from rvopt.rewrite.rule import DEMANDED, Instance
from rvopt.rewrite.term import Term, apply, compare, postorder, show, substitute, var, variables
from rvopt.rewrite.widths import FACTS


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


def _fact_holds(fact: str, subject: Term, value: Term) -> Term:
    if fact in ("zeros", "ones"):
        return compare("eq", subject & value, 0 if fact == "zeros" else value)
    return compare("sle" if fact == "least" else "sge", value, subject)


def combining_claim(fact: str, op: str, needs: str, width: int) -> Claim:
    """That `op` makes a fact that holds from two, of which both (`and`) or either (`or`) holds."""
    subject, first, second = (var(name, width) for name in ("x", "first", "second"))
    given = apply(needs, _fact_holds(fact, subject, first), _fact_holds(fact, subject, second))
    return Claim(_fact_holds(fact, subject, apply(op, first, second)), given.like(1), given, f"{width} bits")


def claim_of(instance: Instance, widths: str) -> Claim:
    """What must hold for a rule to be sound. Its instructions must have been written out."""
    left, right, given = instance.left, instance.right, instance.given
    if instance.kind == "fact":
        left, right = _fact_holds(left.op, left.args[0], right), given.like(1)
    elif instance.kind == "demand":
        # Each operand, with anything at all outside its mask.
        operands = [
            part ^ var(f"other{place}", part.width) & ~part.args[1] if part.op == "and" else part
            for place, part in enumerate(right.args)
        ]
        right = right.with_args(operands)
    if instance.kind == "demand" or any(each.name == DEMANDED for each in variables(right, given)):
        demanded = var(DEMANDED, left.width)
        left, right = left & demanded, right & demanded
    told = {term: var(show(term), term.width) for term in postorder([left, right, given]) if term.op in FACTS}
    left, right, given = (substitute(term, told) for term in (left, right, given))
    for term, value in told.items():
        given = given & _fact_holds(term.op, term.args[0], value)
    return Claim(left, right, given, widths)
