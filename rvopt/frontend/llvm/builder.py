"""Collects a function's slots and the effects of its current block."""

from __future__ import annotations

from typing import Literal

from rvopt.frontend.llvm.limits import check
from rvopt.frontend.llvm.operations import bitcast, displace
from rvopt.frontend.llvm.signature import Scope
from rvopt.frontend.llvm.types import Type, round_up
from rvopt.frontend.llvm.values import Value
from rvopt.ir.effects import Call, Effect, Intrinsic, Load, MachineEffect, Passed, Store
from rvopt.ir.function import Slot
from rvopt.isel.riscv.op import TP
from rvopt.rewrite.errors import UnsupportedError
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import Term, apply, const, resize, slot, symbol, var

_HINTS = {
    "lifetime.start", "lifetime.end", "assume", "experimental.noalias.scope.decl", "prefetch", "donothing",
    "sideeffect", "var.annotation", "invariant.end", "pseudoprobe", "fake.use", "va_end",
}  # fmt: skip


# The intrinsics that are one instruction each.
_INSTRUCTIONS = {
    f"riscv.{name}": name for name in ("clmul", "clmulh", "clmulr", "xperm4", "xperm8", "zip", "unzip")
}
_INSTRUCTIONS["clmul"] = "clmul"
_PAUSE = 0x010  # The fields of its fence.
# A nibble for each mode: FLT_ROUNDS for each value of frm, and the other way about, which is the same.
_ROUNDING_MODES = 0x42301


def is_hint(intrinsic: str) -> bool:
    """Whether it may be dropped."""
    return intrinsic in _HINTS or intrinsic.startswith("dbg.")


def variables(name: str, kind: Type) -> Value:
    names = [name] if kind.scalars == 1 else [f"{name}#{index}" for index in range(len(kind.leaves))]
    pairs = zip(names, kind.leaves, strict=True)
    return Value(kind, tuple(var(each, leaf.width, leaf.lanes) for each, (_, leaf) in pairs))


class EffectBuilder:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.xlen, self.types = scope, scope.xlen, scope.types
        self.operands = scope.operands()
        self.slots: list[Slot] = []
        self.effects: list[Effect] = []
        self.least_buffer = (
            0  # With a stack protector, the characters in the shortest array that calls for it.
        )
        self.has_rounding_mode = False
        self._temporaries = 0

    def temporary(self) -> str:
        self._temporaries += 1
        return f"%#{self._temporaries}"

    def allocate(self, name: str, kind: Type, count: Term, align: int, once: bool) -> Term:
        """Stack space: a slot if its size is fixed and this place runs `once`."""
        if once and count.is_const:
            check(kind.size * count.value, "bytes in a variable")
            arrays = [self.types.vector(count.value, kind)] if count.value != 1 else kind.arrays()
            is_buffer = any(each.members[0].bits == 8 and each.count >= self.least_buffer for each in arrays)
            role: Literal["", "array", "buffer"] = "buffer" if is_buffer else "array" if arrays else ""
            self.slots.append(Slot(kind.size * count.value, align, kind=role if self.least_buffer else ""))
            return slot(len(self.slots) - 1, self.xlen)
        size = fold(fold(resize(count, self.xlen)) * kind.size)
        self.effects.append(Intrinsic("alloca", (var(name, self.xlen),), (size,), (align,)))
        return var(name, self.xlen)

    def _access(self, leaf: Type, offset: int, align: int) -> tuple[int, int]:
        """The size and alignment of the access to one term."""
        if (leaf.members[0] if leaf.lanes else leaf).kind == "ptr":
            self.operands.require_whole_pointers()
            if leaf.lanes and leaf.bits != leaf.width * leaf.lanes:
                raise UnsupportedError("vectors of another machine's pointers are not supported")
        return leaf.stored_bytes, min(align, offset & -offset) if offset else align

    def load(self, name: str, kind: Type, address: Term, align: int, volatile: bool = False) -> Value:
        terms = []
        for (offset, leaf), result in zip(kind.leaves, variables(name, kind).terms, strict=True):
            size, aligned = self._access(leaf, offset, align)
            loaded = var(result.name, leaf.bits) if leaf.lanes and leaf.width % 8 else result
            size = min(size, self.xlen // 8) if leaf.kind == "ptr" else size
            self.effects.append(Load(loaded, displace(address, offset), size, aligned, volatile))
            terms.append(bitcast(loaded, leaf.width, leaf.lanes))
        return Value(kind, tuple(terms))

    def store(self, value: Value, address: Term, align: int, volatile: bool = False) -> None:
        if value.is_undefined and not volatile:
            return
        for (offset, leaf), term in zip(value.type.leaves, value.terms, strict=True):
            stored = bitcast(term, leaf.bits, 0) if leaf.lanes and leaf.width % 8 else term
            size, aligned = self._access(leaf, offset, align)
            self.effects.append(Store(displace(address, offset), stored, size, aligned, volatile))

    def _load_pointer(self, address: Term) -> Term:
        return self.load(self.temporary(), self.types.pointer, address, self.xlen // 8).term

    def _store_argument_pointer(self, pointer: Term, address: Term) -> None:
        if self.scope.is_foreign:
            raise UnsupportedError("another machine's va_list does not work on RISC-V")
        self.store(Value(self.types.pointer, (pointer,)), address, self.xlen // 8)

    def next_argument(self, kind: Type, arguments: Term) -> Value:
        """`va_arg`. A call passes each scalar of an aggregate as an argument of its own."""
        return Value(kind, tuple(self._next_scalar(leaf, arguments) for _, leaf in kind.leaves))

    def _next_scalar(self, kind: Type, arguments: Term) -> Term:
        """An argument of over two words is passed by its address."""
        word = self.xlen // 8
        place, size = self._load_pointer(arguments), round_up(kind.stored_bytes, word)
        if size == 2 * word:
            free, place = place, var(self.temporary(), self.xlen)
            self.effects.append(Intrinsic("alignpair", (place,), (free,)))
        indirect = size > 2 * word
        self._store_argument_pointer(displace(place, word if indirect else size), arguments)
        address = self._load_pointer(place) if indirect else place
        if kind.kind != "int" or not kind.bits % 8:
            return self.load(self.temporary(), kind, address, word).term
        # The rest of its last byte may hold anything.
        whole = self.load(self.temporary(), self.types.integer(8 * kind.stored_bytes), address, word)
        return resize(whole.term, kind.bits)

    def _machine_result(self, name: str, *operands: Term) -> Term:
        result = var(self.temporary(), self.xlen)
        self.effects.append(MachineEffect(name, (result,), operands))
        return result

    def _of_a_caller(self, name: str, depth: int) -> Term:
        """Follows the frame records, which every caller on the way must have."""
        check(depth, "frames between a caller and its address")
        frame, word = var(self.temporary(), self.xlen), self.xlen // 8
        self.effects.append(Intrinsic("frameaddress", (frame,)))
        for _ in range(depth):
            frame = self._load_pointer(displace(frame, -2 * word))
        return frame if name == "frameaddress" else self._load_pointer(displace(frame, -word))

    def _other_rounding_mode(self, mode: Term) -> Term:
        return apply("lshr", const(_ROUNDING_MODES, 32), resize(mode, 32) << 2) & 7

    def intrinsic(self, name: str, result: str, operands: list[Term], aligns: list[int]) -> tuple[Term, ...]:
        """An intrinsic that has an effect."""
        name, inline = name.removesuffix(".inline"), name.endswith(".inline")
        if name in ("memcpy", "memmove", "memset"):
            to, source, size, volatile = operands
            size = fold(resize(size, self.xlen))
            pointers = tuple(aligns[: 1 if name == "memset" else 2])
            if inline and not size.is_const:
                raise UnsupportedError(f"llvm.{name}.inline of a variable size is not supported")
            self.effects.append(
                Intrinsic(name, (), (to, source, size), pointers, bool(volatile.value), inline)
            )
        elif name in ("trap", "ubsantrap", "debugtrap"):
            self.effects.append(Intrinsic(name.removeprefix("ubsan")))
        elif name == "stackrestore":
            self.effects.append(Intrinsic(name, (), (operands[0],)))
        elif name in ("returnaddress", "frameaddress") and operands[0].value:
            return (self._of_a_caller(name, operands[0].value),)
        elif name in ("stacksave", "returnaddress", "frameaddress"):
            self.effects.append(Intrinsic(name, (var(result, self.xlen),)))
            return (var(result, self.xlen),)
        elif name == "va_start":
            first = var(self.temporary(), self.xlen)
            self.effects.append(Intrinsic("varargs", (first,)))
            self._store_argument_pointer(first, operands[0])
        elif name == "va_copy":
            self._store_argument_pointer(self._load_pointer(operands[1]), operands[0])
        elif name in _INSTRUCTIONS and operands[0].width in (32, self.xlen) and not operands[0].lanes:
            if operands[0].width < self.xlen and name not in ("clmul", "riscv.clmul"):
                raise UnsupportedError(f"the intrinsic llvm.{name} on half a word is not supported")
            return (resize(self._machine_result(_INSTRUCTIONS[name], *operands), operands[0].width),)
        elif name == "riscv.pause":
            self.effects.append(MachineEffect("fence", immediate=_PAUSE))
        elif name == "thread.pointer":
            self.effects.append(
                Intrinsic("read_register", (var(result, self.xlen),), (const(TP, self.xlen),))
            )
            return (var(result, self.xlen),)
        elif name == "get.rounding":
            return (
                self._other_rounding_mode(self._machine_result("frrm"))
                if self.has_rounding_mode
                else const(1, 32),
            )
        elif name == "set.rounding":
            self.effects.append(MachineEffect("fsrm", (), (self._other_rounding_mode(operands[0]),)))
        elif name == "clear_cache":
            if "linux" in self.scope.unit.triple:
                arguments = (Passed(each) for each in (*operands, const(0, self.xlen)))
                self.effects.append(Call((), symbol("__riscv_flush_icache", self.xlen), tuple(arguments)))
            else:
                self.effects.append(
                    Call((), symbol("__clear_cache", self.xlen), tuple(map(Passed, operands)))
                )
        elif name == "load.relative":
            entry = operands[0] + resize(operands[1], self.xlen, "sext")
            distance = self.load(result, self.types.integer(32), entry, 4).term
            return (operands[0] + resize(distance, self.xlen, "sext"),)
        else:
            raise UnsupportedError(f"the intrinsic llvm.{name} is not supported")
        return ()
