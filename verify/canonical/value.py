"""Values: hash-consed nodes, each with the bits and the range that its form shows."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import count
from typing import Any

from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import signed

_table: dict[tuple[object, ...], Value] = {}
_numbers, _variables = count(), count()
# For each operator, what makes a canonical value like the given one from new operands.
BUILDERS: dict[str, Callable[[Value, Sequence[Value]], Value]] = {}


class Value:
    """`const` and `var` are the leaves. `data` has a constant's bits, or what else the operator needs."""

    __slots__ = (
        "args",
        "column",
        "data",
        "form",
        "inverse",
        "is_const",
        "least",
        "may_be_one",
        "most",
        "narrowed",
        "number",
        "ones",
        "op",
        "support",
        "top",
        "wider",
        "width",
    )

    def __init__(self, op: str, width: int, args: tuple[Value, ...], data: Any, bounds: Bounds) -> None:
        self.op, self.width, self.args, self.data = op, width, args, data
        self.may_be_one, self.ones, self.least, self.most = bounds
        self.is_const = op == "const"
        self.number = next(_numbers)  # Operands come before their users.
        self.support = 0  # A bit for each variable in it.
        for arg in args:
            self.support |= arg.support
        self.form: tuple[dict[Value, int], int] | None = None
        self.narrowed: dict[int, Value] | None = None
        self.wider: Value | None = None  # One whose low bits these are.
        self.column: tuple[int, ...] | None = None
        self.inverse: Value | None = None
        self.top: dict[Value, bool] | None = None

    @property
    def unsigned_bits(self) -> int:
        return self.may_be_one.bit_length()

    @property
    def signed_bits(self) -> int:
        return max(self.most, ~self.least).bit_length() + 1

    @property
    def unsigned_range(self) -> tuple[int, int]:
        if self.least >= 0:
            return self.least, self.most
        if self.most < 0:
            return self.least + (1 << self.width), self.most + (1 << self.width)
        return self.ones, self.may_be_one

    @property
    def facts(self) -> Facts:
        return Facts(self.may_be_one ^ (1 << self.width) - 1, self.ones, self.least, self.most)

    def shows(self, facts: Facts) -> bool:
        return (
            not self.may_be_one & facts.zeros
            and not facts.ones & ~self.ones
            and facts.least <= self.least
            and self.most <= facts.most
        )

    def share_facts(self, same: Value) -> None:
        """With one that is known to be equal."""
        bounds = (
            self.may_be_one & same.may_be_one,
            self.ones | same.ones,
            max(self.least, same.least),
            min(self.most, same.most),
        )
        if bounds[0] != bounds[1] and bounds[2] < bounds[3]:
            self.may_be_one, self.ones, self.least, self.most = tightened(self.width, *bounds)

    def __repr__(self) -> str:
        return _shown(self, 5)


Bounds = tuple[int, int, int, int]  # The bits that may be 1, those that are, and the signed range.


def _shown(value: Value, depth: int) -> str:
    if not value.args:
        return hex(value.data) if value.is_const else f"{value.data}#{value.number}:{value.width}"
    if not depth:
        return f"#{value.number}"
    parts = [_shown(arg, depth - 1) for arg in value.args]
    if value.op == "sum":
        factors, constant = value.data
        parts = [f"{signed(factor, value.width)}*{part}" for factor, part in zip(factors, parts, strict=True)]
        parts.append(str(signed(constant, value.width)))
    elif value.op == "fields":
        parts = [f"{_shown(base, depth - 1) if base else ''}[{low}+{n}]" for base, low, n in value.data]
    return f"{value.op}{value.width}({', '.join(parts)})"


def forget() -> None:
    """Starts afresh, so that one proof's values do not steer the next. Older values stay right."""
    global _numbers, _variables
    _table.clear()
    _numbers, _variables = count(), count()


def tightened(width: int, may_be_one: int, ones: int, least: int, most: int) -> Bounds:
    sign = 1 << width - 1
    may_be_one &= sign + sign - 1
    if not may_be_one & sign or ones & sign:
        least, most = max(least, signed(ones, width)), min(most, signed(may_be_one, width))
    else:
        least, most = max(least, -sign), min(most, sign - 1)
    if least >= 0:
        may_be_one &= (1 << max(most, 0).bit_length()) - 1
    elif most < 0:
        ones |= -(1 << (~least).bit_length()) & sign + sign - 1
    return may_be_one, ones, least, most


def anything(width: int) -> Bounds:
    return (1 << width) - 1, 0, -(1 << width - 1), (1 << width - 1) - 1


def any_within(width: int, bounds: Bounds) -> Value:
    """It only has facts, and is no operand."""
    return Value("", width, (), None, tightened(width, *bounds))


def at_most(most: int, width: int) -> Bounds:
    """Of an unsigned number."""
    return anything(width) if most >> width - 1 else (-1, 0, 0, most)


def constant(number: int, width: int) -> Value:
    number &= (1 << width) - 1
    key = number, width
    if (found := _table.get(key)) is None:
        as_signed = signed(number, width)
        found = _table[key] = Value("const", width, (), number, (number, number, as_signed, as_signed))
    return found


def variable(name: str, width: int, facts: Facts | None = None) -> Value:
    """A new one, whatever its name. It takes only the values that the facts allow."""
    bounds = anything(width)
    if facts:
        bounds = tightened(width, ~facts.zeros, facts.ones, facts.least, facts.most)
        if bounds[2] >= bounds[3] or bounds[0] == bounds[1]:
            return constant(bounds[1] if bounds[0] == bounds[1] else bounds[2], width)
    made = Value("var", width, (), name, bounds)
    made.support = 1 << next(_variables)
    return made


def node(
    op: str, width: int, args: tuple[Value, ...], data: Any, bounds: Callable[[], Bounds] | None = None
) -> Value:
    key = op, width, args, data
    if (found := _table.get(key)) is None:
        known = tightened(width, *bounds()) if bounds else anything(width)
        if known[0] == known[1] or known[2] == known[3]:
            found = constant(known[1] if known[0] == known[1] else known[2], width)
        else:
            found = Value(op, width, args, data, known)
        _table[key] = found
    return found


def operands_first(roots: Iterable[Value], skip: Container[Value] = ()) -> list[Value]:
    seen = {root for root in roots if root not in skip}
    pending = list(seen)
    for value in pending:
        for arg in value.args:
            if arg not in seen and arg not in skip:
                seen.add(arg)
                pending.append(arg)
    return sorted(pending, key=by_number)


def by_number(value: Value) -> int:
    return value.number


def rebuilt(value: Value, args: Sequence[Value]) -> Value:
    return value if tuple(args) == value.args else BUILDERS[value.op](value, args)


def substituted(value: Value, done: dict[Value, Value], support: int = -1) -> Value:
    """`done` has the replacements, and is the memo. They all hold a variable of `support`."""
    if not value.support & support:
        return value
    if value not in done:
        done[value] = rebuilt(value, [substituted(arg, done, support) for arg in value.args])
    return done[value]
