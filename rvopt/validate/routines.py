"""What libgcc's integer routines compute."""

from __future__ import annotations

import re

from rvopt.isel.riscv.op import A0
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, apply, compare, concat, resize, select, transform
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
