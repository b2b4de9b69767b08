"""Proves a function with loops and calls, block by block.

From the entry and from each cut point, the code runs along every path to the next cut point or out of the
function, and the source follows it. They must make the same accesses and calls, in the same order but for
accesses that cannot affect each other, and the invariant must hold again on arrival. By induction, they then
do the same on every run, however long.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Passed, Store
from rvopt.ir.function import Return, Switch, edges
from rvopt.isel.riscv.op import RA, SP
from rvopt.lower.jump_tables import table_name
from rvopt.lower.legalize_types import register_of
from rvopt.rewrite.term import Term, postorder, resize, var
from rvopt.validate import abi
from rvopt.validate.guards import TRUE, choose, negated, truth
from rvopt.validate.invariants import Invariant
from rvopt.validate.machine import Step, normalized, split_sum, write
from rvopt.validate.memory import Addresses
from rvopt.validate.paths import FinishedError, Follower, Path
from rvopt.validate.proof import UnprovedError
from rvopt.validate.routines import call_routine
from rvopt.validate.words import Scope, Words
from rvopt.verify.goal import Budget
from rvopt.verify.prove import EFFORT
from rvopt.verify.session import Session

_EFFORT = 6
_EFFORT_FOR_A_BYTE = 0.01
_STEPS_FOR_A_BYTE = 30
_MOST_ARM = 40  # Instructions on one way of a short branch.


def prove_blocks(words: Words, invariants: Mapping[int, Invariant]) -> None:
    """The invariants are by offset. Raises UnprovedError if the proof fails."""
    _Prover(words, invariants).run()


class _Prover(Follower):
    def __init__(self, words: Words, invariants: Mapping[int, Invariant]) -> None:
        size = len(words.machine.image.data)
        budget = Budget(int((_EFFORT + _EFFORT_FOR_A_BYTE * size) * EFFORT))
        super().__init__(words, Session(budget, words.bounds))
        self.invariants, self.machine, self.target = invariants, words.machine, words.machine.target
        self.addresses = Addresses(self.session, self.machine.names)
        self.steps_left = _STEPS_FOR_A_BYTE * size + 1000
        self.reached: list[int] = []
        self.junk = 0

    def run(self) -> None:
        words = self.words
        registers = list(words.first_registers)
        for parameter in words.function.parameters:
            registers[register_of(parameter)] = words.value_of(parameter.term)
        entry = Path(self.machine.image.entry, registers, {}, words.function.entry, words.start)
        self._enter(entry)
        entry.pending[:0] = words.prologue
        entry.is_at_start = True
        self._explore(entry)
        for offset in self.reached:
            invariant = self.invariants[offset]
            registers = [registers[0], *(self._junk("", self.target.xlen) for _ in registers[1:])]
            path = Path(offset, registers, {}, invariant.block, words.start, home=offset)
            for register, term in invariant.registers.items():
                registers[register] = words.start.term(term)
            path.cells = {at: words.start.term(term) for at, term in invariant.cells.items()}
            self.session.forget()
            self.addresses = Addresses(self.session, self.machine.names)
            for term in (*registers, *path.cells.values()):
                self.session.expect(term)
            self._enter(path)
            self._explore(path)

    def _junk(self, _: str, width: int) -> Term:
        self.junk += 1
        return var(f"junk {self.junk}", width)

    def _explore(self, first: Path) -> None:
        self.paths = [first]
        while self.paths:
            path = self.paths.pop()
            try:
                while True:
                    self.steps_left -= 1
                    if self.steps_left < 0:
                        raise UnprovedError("it has too many paths between cut points")
                    self._end_if_unreachable(path)
                    if path.offset in self.invariants and path.offset != path.home:
                        self._arrive(path, self.invariants[path.offset])
                    self._step(path, self.machine.at(path.offset))
                    path.home = None
            except FinishedError:
                continue
            except UnprovedError as error:
                if self.steps_left < 0 or not self._is_impossible(path):
                    raise UnprovedError(f"near offset {path.offset:#x}, {error}") from error

    def _arrive(self, path: Path, invariant: Invariant) -> None:
        while not (path.is_at_start and path.label == invariant.block):
            self._advance(path)
        # The invariant speaks of the moment before the block's effects.
        made = {result for effect in path.pending for result in effect.defs}
        scope = Scope(
            self.words, {each: value for each, value in path.scope.values.items() if each not in made}
        )
        if path.pending[:1] and path.pending[0] in self.words.prologue:
            raise UnprovedError("the variadic arguments are not saved")
        for register, term in invariant.registers.items():
            self._require(
                path, scope.term(term), path.registers[register], f"what {abi.REGISTER_NAMES[register]} holds"
            )
        for at, term in invariant.cells.items():
            found = path.cells.get(at) or self._junk("", self.target.xlen)
            self._require(path, scope.term(term), found, "what the frame holds")
        for variable in (each for label in path.visits for each in self.blocks[label].parameters):
            if variable in scope.values:
                holds = self.words.facts(variable).assumption(scope.values[variable])
                self._require(path, TRUE, holds, f"the known bits of {variable.name}")
        if path.offset not in self.reached:
            self.reached.append(path.offset)
        raise FinishedError

    def _step(self, path: Path, step: Step) -> None:
        if self._quietly(path, step):
            path.offset = step.successors[0]
        elif step.action == "branch":
            self._branch(path, step)
        elif step.action in ("load", "store"):
            self._access(path, step)
            path.offset = step.following
        elif step.action == "call":
            self._call(path, self.machine.value(step, path.registers), is_tail=False)
            path.offset = step.following
        elif step.action == "leave" and not step.op.result:
            self._leave(path, step)
        else:
            while not self._owes(path):
                self._advance(path)
            if step.action != "trap":
                raise step.unknown()
            effect = self._next_effect(path)
            if not isinstance(effect, Intrinsic) or (effect.name == "trap") != (step.op.name == "unimp"):
                raise UnprovedError("the code traps where the source does not")
            if effect.name == "trap":
                raise FinishedError
            path.offset = step.following

    def _depth(self, path: Path) -> int:
        base, offset = split_sum(path.registers[SP])
        if base is not self.words.top or offset > 0:
            raise UnprovedError("the stack pointer is not a constant distance below the caller's")
        return -offset

    def _quietly(self, path: Path, step: Step) -> bool:
        """Runs an instruction, if the source has no part in it."""
        if step.action not in ("compute", "load", "store"):
            return step.action == "goto" and not step.op.result
        machine, registers, word = self.machine, path.registers, self.target.word_bytes
        value = machine.value(step, registers)
        if step.action != "compute":
            size = step.row.access_bytes
            base, at = split_sum(value)
            is_own = (
                base is self.words.top
                and -self._depth(path) <= at <= -size
                and size == word
                and not at % word
            )
            if is_own and not any(
                area.start < at + size and at < area.stop for area in self.words.areas if area
            ):
                if step.action == "store":
                    path.cells[at] = machine.stored(step, registers)
                    return True
                value = path.cells.get(at) or self._junk("", 8 * size)
            elif step.action == "store" or (fixed := self._fixed(value, size)) is None:
                return False
            else:
                value = machine.loaded(step, fixed)
        write(registers, step, value)
        if step.op.result == SP:
            # What lies below the stack pointer may change at any time.
            path.cells = {at: cell for at, cell in path.cells.items() if at >= -self._depth(path)}
        return True

    def _fixed(self, address: Term, size: int) -> Term | None:
        """What a load gives, where that is the same throughout the call and the source does not load it."""
        base, at = split_sum(address)
        if base is self.words.top and (load := self.words.stack_arguments.get((at, size))):
            return resize(self.words.value_of(load.result), 8 * size)
        return self.machine.through_got(address, size) or self.machine.from_pool(address, size)

    def _branch(self, path: Path, step: Step) -> None:
        bit = truth(self.machine.value(step, path.registers))
        if bit.is_const:
            path.offset = step.successors[not bit.value]
            return
        ways = [{each.offset: each for each in self._arm(path, offset)} for offset in step.successors]
        join = next((offset for offset in ways[0] if offset in ways[1]), None)
        if join is not None:
            then, otherwise = ways[0][join], ways[1][join]
            path.registers = [
                choose(bit, x, y) for x, y in zip(then.registers, otherwise.registers, strict=True)
            ]
            path.cells = {
                at: choose(bit, x, otherwise.cells[at])
                for at, x in then.cells.items()
                if at in otherwise.cells
            }
            path.offset = join
            return
        other = replace(path.copy(), home=None)
        self.paths.append(other)
        for each, offset, holds in (path, step.destination, bit), (other, step.following, negated(bit)):
            each.offset, each.guard, each.unmatched = offset, (*each.guard, holds), (*each.unmatched, holds)

    def _arm(self, path: Path, offset: int) -> Iterator[Path]:
        """The states on one way of a branch, for as long as it might be a select."""
        for _ in range(_MOST_ARM):
            if offset in self.invariants:
                return
            yield (path := replace(path, offset=offset))
            path, step = (
                replace(path, registers=list(path.registers), cells=dict(path.cells)),
                self.machine.at(offset),
            )
            if not self._quietly(path, step):
                return
            offset = step.successors[0]

    def _access(self, path: Path, step: Step) -> None:
        address, size = self.machine.value(step, path.registers), step.row.access_bytes
        while (
            index := self._matching(path, Load if step.action == "load" else Store, address, size)
        ) is None:
            self._advance(path)
        access = path.pending.pop(index)
        assert isinstance(access, Load | Store)
        if access.align < size and not self.machine.target.unaligned:
            raise UnprovedError("an access may be misaligned")
        path.is_at_start = False
        self._require_frame(path, address)
        # A load that was passed by a store to the same place can no longer be matched.
        earlier = [each for each in path.pending[:index] if self._commute(path, each, access)]
        if any(
            each not in earlier and not (isinstance(each, Load) and not each.volatile)
            for each in path.pending[:index]
        ):
            raise UnprovedError("could not prove that two accesses may change places")
        path.pending[:index] = earlier
        if isinstance(access, Store):
            wanted = normalized(resize(path.scope.term(access.value), 8 * size))
            self._require(path, wanted, self.machine.stored(step, path.registers), "the value that is stored")
            return
        value = path.scope.term(access.result)
        if 8 * size < value.width and access.signed != (step.row.load_extension == "sext"):
            value = self.machine.loaded(step, resize(value, 8 * size))
        write(path.registers, step, value)

    def _require_frame(self, path: Path, address: Term | None) -> None:
        """The source's part of the frame must be above the stack pointer whenever it might be used."""
        is_bare = any(area and area.start < -self._depth(path) for area in self.words.areas)
        if is_bare and (address is None or self.words.top in postorder([address])):
            raise UnprovedError("a stack slot lies below the stack pointer")

    def _matching(self, path: Path, kind: type[Load | Store], address: Term, size: int) -> int | None:
        candidates = []
        for index, effect in enumerate(path.pending):
            if isinstance(effect, Call | Intrinsic):
                break
            if isinstance(effect, kind) and effect.size == size:
                candidates.append((index, path.scope.term(effect.address)))
        values = self.session.values(address)
        likely = [each for each in candidates if self.session.values(each[1]) == values]
        return next(
            (index for index, wanted in likely or candidates if self._equal(path, wanted, address)), None
        )

    def _commute(self, path: Path, first: Effect, second: Load | Store) -> bool:
        assert isinstance(first, Load | Store)
        if first.volatile and second.volatile:
            return False
        if isinstance(first, Load) and isinstance(second, Load):
            return True
        one, other = (self.addresses.locate(path.scope.term(each.address)) for each in (first, second))
        return not self.addresses.may_overlap(one, first.size, other, second.size)

    def _call(self, path: Path, callee: Term, is_tail: bool) -> None:
        target, registers = self.target, path.registers
        if self._depth(path) % abi.stack_alignment(target):
            raise UnprovedError("the stack is not aligned at a call")
        name = self.machine.routine_at(callee)
        if name not in self.words.callees and call_routine(name, registers, target, self._junk, ""):
            return
        while not self._owes(path):
            self._advance(path)
        call = self._next_effect(path)
        if not isinstance(call, Call):
            raise UnprovedError("the code makes a call where the source does not")
        if not is_tail:
            self._require_frame(path, None)
            if self.words.outgoing not in (None, -self._depth(path)):
                raise UnprovedError("the stack arguments are not at the stack pointer")
        elif not call.tail:
            raise UnprovedError("the code makes a tail call that the source does not allow")
        self._require(path, path.scope.term(call.callee), callee, "which function is called")
        self._pass(path, call.arguments, "an argument")
        abi.clobber(registers, target, self._junk, "")
        for result in call.results:
            registers[register_of(result)] = path.scope.term(result.term)

    def _pass(self, path: Path, values: tuple[Passed, ...], what: str) -> None:
        for value in values:
            self._require(path, path.scope.term(value.term), path.registers[register_of(value)], what)

    def _leave(self, path: Path, step: Step) -> None:
        destination, first = self.machine.value(step, path.registers), self.words.first_registers
        if destination is not first[RA] and self._dispatch(path, destination):
            return
        if destination is not first[RA]:
            destination, callee = path.registers[RA], destination
            self._call(path, callee, is_tail=True)
        while not isinstance(end := self.blocks[path.label].terminator, Return) or self._owes(path):
            self._advance(path)
        self._require(path, first[RA], destination, "the return address")
        self._pass(path, end.values, "the result")
        for register in abi.preserved(self.target):
            self._require(
                path,
                first[register],
                path.registers[register],
                f"that {abi.REGISTER_NAMES[register]} is kept",
            )
        raise FinishedError

    def _dispatch(self, path: Path, destination: Term) -> bool:
        """Follows a jump through a table, if the source is at one. Entry k leads to the source's edge k."""
        end = self.blocks[path.label].terminator
        if not isinstance(end, Switch) or self._owes(path):
            return False
        self._require(path, path.scope.term(end.value), destination, "where a jump table leads")
        name, ways = table_name(self.words.function.name, path.label), {}
        for index, edge in enumerate(edges(end)):
            if (entry := self.machine.image.tables.get((name, 4 * index))) is None:
                raise UnprovedError("a jump table is too short")
            ways[entry.destination, edge] = True
        for offset, edge in ways:
            other = replace(path.copy(), offset=offset, home=None)
            self._take(other, edge)
            self.paths.append(other)
        raise FinishedError
