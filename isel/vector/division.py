"""Division of lanes by a constant, in the scalar selector's forms. Each is proved for its width and range."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from rvopt.isel.strength.division import quotients
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.term import Term, apply, compare, mask, postorder, select, substitute, transform, var

_QUOTIENTS = {"udiv": "udiv", "urem": "udiv", "sdiv": "sdiv", "srem": "sdiv"}
_FORMS = 3
_EFFORT = 0.5


def _by_mask(term: Term) -> Term:
    """A comparison as wide as its operands is a scalar's flag."""
    return select(Term("ult", 1, term.args), term.like(1), 0) if term.op == "ult" else term


@lru_cache(maxsize=1 << 8)
def _forms(quotient: Term, least: int, most: int) -> list[Term]:
    from rvopt.verify.prove import prove

    x, divisor = quotient.args
    number = divisor.signed_value if quotient.op == "sdiv" else divisor.value
    within = Facts(0, 0, least, most).assumption(x) if quotient.op == "sdiv" else compare("ule", x, most)
    forms = [transform(form, _by_mask, {}) for form in dict.fromkeys(quotients(x, number, least, most))]
    forms.sort(key=lambda form: sum(bool(term.args) for term in postorder([form])))
    return [form for form in forms[:_FORMS] if prove(quotient, form, within, _EFFORT).status == "proved"]


def quotient_equalities(roots: Sequence[Term], analysis: Analysis) -> Iterator[tuple[Term, Term]]:
    """A remainder gets its quotient's, which a rule then uses."""
    for term in postorder(roots):
        if term.op in _QUOTIENTS and term.args[1].is_const and term.args[1].value:
            (operand, divisor), op = term.args, _QUOTIENTS[term.op]
            x, facts = var("x", term.width), analysis.of(operand)
            least, most = (0, facts.most) if facts.least >= 0 else (facts.least, facts.most)
            if op == "udiv" and least < 0:
                least, most = 0, mask(term.width) & ~facts.zeros
            for form in _forms(apply(op, x, divisor), least, most):
                yield apply(op, operand, divisor), substitute(form, {x: operand})
