"""One formula for each bitwise function of up to three values, however it was written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from itertools import combinations, product
from operator import and_, or_, xor

from rvopt.verify.canonical.linear import is_inverted
from rvopt.verify.canonical.value import Value, by_number

ON_NUMBERS: dict[str, Callable[[int, int], int]] = {"and": and_, "or": or_, "xor": xor}
ONES = 3  # As a formula. The three values are 0, 1 and 2.
Formula = int | tuple[str, tuple["Formula", ...]]
_TABLES = (0b10101010, 0b11001100, 0b11110000, 0b11111111)
_MOST_OPENED = 5


def usual_formula(op: str, operands: Sequence[Value]) -> tuple[Formula, list[Value]] | None:
    """With its values. None unless these operands are made of three or fewer, and one of those recurs."""
    leaves, opened, recurs = set(operands), list[Value](), False
    while not recurs or len(leaves) > ONES:
        inner = [each for each in leaves if each.op in ON_NUMBERS and len(_parts(each)) <= ONES]
        if not inner or len(opened) == _MOST_OPENED:
            return None
        opened.append(value := max(inner, key=by_number))
        recurs |= not leaves.isdisjoint(_parts(value))
        leaves = leaves - {value} | set(_parts(value))
    values = sorted(leaves, key=by_number)
    tables = dict(zip(values, _TABLES, strict=False))
    for value in reversed(opened):
        table = reduce(ON_NUMBERS[value.op], [tables[each] for each in _parts(value)])
        tables[value] = table ^ _TABLES[ONES] * is_inverted(value)
    table = reduce(ON_NUMBERS[op], [tables[each] for each in operands])
    return _read_once().get(table, _polynomial(table)), values


def _parts(value: Value) -> Sequence[Value]:
    return value.args[:1] if is_inverted(value) else value.args


def _table(formula: Formula) -> int:
    if isinstance(formula, int):
        return _TABLES[formula]
    return reduce(ON_NUMBERS[formula[0]], map(_table, formula[1]))


def _over(indices: tuple[int, ...]) -> Iterator[Formula]:
    """Those that name each of the values once."""
    plain: list[Formula] = list(indices) if len(indices) == 1 else []
    for index in indices if not plain else ():
        rest = tuple(each for each in indices if each != index)
        plain += ((op, pair) for op in ON_NUMBERS for pair in product(_over((index,)), _over(rest)))
    yield from plain
    yield from (("xor", (each, ONES)) for each in plain)


@cache
def _read_once() -> dict[int, Formula]:
    """The shortest for each truth table that has one."""
    every = (each for size in (1, 2, 3) for chosen in combinations(range(3), size) for each in _over(chosen))
    found: dict[int, Formula] = {_TABLES[ONES]: ONES, 0: ("xor", (ONES, ONES))}
    for formula in sorted(every, key=lambda each: len(str(each))):
        found.setdefault(_table(formula), formula)
    return found


def _polynomial(table: int) -> Formula:
    """The algebraic normal form: an xor of ands."""
    terms: list[Formula] = []
    for row in range(8):
        if table >> row & 1:
            terms.append(term := ("and", tuple(each for each in range(3) if row >> each & 1) or (ONES,)))
            table ^= _table(term)
    return "xor", tuple(terms)
