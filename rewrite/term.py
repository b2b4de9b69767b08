"""Pure bit-vector terms. Equal terms are one object, so `is` compares them and they key dictionaries.

Terms hash by address: iterate over dictionaries of them, never over sets, or output will vary.
They may nest thousands deep: walk them with `postorder` or `transform`, never by recursion.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import ref

_interned: dict[tuple[object, ...], ref[Term]] = {}  # A WeakValueDictionary takes twice as long.


class Term:
    """An operator of `rewrite.operators` applied to terms, an instruction (`rv.NAME`), or a leaf.

    The leaves are `const` (unsigned `value`), `var` (`name`), `symbol` (the address of global `name`)
    and `slot` (the address of stack slot `value`). A vector has `lanes` lanes of `width` bits each,
    and a vector `const` has its value in every lane. A scalar has no lanes.
    """

    __slots__ = ("__weakref__", "args", "is_const", "lanes", "name", "op", "value", "width")
    op: str
    width: int
    args: tuple[Term, ...]
    value: int
    name: str
    lanes: int
    is_const: bool

    def __new__(
        cls, op: str, width: int, args: tuple[Term, ...] = (), value: int = 0, name: str = "", lanes: int = 0
    ) -> Term:
        key = (op, width, value, name, lanes, args)
        known = _interned.get(key)
        term = known() if known else None
        if term is None:
            term = object.__new__(cls)
            term.op, term.width, term.args, term.is_const = op, width, args, op == "const"
            term.value, term.name, term.lanes = value, name, lanes
            _interned[key] = ref(term, partial(_interned.pop, key))
        return term

    def __reduce__(self) -> tuple[object, ...]:
        return Term, (self.op, self.width, self.args, self.value, self.name, self.lanes)

    @property
    def signed_value(self) -> int:
        return signed(self.value, self.width)

    def with_args(self, args: Sequence[Term]) -> Term:
        args = tuple(args)
        return (
            self if args == self.args else Term(self.op, self.width, args, self.value, self.name, self.lanes)
        )

    def like(self, other: Term | int) -> Term:
        """An integer as a constant of this term's type."""
        return const(other, self.width, self.lanes) if isinstance(other, int) else other

    def __add__(self, other: Term | int) -> Term:
        return apply("add", self, other)

    def __sub__(self, other: Term | int) -> Term:
        return apply("sub", self, other)

    def __mul__(self, other: Term | int) -> Term:
        return apply("mul", self, other)

    def __and__(self, other: Term | int) -> Term:
        return apply("and", self, other)

    def __or__(self, other: Term | int) -> Term:
        return apply("or", self, other)

    def __xor__(self, other: Term | int) -> Term:
        return apply("xor", self, other)

    def __lshift__(self, other: Term | int) -> Term:
        return apply("shl", self, other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __neg__(self) -> Term:
        return self.like(0) - self

    def __repr__(self) -> str:
        return show(self)


def mask(width: int) -> int:
    return (1 << width) - 1


def signed(value: int, width: int) -> int:
    half = 1 << width - 1
    return (value + half & half + half - 1) - half


def const(value: int, width: int, lanes: int = 0) -> Term:
    return Term("const", width, (), value & (1 << width) - 1, "", lanes)


def var(name: str, width: int, lanes: int = 0) -> Term:
    return Term("var", width, (), 0, name, lanes)


def symbol(name: str, width: int) -> Term:
    return Term("symbol", width, name=name)


def slot(index: int, width: int) -> Term:
    return Term("slot", width, value=index)


def apply(op: str, first: Term, *rest: Term | int) -> Term:
    """An operator whose operands and result all have one type."""
    return Term(op, first.width, (first, *map(first.like, rest)), 0, "", first.lanes)


def compare(predicate: str, left: Term, right: Term | int, width: int = 1) -> Term:
    """1 or 0 in `width` bits. The predicate is LLVM's, or an overflow test such as `uaddo`."""
    right = left.like(right)
    if predicate in ("ugt", "sgt", "ule", "sle"):
        left, right = right, left
    op = (
        "eq"
        if predicate == "ne"
        else predicate[0] + "lt"
        if predicate[1:] in ("gt", "le", "ge")
        else predicate
    )
    result = Term(op, width, (left, right), 0, "", left.lanes)
    return result ^ 1 if predicate in ("ne", "ule", "sle", "uge", "sge") else result


def select(condition: Term, then: Term, otherwise: Term | int) -> Term:
    """`then` where the condition, of any width, is not zero. A scalar condition may choose vectors."""
    return Term("select", then.width, (condition, then, then.like(otherwise)), 0, "", then.lanes)


def resize(term: Term, width: int, extension: str = "zext") -> Term:
    """The term truncated, or extended by `zext` or `sext`."""
    if width == term.width:
        return term
    return Term("trunc" if width < term.width else extension, width, (term,), 0, "", term.lanes)


def concat(high: Term, low: Term) -> Term:
    return Term("concat", high.width + low.width, (high, low), 0, "", low.lanes)


def postorder(roots: Iterable[Term], skip: Container[Term] = ()) -> list[Term]:
    """Each term once, operands first, without entering those in `skip`."""
    order: list[Term] = []
    seen: set[Term] = set()
    stack: list[Any] = []  # The terms that are being visited, each with the siblings that come after it.
    pending = iter(roots)
    while True:
        for term in pending:
            if term not in seen and term not in skip:
                seen.add(term)
                if term.args:
                    stack.append((term, pending))
                    pending = iter(term.args)
                    break
                order.append(term)
        else:
            if not stack:
                return order
            term, pending = stack.pop()
            order.append(term)


def transform(term: Term, step: Callable[[Term], Term], done: dict[Term, Term]) -> Term:
    """Rebuild from the leaves up: `step` sees each term with its new operands. `done` is the memo."""
    if term not in done:
        for each in postorder([term], done):
            done[each] = step(each.with_args([done[arg] for arg in each.args]) if each.args else each)
    return done[term]


def substitute(term: Term, replacements: Mapping[Term, Term]) -> Term:
    return transform(term, lambda same: same, dict(replacements))


def variables(*roots: Term) -> list[Term]:
    return [term for term in postorder(roots) if term.op == "var"]


_INFIX = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^", "shl": "<<", "eq": "=="}


def show(term: Term, depth: int = 12) -> str:
    """The term in the rule language, cut off below `depth`."""
    if term.is_const:
        number = term.signed_value if term.width > 1 else term.value
        return str(number) if abs(number) <= 4096 else hex(term.value)
    if not term.args:
        return {"var": term.name, "symbol": f"@{term.name}"}.get(term.op, f"{term.op}{term.value}")
    if not depth:
        return "..."
    parts = [show(arg, depth - 1) for arg in term.args]
    if term.op in _INFIX or term.op == "select":
        parts = [
            f"({p})" if a.op in _INFIX or a.op == "select" else p
            for p, a in zip(parts, term.args, strict=True)
        ]
        return "{} ? {} : {}".format(*parts) if term.op == "select" else f" {_INFIX[term.op]} ".join(parts)
    suffix = term.width if term.op in ("zext", "sext", "trunc") else term.name and f"_{term.name}"
    return f"{term.op}{suffix}({', '.join(parts)})"
