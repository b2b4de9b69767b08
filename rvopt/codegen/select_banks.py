"""Register bank selection: keeps floating-point values in floating-point registers.

Selection leaves every word in an integer register, with a move on each side of a floating-point instruction.
A load, a block parameter and a select can have either bank. Those that are joined by copies take the bank in
which fewer moves run.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from rvopt.codegen.context import CodegenContext
from rvopt.codegen.dead_code import eliminate_dead_code
from rvopt.isel.riscv.op import ZERO, Register, SymbolPart
from rvopt.mir.function import MachineBlock, MachineFunction
from rvopt.mir.instruction import (
    FLOAT_LOADS,
    FLOAT_STORES,
    FROM_FLOAT,
    TO_FLOAT,
    MachineInstr,
)
from rvopt.mir.registers import FLOATS

_LOADED, _STORED = {"lw": 32, "ld": 64}, {"sw": 32, "sd": 64}
_MOVED_IN, _MOVED_OUT = ({name: bits for bits, name in table.items()} for table in (TO_FLOAT, FROM_FLOAT))


def select_banks(function: MachineFunction, context: CodegenContext) -> MachineFunction:
    if not function.values_in("f"):
        return function
    _BankSelector(function, context).run()
    return eliminate_dead_code(function, context)


class _BankSelector:
    def __init__(self, function: MachineFunction, context: CodegenContext) -> None:
        self.function, self.costs = function, context.costs
        self.makers = {value: instr for instr in function.instructions() for value in instr.defs}
        # For an integer value, the floating-point register with the same bits, and how many those are.
        self.twins = {
            value: (instr.uses[0], _MOVED_OUT[instr.name])
            for value, instr in self.makers.items()
            if instr.name in _MOVED_OUT
        }
        self.sources: dict[Register, list[tuple[Register, float]]] = defaultdict(list)  # Of each join.
        self.float_uses: dict[Register, Counter[int]] = defaultdict(Counter)
        self.integer_uses: dict[Register, float] = defaultdict(float)
        self.stores: dict[Register, set[int]] = defaultdict(set)
        self.weights: dict[Register, float] = {}  # Of each definition.

    def run(self) -> None:
        for block in self.function.blocks:
            self._survey(block)
        for group in self._groups():
            if bits := self._format(group):
                self.twins.update((each, (self.function.new_register(FLOATS[bits]), bits)) for each in group)
        for block in self.function.blocks:
            self._rewrite(block)
        names = {
            value: self.twins[instr.uses[0]][0]
            for value, instr in self.makers.items()
            if instr.name in _MOVED_IN and self._has_twin(instr.uses[0], _MOVED_IN[instr.name])
        }

        def renamed(value: Register) -> Register:
            while value in names:
                value = names[value]
            return value

        for block in self.function.blocks:
            block.rename_uses(renamed)

    def _weight(self, frequency: float) -> float:
        return 1 if self.costs.for_size else frequency

    def _survey(self, block: MachineBlock) -> None:
        weight = self._weight(block.frequency)
        self.weights.update(dict.fromkeys(block.parameters, weight))
        for instr in block.code:
            uses = instr.uses
            self.weights.update(dict.fromkeys(instr.defs, weight))
            if instr.name in _MOVED_IN:
                self.float_uses[uses[0]][_MOVED_IN[instr.name]] += round(weight * 1024) + 1
                continue
            if instr.name in _STORED:
                self.stores[uses[1]].add(_STORED[instr.name])
                uses = uses[:1]
            elif instr.name == "select":
                for result, *arms in instr.choices:
                    self.sources[result] += ((arm, weight / 2) for arm in arms)
                uses = uses[:2]
            for value in uses:
                self.integer_uses[value] += weight
        for edge in block.successors:
            for parameter, value in edge.copies.items():
                self.sources[parameter].append((value, self._weight(edge.frequency)))

    def _is_load(self, value: Register) -> bool:
        return value in self.makers and self.makers[value].name in _LOADED

    def _groups(self) -> list[list[Register]]:
        """Each load that a floating-point instruction reads, and the joins with all that copies connect."""
        links: dict[Register, list[Register]] = defaultdict(list)
        for join, sources in self.sources.items():
            for value, _ in sources if join not in self.function.classes else ():
                links[join] += [value] * (value in self.sources or self._is_load(value))
                if value in self.sources or self._is_load(value):
                    links[value].append(join)
        groups, seen = [], set[Register]()
        for seed in (*links, *filter(self._is_load, self.float_uses)):
            if seed not in seen:
                group = [seed]
                seen.add(seed)
                for member in group:
                    fresh = [each for each in dict.fromkeys(links.get(member, ())) if each not in seen]
                    seen.update(fresh)
                    group += fresh
                groups.append(group)
        return groups

    def _format(self, group: list[Register]) -> int:
        """The bits of the group's floating-point type, or 0 if it is better left as integers."""
        members = set(group)
        sources = [each for value in group for each in self.sources.get(value, ()) if each[0] not in members]
        saved: dict[int, float] = defaultdict(float)
        for value in group:
            for bits, weight in self.float_uses.get(value, {}).items():
                saved[bits] += weight / 1024
        for value, _ in sources:
            if value in self.twins and not self.integer_uses.get(value):
                saved[self.twins[value][1]] += self.weights[value]
        if len(saved) != 1:
            return 0
        ((bits, gain),) = saved.items()
        if any(_LOADED[self.makers[value].name] != bits for value in filter(self._is_load, group)):
            return 0
        readers = [each for each in group if self.integer_uses.get(each) or self.stores[each] - {bits}]
        # A narrower register forgets the word's upper bits, and gives back copies of its sign.
        if readers and bits < self.costs.target.xlen and not all(self._is_extended(v) for v, _ in sources):
            return 0
        added = sum(weight for value, weight in sources if not self._has_twin(value, bits))
        return bits if gain >= added + sum(self.weights[value] for value in readers) else 0

    def _is_extended(self, value: Register) -> bool:
        return value == ZERO or (
            value in self.makers and self.makers[value].name in ("fmv.x.w", "lui", "addiw")
        )

    def _has_twin(self, value: Register, bits: int) -> bool:
        return value in self.twins and self.twins[value][1] == bits

    def _in_float(self, value: Register, bits: int, instrs: list[MachineInstr]) -> Register:
        if self._has_twin(value, bits):
            return self.twins[value][0]
        result = self.function.new_register(FLOATS[bits])
        instrs.append(MachineInstr(TO_FLOAT[bits], (result,), (value,)))
        return result

    def _copy_back(self, value: Register) -> MachineInstr:
        twin, bits = self.twins[value]
        return MachineInstr(FROM_FLOAT[bits], (value,), (twin,))

    def _rewrite(self, block: MachineBlock) -> None:
        twins = self.twins
        instrs = [self._copy_back(each) for each in block.parameters if each in twins]
        block.parameters = [twins[each][0] if each in twins else each for each in block.parameters]
        for instr in block.instrs:
            moved = [each for each in instr.defs if each in twins and instr.name not in _MOVED_OUT]
            if instr.name in _STORED and self._has_twin(instr.uses[1], bits := _STORED[instr.name]):
                instr = replace(instr, name=FLOAT_STORES[bits], uses=(instr.uses[0], twins[instr.uses[1]][0]))
            elif moved and instr.name == "select":
                arms = [
                    self._in_float(arm, twins[result][1], instrs) if result in twins else arm
                    for result, *both in instr.choices
                    for arm in both
                ]
                results = tuple(twins[each][0] if each in twins else each for each in instr.defs)
                instr = instr.with_operands(results, (*instr.uses[:2], *arms))
            elif moved:
                instr = self._float_load(instr, instrs)
            instrs += instr, *map(self._copy_back, moved)
        for edge in block.successors:
            edge.copies = dict(
                (twins[each][0], self._in_float(value, twins[each][1], instrs))
                if each in twins
                else (each, value)
                for each, value in edge.copies.items()
            )
        block.instrs = instrs

    def _float_load(self, load: MachineInstr, instrs: list[MachineInstr]) -> MachineInstr:
        twin, bits = self.twins[load.defs[0]]
        load = replace(load, name=FLOAT_LOADS[bits], defs=(twin,))
        if not isinstance(part := load.immediate, SymbolPart) or part.part != "whole":
            return load
        base = self.function.new_register()  # The load has no integer result in which to form its address.
        instrs.append(_symbol_base(base, part, self.costs.target.code_model))
        return replace(
            load, uses=(base,), immediate=replace(part, part="lo") if instrs[-1].name == "lui" else 0
        )


def _symbol_base(base: Register, part: SymbolPart, code_model: str) -> MachineInstr:
    if code_model == "medlow":
        return MachineInstr("lui", (base,), (), replace(part, part="hi"))
    return MachineInstr("la", (base,), (), part)
