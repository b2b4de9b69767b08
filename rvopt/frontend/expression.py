"""Expressions, as `rvopt compile -e` takes them: `u32 x, i16 y: x / 10 + y`."""

from __future__ import annotations

import re
from typing import NamedTuple

from rvopt.ir.effects import Extension, Passed
from rvopt.ir.function import Block, Function, Return
from rvopt.rewrite.errors import InputError
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.operators import ARITY
from rvopt.rewrite.syntax import Node, parse
from rvopt.rewrite.term import Term, const, resize, select, var
from rvopt.rewrite.widths import CAST, PREDICATES, SIGN_DEPENDENT, build, operator_name

MAX_WIDTH = 1024
_DECLARATIONS = re.compile(r"\s*(\w+\s+\w+(?:\s*,\s*\w+\s+\w+)*)\s*:(.*)", re.S)
_SHIFTS = frozenset({"shl", "lshr", "ashr", ">>", "rotl", "rotr"})
_SPELLINGS = frozenset({"neg", "not", "!", "&&", "||", *PREDICATES, *SIGN_DEPENDENT})


class _TypedTerm(NamedTuple):
    term: Term
    signed: bool
    adapts: bool = False  # A number or a comparison takes the type of what it is combined with.

    def to(self, width: int) -> Term:
        return fold(resize(self.term, width, "sext" if self.signed else "zext"))

    def fits(self, width: int) -> bool:
        return not self.term.is_const or -(1 << width - 1) <= self.term.signed_value < 1 << width

    def passed(self) -> Passed:
        extension: Extension = "sext" if self.signed or self.term.width == 32 else "zext"
        return Passed(self.term, extension)


def _declared(text: str) -> dict[str, _TypedTerm]:
    found: dict[str, _TypedTerm] = {}
    for kind, name in (declaration.split() for declaration in text.split(",")):
        typed = re.fullmatch(r"([iu])(\d{1,5})", kind.lower())
        if not typed or not 1 <= int(typed[2]) <= MAX_WIDTH:
            raise InputError(f"'{kind}' is not a type: write iN or uN, with N from 1 to {MAX_WIDTH}")
        if name in found:
            raise InputError(f"'{name}' is declared twice")
        found[name] = _TypedTerm(var(name, int(typed[2])), typed[1] == "i")
    return found


def _number(value: int, xlen: int) -> _TypedTerm:
    if value.bit_length() > MAX_WIDTH:
        raise InputError(f"a number has more than {MAX_WIDTH} bits")
    width = xlen
    while not -(1 << width - 1) <= value < 1 << width - 1:
        width *= 2
    return _TypedTerm(const(value, width), signed=True, adapts=True)


def _common_type(values: list[_TypedTerm], xlen: int) -> tuple[int, bool]:
    """The widest operand's type, unsigned where two of that width differ, and widened until numbers fit."""
    typed = [value for value in values if not value.adapts]
    width = max((value.term.width for value in typed), default=xlen)
    signed = all(value.signed for value in typed if value.term.width == width)
    while not all(value.fits(width) for value in values if value.adapts):
        width = 1 << width.bit_length()
    return width, signed


def _apply(op: str, values: list[_TypedTerm], xlen: int) -> _TypedTerm:
    if (cast := CAST.fullmatch(op)) and cast[2] and 1 <= int(cast[2]) <= MAX_WIDTH:
        operand = values[0] if cast[1] in ("i", "trunc") else values[0]._replace(signed=cast[1] == "sext")
        return _TypedTerm(operand.to(int(cast[2])), operand.signed or cast[1] == "i")
    if cast or op not in ARITY.keys() - {"concat", "high", "address", "test"} | _SPELLINGS:
        hint = f": give a width of at most {MAX_WIDTH}, as in {cast[1]}64(x)" if cast else ""
        raise InputError(f"{op} cannot be used in an expression{hint}")
    deciding = values[:1] if op in _SHIFTS else values[1:] if op == "select" else values
    width, signed = _common_type(deciding, xlen)
    adapts = all(value.adapts for value in deciding)
    op = SIGN_DEPENDENT[op][signed] if op in SIGN_DEPENDENT else op
    if op == "select":
        return _TypedTerm(select(values[0].term, values[1].to(width), values[2].to(width)), signed)
    if op == "bswap" and width % 8:
        raise InputError(f"bswap needs whole bytes, not {width} bits")
    if op in PREDICATES or op in ("!", "&&", "||"):
        return _TypedTerm(
            fold(build(op, xlen, [value.to(width) for value in values])), signed=True, adapts=True
        )
    term = fold(build(op, width, [value.to(width) for value in values]))
    return _TypedTerm(term, signed, adapts and term.is_const)


def parse_expression(text: str, xlen: int, name: str = "expression") -> Function:
    """A function of the declared variables, and then of the others in the order of their first use."""
    try:
        declarations = _DECLARATIONS.fullmatch(text)
        parameters = _declared(declarations[1]) if declarations else {}
        nodes: list[Node] = []
        parse(declarations[2] if declarations else text, nodes)
        values: list[_TypedTerm] = []
        for node in nodes:
            if node.op == "number":
                values.append(_number(node.value, xlen))
            elif node.op != "name":
                values.append(_apply(operator_name(node), [values[arg] for arg in node.args], xlen))
            elif node.name.startswith("#"):
                raise InputError(f"'{node.name}' binds a constant, which only a rule can do")
            else:
                values.append(parameters.setdefault(node.name, _TypedTerm(var(node.name, xlen), signed=True)))
    except InputError as error:
        raise InputError(f"expression: {error}") from None
    result = values[-1]
    if result.adapts:
        result = _TypedTerm(result.to(_common_type([result], xlen)[0]), signed=True)
    body = Block((), (), Return((result.passed(),)))
    passed = tuple(value.passed() for value in parameters.values())
    return Function(name, passed, {0: body}, result_widths=(result.term.width,))
