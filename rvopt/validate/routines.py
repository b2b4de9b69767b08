"""What the routines of libgcc and libm compute, which a compiler calls in the place of instructions."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Protocol

from rvopt.ir.effects import Passed
from rvopt.isel.riscv.op import A0
from rvopt.isel.riscv.target import Target
from rvopt.rewrite import floats
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, apply, compare, concat, const, resize, select, transform, var
from rvopt.validate import abi
from rvopt.validate.abi import clobber, words_of
from rvopt.validate.machine import Registers, Unknown

_BINARY = {"mul": "mul", "div": "sdiv", "udiv": "udiv", "mod": "srem", "umod": "urem"}
_SHIFTS = {"ashl": "shl", "lshr": "lshr", "ashr": "ashr"}
_COUNTS = {"clz": "clz", "ctz": "ctz", "popcount": "popcount", "parity": "popcount"}
_MODES = {"si": 32, "di": 64, "ti": 128}
_NAME = re.compile(f"__(?:({'|'.join(_BINARY | _SHIFTS)})([sdt]i)3|({'|'.join(_COUNTS)}|bswap)([sdt]i)2)")


def has_divisor(name: str, registers: Registers, target: Target) -> Term | None:
    """For a division routine, the bit that says that its divisor is not zero."""
    found = _NAME.fullmatch(name)
    if not found or found[1] not in ("div", "udiv", "mod", "umod"):
        return None
    is_pair = _MODES[found[2]] > target.xlen
    return compare("ne", registers[A0 + 2] | registers[A0 + 3] if is_pair else registers[A0 + 1], 0)


def call_routine(name: str, registers: Registers, target: Target, unknown: Unknown, occasion: str) -> bool:
    """Changes the registers as the routine would, if it is one. It is given its operands' total meaning."""
    if not (found := _NAME.fullmatch(name)):
        return False
    kind, width, xlen = found[1] or found[3], _MODES[found[2] or found[4]], target.xlen
    if width > 2 * xlen:
        return False
    words = iter(registers[A0:])
    promises: list[Term] = []

    def operand(width: int) -> Term:
        word = next(words)
        if width < xlen:
            promises.append(compare("eq", word, resize(resize(word, width), xlen, "sext")))
        return concat(next(words), word) if width > xlen else resize(word, width)

    x = operand(width)
    if kind in _BINARY:
        result = apply(_BINARY[kind], x, operand(width))
    elif kind in _SHIFTS:
        count = operand(32)
        promises.append(compare("ult", count, width))
        result = apply(_SHIFTS[kind], x, resize(count, width))
    elif kind in _COUNTS:
        result = resize(apply(_COUNTS[kind], x), 32)
        result = result & 1 if kind == "parity" else result
        promises += [compare("ne", x, 0)] if kind in ("clz", "ctz") else []
    else:
        result = apply(kind, x)
    for promise in promises:
        result = select(promise, result, unknown(f"result {occasion}", result.width))
    clobber(registers, target, unknown, occasion)
    for register, word in enumerate(words_of(transform(to_primitives(result), fold, {}), "sext", target), A0):
        registers[register] = word
    return True


def _unknown_function(name: str, width: int, *operands: Term) -> Term:
    return Term(f"?.{name}", width, operands)


@cache
def _float_routines() -> dict[str, str]:
    """The operator that each computes, or for a comparison, that it tests."""

    def mode(kind: floats.Type) -> str:
        return floats.MODES[kind.name if kind.precision else str(kind.bits)]

    found = {}
    for op, (action, result, (first, *_)) in floats.OPERATORS.items():
        if action in ("add", "sub", "mul", "div"):
            found[f"__{action}{mode(result)}3"] = op
        elif action in ("eq", "lt", "le"):
            others = {"eq": ("ne", "unord"), "lt": ("gt",), "le": ("ge",)}[action]
            found |= {f"__{each}{mode(first)}2": op for each in (action, *others)}
        elif action == "convert" and first.precision:
            found[f"__{'extend' if result.bits > first.bits else 'trunc'}{mode(first)}{mode(result)}2"] = op
        elif action == "convert":
            found[f"__float{'un' * (first.name[0] == 'u')}{mode(first)}{mode(result)}"] = op
        elif action == "trunc" and not result.precision:
            found[f"__fix{'uns' * (result.name[0] == 'u')}{mode(first)}{mode(result)}"] = op
        elif not result.precision and action in ("round", "rint") and result.name[0] != "u":
            found[f"l{'l' * (result.bits == 64)}{action}{floats.LIBM_SUFFIXES[first.name]}"] = op
        elif result.precision and action in ("sqrt", "fma", "min", "max", *floats.ROUNDINGS):
            found.setdefault(
                "f" * (action in ("min", "max")) + action + floats.LIBM_SUFFIXES[result.name], op
            )
    return found


def _comparison(name: str, op: str, x: Term, y: Term) -> Term:
    """Only the sign of the result is specified."""
    test = name[2:-3]
    if test == "unord":
        holds = floats.operate(op, x, x) & floats.operate(op, y, y)
    else:
        holds = floats.operate(op, y, x) if test in ("gt", "ge") else floats.operate(op, x, y)
    rest = _unknown_function(name, 30, x, y)
    if test in ("eq", "ne", "unord"):
        return select(holds, const(0, 32), resize(select(rest, rest, 1), 32, "sext"))
    number = resize(concat(holds, rest), 32, "sext") + (test in ("le", "ge"))
    return -number if test in ("gt", "ge") else number


class RoutineMemory(Protocol):
    """For values of over two words, which pass by their addresses."""

    def take(self, address: Term, width: int) -> Term:
        """The routine may change it afterwards."""

    def give(self, address: Term, value: Term) -> None: ...


def routine_results(
    name: str, read: Callable[[int], Term | None], target: Target, memory: RoutineMemory | None = None
) -> dict[int, Term] | None:
    """What a routine leaves in the locations of its result. None if the name is no routine's."""

    def word(place: int) -> Term:
        found = read(place) or const(0, 1)
        rest = abi.location_bits(place, target) - found.width
        return concat(_unknown_function("upper", rest, found), found) if rest else found

    if _NAME.fullmatch(name):
        registers = [word(each) if A0 <= each < A0 + 4 else const(0, target.xlen) for each in range(32)]
        operands = registers[A0 : A0 + 4]
        if not call_routine(
            name, registers, target, lambda what, width: _unknown_function(name + what, width, *operands), ""
        ):
            return None
        return {place: registers[place] for place in (A0, A0 + 1)}
    is_long_long = target.xlen == 64 and name.startswith(("lround", "lrint"))
    if not (op := _float_routines().get("l" * is_long_long + name)):
        return None
    operator = floats.OPERATORS[op]
    passed = [
        Passed(var("", each.bits), floating=each.bits * bool(each.precision)) for each in operator.types
    ]
    is_indirect = [abi.is_indirect(each, target) for each in passed]
    if any(is_indirect) and not memory:
        return None
    pointer = Passed(var("", target.xlen))
    arguments = [
        pointer if is_indirect[at] else each for at, each in enumerate(passed) if at or is_indirect[0]
    ]
    located, values = abi.locations(arguments, target)[0][is_indirect[0] :], []
    for kind, places, in_memory in zip(operator.operands, located, is_indirect[1:], strict=True):
        whole = concat(word(places[1]), word(places[0])) if places[1:] else word(places[0])
        whole = memory.take(whole, kind.bits) if memory and in_memory else whole
        value = resize(whole, kind.bits)
        if kind.bits < whole.width and (not kind.precision or places[0] != min(places[0], 31)):
            proper = abi.boxed(value, target) if kind.precision else resize(value, whole.width, "sext")
            value = select(
                compare("eq", whole, proper), value, _unknown_function("improper", kind.bits, whole)
            )
        values.append(value)
    if operator.result.bits == 1:
        result = Passed(_comparison(name, op, *values), "sext")
    else:
        result = Passed(
            floats.operate(op, *values), "" if passed[0].floating else "sext", floating=passed[0].floating
        )
    if memory and is_indirect[0]:
        memory.give(word(A0), result.term)
        return {}
    (places,), _ = abi.locations([result], target)
    contents = dict(zip(places, abi.contents_of(result, places[0], target), strict=True))
    read = contents.get
    return {place: word(place) for place in places}
