"""The psABI's calling convention. It is written apart from the back end's, which it checks."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import reduce

from rvopt.ir.effects import Passed, ResultLayout
from rvopt.ir.function import Function, Return
from rvopt.isel.riscv.op import A0, F0, RA, SP
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import Term, apply, concat, const, resize
from rvopt.validate.machine import Registers, Unknown

REGISTER_NAMES = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{number}" for number in range(8)),
    *(f"s{number}" for number in range(2, 12)),
    *(f"t{number}" for number in range(3, 7)),
)
# What a function must give back as it found it.
PRESERVED = tuple(r for r, name in enumerate(REGISTER_NAMES) if name[0] == "s" or name in ("gp", "tp"))
_FLOAT_PRESERVED = tuple(F0 + r for r in (8, 9, *range(18, 28)))
_FLOAT_ARGUMENTS = range(F0 + 10, F0 + 18)
STACK = 100  # A location is a register, or this plus the number of a word of the stack arguments.


def is_embedded(target: Target) -> bool:
    return target.abi.endswith("e")


def argument_registers(target: Target) -> int:
    return 6 if is_embedded(target) else 8


def stack_alignment(target: Target) -> int:
    return target.word_bytes if is_embedded(target) else 16


def aligns_pairs(target: Target) -> bool:
    """Whether an argument of two words starts at an even one, if it is variadic or on the stack."""
    return target.abi != "ilp32e"


def pair_at(free: Term, target: Target) -> Term:
    """The address of a variadic argument of two words, given that of the next free word."""
    size = 2 * target.word_bytes
    return fold(fold(free + (size - 1)) & -size) if aligns_pairs(target) else free


def preserved(target: Target) -> tuple[int, ...]:
    return tuple(r for r in PRESERVED if r < 16 or not is_embedded(target))


def given_up(clobbers: Container[int]) -> list[int]:
    """Those of s2 to s11 that a function with these clobbers does not keep. It must keep all the rest."""
    return [each for each in range(18, 28) if each in clobbers]


def float_bits(target: Target) -> int:
    """Of the widest value that is passed in a floating-point register."""
    return {"f": 32, "d": 64, "q": 64}.get(target.abi[-1], 0)


def owed_to_the_caller(target: Target) -> tuple[int, ...]:
    return (*preserved(target), *(_FLOAT_PRESERVED if float_bits(target) else ()))


def kept_by_callees(target: Target) -> tuple[int, ...]:
    """In all their bits."""
    return owed_to_the_caller(target) if float_bits(target) == target.flen else preserved(target)


def clobber(registers: Registers, target: Target, unknown: Unknown, occasion: str) -> None:
    kept = preserved(target)
    for register in range(RA, len(registers)):
        if register not in kept:
            registers[register] = unknown(f"{REGISTER_NAMES[register]} {occasion}", target.xlen)


def word_count(width: int, target: Target) -> int:
    return -(-width // target.xlen)


def positions(widths: Sequence[int], target: Target, fixed: int | None = None) -> list[int]:
    """The number of each argument's first word, registers first and then the stack; and of the next word."""
    found = [0]
    for index, width in enumerate(widths):
        words = word_count(width, target)
        on_stack = found[-1] >= argument_registers(target)
        if words == 2 and aligns_pairs(target) and (on_stack or (fixed is not None and index >= fixed)):
            found[-1] += found[-1] % 2
        found.append(found[-1] + (words if words <= 2 else 1))
    return found


def _in_float_registers(values: Sequence[Passed], target: Target, fixed: int | None) -> list[int]:
    free = iter(_FLOAT_ARGUMENTS)
    return [
        next(free, 0) if 0 < each.floating <= float_bits(target) and (fixed is None or index < fixed) else 0
        for index, each in enumerate(values)
    ]


def locations(
    values: Sequence[Passed], target: Target, fixed: int | None = None
) -> tuple[list[list[int]], int]:
    """Those of each argument or result, none of which is indirect; and the number of the next free word."""
    floats, count = _in_float_registers(values, target, fixed), argument_registers(target)
    widths = [0 if register else each.term.width for each, register in zip(values, floats, strict=True)]
    *firsts, end = positions(widths, target, fixed)
    words = (
        range(first, first + word_count(width, target)) for first, width in zip(firsts, widths, strict=True)
    )
    places = ([A0 + at if at < count else STACK + at - count for at in each] for each in words)
    return [[register] if register else each for register, each in zip(floats, places, strict=True)], end


def location_bits(place: int, target: Target) -> int:
    return target.flen if F0 <= place < STACK else target.xlen


def is_indirect(value: Passed, target: Target) -> bool:
    return word_count(value.term.width, target) > 2


def returns_in_memory(values: Sequence[Passed], target: Target) -> bool:
    pairs = zip(values, _in_float_registers(values, target, None), strict=True)
    return sum(1 if register else word_count(each.term.width, target) for each, register in pairs) > 2


def boxed(value: Term, target: Target) -> Term:
    """As a floating-point register holds it."""
    rest = target.flen - value.width
    return fold(concat(const(-1, rest), value)) if rest else value


def contents_of(value: Passed, first: int, target: Target) -> list[Term]:
    """What its locations must hold, given the first of them."""
    return (
        [boxed(value.term, target)] if F0 <= first < STACK else words_of(value.term, value.extension, target)
    )


def promised_of(value: Passed, last: int, target: Target) -> Facts | None:
    """What is known of the last of its locations."""
    width = value.term.width
    if F0 <= last < STACK:
        return Facts.unknown(target.flen)._replace(ones=(1 << target.flen) - (1 << width))
    return Facts.extended(target.xlen, width % target.xlen, value.extension) if width % target.xlen else None


def words_of(value: Term, extension: str, target: Target) -> list[Term]:
    """Lowest first. Without an extension, the last is only as wide as what it must hold."""
    xlen = target.xlen
    if extension:
        value = fold(resize(value, word_count(value.width, target) * xlen, extension))
    shifted = [fold(apply("lshr", value, at)) if at else value for at in range(0, value.width, xlen)]
    return [fold(resize(each, min(xlen, value.width - at * xlen))) for at, each in enumerate(shifted)]


def filled(word: Term, name: str, target: Target, unknown: Unknown) -> Term:
    return word if word.width == target.xlen else fold(concat(unknown(name, target.xlen - word.width), word))


def integer_layout(width: int, target: Target) -> ResultLayout:
    """Of an integer of over two words, which passes through memory."""
    align = 2 * target.word_bytes
    return ResultLayout((0,), -(-width // (8 * align)) * align, align)


def result_layout(function: Function, target: Target) -> ResultLayout:
    return function.result_layout or integer_layout(sum(result_widths(function)), target)


def result_widths(function: Function) -> tuple[int, ...]:
    ends = (block.terminator for block in function.blocks.values())
    returned = next((end.values for end in ends if isinstance(end, Return)), None)
    return function.result_widths if returned is None else tuple(value.term.width for value in returned)


def in_memory(widths: Sequence[int], target: Target) -> bool:
    return sum(word_count(width, target) for width in widths) > 2


@dataclass
class Entry:
    """The machine's state when a function is called."""

    registers: Registers
    arguments: list[Term] = field(default_factory=list)
    stack: list[Term] = field(default_factory=list)  # The words from SP upward.
    copies: dict[Term, Term] = field(default_factory=dict)  # By address, the arguments passed in memory.
    owned: dict[Term, int] = field(default_factory=dict)  # The sizes of the memory that is the callee's.
    aligns: dict[Term, int] = field(default_factory=dict)  # Of that memory.
    answer: Term | None = None  # Where a result in memory goes.


def first_registers(target: Target, unknown: Unknown) -> Registers:
    registers = [
        const(0, target.xlen),
        *(unknown(f"register {name}", target.xlen) for name in REGISTER_NAMES[1:]),
    ]
    registers[SP] = fold(registers[SP] & -stack_alignment(target))
    registers[RA] = fold(registers[RA] & -2)
    return registers


def enter(function: Function, target: Target, unknown: Unknown) -> Entry:
    entry, xlen = Entry(first_registers(target, unknown)), target.xlen
    passed: list[Passed] = []
    if in_memory(result_widths(function), target):
        entry.answer = unknown("address of the result", xlen)
        layout = result_layout(function, target)
        entry.owned[entry.answer], entry.aligns[entry.answer] = layout.size, target.word_bytes
        passed.append(Passed(entry.answer))
    for index, parameter in enumerate(function.parameters):
        name = f"address of argument {index}"
        value = unknown(name if parameter.byval_size else f"argument {index}", parameter.term.width)
        entry.arguments.append(value)
        if parameter.byval_size:
            entry.owned[value], entry.aligns[value] = parameter.byval_size, parameter.byval_align
        if in_memory([value.width], target):
            address = unknown(name, xlen)
            words = words_of(value, parameter.extension, target)
            words[-1] = filled(words[-1], f"upper bits of argument {index}", target, unknown)
            entry.copies[address] = reduce(lambda low, high: fold(concat(high, low)), words)
            entry.owned[address] = integer_layout(value.width, target).size
            entry.aligns[address] = target.word_bytes
            passed.append(Passed(address))
        else:
            passed.append(Passed(value, parameter.extension))
    *firsts, end = positions([each.term.width for each in passed], target)
    count = argument_registers(target)
    words = entry.registers[A0 : A0 + count] + [unknown(f"padding {at}", xlen) for at in range(count, end)]
    for each, first in zip(passed, firsts, strict=True):
        for at, word in enumerate(words_of(each.term, each.extension, target), first):
            words[at] = filled(word, f"upper bits {at}", target, unknown)
    entry.registers[A0 : A0 + count], entry.stack = words[:count], words[count:]
    return entry
