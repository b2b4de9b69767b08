"""Where vector arguments and results go. It is written apart from the back end's, which it checks.

It makes a function on scalars, in which vectors in memory are loads and stores through a pointer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rvopt.ir.effects import Effect, Load, Passed, ResultLayout, Store
from rvopt.ir.function import Block, Function, Return
from rvopt.isel.riscv.target import Target
from rvopt.isel.riscv.vector.unit import Unit, power_of_two
from rvopt.rewrite.lanes import Lanes, bit_count
from rvopt.rewrite.term import Term, const, resize, var
from rvopt.validate import abi
from rvopt.validate.machine import normalized
from rvopt.validate.proof import UnprovedError
from rvopt.validate.vector.bits import as_lanes, joined, length
from rvopt.validate.vector.source import Scalarizer

_ARGUMENT_REGISTERS = range(8, 24)
_LEAST_VLEN = 64  # Below it, vectors are passed as if there were no unit.


@dataclass(frozen=True)
class VectorReturn(Return):
    groups: tuple[tuple[int, tuple[Term, ...]], ...] = ()  # The first register and the lanes of each.

    @property
    def uses(self) -> tuple[Term, ...]:
        return *super().uses, *(lane for _, lanes in self.groups for lane in lanes)


class _Allocation:
    """Gives out vector registers, the lowest first."""

    def __init__(self, unit: Unit) -> None:
        self.groups: dict[int, Lanes] = {}
        self._unit, self._free = unit, {0, *_ARGUMENT_REGISTERS}

    def takes(self, term: Term) -> bool:
        return term.lanes > 0 and self._unit.vlen >= _LEAST_VLEN and term.width <= self._unit.elen

    def place(self, lanes: Lanes) -> list[Lanes]:
        """In groups of up to eight registers. It returns the parts for which there is no room."""
        width, vlen, left_over = lanes[0].width, self._unit.vlen, []
        most = vlen if width == 1 else 8 * vlen // width
        for part in (lanes[at : at + most] for at in range(0, len(lanes), most)):
            size = -(-power_of_two(len(part)) * width // vlen)
            starts = [0] * (width == 1) + list(_ARGUMENT_REGISTERS[::size])
            start = next((at for at in starts if self._free.issuperset(range(at, at + size))), None)
            if start is None:
                left_over.append(part)
            else:
                self._free -= set(range(start, start + size))
                self.groups[start] = part
        return left_over


def _in_a_row(sizes: Sequence[int]) -> ResultLayout:
    """Of vectors of so many bits, each with its natural alignment."""
    offsets, end, most = [], 0, 1
    for bits in sizes:
        size = power_of_two(-(-bits // 8))
        offsets.append(end + -end % size)
        end, most = offsets[-1] + size, max(most, size)
    return ResultLayout(tuple(offsets), end, most)


class Convention:
    def __init__(self, function: Function, target: Target, scalarizer: Scalarizer) -> None:
        self._target, self._unit, self._scalarizer = target, Unit.of(target), scalarizer
        self._source, self._pointers = function, 0
        self._loads: list[Effect] = []
        self._answer = self._pointer() if self._returns_in_memory() else None
        allocation = _Allocation(self._unit)
        parameters = [Passed(self._answer)] if self._answer else []
        parameters += (part for each in function.parameters for part in self._parameter(each, allocation))
        self.arguments = allocation.groups  # The lanes in vector registers.
        blocks = {label: self._returning(scalarizer.block(each)) for label, each in function.blocks.items()}
        entry = blocks[function.entry]
        blocks[function.entry] = replace(entry, effects=(*self._loads, *entry.effects))
        self.function = replace(function, parameters=tuple(parameters), blocks=blocks)
        if any(function.result_lanes):
            self.function = replace(self.function, result_widths=(), result_lanes=(), result_layout=None)

    def _pointer(self) -> Term:
        self._pointers += 1
        return var(f"\0pointer {self._pointers}", self._target.xlen)

    def _places(self, pointer: Term, layout: ResultLayout) -> Iterator[tuple[Term, int]]:
        """Each value's address and alignment. The memory has its own, up to two words."""
        align = min(layout.align, 2 * self._target.word_bytes)
        return ((normalized(pointer + at), min(align, at & -at or align)) for at in layout.offsets)

    def _parameter(self, parameter: Passed, allocation: _Allocation) -> list[Passed]:
        term, xlen = parameter.term, self._target.xlen
        if not term.lanes:
            return [parameter]
        if not allocation.takes(term):  # As one integer, with whole words for each lane.
            room = abi.word_count(term.width, self._target) * xlen
            whole = var(f"{term.name}\0words", room * term.lanes)
            words = as_lanes([whole], room, term.lanes)
            self._scalarizer.define(term, [resize(each, term.width) for each in words])
            return [Passed(whole)]
        if not self._unit.has_lanes_of(term.width):
            raise UnprovedError("no convention passes a vector of such lanes")
        lanes = self._scalarizer.lanes(term)
        left_over = allocation.place(lanes)
        # The first of these points to all the parts that are left over. The others only take a register.
        pointers = [self._pointer() for _ in left_over]
        if pointers:
            places = self._places(pointers[0], _in_a_row(list(map(length, left_over))))
            lanes = lanes[: len(lanes) - sum(map(len, left_over))]
            for part, (address, align) in zip(left_over, places, strict=True):
                lanes += self._load(part, address, align)
            self._scalarizer.define(term, lanes)
        return list(map(Passed, pointers))

    def _load(self, lanes: Lanes, address: Term, align: int) -> Lanes:
        width, size = lanes[0].width, -(-length(lanes) // 8)
        name = f"{lanes[0].name}\0loaded"
        loaded = var(name, 8 * size) if width == 1 else var(name, width, len(lanes))
        self._loads += self._scalarizer.effects(Load(loaded, address, size, align))
        return as_lanes(self._scalarizer.lanes(loaded), width, len(lanes))

    def _returns_in_memory(self) -> bool:
        if not any(self._source.result_lanes):
            return False  # That is the integer convention's to say.
        allocation, words = _Allocation(self._unit), 0
        for bits, lanes in zip(self._source.result_widths, self._source.result_lanes, strict=True):
            kind = const(0, bits // (lanes or 1), lanes)
            if not allocation.takes(kind):
                words += abi.word_count(kind.width, self._target) * (lanes or 1)
            elif allocation.place([const(0, kind.width)] * lanes):
                return True
        return words > 2

    def _returning(self, block: Block) -> Block:
        if not isinstance(end := block.terminator, Return):
            return block
        if self._answer:
            stores = self._stores(self._answer, [each.term for each in end.values])
            return Block(block.parameters, (*block.effects, *stores), Return())
        allocation = _Allocation(self._unit)
        scalars: list[Passed] = []
        for value in end.values:
            lanes = self._scalarizer.lanes(value.term)
            if allocation.takes(value.term):
                allocation.place(lanes)
            else:
                scalars += (replace(value, term=lane) for lane in lanes)
        groups = tuple((start, tuple(lanes)) for start, lanes in allocation.groups.items())
        return replace(block, terminator=VectorReturn(tuple(scalars), groups))

    def _stores(self, pointer: Term, values: Sequence[Term]) -> Iterator[Effect]:
        layout = self._source.result_layout or _in_a_row(list(map(bit_count, values)))
        for value, (address, align) in zip(values, self._places(pointer, layout), strict=True):
            packed = joined(self._scalarizer.lanes(value)) if value.width % 8 else value
            yield from self._scalarizer.effects(Store(address, packed, -(-bit_count(value) // 8), align))
