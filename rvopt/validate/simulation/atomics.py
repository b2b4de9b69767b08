"""What an atomic operation must become: the psABI's mapping for RVWMO, or else the calls of libatomic.

It is written apart from the back end's lowering, which it checks. `cmpxchg.w` and `cmpxchg.d` stand for the
loop of lr and sc that `control` recognizes. Their immediate has the bits of lr, and then those of sc.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from rvopt.ir.builder import BlockBuilder, expand_effects
from rvopt.ir.effects import Atomic, Call, Effect, Load, MachineEffect, Passed, Store
from rvopt.ir.function import Branch, Edge, Function, Jump, Slot
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.floats import operate
from rvopt.rewrite.term import Term, apply, compare, const, resize, select, slot, symbol, var

# The fields fm, pred and succ.
_R_RW, _RW_W, _RW_RW, _TSO = 0x023, 0x031, 0x033, 0x833
_FENCES = {"acquire": _R_RW, "release": _RW_W, "acq_rel": _TSO, "seq_cst": _RW_RW}
# Before the access, and after it.
_AROUND = {
    ("load", "monotonic"): (0, 0),
    ("load", "acquire"): (0, _R_RW),
    ("load", "seq_cst"): (_RW_RW, _R_RW),
    ("store", "monotonic"): (0, 0),
    ("store", "release"): (_RW_W, 0),
    ("store", "seq_cst"): (_RW_W, _RW_RW),
}
_AQ, _RL = 2, 1
# The bits of an AMO, of lr and of sc; and C's number for the order.
_ORDERS = {
    "monotonic": (0, 0, 0, 0),
    "acquire": (_AQ, _AQ, 0, 2),
    "release": (_RL, 0, _RL, 3),
    "acq_rel": (_AQ | _RL, _AQ, _RL, 4),
    "seq_cst": (_AQ | _RL, _AQ | _RL, _RL, 5),
}
_BITWISE = {"and": "amoand", "or": "amoor", "xor": "amoxor"}  # These can leave the rest of a word as it is.
_AMOS = _BITWISE | {"xchg": "amoswap", "add": "amoadd", "sub": "amoadd"}
_AMOS |= {"min": "amomin", "max": "amomax", "umin": "amominu", "umax": "amomaxu"}
_FETCHES = ("add", "sub", "and", "or", "xor", "nand")


def with_atomics_mapped(function: Function, target: Target) -> tuple[Function, dict[Term, Facts]]:
    """Also what the ISA says of the instructions' results."""
    if not any(isinstance(each, Atomic) for block in function.blocks.values() for each in block.effects):
        return function, {}
    mapping = _Mapping(function, target)
    return replace(expand_effects(function, mapping.expand), slots=tuple(mapping.slots)), mapping.known


def _updated(atomic: Atomic, old: Term) -> Term:
    """What an `atomicrmw` stores, by LLVM's language reference."""
    value = atomic.operands[1]
    if atomic.format and old.width == 16:
        x, y = (
            operate("f32.from_f16", each) if atomic.format == "f16" else resize(each, 32) << 16
            for each in (old, value)
        )
        return operate(f"{atomic.format}.from_f32", operate(f"f32.{atomic.name[1:]}", x, y))
    if atomic.format:
        return operate(f"{atomic.format}.{atomic.name[1:]}", old, value)
    match atomic.name:
        case "xchg":
            return value
        case "nand":
            return ~(old & value)
        case "min" | "max":
            return apply(f"s{atomic.name}", old, value)
        case "uinc_wrap":
            return select(compare("ult", old, value), old + 1, old.like(0))
        case "udec_wrap":
            return select(compare("eq", old, 0) | compare("ult", value, old), value, old - 1)
        case "usub_cond" | "usub_sat":
            return select(
                compare("ult", old, value), old if atomic.name == "usub_cond" else old.like(0), old - value
            )
    return apply(atomic.name, old, value)


class _Mapping:
    def __init__(self, function: Function, target: Target) -> None:
        self.slots, self.known = list(function.slots), dict[Term, Facts]()
        self._target, self._numbers = target, count(max(function.blocks) + 1)

    def expand(self, effect: Effect, builder: BlockBuilder) -> None:
        if not isinstance(effect, Atomic):
            builder.add(effect)
            return
        self._atomic, self._builder = effect, builder
        if effect.name == "fence":
            self._fence(_FENCES[effect.order])
            return
        self._address, self._width = effect.operands[0], (effect.results or effect.operands[1:])[0].width
        self._size, xlen = self._width // 8, self._target.xlen
        is_aligned = effect.aligns[0] >= self._size
        self._is_sized = is_aligned and self._width <= 2 * xlen
        is_inline = is_aligned and self._width <= xlen and self._target.has("zalrsc")
        if values := self._inline() if is_inline else self._by_library():
            builder.end(Jump(Edge(rest := next(self._numbers), values)))
            builder.start(rest, *effect.results)

    def _variable(self, width: int) -> Term:
        return var(f"atomic {next(self._numbers)}", width)

    def _fence(self, fields: int) -> None:
        self._builder.add(*[MachineEffect("fence", immediate=fields)] * bool(fields))

    def _guess(self, address: Term, width: int, align: int) -> tuple[int, Term]:
        """Starts a loop whose variable is the value that was last seen in memory."""
        first, guess, header = self._variable(width), self._variable(width), next(self._numbers)
        self._builder.add(Load(first, address, width // 8, align, True))
        self._builder.end(Jump(Edge(header, (first,))))
        self._builder.start(header, guess)
        return header, guess

    def _repeat(self, header: int, seen: Term, until: Term) -> None:
        self._builder.end(Branch(until, Edge(done := next(self._numbers)), Edge(header, (seen,))))
        self._builder.start(done)

    # Instructions. What is narrower than 32 bits is a field of the aligned word that holds it.

    def _inline(self) -> tuple[Term, ...]:
        atomic, name, size = self._atomic, self._atomic.name, self._size
        if name in ("load", "store"):
            before, after = _AROUND[name, atomic.order]
            loaded = tuple(self._variable(each.width) for each in atomic.results)
            self._fence(before)
            self._builder.add(
                Load(loaded[0], self._address, size, size, True)
                if loaded
                else Store(self._address, atomic.operands[1], size, size, True)
            )
            self._fence(after)
            return loaded
        self._bits, value = max(self._width, 32), atomic.operands[1]
        self._shift = resize(self._address & 3, 32) << 3
        self._address = self._address & -4 if size < 4 else self._address
        if self._target.has("zaamo") and name in (_BITWISE if size < 4 else _AMOS):
            operand = self._with_field(
                const(-(name == "and"), self._bits), -value if name == "sub" else value
            )
            return (self._field(self._instruction(_AMOS[name], _ORDERS[atomic.order][0], operand)),)
        if name == "cmpxchg" and size >= 4:
            return (seen := self._exchange(value, atomic.operands[2])), compare("eq", seen, value)
        header, guess = self._guess(self._address, self._bits, self._bits // 8)
        if name != "cmpxchg":
            seen = self._exchange(guess, self._with_field(guess, _updated(atomic, self._field(guess))))
            self._repeat(header, seen, compare("eq", seen, guess))
            return (self._field(seen),)
        expected = self._with_field(guess, value)
        old = self._field(seen := self._exchange(expected, self._with_field(guess, atomic.operands[2])))
        self._repeat(header, seen, compare("eq", seen, expected) | compare("ne", old, value))
        return old, compare("eq", old, value)

    def _field(self, word: Term) -> Term:
        return resize(apply("lshr", word, self._shift), self._width) if self._size < 4 else word

    def _with_field(self, word: Term, value: Term) -> Term:
        if self._size >= 4:
            return value
        return word & ~(resize(value.like(-1), 32) << self._shift) | resize(value, 32) << self._shift

    def _instruction(self, stem: str, bits: int, *operands: Term) -> Term:
        result, name = self._variable(self._target.xlen), f"{stem}.{'w' if self._bits == 32 else 'd'}"
        if self._bits < result.width:
            self.known[result] = Facts.extended(result.width, self._bits, "sext")
        self._builder.add(MachineEffect(name, (result,), (self._address, *operands), immediate=bits))
        return resize(result, self._bits)

    def _exchange(self, expected: Term, new: Term) -> Term:
        """The loop compares whole registers. A failure's order may be the stronger one."""
        success, failure = _ORDERS[self._atomic.order], _ORDERS[self._atomic.failure]
        bits = (success[1] | failure[1]) << 2 | success[2] | failure[2]
        return self._instruction("cmpxchg", bits, resize(expected, self._target.xlen, "sext"), new)

    # Calls. The routines for one size take values, and the generic ones take their addresses.

    def _by_library(self) -> tuple[Term, ...]:
        atomic, name, values = self._atomic, self._atomic.name, self._atomic.operands[1:]
        if name == "cmpxchg":
            return self._call_exchange(*values)
        if name not in ("load", "store", "xchg") and not (name in _FETCHES and self._is_sized):
            header, guess = self._guess(self._address, self._width, min(self._size, atomic.aligns[0]))
            self._repeat(header, *self._call_exchange(guess, _updated(atomic, guess)))
            return (guess,)
        stem = "exchange" if name == "xchg" else f"fetch_{name}" if name in _FETCHES else name
        if self._is_sized:
            results = tuple(self._variable(each.width) for each in atomic.results)
            self._call(stem, results, values, atomic.order)
            return results
        answers = [self._temporary() for _ in atomic.results]
        self._call(stem, (), (*map(self._temporary, values), *answers), atomic.order)
        return tuple(map(self._contents, answers))

    def _call_exchange(self, expected: Term, new: Term) -> tuple[Term, Term]:
        place, is_replaced = self._temporary(expected), self._variable(1)
        operands = place, new if self._is_sized else self._temporary(new)
        self._call("compare_exchange", (is_replaced,), operands, self._atomic.order, self._atomic.failure)
        return self._contents(place), is_replaced

    def _temporary(self, value: Term | None = None) -> Term:
        self.slots.append(Slot(self._size, min(self._size, 16)))
        place = slot(len(self.slots) - 1, self._target.xlen)
        if value:
            self._builder.add(Store(place, value, self._size, min(self._size, 16)))
        return place

    def _contents(self, place: Term) -> Term:
        self._builder.add(Load(value := self._variable(self._width), place, self._size, min(self._size, 16)))
        return value

    def _call(self, stem: str, results: tuple[Term, ...], values: tuple[Term, ...], *orders: str) -> None:
        xlen = self._target.xlen
        operands = [self._address, *values, *(const(_ORDERS[each][3], xlen) for each in orders)]
        name = f"__atomic_{stem}" + f"_{self._size}" * self._is_sized
        operands[:0] = [const(self._size, xlen)] * (not self._is_sized)
        arguments = tuple(Passed(each, "sext" if each.width == 32 else "zext") for each in operands)
        self._builder.add(Call(tuple(map(Passed, results)), symbol(name, xlen), arguments))
