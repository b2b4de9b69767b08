"""Runs the code on the inputs that take one of the source's paths, and holds it to that path's events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rvopt.isel.riscv.op import A0, GP, RA, SP, TP
from rvopt.rewrite.term import Term, postorder, symbol, var
from rvopt.validate import abi
from rvopt.validate.foreign.history import Byte, Cells, Copy, History, Key, bytes_of, pieces, value_of
from rvopt.validate.foreign.paths import (
    MOST_BULK_BYTES,
    MOST_PATHS,
    Event,
    Footprint,
    Path,
    decide,
    span,
    split,
)
from rvopt.validate.foreign.space import Address
from rvopt.validate.image import CODE, GOT
from rvopt.validate.machine import Machine, Step
from rvopt.validate.proof import TooLongError, UnprovedError
from rvopt.validate.routines import routine_results
from rvopt.validate.simulation.state import Known, literals
from rvopt.validate.subject import BULK, Subject
from rvopt.verify.canonical.linear import plus, resize, split_constant, subtract, truncate
from rvopt.verify.canonical.logic import equal, invert, is_zero, truth
from rvopt.verify.canonical.products import DIVISIONS
from rvopt.verify.canonical.terms import is_set
from rvopt.verify.canonical.value import Value, constant, variable

_MOST_STEPS = 300_000
_MOST_FORKS = 40  # On one path.
_MOST_BASES = 16


class PlacedError(Exception):
    """Its arguments are a slot's number, and where the code seems to keep it."""


class MismatchError(UnprovedError):
    """The two sides may differ where all the `bits` are 1."""

    def __init__(self, reason: str, bits: Sequence[Value]) -> None:
        super().__init__(reason)
        self.bits = bits


class _Machine(Machine):
    def start_of(self, name: str) -> Term:
        return symbol(name, self.xlen)


@dataclass
class _State:
    offset: int
    registers: list[Value]
    memory: History
    known: Known
    frame: dict[int, Byte] = field(default_factory=dict)  # Its private bytes, by offsets from the top.
    depth: int = 0
    seen: int = 0  # Events.
    calls: int = 0
    forks: int = 0
    uses_slots: bool = False  # It has accessed a placed slot, or given out the address of one.
    has_lost_slots: bool = False  # They have since been below SP.

    @property
    def facts(self) -> list[Value]:
        return list(self.known.values())

    def fork(self, bit: Value, offset: int) -> _State:
        return replace(
            self,
            offset=offset,
            registers=list(self.registers),
            memory=self.memory.copy(),
            known=self.known | dict(literals(bit)),
            frame=dict(self.frame),
            forks=self.forks + 1,
        )


class Replay:
    def __init__(self, subject: Subject, cells: Cells, arguments: Mapping[int, Value]) -> None:
        self._cells, self._space, self._prover = cells, cells.space, cells.prover
        self._cuts = cells.cuts
        self._image, self._target, self._followed = subject.image, subject.target, subject.followed
        self._xlen, self._word = subject.target.xlen, subject.target.word_bytes
        self._machine = _Machine(self._image, self._target, lambda name, width: symbol(f"\0{name}", width))
        self._names = [var(str(each), self._xlen) for each in range(32)]
        self._first = [arguments.get(each) or variable("register", self._xlen) for each in range(32)]
        self._first[0], self._first[SP] = constant(0, self._xlen), self._space.top
        self._first[TP] = self._space.start_of("\0register tp")
        self._incoming = {
            (place - abi.STACK) * self._word + index: byte
            for place, value in arguments.items()
            if place >= abi.STACK
            for index, byte in enumerate(bytes_of(value))
        }
        self._lowest = min((each.start for each in self._space.areas.values()), default=0)
        self._meanings: dict[int, list[Term]] = {}
        self._steps = self._forks = 0

    def run(self, path: Path) -> None:
        """Raises UnprovedError unless the code does what the source does there."""
        self._path = path
        memory = History(self._cells, copies=path.footprints[0].copies)
        self._pending = [
            _State(self._image.entry, list(self._first), memory, path.known, dict(self._incoming))
        ]
        while self._pending:
            state = self._pending.pop()
            try:
                while self._step(state, self._machine.at(state.offset)):
                    pass
            except TooLongError:
                raise
            except UnprovedError as error:
                if not self._prover.are_impossible(state.facts, state.facts[:-4:-1]):
                    bits = error.bits if isinstance(error, MismatchError) else ()
                    raise MismatchError(str(error), [*state.facts, *bits]) from error
        if path.escaped:
            raise UnprovedError("the place of a stack slot is not known")

    # Values.

    def _evaluate(self, terms: Sequence[Term], state: _State) -> Value:
        done: dict[Term, Value] = {}
        for term in terms:
            if term.args:
                done[term] = self._cuts.compute(term.op, term.width, [done[each] for each in term.args])
            elif term.op == "symbol":
                done[term] = self._space.start_of(term.name)
            else:
                done[term] = (
                    constant(term.value, term.width) if term.is_const else state.registers[int(term.name)]
                )
        return done[terms[-1]]

    def _value(self, state: _State, step: Step) -> Value:
        if step.offset not in self._meanings:
            self._meanings[step.offset] = postorder([self._machine.value(step, self._names)])
        return self._evaluate(self._meanings[step.offset], state)

    def _require(self, state: _State, wanted: Value, found: Value, what: str) -> None:
        wanted, found = self._cuts.named(wanted), truncate(self._cuts.named(found), wanted.width)
        self._guess(wanted, found)
        if not self._prover.equal(wanted, found, state.facts, is_needed=True):
            raise MismatchError(f"could not prove {what}", [invert(equal(wanted, found))])

    def _guess(self, wanted: Value, found: Value) -> None:
        """Raises if the source's value points into a private slot, and the code's into the frame."""
        for base, number in self._space.private.items() if wanted.width == self._xlen else ():
            if base.support & wanted.support:
                merged = self._prover.merged
                start = subtract(merged(subtract(found, self._space.top)), merged(subtract(wanted, base)))
                if start.is_const:
                    raise PlacedError(number, start.least)

    # Instructions.

    def _step(self, state: _State, step: Step) -> bool:
        """False if this state has ended."""
        if self._next(state).kind == "undefined":
            return False
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooLongError("the code is too long with its loops unrolled")
        if step.action == "unknown":
            raise step.unknown()
        if step.action == "trap":
            self._same_memory(state, self._expect(state, "trap"))
            return False
        value, state.offset = self._value(state, step), step.following
        if step.action == "compute":
            self._write(state, step.op.result, value)
        elif step.action == "load":
            self._write(state, step.op.result, self._load(state, step, value))
        elif step.action == "store":
            self._store(
                state,
                value,
                truncate(self._cuts.named(state.registers[step.op.sources[1]]), 8 * step.row.access_bytes),
            )
        elif step.action == "branch":
            return self._branch(state, step, is_set(value))
        else:
            self._write(state, step.op.result, plus(self._space.start_of(CODE), step.following))
            return self._jump(state, value)
        return True

    def _write(self, state: _State, register: int | None, value: Value) -> None:
        if register in (GP, TP) or register in self._target.reserved:
            raise UnprovedError(f"it changes {abi.REGISTER_NAMES[register]}")
        if register == SP:
            base, offset = split_constant(value)
            if base is not self._space.top or offset > 0:
                raise UnprovedError("the stack pointer is not a constant distance below the caller's")
            if -offset < state.depth:  # What lies below it may change at any time.
                state.frame = {at: byte for at, byte in state.frame.items() if at >= offset}
                state.has_lost_slots |= state.uses_slots and offset > self._lowest
            state.depth = -offset
        if register:
            state.registers[register] = value

    def _branch(self, state: _State, step: Step, bit: Value) -> bool:
        if (holds := decide(self._cells, bit, state.known)) is not None:
            state.offset = step.destination if holds else step.following
            return True
        self._forks += 1
        if state.forks >= _MOST_FORKS or self._forks > 4 * MOST_PATHS:
            raise UnprovedError("the code has too many branches that the source does not")
        ways = (bit, step.destination), (invert(bit), step.following)
        self._pending += (state.fork(*each) for each in sorted(ways, key=lambda each: each[1]))
        return False

    # Memory.

    def _footprint(self, state: _State) -> Footprint:
        return self._path.footprints[state.calls]

    def _next(self, state: _State) -> Event:
        return self._path.events[state.seen]

    def _locate(self, state: _State, whole: Value) -> Address:
        """From one of the source's bases, if it can be."""
        (base, offset), touched = split(self._cells, whole), self._footprint(state)
        kinds = touched.loaded, touched.stored, touched.volatile
        if base is self._space.top or any((base, offset) in each for each in kinds):
            return base, offset
        for each in self._path.escaped if base.support & self._space.top.support else ():
            self._guess(each, whole)
        bases = sorted({other for each in kinds for other, _ in each}, key=lambda each: each.number)
        simple = self._prover.simplified(base, state.facts)
        for other in [each for each in bases if each.support & base.support][:_MOST_BASES]:
            gap = subtract(simple, self._prover.simplified(other, state.facts))
            if gap.is_const and any((other, offset + gap.least) in each for each in kinds):
                return other, offset + gap.least
        base, more = split_constant(simple)
        return base, offset + more

    def _is_private(self, state: _State, address: Address, size: int) -> bool:
        base, offset = address
        if base is not self._space.top:
            return False
        if any(each.start < offset + size and offset < each.stop for each in self._space.areas.values()):
            return False
        if offset < -state.depth or (offset + size > 0 and offset + size - 1 not in self._incoming):
            raise UnprovedError("could not prove that it stays in its frame")
        return True

    def _expose(self, state: _State, *values: Value) -> None:
        """Whatever may lead to a placed slot must find it above SP."""
        if self._space.areas:
            state.uses_slots |= any(each.support & self._space.top.support for each in values)
            is_gone = state.has_lost_slots or -state.depth > self._lowest
            if state.uses_slots and is_gone and not all(map(self._space.is_older, values)):
                raise UnprovedError("a stack slot lies below the stack pointer")

    def _require_aligned(self, state: _State, address: Address, size: int) -> None:
        base, offset = address
        align, start = self._footprint(state).aligned.get(base, (1, 0))
        if size == 1 or self._target.unaligned:
            return
        if not self._space.owner(base) and align >= size and not (offset - start) % size:
            return
        bit = is_zero(truncate(plus(base, offset), size.bit_length() - 1))
        if bit is not truth(True) and not self._prover.holds(bit, state.facts):
            raise UnprovedError("could not prove that its accesses are aligned")

    def _is_volatile(self, state: _State, kind: str, address: Address, size: int) -> bool:
        event = self._next(state)
        if event.kind != kind or not event.address:
            return False
        is_it = (event.results or event.operands)[0].width == 8 * size
        is_it &= split(self._cells, event.address) == address
        state.seen += is_it
        return is_it

    def _load(self, state: _State, step: Step, whole: Value) -> Value:
        size, event, is_signed = step.row.access_bytes, self._next(state), step.row.load_extension == "sext"
        base, offset = address = self._locate(state, whole)
        name = self._space.names.get(base, "")
        if name.startswith(GOT) and not offset and size == self._word:
            return self._evaluate(postorder([self._machine.address(name.removeprefix(GOT))]), state)
        if (entry := self._image.tables.get((name, offset))) and size == 4 and is_signed:
            return self._evaluate(postorder([self._machine.table_entry(entry)]), state)
        self._require_aligned(state, address, size)
        if self._is_volatile(state, "load", address, size):
            self._expose(state, base)
            return resize(event.results[0], self._xlen, is_signed)
        return resize(value_of(self._read(state, address, size)), self._xlen, is_signed)

    def _read(self, state: _State, address: Address, size: int) -> list[Byte]:
        if self._is_private(state, address, size):
            return [
                state.frame.get(at) or state.frame.setdefault(at, (variable("unset", 8), 0))
                for _, at in span(address, size)
            ]
        self._expose(state, address[0])
        touched = self._footprint(state)
        for each in span(address, size):
            is_own = each[0] is self._space.top and any(each[1] in x for x in self._space.areas.values())
            if each not in touched.loaded and each not in touched.stored:
                if each in touched.volatile:
                    raise UnprovedError("could not prove that it keeps the order of volatile accesses")
                if not (is_own or self._space.is_readable(each, 1)):
                    raise UnprovedError("could not prove that it reads only where the source does")
        return self._cells.contents(
            [self._as_in_source(state, key) for key in state.memory.keys(address, size)]
        )

    def _as_in_source(self, state: _State, key: Key) -> Key:
        """Stored values may be equal only on this path."""
        asked = self._footprint(state).loaded.get(key.address, ())
        same = (each for each in reversed(asked) if self._cells.are_same(each, key, state.facts))
        return key if key in asked else next(same, key)

    def _store(self, state: _State, whole: Value, value: Value) -> None:
        address, size, event = self._locate(state, whole), value.width // 8, self._next(state)
        self._require_aligned(state, address, size)
        if event.kind == "store" and event.address and event.operands[0] is value:
            self._guess(event.address, whole)
        if self._is_volatile(state, "store", address, size):
            self._require(state, event.operands[0], value, "what it stores")
            self._expose(state, address[0], value)
            state.memory.store(address, bytes_of(event.operands[0]))
        else:
            self._fill(state, address, bytes_of(value))

    def _fill(self, state: _State, address: Address, contents: list[Byte]) -> None:
        if self._is_private(state, address, len(contents)):
            state.frame.update(enumerate(contents, address[1]))
            return
        self._expose(
            state, address[0], *(each for each, _ in contents if each.support & self._space.top.support)
        )
        if not self._footprint(state).stored.issuperset(span(address, len(contents))):
            raise UnprovedError("could not prove that it writes only where the source does")
        state.memory.store(address, contents)

    def _same_memory(self, state: _State, event: Event) -> None:
        assert event.memory
        wanted, found = event.memory.copy(), state.memory.copy()
        for each in (wanted, found) if event.kind != "call" else ():  # The frame dies.
            each.regroup([x for x in each.groups if self._space.owner(x[0]) is not self._space.top])
        for base, held in wanted.groups:
            others = (
                at for at, (each, _) in enumerate(found.groups) if not self._space.are_apart(base, each)
            )
            other, made = found.groups.pop(index) if (index := next(others, -1)) >= 0 else (None, {})
            if other is not base or made.keys() != held.keys():
                raise UnprovedError("could not prove that it makes the source's stores, in their order")
            ours, theirs = ([each[at] for at in sorted(held)] for each in (held, made))
            for piece in pieces(ours):
                one, two = (value_of(each[piece.start : piece.stop]) for each in (ours, theirs))
                self._require(state, one, two, "what it stores")
        if found.groups:
            raise UnprovedError("could not prove that it makes the source's stores, in their order")

    # Calls and returns.

    def _expect(self, state: _State, kind: str) -> Event:
        if (event := self._next(state)).kind != kind:
            wanted = f"volatile {event.kind}" if event.kind in ("load", "store") else event.kind
            raise UnprovedError(f"the code has a {kind} where the source has a {wanted}")
        state.seen += 1
        return event

    def _jump(self, state: _State, destination: Value) -> bool:
        if destination is self._first[RA]:
            self._return(state)
            return False
        base, offset = split_constant(destination)
        name, event = self._space.names.get(base, ""), self._next(state)
        if name == CODE:
            state.offset = offset
            return True
        is_expected = event.kind == "call" and event.address is destination
        if name in self._followed and name in self._image.functions and not is_expected:
            state.offset = self._image.functions[name].start + offset
            return True
        back = state.registers[RA]
        if state.depth % abi.stack_alignment(self._target):
            raise UnprovedError("the stack is not aligned at a call")
        is_library = not (offset or is_expected or name in self._image.defined)
        results = (self._bulk if name in BULK else self._routine)(state, name) if is_library else None
        results = self._call(state, destination) if results is None else results
        for register in set(range(RA, 32)).difference(abi.preserved(self._target)):
            state.registers[register] = results.get(register) or variable("junk", self._xlen)
        return self._next(state).kind != "undefined" and self._jump(state, back)

    def _bulk(self, state: _State, name: str) -> dict[int, Value] | None:
        first, second, length = state.registers[A0 : A0 + 3]
        size = self._prover.simplified(length, state.facts)
        if not size.is_const or size.data > MOST_BULK_BYTES:
            return None
        self._steps += size.data
        to, contents = self._locate(state, first), [(truncate(second, 8), 0)] * size.data
        if name != "memset" and size.data:
            origin = self._locate(state, second)
            if name == "memcpy" and not self._are_same_or_apart(state, Copy(to, origin, size.data)):
                raise UnprovedError("could not prove that the operands of memcpy do not overlap")
            contents = self._read(state, origin, size.data)
        if contents:
            self._fill(state, to, contents)
        return {A0: first}

    def _are_same_or_apart(self, state: _State, copy: Copy) -> bool:
        (to, origin, size) = copy
        if to[0] is origin[0]:
            return not 0 < abs(to[1] - origin[1]) < size
        is_private = any(self._is_private(state, each, size) for each in (to, origin))
        is_fixed = self._space.is_read_only(origin[0])
        return (
            is_private or is_fixed or copy in state.memory.copies or self._space.are_apart(to[0], origin[0])
        )

    def _routine(self, state: _State, name: str) -> dict[int, Value] | None:
        results = routine_results(
            name, lambda place: self._names[place] if place < 32 else None, self._target
        )
        for term in postorder(results.values() if results else ()):
            if term.op in DIVISIONS:
                divisor = self._evaluate(postorder([term.args[1]]), state)
                if not self._prover.holds(invert(is_zero(divisor)), state.facts):
                    raise UnprovedError(f"could not prove that the divisor of {name} is not zero")
        return (
            results and {at: self._evaluate(postorder([each]), state) for at, each in results.items()}
        ) or None

    def _call(self, state: _State, callee: Value) -> dict[int, Value]:
        event = self._expect(state, "call")
        assert event.address
        self._require(state, event.address, callee, "which function is called")
        words = max([abi.STACK - 1, *event.operands]) + 1 - abi.STACK
        if words and not self._is_private(state, (self._space.top, -state.depth), words * self._word):
            raise UnprovedError("a stack slot lies among the arguments")
        for place, wanted in event.operands.items():
            address = self._space.top, (place - abi.STACK) * self._word - state.depth
            found = (
                state.registers[place]
                if place < abi.STACK
                else value_of(self._read(state, address, self._word))
            )
            self._require(state, wanted, found, "an argument")
        self._same_memory(state, event)
        if not (event.is_tail and state.registers[RA] is self._first[RA]):
            self._expose(state, self._first[RA], *event.operands.values())
        for at in range(words * self._word):
            state.frame.pop(at - state.depth, None)
        state.calls += 1
        state.memory = History(self._cells, event.epoch, copies=self._footprint(state).copies)
        return dict(event.results)

    def _return(self, state: _State) -> None:
        event = self._expect(state, "return")
        for place, wanted in event.operands.items():
            self._require(state, wanted, state.registers[place], "the result")
        self._same_memory(state, event)
        for each in abi.preserved(self._target):
            self._require(
                state, self._first[each], state.registers[each], f"that {abi.REGISTER_NAMES[each]} is kept"
            )
