"""Atomics, by the psABI's mapping for RVWMO: fences, AMOs and loops of lr and sc, or else libatomic's calls.

What no AMO does is a loop around a compare-and-exchange. So is most of what is narrower than a word.
"""

from __future__ import annotations

from collections.abc import Callable

from rvopt.ir.builder import BlockBuilder, expand_effects
from rvopt.ir.effects import Atomic, AtomicOrder, Call, Effect, Load, MachineEffect, Passed, Store
from rvopt.ir.function import Branch, Edge, Function, Jump
from rvopt.midend.context import Context
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.floats import operate
from rvopt.rewrite.term import Term, apply, compare, resize, select, symbol

_READS, _WRITES = 2, 1  # In the fields of a fence.
_FENCES = {"acquire": (_READS, 3), "release": (3, _WRITES), "seq_cst": (3, 3)}
_FENCE_TSO = 0x833
_ACQUIRE, _RELEASE = 2, 1  # The bits aq and rl.
_BITS = {"monotonic": 0, "acquire": _ACQUIRE, "release": _RELEASE, "acq_rel": 3, "seq_cst": 3}
_C_ORDERS = {"monotonic": 0, "acquire": 2, "release": 3, "acq_rel": 4, "seq_cst": 5}
_AMOS = {
    "xchg": "swap", "add": "add", "sub": "add", "and": "and", "or": "or", "xor": "xor",
    "min": "min", "max": "max", "umin": "minu", "umax": "maxu",
}  # fmt: skip
_ROUTINES = {"xchg": "exchange"} | {op: f"fetch_{op}" for op in ("add", "sub", "and", "or", "xor", "nand")}
_OPERATIONS: dict[str, Callable[[Term, Term], Term]] = {
    "xchg": lambda old, value: value,
    "nand": lambda old, value: ~(old & value),
    "min": lambda old, value: apply("smin", old, value),
    "max": lambda old, value: apply("smax", old, value),
    "uinc_wrap": lambda old, value: select(compare("uge", old, value), old.like(0), old + 1),
    "udec_wrap": lambda old, value: select(compare("uge", old - 1, value), value, old - 1),
    "usub_cond": lambda old, value: select(compare("uge", old, value), old - value, old),
    "usub_sat": lambda old, value: apply("usubsat", old, value),
}


def lower_atomics(function: Function, context: Context) -> Function:
    effects = (effect for block in function.blocks.values() for effect in block.effects)
    if not any(isinstance(effect, Atomic) for effect in effects):
        return function
    if "forced-atomics" in function.attributes and not context.target.has("zalrsc"):
        raise UnsupportedError("the target feature 'forced-atomics' is not supported")

    def expand(effect: Effect, builder: BlockBuilder) -> None:
        if isinstance(effect, Atomic):
            _Expansion(effect, builder, context).run()
        else:
            builder.add(effect)

    return expand_effects(function, expand)


def _fence(order: AtomicOrder) -> Effect:
    before, after = _FENCES.get(order, (0, 0))
    return MachineEffect("fence", immediate=_FENCE_TSO if order == "acq_rel" else before << 4 | after)


class _Expansion:
    def __init__(self, atomic: Atomic, builder: BlockBuilder, context: Context) -> None:
        self.atomic, self.builder, self.context = atomic, builder, context
        self.order = atomic.order
        if atomic.name != "fence":
            self.address, *self.values = atomic.operands
            self.width = (atomic.results or self.values)[0].width
            self.size = self.width // 8
            self.is_aligned = atomic.aligns[0] >= self.size
            self.is_inline = self.is_aligned and context.target.has("zalrsc") and self.width <= context.xlen

    def run(self) -> None:
        atomic, name = self.atomic, self.atomic.name
        if name == "fence":
            self.builder.add(_fence(self.order))
        elif name == "cmpxchg":
            self._define(*self._exchange(*self.values))
        elif not self.is_inline and (
            name in ("load", "store", "xchg") or (name in _ROUTINES and self._is_sized)
        ):
            self._define(*self._routine(_ROUTINES.get(name, name), self.values, bool(atomic.results)))
        elif name in ("load", "store"):
            self._access()
        elif self.is_inline and self.context.target.has("zaamo") and name in _AMOS and self._suits_amo:
            self._define(self._amo())
        else:
            self._define(self._loop())

    def _define(self, *values: Term) -> None:
        if self.atomic.results:
            rest = self.context.label()
            self.builder.end(Jump(Edge(rest, values)))
            self.builder.start(rest, *self.atomic.results)

    def _access(self) -> None:
        add, order, size = self.builder.add, self.order, self.size
        if self.atomic.results:
            add(
                *[_fence(order)] * (order == "seq_cst"),
                Load(self.atomic.results[0], self.address, size, size, True),
            )
            add(*[_fence("acquire")] * (order != "monotonic"))
        else:
            add(
                *[_fence("release")] * (order != "monotonic"),
                Store(self.address, self.values[0], size, size, True),
            )
            add(*[_fence(order)] * (order == "seq_cst"))

    def _combined(self, old: Term) -> Term:
        name, value = self.atomic.name, self.values[0]
        if name in _OPERATIONS:
            return _OPERATIONS[name](old, value)
        if not (kind := self.atomic.format):
            return apply(name, old, value)
        if old.width > 16:
            return operate(f"{kind}.{name[1:]}", old, value)
        wide = [resize(x, 32) << 16 if kind == "bf16" else operate("f32.from_f16", x) for x in (old, value)]
        return operate(f"{kind}.from_f32", operate(f"f32.{name[1:]}", *wide))

    # With A. A value narrower than 32 bits is a field of the aligned word around it.

    @property
    def _field(self) -> tuple[Term, Term]:
        """The word's address, and the field's lowest bit."""
        if self.width >= 32:
            return self.address, self.context.word(0)
        return self.address & -4, (self.address & 3) << 3

    def _placed(self, value: Term) -> Term:
        return value if self.width >= 32 else resize(resize(value, self.context.xlen) << self._field[1], 32)

    def _extracted(self, word: Term) -> Term:
        if self.width >= 32:
            return word
        return resize(apply("lshr", resize(word, self.context.xlen, "sext"), self._field[1]), self.width)

    def _instruction(self, stem: str, immediate: int, *values: Term, results: int = 1) -> Term:
        made = tuple(self.context.variable(max(self.width, 32)) for _ in range(results))
        name = f"{stem}.{'d' if self.width == 64 else 'w'}"
        self.builder.add(MachineEffect(name, made, (self._field[0], *values), immediate=immediate))
        return made[0]

    @property
    def _suits_amo(self) -> bool:
        return self.width >= 32 or self.atomic.name in ("and", "or", "xor")

    def _amo(self) -> Term:
        name, value = self.atomic.name, self.values[0]
        word = ~self._placed(~value) if name == "and" else self._placed(-value if name == "sub" else value)
        return self._extracted(self._instruction(f"amo{_AMOS[name]}", _BITS[self.order], word))

    def _exchange_word(self, expected: Term, new: Term) -> Term:
        orders = self.order, self.atomic.failure
        first = 3 if "seq_cst" in orders else (_BITS[orders[0]] | _BITS[orders[1]]) & _ACQUIRE
        second = _RELEASE if "seq_cst" in orders else _BITS[self.order] & _RELEASE
        return self._instruction("cmpxchg", 4 * first + second, expected, new, results=2)

    def _with_field(self, word: Term, value: Term) -> Term:
        return value if self.width >= 32 else word & ~self._placed(value.like(-1)) | self._placed(value)

    def _start_loop(self, width: int, address: Term) -> tuple[int, Term]:
        """A loop whose variable starts as a guess at what is in memory."""
        first, old, loop = self.context.variable(width), self.context.variable(width), self.context.label()
        align = width // 8 if self.is_inline else min(width // 8, self.atomic.aligns[0])
        self.builder.add(Load(first, address, width // 8, align, True))
        self.builder.end(Jump(Edge(loop, (first,))))
        self.builder.start(loop, old)
        return loop, old

    def _end_loop(self, loop: int, is_done: Term, seen: Term) -> None:
        done = self.context.label()
        self.builder.end(Branch(is_done, Edge(done), Edge(loop, (seen,)), 0.9))
        self.builder.start(done)

    def _exchange(self, expected: Term, new: Term) -> tuple[Term, Term]:
        """The old value, and whether it was replaced."""
        if not self.is_inline:
            return self._exchange_by_routine(expected, new)
        if self.width >= 32:
            old = self._exchange_word(expected, new)
            return old, compare("eq", old, expected)
        # It goes round again if only the rest of the word was not as guessed.
        loop, guess = self._start_loop(32, self._field[0])
        wanted = self._with_field(guess, expected)
        seen = self._exchange_word(wanted, self._with_field(guess, new))
        old = self._extracted(seen)
        self._end_loop(loop, compare("eq", seen, wanted) | compare("ne", old, expected), seen)
        return old, compare("eq", old, expected)

    def _loop(self) -> Term:
        if not self.is_inline:
            loop, old = self._start_loop(self.width, self.address)
            seen, is_done = self._exchange_by_routine(old, self._combined(old))
            self._end_loop(loop, is_done, seen)
            return old
        loop, word = self._start_loop(max(self.width, 32), self._field[0])
        seen = self._exchange_word(word, self._with_field(word, self._combined(self._extracted(word))))
        self._end_loop(loop, compare("eq", seen, word), seen)
        return self._extracted(seen)

    # Without A.

    @property
    def _is_sized(self) -> bool:
        """Whether the library has routines for this size, which take values and not their addresses."""
        return self.is_aligned and self.width <= 2 * self.context.xlen

    def _in_slot(self, value: Term | None) -> Term:
        place = self.context.slot(self.size, min(self.size, 16))
        self.builder.add(*[Store(place, value, self.size, min(self.size, 16))] if value else ())
        return place

    def _from_slot(self, place: Term) -> Term:
        value = self.context.variable(self.width)
        self.builder.add(Load(value, place, self.size, min(self.size, 16)))
        return value

    def _call(self, stem: str, results: list[Term], arguments: list[Term], *orders: AtomicOrder) -> None:
        word = self.context.word
        name, size = (
            (f"__atomic_{stem}_{self.size}", [])
            if self._is_sized
            else (f"__atomic_{stem}", [word(self.size)])
        )
        operands = *size, self.address, *arguments, *(word(_C_ORDERS[each]) for each in orders)
        passed = (Passed(each, "sext" if each.width == 32 else "zext") for each in operands)
        callee = symbol(name, self.context.xlen)
        self.builder.add(Call(tuple(map(Passed, results)), callee, tuple(passed)))

    def _routine(self, stem: str, values: list[Term], has_result: bool) -> list[Term]:
        if self._is_sized:
            results = [self.context.variable(self.width)] * has_result
            self._call(stem, results, values, self.order)
            return results
        answers = [self._in_slot(None)] if has_result else []
        self._call(stem, [], [*map(self._in_slot, values), *answers], self.order)
        return list(map(self._from_slot, answers))

    def _exchange_by_routine(self, expected: Term, new: Term) -> tuple[Term, Term]:
        place, is_replaced = self._in_slot(expected), self.context.variable(1)
        arguments = [place, new if self._is_sized else self._in_slot(new)]
        self._call("compare_exchange", [is_replaced], arguments, self.order, self.atomic.failure)
        return self._from_slot(place), is_replaced
