"""Gives every function its frame. For size, routines that functions share save and restore the registers.

The routines are like those of -msave-restore. Each is a comdat, so that a program has one copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from rvopt.codegen.bulk_saves import BulkSave, bulk_count
from rvopt.codegen.frame import lay_out_frame, note
from rvopt.codegen.module.clobbers import callees, postorder
from rvopt.codegen.module.program import MachineModule
from rvopt.ir.module import Comdat, Symbol
from rvopt.isel.riscv.op import F0, RA, SP, T0, T1
from rvopt.mir.convention import Convention
from rvopt.mir.frame import round_up, saved_registers
from rvopt.mir.function import MachineFunction, StackUsage
from rvopt.mir.immediates import Callee, SaveRoutine
from rvopt.mir.instruction import EPILOGUE, MachineInstr, load_word, store_word, transfer

_OWN_SHARE = 0.6  # Of a routine's bytes, what this module is charged. Others may need it too.
_MOST_WASTE = 16  # Bytes of stack that a routine may add to a frame.
_STACK_WEIGHT = 0.4  # Bytes of code that a byte of stack is worth.


def share_frames(module: MachineModule) -> None:
    convention = Convention.of(module.target)
    waiting = [function for function in module.functions if function.stack is None]
    sharing = [function for function in waiting if _may_share(function, module)]
    order = {
        name: place
        for place, name in enumerate(postorder({each.name: callees(each) for each in module.functions}))
    }
    convertible = {function: _tail_calls_may_return(function, module, order) for function in sharing}
    counts = _plan([_Need(function, module, convertible[function]) for function in sharing], convention)
    routines, used = _routines(counts, convention), set[int]()
    for function in waiting:
        context = module.context_of(function.name)
        if function in convertible:
            need = _Need(function, module, convertible[function])
            if (count := need.best(counts)[1]) in routines:
                if convertible[function]:
                    _return_from_tail_calls(function)
                context = replace(context, save_routine=routines[count])
                used.add(count)
        lay_out_frame(function, context)
    for place, count in enumerate(counts):
        if count in used:
            _define(module, _save(routines[count], convention))
        if count <= max(used, default=0):
            _define(
                module, _restore(routines[count], routines[counts[place - 1]] if place else None, convention)
            )


def _may_share(function: MachineFunction, module: MachineModule) -> bool:
    context = module.context_of(function.name)
    has_own_way = context.may_use_zcmp or context.costs.target.save_restore
    return module.is_ordinary(function) and not has_own_way and bool(bulk_count(function))


def _tail_calls_may_return(function: MachineFunction, module: MachineModule, order: dict[str, int]) -> bool:
    """Whether no chain of tail calls can come back to the function, so that its stack stays bounded."""
    is_local = module.symbols[function.name].binding in ("local", "private")
    for block in function.blocks:
        if isinstance(callee := block.terminator.immediate, Callee):
            if callee.symbol is None or "must-tail" in function.attributes:
                return False
            if order[callee.symbol] >= order[function.name] if callee.symbol in order else not is_local:
                return False
    return True


def _return_from_tail_calls(function: MachineFunction) -> None:
    for block in function.blocks:
        if isinstance(callee := (end := block.terminator).immediate, Callee) and block.instrs[-1:] == [
            EPILOGUE
        ]:
            rules = replace(end.constraints, clobbers=callee.convention.clobbers)
            block.instrs.insert(-1, replace(end, name="call", constraints=rules))
            block.terminator = replace(transfer("ret"), location=end.location)


class _Need:
    """What one function would gain by each routine."""

    def __init__(self, function: MachineFunction, module: MachineModule, converts: bool) -> None:
        self._convention, self.count = function.convention, bulk_count(function)
        self._short = 2 if module.target.has("zca") else 4
        self._call = 4 if module.target.relax else 8
        self._saved = sum(each < F0 for each in saved_registers(function))
        ends = [block.terminator.name for block in function.blocks if EPILOGUE in block.instrs]
        self._returns = sum(name == "ret" or (name == "tail" and converts) for name in ends)
        self._others = len(ends) - self._returns
        self._tails = ends.count("tail") * converts
        self._has_slots = bool(function.slots or function.spill_slots or function.outgoing_bytes)

    def best(self, counts: Sequence[int]) -> tuple[float, int]:
        """The gain in bytes and the routine's count, or zeros."""
        count = next((each for each in counts if each >= self.count), 0)
        if not count:
            return 0, 0
        word, unit = self._convention.word_bytes, self._convention.stack_alignment
        inline = self._short * (self._saved + (not self._has_slots))
        gain = (
            inline
            - self._call
            + self._returns * (inline + self._short - self._call)
            - self._tails * self._short
        )
        gain -= self._others * self._short * self._has_slots
        waste = round_up(count * word, unit) - round_up(self._saved * word, 1 if self._has_slots else unit)
        return (
            max((gain + 0.5 - waste * _STACK_WEIGHT, count), (0, 0))
            if gain >= 0 and waste <= _MOST_WASTE
            else (0, 0)
        )


def _plan(needs: Sequence[_Need], convention: Convention) -> tuple[int, ...]:
    """The numbers of registers for which there should be routines."""
    word, most = convention.word_bytes, 1 + len(convention.callee_saved)
    fitted = {min(round_up(each.count * word, convention.stack_alignment) // word, most) for each in needs}

    def gain(counts: tuple[int, ...]) -> float:
        routines = sum(2 * count + 8 for count in counts) + 2 * max(counts, default=0)
        return sum(each.best(counts)[0] for each in needs) - routines * _OWN_SHARE

    return max(
        (each for length in range(len(fitted) + 1) for each in combinations(sorted(fitted), length)), key=gain
    )


def _routines(counts: Sequence[int], convention: Convention) -> dict[int, SaveRoutine]:
    """A restoring routine goes on to the next smaller, so its name lists those."""
    return {
        count: SaveRoutine(
            f"__rvopt_save_{count}",
            "__rvopt_restore_" + "_".join(map(str, counts[place::-1])),
            count,
            round_up(count * convention.word_bytes, convention.stack_alignment),
        )
        for place, count in enumerate(counts)
    }


def _function(
    name: str, convention: Convention, instrs: list[MachineInstr], end: MachineInstr
) -> MachineFunction:
    function = MachineFunction(name, convention, stack=StackUsage())
    function.blocks.append(block := function.new_block(1))
    block.instrs, block.terminator = instrs, end
    return function


def _offsets(routine: SaveRoutine, word: int) -> list[tuple[int, int]]:
    return list(BulkSave.by_routine(routine, word).offsets.items())


def _save(routine: SaveRoutine, convention: Convention) -> MachineFunction:
    word, size = convention.word_bytes, routine.size
    instrs = [MachineInstr("addi", (SP,), (SP,), -size), note("def_cfa_offset", size)]
    instrs += (store_word(register, size + offset, word) for register, offset in _offsets(routine, word))
    instrs.insert(0, note("register", RA, T0))
    own = convention.shared(T0, frozenset((SP,)))
    return _function(routine.save, own, instrs, replace(transfer("ret"), immediate=T0))


def _restore(routine: SaveRoutine, smaller: SaveRoutine | None, convention: Convention) -> MachineFunction:
    word, size, offsets = convention.word_bytes, routine.size, _offsets(routine, convention.word_bytes)
    own = convention.shared(RA, frozenset((SP, T1)))
    loaded, left = offsets[smaller.count if smaller else 0 :], smaller.size if smaller else 0
    instrs = [note("def_cfa_offset", size), *(note("offset", *each) for each in offsets)]
    instrs += (load_word(register, size + offset, word) for register, offset in loaded)
    instrs += (note("restore", register) for register, _ in loaded)
    instrs += MachineInstr("addi", (SP,), (SP,), size - left), note("def_cfa_offset", left)
    end = transfer("tail", callee=smaller.restore, convention=own) if smaller else transfer("ret")
    return _function(routine.restore, own, instrs, end)


def _define(module: MachineModule, routine: MachineFunction) -> None:
    name = routine.name
    module.symbols[name] = Symbol(name, "function", binding="weak", visibility="hidden", comdat=Comdat(name))
    module.functions.append(routine)
