"""Runs the source along each path, with every loop unrolled, and records what the code must answer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Literal, NamedTuple, assert_never

from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Store
from rvopt.ir.function import Branch, Edge, Jump, Return, Switch
from rvopt.isel.riscv.op import A0
from rvopt.rewrite.term import Term, postorder
from rvopt.validate.foreign.history import Byte, Cells, Copy, History, Key, bytes_of, value_of
from rvopt.validate.foreign.space import Address
from rvopt.validate.proof import TooLongError, UnprovedError
from rvopt.validate.simulation.located import BARRIER, Located, at
from rvopt.validate.simulation.side import Side
from rvopt.validate.simulation.state import Known, evident, literals
from rvopt.validate.subject import BULK
from rvopt.verify.canonical.linear import is_inverted, resize, split_constant
from rvopt.verify.canonical.logic import all_of, below, equal, invert
from rvopt.verify.canonical.terms import is_set
from rvopt.verify.canonical.value import Value, constant, variable

TRIPS = 4  # The bound for a loop whose trip count is not fixed.
MOST_PATHS = 200
MOST_BULK_BYTES = 1 << 13
_MOST_KEYS = 4
_MOST_STEPS = 100_000


class Event(NamedTuple):
    """What can be seen from outside. A `load` or a `store` is volatile."""

    kind: Literal["call", "load", "store", "trap", "return", "undefined"]
    address: Value | None = None  # Or the callee.
    operands: Mapping[int, Value] = {}  # By their locations, for a call or a return.
    results: Mapping[int, Value] = {}
    memory: History | None = None  # As it must be.
    epoch: int = 0  # After a call.
    is_tail: bool = False


@dataclass
class Footprint:
    """The bytes that the source touches between two calls, and what it has promised by the second."""

    loaded: dict[Address, tuple[Key, ...]] = field(default_factory=dict)
    stored: set[Address] = field(default_factory=set)
    volatile: set[Address] = field(default_factory=set)
    aligned: dict[Value, tuple[int, int]] = field(default_factory=dict)  # An alignment, at an offset.
    copies: tuple[Copy, ...] = ()

    def copy(self) -> Footprint:
        return Footprint(
            dict(self.loaded), set(self.stored), set(self.volatile), dict(self.aligned), self.copies
        )


@dataclass
class Path:
    label: int
    values: dict[Term, Value]
    memory: History
    known: Known = field(default_factory=dict)
    private: dict[Address, Byte] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    footprints: list[Footprint] = field(default_factory=lambda: [Footprint()])
    escaped: tuple[Value, ...] = ()  # Addresses in private slots. While there are any, the path is a guess.
    fixed: frozenset[int] = frozenset()  # The loops that have an exit test with a constant outcome.
    trips: Counter[int] = field(default_factory=Counter)

    def fork(self, bit: Value) -> Path:
        return replace(
            self,
            values=dict(self.values),
            memory=self.memory.copy(),
            known=self.known | dict(literals(bit)),
            private=dict(self.private),
            footprints=[*self.footprints[:-1], self.footprints[-1].copy()],
            trips=self.trips.copy(),
        )


def decide(cells: Cells, bit: Value, known: Known) -> bool | None:
    """Its truth, if that is easily proved."""
    if (found := evident(bit, known)) is not None:
        return found
    if (found := cells.space.compared(bit.args[0] if is_inverted(bit) else bit)) is not None:
        return found != is_inverted(bit)
    facts = list(known.values())
    if (found := evident(cells.prover.simplified(bit, facts), known)) is not None:
        return found
    return next(
        (way for way in (True, False) if cells.prover.seems(bit if way else invert(bit), facts)), None
    )


def split(cells: Cells, value: Value) -> Address:
    """Bases that can be proved equal are made the same."""
    base, offset = split_constant(value)
    base, more = split_constant(cells.prover.merged(base))
    return base, offset + more


def span(address: Address, size: int) -> list[Address]:
    return [(address[0], address[1] + index) for index in range(size)]


class _Side(Side):
    def __init__(self, source: Located, cells: Cells) -> None:
        super().__init__(source, cells.space.address, cells.space.xlen)
        self._cells = cells

    def computed(self, root: Term, values: dict[Term, Value], as_written: bool = False) -> Value:
        for term in postorder([root], values):
            if term.args:
                values[term] = self._cells.cuts.compute(
                    term.op, term.width, [values[each] for each in term.args]
                )
            else:
                values[term] = (
                    constant(term.value, term.width) if term.is_const else self._cells.space.address(term)
                )
        return values[root]


class Paths:
    """`is_bounded` says that some were left out, since a loop went round more than TRIPS times on them."""

    def __init__(self, source: Located, cells: Cells) -> None:
        self._cells, self._space = cells, cells.space
        self._side = _Side(source, cells)
        self.arguments = {place: self._fresh(term) for place, term in at(source.function.parameters).items()}
        cells.space.older |= sum(each.support for each in self.arguments.values())
        self.is_bounded = False
        self.ended: list[Path] = []
        self._epochs, self._steps, self._count = count(1), 0, 1
        values = {term: self.arguments[place] for place, term in at(source.function.parameters).items()}
        self._pending = [Path(source.function.entry, values, History(cells))]

    def run(self) -> None:
        while self._pending:
            path = self._pending.pop()
            block = self._side.blocks[path.label]
            self._steps += 1 + len(block.effects)
            if self._steps > _MOST_STEPS:
                raise TooLongError("it is too long with its loops unrolled")
            if all(self._effect(path, each) for each in block.effects):
                self._leave(path)

    def _fresh(self, term: Term) -> Value:
        return variable(term.name, term.width, self._side.known.get(term))

    def _value(self, path: Path, term: Term) -> Value:
        return self._side.value(term, path.values)

    # Control.

    def _leave(self, path: Path) -> None:
        match end := self._side.blocks[path.label].terminator:
            case Jump():
                self._take(path, end.edge)
            case Branch():
                bit = is_set(self._value(path, end.condition))
                self._choose(path, [(bit, end.then), (invert(bit), end.otherwise)])
            case Switch():
                value = self._value(path, end.value)
                ways = [(equal(value, constant(number, value.width)), edge) for number, edge in end.cases]
                self._choose(path, [*ways, (all_of(invert(bit) for bit, _ in ways), end.default)])
            case Return():
                results = {place: self._value(path, term) for place, term in at(end.values).items()}
                self._event(path, Event("return", None, results, memory=path.memory))
                self.ended.append(path)
            case _ if path.events:  # A call need not return, so what came before still counts.
                self._event(path, Event("undefined"))
                self.ended.append(path)

    def _take(self, path: Path, edge: Edge) -> None:
        path.values, path.label = self._side.across(edge, path.values), edge.target
        self._pending.append(path)

    def _choose(self, path: Path, ways: list[tuple[Value, Edge]]) -> None:
        order, possible = self._side.order, []
        loop = (-1, *order.headers[path.label])[-1]
        is_exit = loop >= 0 and not all(order.is_inside(edge.target, loop) for _, edge in ways)
        for bit, edge in ways:
            if holds := decide(self._cells, bit, path.known):
                path.fixed |= {loop} if is_exit and bit.is_const else set()
                self._take(path, edge)
                return
            possible += [(bit, edge)] * (holds is None)
        is_counted = is_exit and loop not in path.fixed
        path.trips[loop] += is_counted
        if is_counted and path.trips[loop] > TRIPS:
            self.is_bounded = True
            possible = [each for each in possible if not order.is_inside(each[1].target, loop)]
        self._count += len(possible) - 1
        if self._count > MOST_PATHS:
            raise TooLongError(f"it has more than {MOST_PATHS} paths")
        # The shortest paths are run first.
        for bit, edge in sorted(
            possible, key=lambda each: is_exit and not order.is_inside(each[1].target, loop)
        ):
            self._take(path.fork(bit), edge)

    # Effects.

    def _effect(self, path: Path, effect: Effect) -> bool:
        """False if the path ends there."""
        match effect:
            case Load():
                self._load(path, effect)
            case Store():
                value = resize(self._cells.cuts.named(self._value(path, effect.value)), 8 * effect.size)
                address = self._address(path, effect.address, effect.align)
                if effect.volatile:
                    self._volatile(path, Event("store", self._value(path, effect.address), {0: value}), value)
                self._write(path, address, bytes_of(value), effect.volatile)
            case Call():
                results = {place: self._fresh(term) for place, term in at(effect.results).items()}
                operands = {place: self._value(path, term) for place, term in at(effect.arguments).items()}
                self._call(path, self._value(path, effect.callee), operands, results, bool(effect.tail))
                for place, term in at(effect.results).items():
                    self._side.bind(term, results[place], path.values)
            case Intrinsic():
                return self._intrinsic(path, effect)
            case _:
                assert_never(effect)
        return True

    def _intrinsic(self, path: Path, effect: Intrinsic) -> bool:
        if effect.name == "trap":
            self._event(path, Event("trap", memory=path.memory))
            self.ended.append(path)
            return False
        if effect.name in BULK and not effect.volatile:
            self._bulk(path, effect)
        elif effect.name != BARRIER:
            raise UnprovedError(f"it uses {'a volatile ' * effect.volatile}{effect.name}")
        return True

    def _event(self, path: Path, event: Event) -> None:
        path.events += (event,)
        self._expose(path, *event.operands.values(), *filter(None, [event.address]))

    def _expose(self, path: Path, *values: Value) -> None:
        path.escaped += tuple(each for each in values if each.support & self._space.private_support)

    def _volatile(self, path: Path, event: Event, value: Value) -> None:
        assert event.address
        self._event(path, event)
        path.footprints[-1].volatile.update(span(split(self._cells, event.address), value.width // 8))

    def _call(
        self, path: Path, callee: Value, operands: dict[int, Value], results: dict[int, Value], is_tail: bool
    ) -> None:
        if (name := self._space.names.get(callee, "")) in self._space.followed:
            raise UnprovedError(f"it calls {name} through a pointer")
        epoch = next(self._epochs)
        self._event(path, Event("call", callee, operands, results, path.memory, epoch, is_tail))
        path.memory = History(self._cells, epoch, copies=path.memory.copies)
        path.footprints.append(
            Footprint(aligned=dict(path.footprints[-1].aligned), copies=path.memory.copies)
        )

    def _address(self, path: Path, term: Term, align: int) -> Address:
        base, offset = split(self._cells, whole := self._value(path, term))
        if base not in self._space.private and base.support & self._space.private_support:
            whole = self._cells.prover.simplified(whole, list(path.known.values()))
            base, offset = split(self._cells, whole)
        if align > path.footprints[-1].aligned.get(base, (1, 0))[0]:
            path.footprints[-1].aligned[base] = align, offset
        if base not in self._space.private:
            self._expose(path, whole)
        return base, offset

    def _load(self, path: Path, load: Load) -> None:
        address = self._address(path, load.address, load.align)
        if load.volatile:
            value = variable("volatile", 8 * load.size)
            self._volatile(path, Event("load", self._value(path, load.address), results={0: value}), value)
        else:
            value = value_of(self._read(path, address, load.size))
        if load.result.width == 1:
            path.known = path.known | dict(literals(below(value, constant(2, value.width))))
        self._side.bind(load.result, resize(value, load.result.width, load.signed), path.values)

    def _read(self, path: Path, address: Address, size: int) -> list[Byte]:
        if address[0] in self._space.private:
            return [
                path.private.get(each) or path.private.setdefault(each, (variable("unset", 8), 0))
                for each in span(address, size)
            ]
        keys, loaded = path.memory.keys(address, size), path.footprints[-1].loaded
        for key in keys:
            loaded[key.address] = *loaded.get(key.address, ())[-_MOST_KEYS:], key
        return self._cells.contents(keys)

    def _write(self, path: Path, address: Address, contents: list[Byte], is_volatile: bool = False) -> None:
        if address[0] in self._space.private:
            path.private.update(zip(span(address, len(contents)), contents, strict=True))
            return
        if self._space.is_read_only(address[0]):
            raise UnprovedError("it writes to a section that cannot be written")
        self._expose(path, *dict.fromkeys(value for value, _ in contents))
        if not is_volatile:
            path.footprints[-1].stored.update(span(address, len(contents)))
        path.memory.store(address, contents)

    def _bulk(self, path: Path, effect: Intrinsic) -> None:
        operands, aligns = [self._value(path, each) for each in effect.operands], effect.aligns or (1, 1)
        size = self._cells.prover.simplified(operands[2], list(path.known.values()))
        if not size.is_const or size.data > MOST_BULK_BYTES:
            if effect.name in self._space.image.defined:
                raise UnprovedError(f"the object has its own {effect.name}")
            callee = self._space.start_of(effect.name)
            self._call(path, callee, dict(enumerate(operands, A0)), {A0: operands[0]}, False)
        elif size.data:
            to = self._address(path, effect.operands[0], aligns[0])
            if effect.name == "memset":
                self._write(path, to, [(resize(operands[1], 8), 0)] * size.data)
                return
            origin = self._address(path, effect.operands[1], aligns[1])
            contents = self._read(path, origin, size.data)
            path.memory.copies += (Copy(to, origin, size.data),) * (effect.name == "memcpy")
            path.footprints[-1].copies = path.memory.copies
            self._write(path, to, contents)
