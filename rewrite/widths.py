"""Gives the expressions of a rule or an instruction their widths, and so turns them into terms."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache, reduce
from operator import and_

from rvopt.rewrite import floats
from rvopt.rewrite.errors import InputError
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.operators import ARITY, COMPARISONS
from rvopt.rewrite.syntax import Node
from rvopt.rewrite.term import Term, compare, concat, const, postorder, resize, var

MAX_WIDTH = 4096
SIGNS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "&": "and",
    "|": "or",
    "^": "xor",
    "<<": "shl",
    "==": "eq",
    "!=": "ne",
}
PREDICATES = COMPARISONS | {"ne", "ule", "sle", "ugt", "sgt", "uge", "sge"}
FACTS = ("zeros", "ones", "least", "most")
CAST = re.compile(r"(zext|sext|trunc|i)(\d{0,5})")
SIGN_DEPENDENT = {
    ">>": ("lshr", "ashr"),
    "/": ("udiv", "sdiv"),
    "%": ("urem", "srem"),
    "<": ("ult", "slt"),
    "<=": ("ule", "sle"),
    ">": ("ugt", "sgt"),
    ">=": ("uge", "sge"),
}
_ARITY = (
    ARITY
    | {op: len(operator.operands) for op, operator in floats.OPERATORS.items()}
    | {floats.SELECT: 3}
    | dict.fromkeys([*PREDICATES, "&&", "||"], 2)
    | dict.fromkeys([*FACTS, "widez", "wides", "low", "widthof", "neg", "not", "!"], 1)
)


def operator_name(node: Node) -> str:
    """The operator that a node applies, once it is known to exist and to have its operands."""
    return _checked_operator(node.op, len(node.args))


@lru_cache(maxsize=1024)
def _checked_operator(spelling: str, operands: int) -> str:
    op = SIGNS.get(spelling, spelling.removesuffix("()"))
    if op in SIGN_DEPENDENT or op in ("number", "name") or op.startswith("rv."):
        return op
    arity = 1 if CAST.fullmatch(op) and op != "i" else _ARITY.get(op)
    if arity is None:
        hint = "".join(f"; did you mean {name}?" for name in get_close_matches(op, _ARITY, 1))
        raise InputError(f"unknown operator '{op}'{hint}")
    if arity != operands:
        raise InputError(f"{op} takes {arity} operand{'s' * (arity > 1)}, not {operands}")
    return op


class Widths:
    """Which nodes share a width, and how the widths of those groups are related.

    A group has a stated width; or is twice as wide as another; or lies some `levels` of extension below
    the widest; or holds flags: the results of comparisons and the conditions of selects.
    """

    def __init__(
        self, nodes: Sequence[Node], same: Sequence[tuple[int, int]] = (), mixed: bool = False
    ) -> None:
        """With `mixed`, an instruction's operands need not be registers: the caller pins their widths."""
        self._nodes = nodes
        self._ops = [operator_name(node) for node in nodes]
        self._group = list(range(len(nodes)))
        self._stated: list[tuple[int, int]] = []
        self._doubles: list[tuple[int, int]] = []
        self._casts: list[tuple[int, int]] = []
        self.registers: list[int] = []
        flags: list[int] = []
        names: dict[str, int] = {}
        for pair in same:
            self._unite(*pair)
        for place, (op, node) in enumerate(zip(self._ops, nodes, strict=True)):
            args = node.args
            if op in SIGN_DEPENDENT:
                unsigned, signed = SIGN_DEPENDENT[op]
                raise InputError(f"'{op}' depends on the sign: write {unsigned}(a, b) or {signed}(a, b)")
            if op == "name" and node.name != "width":
                self._unite(place, names.setdefault(node.name.removeprefix("#"), place))
            elif op in PREDICATES:
                self._unite(*args)
                flags.append(place)
            elif op in ("&&", "||", "!"):
                flags.append(place)
            elif op == "select":
                self._unite(place, *args[1:])
                flags.append(args[0])
            elif cast := CAST.fullmatch(op):
                self._relate_cast(place, args[0], *cast.groups())
            elif op in ("widez", "wides", "concat"):
                self._unite(*args)
                self._doubles.append((args[0], place))
            elif op in ("high", "low"):
                self._doubles.append((place, args[0]))
            elif op != "widthof" and not (mixed and op.startswith("rv.")):
                self._unite(place, *args)
                if op.startswith("rv."):
                    self.registers.append(place)
        self._group = [self._find(place) for place in range(len(nodes))]
        self._flags = {self._group[place] for place in flags}
        self._level = self._find_levels()
        self.levels = 1 + max(self._level.values(), default=0)

    def _relate_cast(self, place: int, operand: int, kind: str, digits: str) -> None:
        if digits:
            if not 1 <= int(digits) <= MAX_WIDTH:
                raise InputError(f"{kind}{digits}: a width is between 1 and {MAX_WIDTH}")
            self._stated.append((place, int(digits)))
        if kind == "i":
            self._unite(place, operand)
        else:
            self._casts.append((place, operand) if kind == "trunc" else (operand, place))

    def _find(self, place: int) -> int:
        while self._group[place] != place:
            self._group[place] = place = self._group[self._group[place]]
        return place

    def _unite(self, first: int, *rest: int) -> None:
        for other in rest:
            self._group[self._find(other)] = self._find(first)

    def _find_levels(self) -> dict[int, int]:
        stated = {self._group[place] for place, _ in self._stated}
        casts = [(self._group[narrow], self._group[wide]) for narrow, wide in self._casts]
        level = {group: 0 for pair in casts for group in pair if group not in stated}
        for _ in range(min(len(casts), 8)):
            for narrow, wide in casts:
                if narrow in level and wide in level:
                    level[narrow] = max(level[narrow], level[wide] + 1)
        return level

    def assign(self, widths: Sequence[int], flag: int, pinned: Mapping[int, int]) -> list[int] | None:
        """Each node's width, given the width of each level from the widest down; None if they clash."""
        group = self._group
        found: dict[int, int] = {}
        stated = [*self._stated, *pinned.items(), *((place, widths[0]) for place in self.registers)]
        doubles = [(group[half], group[whole]) for half, whole in self._doubles]
        wholes = {whole for _, whole in doubles}
        choices = [
            *((group[place], width) for place, width in stated),
            *(
                (each, widths[min(level, len(widths) - 1)])
                for each, level in self._level.items()
                if each not in wholes
            ),
            *((half, widths[0]) for half, _ in doubles if half not in wholes),
        ]
        for each, width in choices:
            found.setdefault(each, width)
            for half, whole in doubles * 2:
                if half in found:
                    found.setdefault(whole, 2 * found[half])
                elif whole in found:
                    found[half] = found[whole] // 2
        result = [found.get(each) or (flag if each in self._flags else widths[0]) for each in group]
        fits = (
            all(result[place] == width for place, width in stated)
            and all(2 * result[half] == result[whole] for half, whole in self._doubles)
            and all(result[narrow] <= result[wide] for narrow, wide in self._casts)
            and all(
                -(1 << width - 1) <= node.value < 1 << width and (op != "bswap" or width % 8 == 0)
                for op, node, width in zip(self._ops, self._nodes, result, strict=True)
            )
            and all(
                kind.bits <= width
                for op, width in zip(self._ops, result, strict=True)
                if op in floats.OPERATORS
                for kind in floats.OPERATORS[op].types
            )
        )
        return result if fits else None

    def terms(self, widths: Sequence[int], names: Mapping[str, Term]) -> list[Term]:
        """A term for each node. A name stands for a variable unless it is among `names`."""
        built: list[Term] = []
        for op, node, width in zip(self._ops, self._nodes, widths, strict=True):
            if op == "number":
                built.append(const(node.value, width))
            elif op == "name":
                built.append(
                    const(width, width)
                    if node.name == "width"
                    else names.get(node.name) or var(node.name, width)
                )
            else:
                term = build(op, width, [built[arg] for arg in node.args])
                if any(arg.is_const for arg in term.args):  # `build` may have made an inner operator.
                    term = fold(term.with_args([fold(arg) for arg in term.args]))
                built.append(term)
        return built


def truth(term: Term, width: int = 1) -> Term:
    """1 where the term is not zero, and otherwise 0."""
    if term.op in COMPARISONS:
        return Term(term.op, width, term.args, lanes=term.lanes)
    if term.op == "xor" and term.args[0].op in COMPARISONS and term.args[1] is term.like(1):
        return truth(term.args[0], width) ^ 1
    return term if term.width == width == 1 else compare("ne", term, 0, width)


def conjunction(term: Term) -> Term:
    """One bit: the term is not zero. Tests that must all hold are set side by side, to be tried in turn."""
    flags: set[Term] = set()
    for each in postorder([term]):
        is_logic = each.op in ("and", "or", "xor") and flags.issuperset(each.args)
        if is_logic or each.op in COMPARISONS or (each.is_const and each.value <= 1):
            flags.add(each)
    tests, pending = [], [(term, True)]
    while pending:
        test, holds = pending.pop()
        on_flags = bool(test.args) and flags.issuperset(test.args)
        if on_flags and test.args[-1].is_const and (test.op, test.args[-1].value) in (("xor", 1), ("eq", 0)):
            pending.append((test.args[0], not holds))
        elif on_flags and test.op == ("and" if holds else "or"):
            pending += [(arg, holds) for arg in test.args[::-1]]
        else:
            tests.append(fold(truth(test) if holds else fold(truth(test)) ^ 1))
    return reduce(and_, tests)


def build(op: str, width: int, args: Sequence[Term]) -> Term:
    """The term for an operator of the language, some of which are only other spellings."""
    first = args[0]
    if op in PREDICATES:
        return compare(op, first, args[1], width)
    if cast := CAST.fullmatch(op):
        return resize(first, width, cast[1])
    match op:
        case "neg":
            return -first
        case "not":
            return ~first
        case "!":
            return compare("eq", first, 0, width)
        case "&&":
            return truth(first, width) & truth(args[1], width)
        case "||":
            return truth(first, width) | truth(args[1], width)
        case "widez" | "wides" | "low":
            return resize(first, width, "sext" if op == "wides" else "zext")
        case "concat":
            return concat(*args)
        case "widthof":
            return const(first.width, width)
    return Term(op, width, tuple(args))
