"""Turns a function's machine code into located IR, and checks what it owes to its caller.

Registers and the frame's private words become SSA values, so moves, spills and saves leave no trace.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce

from rvopt.ir.effects import Assembly, Call, Effect, Intrinsic, Load, MachineEffect, Passed, Store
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
from rvopt.isel.riscv import zcmp
from rvopt.isel.riscv.instruction import FORMATS, Instruction
from rvopt.isel.riscv.op import A0, F0, GP, RA, REGISTER_NAMES, SP, T1, TP, Op, Register
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.term import (
    Term,
    apply,
    compare,
    concat,
    const,
    postorder,
    resize,
    select,
    symbol,
    transform,
    var,
)
from rvopt.validate import abi
from rvopt.validate.image import CODE, TLS_INDEX, Image
from rvopt.validate.machine import Machine, Step, normalized
from rvopt.validate.proof import UnprovedError
from rvopt.validate.routines import routine_results
from rvopt.validate.simulation.control import MILLICODE, Control, Layout, Node
from rvopt.validate.simulation.frames import Frame, FrameLayout
from rvopt.validate.simulation.located import TIMED, TLS_ROUTINE, VARIABLE_TIME, Located, Signature
from rvopt.validate.simulation.order import Order
from rvopt.validate.simulation.ssa import UNSPECIFIED, Places, SsaBuilder
from rvopt.validate.simulation.tables import JumpTable, fixed_value, jump_table
from rvopt.validate.statements import PlacedStatement

_STATUS = 64  # The place of fcsr, which only an interrupt handler must keep.
_THREAD_LOCAL = "?.thread-local"  # The result of __tls_get_addr, until its argument is known.
_NAN = 0x7FC00000
_MOST_ROUNDS = 12  # Each finds the jump tables that the last one made reachable.


@dataclass(frozen=True)
class Interface:
    """What the source says of the code's surroundings."""

    signature: Signature
    frame: FrameLayout
    results: Collection[int]  # The locations of the function's own.
    arguments: Mapping[str, Collection[int]]  # Those that its calls use, by callee; "" for pointers.
    returns_by: str = ""  # mret or sret, for an interrupt handler.
    layout: Layout = field(default_factory=Layout)
    # For the functions that promise more than the ABI, this one included, the registers that they may change.
    clobbers: Mapping[str, Container[Register]] = field(default_factory=dict)
    statements: Mapping[int, Sequence[PlacedStatement]] = field(default_factory=dict)  # By offset.
    is_timed: bool = False  # The operands of multiplications and divisions are marked.


@dataclass(frozen=True)
class Lifted:
    located: Located
    realignment: tuple[int, int]
    relied_on: set[str]  # The callees whose promises it uses.


class _Machine(Machine):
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


class _Registers:
    """What `Machine` reads."""

    def __init__(self, read: Callable[[int], Term]) -> None:
        self._read = read

    def __getitem__(self, register: int) -> Term:
        return self._read(register)


class _Lifter:
    def __init__(
        self, name: str, machine: Machine, interface: Interface, tables: Mapping[int, Sequence[int]]
    ) -> None:
        self.name, self.machine, self.interface, self.target = name, machine, interface, machine.target
        self.xlen, self.word = machine.xlen, machine.target.word_bytes
        self.control = Control(machine, interface.layout, tables)
        self.order, self.frame = Order(self.control.graph), Frame(interface.frame, self.target)
        self.all_registers = range(1, 2 * F0 if self.target.flen else F0)
        self.first: Places = {
            each: var(f"register {REGISTER_NAMES[each]}", abi.location_bits(each, self.target))
            for each in self.all_registers
        }
        self.first |= {SP: self.frame.top} | (
            {_STATUS: var("fcsr", self.xlen)} if interface.returns_by else {}
        )
        self.first |= {
            (at, self.word): var(f"stack {at}", self.xlen)
            for at in range(0, interface.frame.incoming_bytes, self.word)
        }
        kept = abi.kept_by_callees(self.target)
        self.usual = [each for each in self.all_registers if each not in kept]
        self.ssa = SsaBuilder(self.order, self.first)
        self.relied_on: set[str] = set()
        self.duties: list[tuple[Term | None, Term, str]] = []  # Terms that must turn out to be the same.
        self.bare: list[Term] = []  # What is used while the source's part of the frame is not there.
        self.jumps: dict[int, tuple[Node, Term]] = {}  # Those through a register, by block.
        self.registers = _Registers(self.read)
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
            return lambda place: place in (SP, GP, TP)
        written: set[Hashable] = {_STATUS}
        for node in (node for each in self.order.body(label) for node in self.control.blocks[each]):
            written.add(node.step.op.result)
            if node.kind in ("call", "leave") or not node.step.instruction:
                written.update(self.usual if node.step.instruction else self.all_registers)
        written.difference_update((SP, GP, TP))
        return lambda place: isinstance(place, int) and place not in written

    # Registers and the frame.

    def anything(self, width: int) -> Term:
        self.effects.append(effect := self.ssa.unspecified(width))
        return effect.results[0]

    def read(self, place: int) -> Term:
        if place >= abi.STACK:
            offset = (place - abi.STACK) * self.word - self.frame.depth(self.places)
            return self._load(
                normalized(self.places[SP] + (place - abi.STACK) * self.word), self.word, offset
            )
        if not place:
            return const(0, self.xlen)
        if place not in self.places:
            self.places[place] = self.anything(abi.location_bits(place, self.target))
        return self.places[place]

    def _load(self, address: Term, size: int, offset: int) -> Term:
        if not self.frame.is_private(address, size, self.places):
            raise UnprovedError("a word that must be the code's own is outside its part of the frame")
        return self.frame.load(offset, size, self.places) or self.anything(8 * size)

    def write(self, register: Register | None, value: Term) -> None:
        if register in (GP, TP) or register in self.target.reserved:
            raise UnprovedError(f"it changes {REGISTER_NAMES[register]}")
        if register == SP:
            before = self.frame.depth(self.places)
            self.places[SP] = self.frame.realigned(value)
            # What lies below the stack pointer may change at any time.
            self.frame.forget(range(-before, -self.frame.depth(self.places)), self.places)
            self.was_framed |= -before <= self.frame.lowest_area
        elif register:
            self.places[register] = value

    def _expose(self, *terms: Term) -> None:
        """Notes that memory is used which the source knows of."""
        if self.interface.frame.areas and self.frame.lowest_area < -self.frame.depth(self.places):
            if self.was_framed:
                raise UnprovedError("it uses memory after it has given up its frame")
            self.bare += terms

    def load(self, address: Term, size: int) -> Term:
        if self.frame.is_private(address, size, self.places):
            return self._load(address, size, self.frame.offset(address) or 0)
        self._expose(address)
        result = self.ssa.variable("loaded", 8 * size)
        self.effects.append(Load(result, address, size, 1 if self.target.unaligned else size))
        return result

    def store(self, address: Term, value: Term) -> None:
        size = value.width // 8
        if self.frame.is_private(address, size, self.places):
            self.frame.store(self.frame.offset(address) or 0, value, self.places)
        else:
            self._expose(address, value)
            self.effects.append(Store(address, value, size, 1 if self.target.unaligned else size))

    # Instructions.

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

    def _value(self, step: Step) -> Term:
        return self.machine.value(step, self.registers)  # type: ignore[arg-type]

    def _plain(self, step: Step) -> None:
        op = step.op
        if self.interface.is_timed and step.instruction and _takes_variable_time(step.row):
            self.effects.append(Intrinsic(TIMED, (), tuple(map(self.read, op.sources))))
        if step.action == "compute":
            self.write(op.result, self._value(step))
        elif op.name == "asm":
            for each in self.interface.statements[step.offset]:
                self._statement(each)
        elif not step.instruction and op.name.startswith("cmpxchg."):
            self._opaque(replace(op, sources=op.sources[:-1]))
            self.write(op.sources[-1], self.anything(self.xlen))
        elif not step.instruction:
            self._zcmp(step)
        elif step.row.kind == "load":
            value = self.load(self._value(step), step.row.access_bytes)
            is_float = (op.result or 0) >= F0
            self.write(
                op.result, abi.boxed(value, self.target) if is_float else self.machine.loaded(step, value)
            )
        elif step.row.kind == "store":
            self.store(self._value(step), _low_bits(self.read(op.sources[1]), 8 * step.row.access_bytes))
        elif step.row.kind == "float" or op.name.startswith("fmv."):
            self._float(step)
        elif step.action == "trap":
            self.effects.append(Intrinsic("debugtrap"))
        elif self.interface.returns_by and op.name == "frcsr":
            self.write(op.result, self.read(_STATUS))
        elif self.interface.returns_by and op.name == "fscsr":
            self.places[_STATUS] = self.read(op.sources[0])
        else:
            self._opaque(op)

    def _opaque(self, op: Op) -> None:
        operands, result = tuple(map(self.read, op.sources)), self.ssa.variable(op.name, self.xlen)
        assert op.immediate is None or isinstance(op.immediate, int)
        self._expose(*operands)
        results = (result,) * (op.result is not None)
        self.effects.append(MachineEffect(op.name, results, operands, immediate=op.immediate))
        self.write(op.result, result)

    def _float(self, step: Step) -> None:
        row, op = step.row, step.op
        values = list(map(self.read, op.sources))
        result_bits, *bits = row.floating or (0,) * len(FORMATS[row.format].registers)
        if op.name.startswith("fmv."):
            value = resize(_low_bits(values[0], result_bits or bits[0]), result_bits or self.xlen, "sext")
        else:
            operands = (self._unboxed(each, n) if n else each for each, n in zip(values, bits, strict=True))
            wide = [resize(each, width) for each, width in zip(operands, row.operand_widths, strict=True)]
            is_copy = op.name.startswith("fsgnj.") and values[0] is values[1]
            value = resize(wide[0] if is_copy else row.meaning(*wide), result_bits or self.xlen)
            if not op.name.startswith("fsgnj"):
                self.places.pop(_STATUS, None)
        self.write(op.result, abi.boxed(value, self.target) if result_bits else value)

    def _unboxed(self, value: Term, bits: int) -> Term:
        if bits == value.width or (value.op == "concat" and value.args[0] is const(-1, value.width - bits)):
            return _low_bits(value, bits)
        is_boxed = compare("eq", resize(apply("lshr", value, bits), bits), -1)
        return select(is_boxed, resize(value, bits), _NAN)

    def _zcmp(self, step: Step) -> None:
        op = step.op
        if op.name.startswith("cm.mv"):
            pairs = list(zip(op.sources, (A0, A0 + 1), strict=True))
            for to, value in [
                (a, self.read(b)) for a, b in (pairs if op.name == "cm.mvsa01" else map(reversed, pairs))
            ]:
                self.write(to, value)
            return
        assert isinstance(op.immediate, int)
        saved = zcmp.SAVED[zcmp.SAVED.index(op.sources[0]) :: -1]
        self._push(saved, op.immediate) if op.name == "cm.push" else self._pop(saved, op.immediate)
        if op.name == "cm.popretz":
            self.write(A0, const(0, self.xlen))

    def _push(self, registers: Sequence[Register], size: int) -> None:
        """The first goes at the top."""
        top = self.places[SP]
        self.write(SP, normalized(top - size))
        for index, register in enumerate(registers, 1):
            self.store(normalized(top - index * self.word), self.read(register))

    def _pop(self, registers: Sequence[Register], size: int) -> None:
        top = normalized(self.places[SP] + size)
        for index, register in enumerate(registers, 1):
            self.write(register, self.load(normalized(top - index * self.word), self.word))
        self.write(SP, top)

    def _millicode(self, name: str) -> bool:
        """libgcc's routines save all the registers for which their bytes have room."""
        if not (found := MILLICODE.fullmatch(name)) or name in self.machine.image.defined:
            return False
        saved, unit = (
            zcmp.SAVED[: 3 if abi.is_embedded(self.target) else None],
            abi.stack_alignment(self.target),
        )
        size = self.word * (len(saved) if abi.is_embedded(self.target) else int(found[2]) + 1)
        size += -size % unit
        (self._push if found[1] == "save" else self._pop)(saved[: size // self.word], size)
        self.places.pop(T1, None)
        return True

    def _statement(self, placed: PlacedStatement) -> None:
        wanted = placed.statement
        outputs, inputs = placed.registers[: len(wanted.results)], placed.registers[len(wanted.results) :]
        operands = tuple(map(self.read, inputs))
        self._expose(*operands)
        results = tuple(self.ssa.variable("asm", abi.location_bits(each, self.target)) for each in outputs)
        self.effects.append(Assembly("asm", results, operands, statement=wanted))
        for register in wanted.clobbers:
            self.places.pop(register, None)
        for register, result in zip(outputs, results, strict=True):
            self.write(register, result)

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
        self.places.pop(_STATUS, None)
        changed, self._taken = self.usual, list[Term]()
        if name in interface.clobbers:
            self.relied_on.add(name)
            changed = [each for each in changed if each in interface.clobbers[name]]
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
            owed = [*self.all_registers, *[_STATUS] * (self.target.flen > 0 or self.target.has("zfinx"))]
            owed = [each for each in owed if not (self.target.has("e") and 16 <= each < 32)]
        elif self.name in interface.clobbers:
            owed = [*owed, *(each for each in self.usual if each not in interface.clobbers[self.name])]
        for place in owed:
            what = f"that {REGISTER_NAMES[place] if place != _STATUS else 'fcsr'} is kept"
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


@cache
def _takes_variable_time(row: Instruction) -> bool:
    if row.kind != "compute":
        return row.kind == "float"
    meaning = row.meaning(*(var(name, row.xlen) for name in row.operands))
    return any(term.op in VARIABLE_TIME for term in postorder([meaning]))


def _low_bits(value: Term, bits: int) -> Term:
    return (
        value.args[1] if value.op == "concat" and value.args[1].width == bits else fold(resize(value, bits))
    )
