"""Lane-wise operations in the few forms that the rules know."""

from __future__ import annotations

from rvopt.isel.riscv.vector.unit import WIDTHS
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.legalize import KEPT_OPERATORS
from rvopt.rewrite.operators import DEFINITIONS, define
from rvopt.rewrite.term import Term, compare, const, resize, select, transform
from rvopt.rewrite.widths import truth

_KEPT = KEPT_OPERATORS | {"uaddsat", "usubsat", "saddsat", "ssubsat"}


def plain(term: Term) -> Term:
    """Of a term whose operands are plain. Every cast doubles or halves, and every condition is a mask."""
    if not term.lanes or not term.args:
        return term
    other = _restated(term)
    if other is None:
        return fold(term)
    return transform(other, plain, {arg: arg for arg in term.args})


def _splat(scalar: Term, lanes: int) -> Term:
    return Term("splat", scalar.width, (scalar,), lanes=lanes)


def _restated(term: Term) -> Term | None:
    op, width, first = term.op, term.width, term.args[0]
    if op == "splat" and first.is_const:
        return const(first.value, width, term.lanes)
    if op == "splat" and first.op in ("zext", "sext") and first.args[0].width in WIDTHS:
        return resize(_splat(first.args[0], term.lanes), width, first.op)
    if op == "select" and not first.lanes:
        return term.with_args([_splat(truth(first), term.lanes), *term.args[1:]])
    if op in ("zext", "sext") and first.width == 1:
        return select(first, term.like(1 if op == "zext" else -1), 0)
    if op in ("zext", "sext") and width > 2 * first.width:
        return resize(resize(first, width // 2, op), width, op)
    if op == "trunc" and width == 1:
        return compare("ne", first & 1, 0)
    if op == "trunc" and first.width > 2 * width:
        return resize(resize(first, 2 * width), width)
    return define(term) if op in DEFINITIONS and op not in _KEPT else None
