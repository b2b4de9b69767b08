"""Turns a function's machine code into located IR, and checks what it owes to its caller.

Registers and the frame's private words become SSA values, so moves, spills and saves leave no trace.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Passed
from rvopt.ir.function import (
    Block,
    Branch,
    Edge,
    Function,
    Jump,
    Return,
    Switch,
    Terminator,
    Unreachable,
    edges,
    map_operands,
)
from rvopt.isel.riscv.op import A0, F0, FP, GP, RA, REGISTER_NAMES, SP, TP
from rvopt.rewrite.term import (
    Term,
    concat,
    postorder,
    symbol,
    transform,
    var,
)
from rvopt.validate import abi
from rvopt.validate.image import CODE, TLS_INDEX, Image
from rvopt.validate.machine import Machine, normalized
from rvopt.validate.proof import UnprovedError
from rvopt.validate.routines import routine_results
from rvopt.validate.simulation.control import Control
from rvopt.validate.simulation.frames import Frame
from rvopt.validate.simulation.instructions import STATUS, InstructionLifter
from rvopt.validate.simulation.interface import Interface
from rvopt.validate.simulation.located import TLS_ROUTINE, Located
from rvopt.validate.simulation.nodes import Node
from rvopt.validate.simulation.order import Order
from rvopt.validate.simulation.ssa import UNSPECIFIED, Places, SsaBuilder
from rvopt.validate.simulation.tables import JumpTable, fixed_value, jump_table

_THREAD_LOCAL = "?.thread-local"  # The result of __tls_get_addr, until its argument is known.
_MOST_ROUNDS = 12  # Each finds the jump tables that the last one made reachable.


@dataclass(frozen=True)
class Lifted:
    located: Located
    realignment: tuple[int, int]
    relied_on: set[str]  # The callees whose promises it uses.


class _Machine(Machine):
    knows_tls_tables = True

    def start_of(self, name: str) -> Term:
        return symbol(name, self.xlen)


def _unknown(name: str, width: int) -> Term:
    """The linker chooses all but TP, once."""
    return var(name, width) if name == "register tp" else symbol(f"\0{name}", width)


def lift(name: str, image: Image, interface: Interface) -> Lifted:
    machine, tables = _Machine(image, interface.signature.target, _unknown), dict[int, Sequence[int]]()
    for _ in range(_MOST_ROUNDS):
        lifter = _Lifter(name, machine, interface, tables)
        if not (more := lifter.new_tables()):
            return lifter.finish()
        tables |= more
    raise UnprovedError("its jump tables are nested too deeply")


class _Lifter(InstructionLifter):
    def __init__(
        self, name: str, machine: Machine, interface: Interface, tables: Mapping[int, Sequence[int]]
    ) -> None:
        self.name, self.target = name, machine.target
        self.xlen, self.word = machine.xlen, machine.target.word_bytes
        self.control = Control(machine, interface.layout, tables)
        self.order, self.frame = Order(self.control.graph), Frame(interface.frame, self.target)
        self.all_registers = range(1, 2 * F0 if self.target.flen else F0)
        self.first: Places = {
            each: var(f"register {REGISTER_NAMES[each]}", abi.location_bits(each, self.target))
            for each in self.all_registers
        }
        self.first |= {SP: self.frame.top} | (
            {STATUS: var("fcsr", self.xlen)} if interface.returns_by else {}
        )
        self.first |= {
            (at, self.word): var(f"stack {at}", self.xlen)
            for at in range(0, interface.frame.incoming_bytes, self.word)
        }
        kept = abi.kept_by_callees(self.target)
        self.usual = [each for each in self.all_registers if each not in kept]
        super().__init__(machine, interface, self.frame, SsaBuilder(self.order, self.first))
        self.relied_on: set[str] = set()
        self._changed_by: dict[str, list[int]] = {}  # Of the usual registers, for each callee with a promise.
        self.duties: list[tuple[Term | None, Term, str]] = []  # Terms that must turn out to be the same.
        self.jumps: dict[int, tuple[Node, Term]] = {}  # Those through a register, by block.
        framed: set[int] = set()
        for label in self.order.labels:
            self.places, self.effects = self.ssa.start(label, self._steady(label)), list[Effect]()
            self.was_framed = not framed.isdisjoint(self.order.sources[label])
            end = self._block(label)
            framed.update([label] * self.was_framed)
            self.ssa.end(label, Block((), tuple(self.effects), end), self.places)
        others = [term for duty in self.duties for term in duty[:2] if term]
        self.blocks = self.ssa.finish([*others, *self.bare], self.frame.read)
        self.loads = {
            effect.result: effect
            for block in self.blocks.values()
            for effect in block.effects
            if isinstance(effect, Load)
        }

    def _steady(self, label: int) -> Callable[[Hashable], bool]:
        inner = (
            [each for each in self.order.body(label) if each in self.order.last]
            if label in self.order.last
            else ()
        )
        if not inner or not all(map(self.order.has_one_entry, inner)):
            fixed = (SP, GP, TP, *[FP] * bool(self.frame.realignment[1]))
            return lambda place: place in fixed
        written: set[Hashable] = {STATUS}
        for node in (node for each in self.order.body(label) for node in self.control.blocks[each]):
            written.add(node.step.op.result)
            if node.kind in ("call", "leave") or not node.step.instruction:
                written.update(self.usual if node.step.instruction else self.all_registers)
                written.update(abi.given_up(self.interface.clobbers.get(node.callee, ())))
        written.difference_update((SP, GP, TP))
        return lambda place: isinstance(place, int) and place not in written

    def _block(self, label: int) -> Terminator:
        nodes, ways = self.control.blocks[label], [Edge(each) for each in self.control.graph[label]]
        end: Terminator | None = None
        for node in nodes:
            try:
                if node.kind == "plain":
                    self._plain(node.step)
                else:
                    end = self._transfer(node, label)
            except UnprovedError as error:
                raise UnprovedError(
                    f"at offset {node.step.offset - self.machine.image.entry:#x}, {error}"
                ) from error
        return end or (Jump(ways[0]) if ways else Unreachable())

    # Transfers.

    def _transfer(self, node: Node, label: int) -> Terminator | None:
        step, kind = node.step, node.kind
        if kind == "branch":
            then, otherwise = (Edge(self.control.labels[each]) for each in node.successors)
            return Branch(self._value(step), then, otherwise)
        if kind == "stop":
            if step.action == "unknown":
                raise step.unknown()
            self.effects += [Intrinsic("trap")] * (step.op.name == "unimp")
            return None
        if step.op.name in ("mret", "sret"):
            return self._return(self.first[RA], step.op.name)
        if not step.instruction:
            self._zcmp(step)
        destination = self._value(step) if step.instruction else self.read(RA)
        self.write(step.op.result, self.machine.address(CODE, step.following))
        if kind in ("goto", "enter"):
            places = (
                self.machine.address(CODE, node.successors[0].offset),
                *self._starts(node.successors[0].offset),
            )
            self.duties.append(
                (destination, destination if destination in places else places[0], "where a jump leads")
            )
        elif node.callee:
            self.duties.append((destination, self.machine.address(node.callee), "which function is called"))
        if kind in ("table", "leave") and not node.callee:
            self.jumps[label] = node, destination
        if kind == "table" and self.interface.is_timed:
            raise UnprovedError("it jumps through a table, at an address that may depend on data")
        if kind == "table":
            ways = [Edge(self.control.labels[each]) for each in node.successors]
            return Switch(destination, tuple(enumerate(ways)), ways[0])
        if self._millicode(node.callee):
            destination = self.read(RA)
        elif kind in ("call", "leave"):
            back = self.read(RA)
            self._call(node, destination)
            destination = back
        if kind == "return" or (kind == "leave" and not node.point.callers):
            return self._return(destination)
        if kind in ("resume", "leave"):
            self.duties.append(
                (
                    destination,
                    self.machine.address(CODE, node.point.callers[-1][1]),
                    "where a routine returns",
                )
            )
        return None

    def _starts(self, offset: int) -> Iterable[Term]:
        functions = self.machine.image.functions
        inlined = (name for name in self.interface.layout.inlined if name in functions)
        return (self.machine.address(name) for name in inlined if functions[name].start == offset)

    def _call(self, node: Node, callee: Term) -> None:
        name, interface = node.callee, self.interface
        if self.frame.depth(self.places) % abi.stack_alignment(self.target):
            raise UnprovedError("the stack is not aligned at a call")
        self.places.pop(STATUS, None)
        changed, self._taken = self.usual, list[Term]()
        if name in interface.clobbers:
            if name not in self._changed_by:
                self._changed_by[name] = [x for x in changed if x == RA or not self._is_promised(x, name)]
            changed = list(self._changed_by[name])
            self.relied_on.update([name] * (changed != self.usual))
            changed += abi.given_up(interface.clobbers[name])
        results = (
            None
            if name in interface.signature.not_routines
            else {A0: Term(_THREAD_LOCAL, self.xlen, (self.read(A0),))}
            if name == TLS_ROUTINE
            else routine_results(name, self.read, self.target, self)
        )
        for address in self._taken:
            self.store(address, self.anything(self.xlen))
        if results is not None and interface.is_timed and name != TLS_ROUTINE:
            raise UnprovedError(f"it calls {name}, whose time may depend on data")
        if results is None:
            wanted = (
                interface.arguments.get(name, ()) if name else set[int]().union(*interface.arguments.values())
            )
            wanted = sorted(wanted or interface.arguments.get("", ()))
            is_tail = node.kind == "leave" and not node.point.callers
            arguments = tuple(
                Passed(self.read(each), register=each)
                for each in wanted
                if each < abi.STACK or self._has_word(each)
            )
            if not is_tail:
                self._expose(callee, *(each.term for each in arguments))
            places = [each for each in (A0, A0 + 1, F0 + 10, F0 + 11) if each in changed]
            results = {
                each: self.ssa.variable("result", abi.location_bits(each, self.target)) for each in places
            }
            returned = tuple(Passed(term, register=place) for place, term in results.items())
            self.effects.append(Call(returned, callee, arguments, tail="may" if is_tail else ""))
            depth, count = self.frame.depth(self.places), max([abi.STACK - 1, *wanted]) + 1 - abi.STACK
            self.frame.forget(range(-depth, count * self.word - depth), self.places)
        for register in changed:
            self.places.pop(register, None)
        self.places.update(results.items())

    def take(self, address: Term, width: int) -> Term:
        words = [normalized(address + at) for at in range(0, width // 8, self.word)]
        self._taken += words
        return reduce(lambda low, high: concat(high, low), [self.load(each, self.word) for each in words])

    def give(self, address: Term, value: Term) -> None:
        for index, word in enumerate(abi.words_of(value, "", self.target)):
            self.store(normalized(address + index * self.word), word)
            if normalized(address + index * self.word) in self._taken:
                raise UnprovedError("a routine's result overlaps its operand")

    def _is_promised(self, register: int, name: str) -> bool:
        """Whether that function keeps it, though the ABI does not ask that. The E ABIs use only 16."""
        is_unused = abi.is_embedded(self.target) and 16 <= register < F0
        return register not in self.interface.clobbers[name] and not is_unused

    def _has_word(self, place: int) -> bool:
        return self.frame.is_private(
            normalized(self.places[SP] + (place - abi.STACK) * self.word), self.word, self.places
        )

    def _return(self, destination: Term, instruction: str = "") -> Return:
        interface = self.interface
        self.duties.append(
            (
                destination if instruction == interface.returns_by else None,
                self.first[RA],
                "the return address",
            )
        )
        owed: Iterable[int] = abi.owed_to_the_caller(self.target)
        if interface.returns_by:
            owed = [*self.all_registers, *[STATUS] * (self.target.flen > 0 or self.target.has("zfinx"))]
            owed = [each for each in owed if not (self.target.has("e") and 16 <= each < 32)]
        elif self.name in interface.clobbers:
            owed = [each for each in owed if each not in abi.given_up(interface.clobbers[self.name])]
            owed += (each for each in self.usual if self._is_promised(each, self.name))
        for place in owed:
            what = f"that {REGISTER_NAMES[place] if place != STATUS else 'fcsr'} is kept"
            if self.places.get(place) is not self.first[place]:
                self.duties.append((self.places.get(place), self.first[place], what))
        return Return(tuple(Passed(self.read(each), register=each) for each in interface.results))

    # Once every value is known.

    def _table(self, destination: Term) -> JumpTable | None:
        return jump_table(self.ssa.resolved(destination), self.loads, self.machine)

    def new_tables(self) -> dict[int, Sequence[int]]:
        found = ((node, self._table(to)) for node, to in self.jumps.values() if node.kind == "leave")
        return {node.step.offset: table.entries for node, table in found if table}

    def finish(self) -> Lifted:
        for found, wanted, what in self.duties:
            if not found or self.ssa.resolved(found) is not wanted:
                raise UnprovedError(f"could not prove {what}")
        self.frame.require_order()
        self._require_no_bare_slot()
        blocks, values, dropped = dict(self.blocks), dict[Term, Term](), set[Term]()
        for label, (node, destination) in self.jumps.items():
            if isinstance(end := blocks[label].terminator, Switch):
                table = self._table(destination)
                if not table or table.entries != [each.offset for each in node.successors]:
                    raise UnprovedError("could not tell where a jump through a table leads")
                cases = tuple((4 * index, edge) for index, edge in end.cases)
                blocks[label] = replace(blocks[label], terminator=Switch(table.offset, cases, Edge(-1)))
                blocks[-1] = Block((), (), Unreachable())
                dropped.add(table.loaded)
        for result, load in self.loads.items():
            if value := fixed_value(load, self.machine, self.interface.signature.symbols):
                values[result] = value
        dropped.update(values)
        for label, block in blocks.items() if dropped else ():
            kept = (
                Intrinsic(UNSPECIFIED, each.defs)
                if isinstance(each, Load) and each.result in dropped
                else each
                for each in block.effects
                if not isinstance(each, Load) or each.result not in values
            )
            blocks[label] = replace(block, effects=tuple(kept))
        places = {
            (abi.STACK + place[0] // self.word if isinstance(place, tuple) else place): term
            for place, term in self.first.items()
        }
        parameters = tuple(
            Passed(term, register=place)
            for place, term in places.items()
            if isinstance(place, int) and place != SP
        )
        function = Function(self.name, parameters, blocks)
        if values or any(
            node.callee == TLS_ROUTINE for each in self.control.blocks.values() for node in each
        ):
            function = map_operands(function, lambda term: transform(term, self._settled, values))
        return Lifted(
            Located(function, {}, bool(self.interface.frame.areas)), self.frame.realignment, self.relied_on
        )

    def _settled(self, term: Term) -> Term:
        if (
            term.op == _THREAD_LOCAL
            and (index := term.args[0]).op == "symbol"
            and index.name.startswith(TLS_INDEX)
        ):
            return self.machine.address(index.name.removeprefix(TLS_INDEX))
        return normalized(term)

    def _require_no_bare_slot(self) -> None:
        incoming: dict[Term, list[Term]] = {}
        for edge in (
            (edge for block in self.blocks.values() for edge in edges(block.terminator)) if self.bare else ()
        ):
            for parameter, argument in zip(self.blocks[edge.target].parameters, edge.arguments, strict=True):
                incoming.setdefault(parameter, []).append(argument)
        seen, pending = set[Term](), list(map(self.ssa.resolved, self.bare))
        while pending:
            seen.update(found := postorder(pending, seen))
            pending = [argument for each in found for argument in incoming.get(each, ())]
        if any(term.op == "slot" for term in seen):
            raise UnprovedError("a stack slot lies below the stack pointer")
