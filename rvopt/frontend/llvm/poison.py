"""Function bodies that say exactly where they are poison or undefined, for judging another compiler's code.

They contain more intrinsics. Inputs on which the bit of an `assume` that is reached is 0 do not count. Where
that of a `determined` is 0, the source froze a poison value: the terms give one right answer, but there may
be others. `freeze` fixes the unspecified bits of its operand. The rest are in `rvopt.frontend.llvm.notes`.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from rvopt.frontend.llvm import notes
from rvopt.frontend.llvm.body import Body
from rvopt.frontend.llvm.builder import variables
from rvopt.frontend.llvm.instructions import Computed
from rvopt.frontend.llvm.intrinsics import overflows
from rvopt.frontend.llvm.operations import DIVISIONS, SHIFTS, shift
from rvopt.frontend.llvm.signature import Scope
from rvopt.frontend.llvm.tokens import Attributes, Cursor
from rvopt.frontend.llvm.types import Type
from rvopt.frontend.llvm.values import FALSE, TRUE, Operands, Value
from rvopt.ir.effects import Intrinsic
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.term import Term, apply, compare, resize, select, var

_UNSPECIFIED = "\0unspecified"


def unspecified(width: int) -> Term:
    """LLVM's `undef`: each use may see any bits."""
    return var(_UNSPECIFIED, width)


def is_unspecified(term: Term) -> bool:
    return term.op == "var" and term.name.startswith(_UNSPECIFIED)


def _any(bits: Iterable[Term]) -> Term:
    possible = list(dict.fromkeys(bit for bit in bits if bit is not FALSE))
    return TRUE if TRUE in possible else reduce(Term.__or__, possible) if possible else FALSE


def _is_least(term: Term) -> Term:
    return compare("eq", term, 1 << term.width - 1)


def _broken_promises(op: str, flags: Attributes, operands: list[Term], result: Term) -> list[Term]:
    """The conditions under which an instruction makes poison from operands that are not."""
    x, y = operands[0], operands[-1]
    signs = [flag[1] for flag in flags if flag in ("nsw", "nuw")]
    broken = []
    if op in SHIFTS or op in ("sshl.sat", "ushl.sat"):
        broken.append(y if y.width == 1 else compare("uge", y, y.width))
    if op in ("add", "sub", "mul", "shl"):
        broken += [overflows(sign, op, x, y) for sign in signs]
    if op == "trunc":
        broken += [compare("ne", resize(result, x.width, "sext" if s == "s" else "zext"), x) for s in signs]
    if "exact" in flags and op in SHIFTS:
        broken.append(compare("ne", shift("shl", result, y), x))
    if "exact" in flags and op in DIVISIONS:
        broken.append(compare("ne", apply(op[0] + "rem", x, y), 0))
    if "disjoint" in flags:
        broken.append(compare("ne", x & y, 0))
    if "nneg" in flags:
        broken.append(compare("slt", x, 0))
    if "samesign" in flags:
        broken.append(compare("slt", x ^ y, 0))
    if op in ("ctlz", "cttz", "abs") and y is TRUE:
        broken.append(_is_least(x) if op == "abs" else compare("eq", x, 0))
    return broken


def _outside(term: Term, bounds: list[str]) -> Term:
    """Whether the term is in none of the half-open ranges, which may wrap."""
    numbers = [{"true": 1, "false": 0}[bound] if bound.isalpha() else int(bound) for bound in bounds]
    ranges = zip(numbers[::2], numbers[1::2], strict=True)
    return _any(compare("ult", term - low, high - low) for low, high in ranges) ^ 1


class _ExactOperands(Operands):
    """Storing or returning `undef`, or an aggregate with members left out, is defined."""

    def read(self, cursor: Cursor, kind: Type, depth: int = 0) -> Value:
        token, value = cursor.peek(), super().read(cursor, kind, depth)
        is_open = token == "undef" or (token == "poison" and (depth or kind.kind in ("struct", "array")))
        if is_open and not any(term.lanes for term in value.terms):
            return Value(kind, tuple(unspecified(term.width) for term in value.terms))
        return value


class ExactBody(Body):
    REFINES = False

    def __init__(self, scope: Scope, token: str) -> None:
        super().__init__(scope, token)
        self.operands = _ExactOperands(scope.types, scope.names, scope.unit.taken_labels)
        self._notes = notes.Notes(self)

    def _unless(self, bit: Term, intrinsic: str = "assume") -> None:
        if bit is not FALSE:
            self.effects.append(Intrinsic(intrinsic, operands=(FALSE if bit is TRUE else bit ^ 1,)))

    def _out_of_range(self, value: Value, attributes: Attributes) -> Term:
        bounds = attributes["range"][1::2] if "range" in attributes else attributes.get("!range")
        return _outside(value.term, bounds) if bounds else FALSE

    def observe(self, value: Value, attributes: Attributes) -> None:
        self._unless(_any([*value.poison, self._out_of_range(value, attributes)]))
        self._notes.passed(value, attributes)

    def join(self, name: str, kind: Type) -> Value:
        terms = variables(name, kind).terms
        return Value(kind, terms, tuple(var(f"{term.name}#poison", 1) for term in terms))

    def carried(self, value: Value) -> tuple[Term, ...]:
        return value.terms + value.poison_bits

    def finish(self, computed: Computed) -> Value:
        op, operands, result, flags = computed
        if any(term.lanes for value in (*operands, result) for term in value.terms):
            raise UnsupportedError("vectors cannot be checked")
        self._notes.computed(computed)
        terms = [term for value in operands for term in value.terms]
        inherited = _any(bit for value in operands for bit in value.poison)
        if op in ("extractvalue", "insertvalue"):
            return result
        if op == "freeze":
            self._unless(inherited, "determined")
            frozen = variables(self.temporary(), result.type)
            self.effects += (
                Intrinsic("freeze", (new,), (old,)) for new, old in zip(frozen.terms, terms, strict=True)
            )
            return frozen
        if op == "select":
            condition, then, otherwise = operands
            pairs = zip(then.poison_bits, otherwise.poison_bits, strict=True)
            chosen = [x if x is y else select(condition.term, x, y) for x, y in pairs]
            return result._replace(poison=tuple(_any([*condition.poison, bit]) for bit in chosen))
        if op == "unreachable":
            self._unless(TRUE)
        elif op == "assume":
            self._unless(_any([inherited, terms[0] ^ 1]))
        elif op in DIVISIONS:
            wraps = (
                _any([inherited, _is_least(terms[0])]) & compare("eq", terms[1], -1)
                if op[0] == "s"
                else FALSE
            )
            self._unless(_any([*operands[1].poison, compare("eq", terms[1], 0), wraps]))
        if not result.terms:
            return result
        broken = _broken_promises(op, flags, terms, result.term) if terms else []
        poison = _any([inherited, *broken, self._out_of_range(result, flags)])
        if "noundef" in flags:
            self._unless(poison)
            poison = FALSE
        return result._replace(poison=(poison,) * len(result.terms))
