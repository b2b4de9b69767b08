"""The machine outliner: a sequence of instructions that occurs often becomes a routine.

A sequence that ends in a call, or that leaves its function, needs no return of its own. Any other is called
through RA where that is free, and otherwise through T0. The most profitable goes first.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from heapq import heapify, heappop, heappush
from itertools import accumulate

from rvopt.codegen.frame import note
from rvopt.codegen.module.program import NEAR, MachineModule, direct_callee
from rvopt.ir.module import Symbol
from rvopt.isel.riscv.op import RA, SP, T0, T1, Register, SymbolPart
from rvopt.mir.convention import Convention
from rvopt.mir.function import MachineBlock, MachineFunction, StackUsage
from rvopt.mir.immediates import Callee, FrameNote, JumpTable, VectorInfo
from rvopt.mir.instruction import (
    COMPARE_EXCHANGES,
    FLOAT_STORES,
    LOAD,
    ORDERED,
    PURE,
    STORES,
    MachineInstr,
    transfer,
)

_ROUNDS = 3  # A routine's call may be part of the next round's sequence.
_LONGEST = 96  # Instructions.
_SMALLEST_LEAF = 64  # Instructions. A shorter function that calls nothing stays complete in itself.
_PLACES = 12  # Tried for a routine.
_LINKS = frozenset((RA, T0, T1))
_STORES = (*STORES.values(), *FLOAT_STORES.values())
_OUTLINED = "outlined"


@dataclass(slots=True)
class _Spot:
    """An instruction in the module's text."""

    instr: MachineInstr
    block: MachineBlock
    function: int
    address: int  # Roughly.
    size: int
    busy: frozenset[Register]  # Of the link registers, those that are live before it.


@dataclass
class _Candidate:
    length: int
    starts: list[int]
    link: Register = RA


def outline(module: MachineModule) -> None:
    for _ in range(_ROUNDS):
        functions = [function for function in module.functions if _may_outline(function, module)]
        _order_arguments(functions)
        if not _Outliner(module, set(functions)).run():
            break


def _may_outline(function: MachineFunction, module: MachineModule) -> bool:
    symbol = module.symbols[function.name]
    if (
        not module.is_ordinary(function)
        or "nooutline" in symbol.attributes
        or "returns-twice" in function.attributes
    ):
        return False
    if not function.convention.reserved.isdisjoint(_LINKS):
        return False
    if function.convention.is_shared:
        return _OUTLINED in function.attributes
    instrs = list(function.instructions())
    return len(instrs) >= _SMALLEST_LEAF or any(isinstance(instr.immediate, Callee) for instr in instrs)


def _key(instr: MachineInstr) -> Hashable:
    if isinstance(callee := instr.immediate, Callee):
        return instr.name, callee.symbol or instr.uses[-1]
    return instr.name, instr.defs, instr.uses if instr.name != "ret" else (), instr.immediate


def _order_arguments(functions: list[MachineFunction]) -> None:
    """Of the instructions that could each come last before a call, the commonest for that callee go last."""
    calls = [
        (block, place)
        for function in functions
        for block in function.blocks
        for place, instr in enumerate(block.code)
        if direct_callee(instr)
    ]
    movable = [_movable(block.instrs, place) for block, place in calls]
    counts = Counter(
        (direct_callee(block.code[place]), _key(block.instrs[at]))
        for (block, place), found in zip(calls, movable, strict=True)
        for at in found
    )
    for (block, place), found in zip(calls, movable, strict=True):
        callee, instrs = direct_callee(block.code[place]), block.instrs
        repeated = [at for at in found if counts[callee, _key(instrs[at])] > 1]
        if repeated:
            last = sorted(
                (instrs[at] for at in repeated), key=lambda each: (counts[callee, _key(each)], -each.defs[0])
            )
            first = min(repeated)
            instrs[first:place] = [*(instrs[at] for at in range(first, place) if at not in repeated), *last]


def _movable(instrs: list[MachineInstr], end: int) -> list[int]:
    """The places of those that depend on none that follow them before `end`, and that none depends on."""
    found, read, written, stores = [], set[Register](), set[Register](), False
    for at in range(end - 1, max(end - 12, -1), -1):
        instr = instrs[at]
        if instr.ordering is ORDERED or SP in instr.defs:
            break
        is_free = instr.ordering is PURE or (instr.ordering is LOAD and not stores)
        is_plain = len(instr.defs) == 1 and not isinstance(instr.immediate, VectorInfo)
        if is_free and is_plain and instr.defs[0] not in read | written and written.isdisjoint(instr.uses):
            found.append(at)
        read.update(instr.uses)
        written.update(instr.defs)
        stores |= instr.ordering > LOAD
    return found


def _needs(instr: MachineInstr) -> frozenset[Register]:
    """The link registers that it reads. A jump out of the function reads the return address."""
    if instr.name == "ret":
        return frozenset([instr.immediate if isinstance(instr.immediate, Register) else RA])
    is_leaving = (
        instr.name == "tail"
        and isinstance(instr.immediate, Callee)
        and SP not in instr.immediate.convention.clobbers
    )
    return _LINKS.intersection(instr.uses).union([RA] * is_leaving)


def _changes(instr: MachineInstr) -> frozenset[Register]:
    return _LINKS.intersection((*instr.defs, *instr.clobbers))


def _live_links(function: MachineFunction) -> dict[MachineBlock, list[frozenset[Register]]]:
    """Before each instruction of each block. A routine's callers may have values in those that it keeps."""
    kept = _LINKS - function.convention.clobbers if function.convention.is_shared else frozenset()
    steps = {block: [(_needs(each), _changes(each)) for each in block.code] for block in function.blocks}
    live = {block: [frozenset[Register]()] for block in function.blocks}
    predecessors, pending = function.predecessors(), dict.fromkeys(function.blocks)
    while pending:
        block = pending.popitem()[0]
        here, found = frozenset[Register]().union(*(live[target][0] for target in block.targets)), []
        here = here if block.targets else kept - {RA}
        for needed, changed in reversed(steps[block]):
            here = here - changed | needed if needed or changed else here
            found.append(here)
        if here != live[block][0]:
            pending.update((edge.source, None) for edge in predecessors[block])
        live[block] = found[::-1]
    return live


class _Outliner:
    def __init__(self, module: MachineModule, chosen: set[MachineFunction]) -> None:
        self.module, self.convention = module, Convention.of(module.target)
        self.spots: list[_Spot] = []
        self.text: list[int] = []  # A number for each spot, equal where the instructions are.
        self.bounds = [0]  # Where each function starts.
        self._numbers: dict[Hashable, int] = {}
        for number, function in enumerate(module.functions):
            self._add(function, number, function in chosen)
        self.before = list(accumulate((spot.size for spot in self.spots), initial=0))
        self.taken = bytearray(len(self.spots))
        target = module.target
        self.jump, self.short = 4 if target.relax else 8, 2 if target.has("zca") else 4
        self.is_relaxed = target.relax and target.has("zca")

    def _add(self, function: MachineFunction, number: int, is_chosen: bool) -> None:
        address, module = self.bounds[-1], self.module
        live = _live_links(function) if is_chosen else {}
        tables = {each.name for b in function.blocks if isinstance(each := b.terminator.immediate, JumpTable)}
        attributes = module.symbols[function.name].attributes
        in_loops = (
            function.control_flow()[1].innermost
            if "optsize" in attributes and "minsize" not in attributes
            else {}
        )
        is_saved = False  # RA may be dead without that, where the function never returns.
        for block in function.blocks:
            for place, instr in enumerate(block.code):
                size = module.bytes_of(instr) if instr.name != "unreachable" else 0
                if isinstance(found := instr.immediate, FrameNote) and found.operands[:1] == (RA,):
                    is_saved = found.name == "offset"
                if is_chosen:
                    busy = live[block][place] if is_saved else live[block][place] | {RA}
                    self.spots.append(_Spot(instr, block, number, address, size, busy))
                    is_open = self._may_move(instr, tables) and block.label not in in_loops
                    self.text.append(
                        self._numbers.setdefault(_key(instr), len(self._numbers)) if is_open else -1
                    )
                address += size
        self.bounds.append(address)

    def _may_move(self, instr: MachineInstr, tables: set[str]) -> bool:
        immediate = instr.immediate
        if isinstance(immediate, Callee):
            symbol = self.module.symbols.get(immediate.symbol or "")
            is_reported = symbol and any(name.startswith("dontcall") for name in symbol.attributes)
            return (
                immediate.convention.link == RA
                and SP not in immediate.convention.clobbers
                and not is_reported
            )
        if instr.name == "ret":
            return immediate is None
        if isinstance(immediate, SymbolPart) and immediate.symbol in tables:
            return False
        is_plain = instr.is_one_op and instr.name not in (*COMPARE_EXCHANGES, "cfi", "ebreak", "unimp")
        return (
            is_plain
            and SP not in instr.defs
            and not (instr.ordering is ORDERED and not instr.defs and instr.name not in _STORES)
        )

    def _repeats(self) -> Iterator[_Candidate]:
        """Each repeated sequence that cannot grow without losing an occurrence, and some that can."""
        text, spots, groups = self.text, self.spots, defaultdict(list)
        for start, number in enumerate(text):
            if number >= 0:
                groups[number].append(start)
        pending = [(1, starts) for starts in groups.values() if len(starts) > 1]
        while pending:
            length, starts = pending.pop()
            last, longer = spots[starts[0] + length - 1].instr, defaultdict(list)
            if length < _LONGEST and not last.is_transfer:
                for start in starts:
                    if text[start + length] >= 0:
                        longer[text[start + length]].append(start)
            pending += ((length + 1, each) for each in longer.values() if len(each) > 1)
            is_shifted = (
                len({text[start - 1] for start in starts}) == 1
                and text[starts[0] - 1] >= 0
                and length < _LONGEST
            )
            if length > 1 and not (is_shifted and length > 8):
                yield from (
                    _Candidate(length, starts, link) for link in ((RA,) if last.is_transfer else (RA, T0))
                )

    def _usable(self, candidate: _Candidate) -> list[int]:
        """The occurrences that are still there, do not overlap, and have the link register free."""
        length, link, first = candidate.length, candidate.link, candidate.starts[0]
        *body, last = (spot.instr for spot in self.spots[first : first + length])
        leaves = last.name in ("ret", "tail")
        if last.is_transfer:
            # The jump to the routine, or on from it, may go by way of T1.
            if not leaves and any(RA in (*each.defs, *each.uses) for each in (*body, last)):
                return []
            needed = {T1} if leaves else {RA}
        elif any(link in (*each.defs, *each.uses) for each in (*body, last)):
            return []
        else:
            needed = {RA} if link == RA else {link, T1}  # GNU as makes such a call by way of T1.
        found, free = [], 0
        for start in candidate.starts:
            if (
                start >= free
                and needed.isdisjoint(self.spots[start].busy)
                and 1 not in self.taken[start : start + length]
            ):
                call = self.spots[start + length - 1].instr
                if last.name == "call" and (T1 not in call.clobbers or T1 in call.uses):
                    continue
                found.append(start)
                free = start + length
        return found

    def _judge(self, candidate: _Candidate) -> tuple[float, list[int], int]:
        """The bytes that it saves, the occurrences to replace, and the function before which it should go."""
        starts, length = self._usable(candidate), candidate.length
        if len(starts) < 2:
            return 0, [], 0
        first, last = self.spots[starts[0]], self.spots[starts[0] + length - 1].instr
        size = self.before[starts[0] + length] - self.before[starts[0]]
        if last.name == "call":  # The call stays, to the routine. It is as likely to be short.
            size -= self.spots[starts[0] + length - 1].size
            return size * (len(starts) - 1) - self.jump + self.is_relaxed, starts, first.function
        own = size + self.short * (not last.is_transfer)
        is_short = self.is_relaxed and (
            last.is_transfer or (candidate.link == RA and self.module.target.xlen == 32)
        )
        if not is_short:
            return (size - self.jump) * len(starts) - own, starts, first.function
        addresses = [self.spots[start].address for start in starts]
        functions = [self.spots[start].function for start in starts[:: 1 + len(starts) // _PLACES]]

        def near(place: int) -> range:
            return range(*(bisect_left(addresses, self.bounds[place] + side * NEAR) for side in (-1, 1)))

        place = max(
            dict.fromkeys(each + side for each in functions for side in (0, 1)),
            key=lambda each: len(near(each)),
        )
        close, far = near(place), max(size - self.jump, 0)
        gain = (size - 2) * len(close) + far * (len(starts) - len(close)) - own
        return gain, starts if far else starts[close.start : close.stop], place

    def run(self) -> bool:
        candidates = list(self._repeats())
        # An upper bound on each gain, which is worked out when it comes to the top.
        heap = [
            (-float((size - 2) * (len(each.starts) - 1) - 1), number)
            for number, each in enumerate(candidates)
            if (size := self.before[each.starts[0] + each.length] - self.before[each.starts[0]]) > 2
        ]
        heapify(heap)
        calls: dict[int, tuple[int, MachineInstr]] = {}
        routines: dict[int, list[MachineFunction]] = defaultdict(list)
        while heap:
            candidate = candidates[number := heappop(heap)[1]]
            gain, starts, place = self._judge(candidate)
            if gain > 0 and heap and -heap[0][0] > gain:
                heappush(heap, (-gain, number))
            elif gain > 0:
                routines[place].append(routine := self._routine(starts[0], candidate))
                for start in starts:
                    self.taken[start : start + candidate.length] = b"\1" * candidate.length
                    calls[start] = candidate.length, self._call(routine, start, candidate.length)
        self._replace(calls)
        functions = self.module.functions
        self.module.functions = [
            each for at in range(len(functions) + 1) for each in (*routines[at], *functions[at : at + 1])
        ]
        return bool(calls)

    def _routine(self, start: int, candidate: _Candidate) -> MachineFunction:
        instrs = [replace(spot.instr, location=None) for spot in self.spots[start : start + candidate.length]]
        changed = frozenset(register for each in instrs for register in (*each.defs, *each.clobbers))
        link, name = candidate.link, self.module.fresh_name("outlined")
        if instrs[-1].name in ("ret", "tail"):
            changed |= self._free_on_leaving(candidate)
        if instrs[-1].is_transfer:
            end = instrs.pop()
            end = (
                replace(
                    end,
                    name="tail",
                    defs=(),
                    constraints=replace(end.constraints, fixed_defs=(), clobbers=frozenset()),
                )
                if end.name == "call"
                else end
            )
        else:
            end = replace(transfer("ret"), immediate=None if link == RA else link)
        convention = self.convention.shared(link, changed | {T1} if link != RA else changed)
        routine = MachineFunction(
            name, convention, attributes=frozenset([_OUTLINED] * (link == RA)), stack=StackUsage()
        )
        routine.blocks.append(block := routine.new_block(1))
        block.instrs, block.terminator = [*[note("register", RA, link)] * (link != RA), *instrs], end
        self.module.symbols[name] = Symbol(name, "function", binding="local", unnamed_address=True)
        return routine

    def _free_on_leaving(self, candidate: _Candidate) -> frozenset[Register]:
        lasts = (self.spots[start + candidate.length - 1] for start in candidate.starts)
        return frozenset((T0, T1)).difference(*(each.busy for each in lasts))

    def _call(self, routine: MachineFunction, start: int, length: int) -> MachineInstr:
        spots = self.spots[start : start + length]
        last, read, written = spots[-1].instr, dict[Register, None](), set[Register]()
        for spot in spots:
            read.update(dict.fromkeys(each for each in spot.instr.uses if each not in written))
            written.update(spot.instr.defs)
        name = "tail" if last.name in ("ret", "tail") else "call"
        call = transfer(name, [(each, each) for each in read], (), routine.name, routine.convention)
        return replace(call, location=(last if last.is_transfer else spots[0].instr).location)

    def _replace(self, calls: dict[int, tuple[int, MachineInstr]]) -> None:
        changed = {self.spots[start].block: list[MachineInstr]() for start in calls}
        for start, spot in enumerate(self.spots):
            if spot.block in changed and (start in calls or not self.taken[start]):
                changed[spot.block].append(calls[start][1] if start in calls else spot.instr)
        for block, code in changed.items():
            *block.instrs, block.terminator = code
