"""A function's instructions as blocks of effects over terms."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from rvopt.frontend.llvm import floats, operations
from rvopt.frontend.llvm.assembly import REGISTERS, AssemblyReader
from rvopt.frontend.llvm.atomics import read_atomic
from rvopt.frontend.llvm.builder import EffectBuilder, is_hint, variables
from rvopt.frontend.llvm.floats import FloatReader
from rvopt.frontend.llvm.intrinsics import intrinsic_name, pure_intrinsic
from rvopt.frontend.llvm.lifetimes import Marker, lifetimes
from rvopt.frontend.llvm.limits import check
from rvopt.frontend.llvm.signature import Scope, calling_convention
from rvopt.frontend.llvm.tokens import Attributes, Cursor, unquote_text
from rvopt.frontend.llvm.types import VOID, Type
from rvopt.frontend.llvm.unit import NAME
from rvopt.frontend.llvm.values import Value
from rvopt.ir.cfg import reverse_postorder
from rvopt.ir.effects import Call, Intrinsic, Passed, located
from rvopt.ir.function import (
    Block,
    Branch,
    Edge,
    Function,
    Jump,
    Return,
    Slot,
    Switch,
    Terminator,
    Unreachable,
)
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.rewrite.term import Term, compare, const, resize, select

_LABEL = re.compile(rf"({NAME}):")
_PHI = re.compile(rf"%{NAME} = phi ")
_LOCATION = re.compile(r", !dbg !(\d+)(?:, ![-\w.]+ !\d+)*$")
_DECLARATION = re.compile(rf"    #dbg_declare\(ptr (%{NAME}), !(\d+), !DIExpression\((.*)\), !(\d+)\)")
_REFUSALS = {
    op: what
    for what, ops in {
        "exceptions are": "invoke resume landingpad catchswitch catchret catchpad cleanuppad cleanupret",
        "address spaces are": "addrspacecast",
    }.items()
    for op in ops.split()
}


class Computed(NamedTuple):
    """An instruction, as read."""

    op: str  # For a call of an intrinsic, its name.
    operands: Sequence[Value]
    result: Value
    flags: Attributes


class _Phi(NamedTuple):
    value: Value
    cursor: Cursor
    places: dict[int, int]  # Where the operand for each predecessor starts.


class Body(EffectBuilder):
    REFINES = True  # Whether what makes a value poison may be forgotten.

    def __init__(self, scope: Scope, token: str) -> None:
        super().__init__(scope)
        self._token = token
        self._labels: dict[str, int] = {}
        self._lines: list[list[str]] = [[]]
        self._phis: dict[int, list[_Phi]] = {}
        self._block = 0
        self._line = ""
        self._returns_twice = False
        self._floats = FloatReader(self)
        self._markers: dict[int, list[Marker]] = {}
        self._declarations: list[re.Match[str]] = []

    @property
    def line(self) -> str:
        """The text of the instruction in hand."""
        return self._line

    def finish(self, computed: Computed) -> Value:
        """The value of an instruction. This and the next three are where poison may be tracked."""
        return computed.result._replace(poison=()) if computed.result.poison else computed.result

    def observe(self, value: Value, attributes: Attributes) -> None:
        """The value is about to affect the world, or to be passed with these attributes."""

    def join(self, name: str, kind: Type) -> Value:
        """A phi's value."""
        return variables(name, kind)

    def carried(self, value: Value) -> tuple[Term, ...]:
        """The terms that carry a value along an edge."""
        return value.terms

    def build(self) -> Function:
        name = self.scope.names[self._token]
        try:
            return self._build(name)
        except InputError as error:
            line = re.sub(r"( #\d+|, ![\w.]+ !\d+)*$", "", self._line, count=1)
            shown = f"\n  {line[:157]}{'...' * (len(line) > 157)}" if line else ""
            raise type(error)(f"{self.scope.unit.name}: in function '{name}': {error}{shown}") from error

    def _build(self, name: str) -> Function:
        self._signature = signature = self.scope.signature(self._token)
        convention = calling_convention(signature.result.attributes)
        if not signature.attributes.keys().isdisjoint(("ssp", "sspstrong", "sspreq")):
            self.least_buffer = int(signature.attributes.get("stack-protector-buffer-size") or 8)
        features = self.scope.unit.own_features(self._token) or ()
        self.has_rounding_mode = "f" in features or "zfinx" in features
        parameters: list[Passed] = []
        for each in signature.parameters:
            value = variables(each.token, each.type)
            self.operands.locals[each.token] = self.finish(Computed("parameter", (), value, each.attributes))
            parameters += self.scope.passed(value, each.attributes, outgoing=False)
        self._split(self.scope.unit.entities[self._token].body)
        graph = {label: self._targets(Cursor(lines[-1])) for label, lines in enumerate(self._lines)}
        blocks = {label: self._read_block(label) for label in reverse_postorder(graph)}
        self._line = ""
        attributes = frozenset(["returns-twice"] * self._returns_twice)
        in_order = dict(sorted(blocks.items()))
        widths = tuple(leaf.width * (leaf.lanes or 1) for _, leaf in signature.result.type.leaves)
        slots = self._described_slots({label: graph[label] for label in blocks})
        floating = tuple(leaf.floating for _, leaf in signature.result.type.leaves)
        lanes = tuple(leaf.lanes for _, leaf in signature.result.type.leaves)
        layout = self.scope.result_layout(signature.result.type)
        return Function(
            name,
            tuple(parameters),
            in_order,
            slots,
            signature.variadic,
            attributes,
            widths,
            lanes,
            floating if any(floating) else (),
            layout,
            convention,
        )

    def _described_slots(self, graph: dict[int, list[int]]) -> tuple[Slot, ...]:
        """With their lifetimes, and the variables that they hold. A longjmp may revive a dead slot."""
        slots = self.slots
        for index, mask in (
            lifetimes(graph, self._markers).items() if self._markers and not self._returns_twice else ()
        ):
            slots[index] = replace(slots[index], lifetime=mask)
        for found in self._declarations:
            if (value := self.operands.locals.get(found[1])) and value.term.op == "slot":
                variable, old = (int(found[2]), int(found[4]), found[3]), slots[value.term.value]
                slots[value.term.value] = replace(old, variables=(*old.variables, variable))
        return tuple(slots)

    def _split(self, body: list[str]) -> None:
        check(len(body), "instructions in a function")
        pieces: list[str] = []
        for line in body:
            if line[:1] not in ("", " ") and (label := _LABEL.match(line)):
                if self._lines[-1]:
                    self._lines.append([])
                self._labels["%" + label[1]] = len(self._lines) - 1
            elif pieces or line.startswith("  switch "):  # Its cases have a line each.
                pieces.append(line.strip())
                if line.startswith("  ]"):
                    self._lines[-1].append(" ".join(pieces))
                    pieces = []
            elif line.startswith("          "):  # The rest of an invoke or landingpad.
                self._lines[-1][-1] += line[9:]
            elif line.startswith("    #dbg"):
                self._declarations += filter(None, [_DECLARATION.match(line)])
            elif line.startswith("  "):
                self._lines[-1].append(line[2:])

    def _targets(self, cursor: Cursor) -> list[int]:
        tokens = cursor.tokens
        return [self._labels[tokens[place + 1]] for place, token in enumerate(tokens) if token == "label"]

    def _read_phis(self, label: int) -> list[_Phi]:
        if label not in self._phis:
            self._phis[label] = []
            for line in self._lines[label]:
                if not _PHI.match(line):
                    break
                cursor = Cursor(line)
                cursor.place = 3
                cursor.attributes()
                value = self.operands.locals[cursor.tokens[0]] = self.join(
                    cursor.tokens[0], self.types.read(cursor)
                )
                places = {}
                while cursor.peek() == "[":
                    start = cursor.place + 1
                    places[self._labels.get(cursor.group()[-1], 0)] = start  # The entry may have no label.
                    cursor.accept(",")
                self._phis[label].append(_Phi(value, cursor, places))
        return self._phis[label]

    def _read_block(self, label: int) -> Block:
        self._block = label
        phis = self._read_phis(label)
        for line in self._lines[label][len(phis) : -1]:
            self._line, cursor = line, Cursor(line)
            name = cursor.take() if cursor.peek(1) == "=" else ""
            cursor.accept("=")
            first = len(self.effects)
            self.operands.locals[name] = self.finish(self._instruction(name, cursor))
            self._locate(first)
        self._line, first = self._lines[label][-1], len(self.effects)
        terminator = self._terminator(Cursor(self._line))
        if (location := self._locate(first)) is not None:
            terminator = replace(terminator, location=location)
        parameters = tuple(term for phi in phis for term in self.carried(phi.value))
        effects, self.effects = tuple(self.effects), []
        return Block(parameters, effects, terminator)

    def _locate(self, first: int) -> int | None:
        """Gives the location of the instruction in hand to the effects that it has added."""
        if "!dbg" not in self._line or not (found := _LOCATION.search(self._line)):
            return None
        self.effects[first:] = [located(each, int(found[1])) for each in self.effects[first:]]
        return int(found[1])

    def _edge(self, target: int) -> Edge:
        arguments: list[Term] = []
        for phi in self._read_phis(target):
            phi.cursor.place = phi.places[self._block]
            arguments += self.carried(self.operands.read(phi.cursor, phi.value.type))
        return Edge(target, tuple(arguments))

    def _observed(self, cursor: Cursor) -> Value:
        value = self.operands.typed(cursor)
        self.observe(value, {})
        return value

    def _terminator(self, cursor: Cursor) -> Terminator:
        op = cursor.peek(2) if cursor.peek(1) == "=" else cursor.take()
        if op in _REFUSALS:
            raise UnsupportedError(f"{_REFUSALS[op]} not supported")
        if op == "callbr":
            return self._assembly_goto(cursor)
        if op == "unreachable":
            self.finish(Computed(op, (), Value(VOID, ()), {}))
            return Unreachable()
        if op == "ret":
            value = Value(VOID, ()) if cursor.accept("void") else self.operands.typed(cursor)
            self.observe(value, self._signature.result.attributes)
            return Return(tuple(self.scope.passed(value, self._signature.result.attributes, outgoing=True)))
        targets = self._targets(cursor)
        if cursor.peek() == "label":
            return Jump(self._edge(targets[0]))
        term = self._observed(cursor).term
        edges = {target: self._edge(target) for target in dict.fromkeys(targets)}
        if op == "br":
            return Branch(term, edges[targets[0]], edges[targets[1]], self._likelihood(cursor))
        if op == "switch":
            cursor.place += 3
            cases = []
            for target in targets[1:]:
                cases.append((self.operands.typed(cursor).term.value, edges[target]))
                cursor.place += 2
            return Switch(term, tuple(cases), edges[targets[0]])
        # An indirectbr. A block's address is a small number, so that this is a switch.
        taken = self.scope.unit.taken_labels.items()
        numbers = {self._labels[label]: number for (owner, label), number in taken if owner == self._token}
        cases = [(numbers[target], edge) for target, edge in edges.items() if target in numbers]
        return Switch(term, tuple(cases[1:]), cases[0][1]) if cases else Unreachable()

    def _assembly_goto(self, cursor: Cursor) -> Terminator:
        name = cursor.peek() if cursor.peek(1) == "=" else ""
        cursor.place = cursor.tokens.index("callbr") + 1
        cursor.attributes()
        value, way = self._assembly(name, self.types.read(cursor), cursor)
        self.operands.locals[name] = value
        onward, *others = map(self._edge, self._targets(cursor))
        return Switch(way, tuple(enumerate(others, 1)), onward) if way else Jump(onward)

    def _assembly(self, name: str, kind: Type, cursor: Cursor) -> tuple[Value, Term | None]:
        while not cursor.peek().startswith('"'):
            if cursor.take() in ("inteldialect", "unwind"):
                raise UnsupportedError("inline assembly that unwinds or has another dialect is not supported")
        text, _, constraints = cursor.take(), cursor.take(), cursor.take()
        if self.scope.is_foreign and unquote_text(text).strip():
            raise UnsupportedError("another machine's inline assembly is not supported")
        values, attributes = self._arguments(cursor)
        held = (
            self.types.read(Cursor(each["elementtype"])) if "elementtype" in each else None
            for each in attributes
        )
        for value in values:
            self.observe(value, {})
        cookie = int((self.scope.unit.metadata(cursor.after("!srcloc")) or ["0"])[0])
        reader = AssemblyReader(
            name or self.temporary(), self.xlen, unquote_text(text), unquote_text(constraints)
        )
        effects, result, way = reader.read(kind, list(zip(values, held, strict=True)), cookie)
        self.effects += effects
        return result, way

    def _likelihood(self, cursor: Cursor) -> float | None:
        profile = self.scope.unit.metadata(cursor.after("!prof"))
        if profile[:1] != ['!"branch_weights"']:
            return None
        then, otherwise = ((int(weight) & 0xFFFFFFFF) + 0.5 for weight in profile[-2:])
        return then / (then + otherwise)

    def _instruction(self, name: str, cursor: Cursor) -> Computed:
        op = cursor.take()
        if op in _REFUSALS:
            raise UnsupportedError(f"{_REFUSALS[op]} not supported")
        if op in ("call", "tail", "musttail", "notail"):
            cursor.accept("call")
            return self._call(name, op, cursor)
        flags = cursor.attributes()
        if op in operations.BINARY or op == "icmp":
            left = self.operands.typed(cursor)
            right = self.operands.read(cursor, left.type)
            if op != "icmp":
                result = Value(left.type, (operations.binary(op, flags, left.term, right.term),))
            else:
                bit = self.types.integer(1)
                kind = self.types.vector(left.type.lanes, bit) if left.type.lanes else bit
                result = Value(kind, (compare(list(flags)[-1], left.term, right.term),))
            return Computed(op, (left, right), result, flags)
        if op in floats.ARITHMETIC or op in floats.CASTS or op == "fcmp":
            return self._float(op, flags, cursor)
        if op in ("fence", "cmpxchg", "atomicrmw") or "atomic" in flags:
            return Computed(op, (), read_atomic(self, name, op, flags, cursor), {})
        if op in operations.CASTS:
            value, result = self.operands.cast(op, flags, cursor)
            return Computed(op, (value,), result, flags)
        if op == "getelementptr":
            return Computed(op, *self.operands.element_address(cursor), flags)
        if op in ("load", "store", "alloca", "va_arg"):
            return self._memory(name, op, flags, cursor)
        if op in ("extractvalue", "insertvalue"):
            return self._aggregate(op, cursor)
        if op in ("extractelement", "insertelement", "shufflevector"):
            return self._lanes(op, cursor)
        if op == "freeze":
            value = self.operands.typed(cursor)
            return Computed(op, (value,), value, flags)
        if op != "select":
            raise UnsupportedError(f"the instruction '{op}' is not supported")
        condition, then, otherwise = (self.operands.typed(cursor) for _ in range(3))
        terms = tuple(
            y if then.is_undefined else x if otherwise.is_undefined else select(condition.term, x, y)
            for x, y in zip(then.terms, otherwise.terms, strict=True)
        )
        return Computed(op, (condition, then, otherwise), Value(then.type, terms), flags)

    def _float(self, op: str, flags: Attributes, cursor: Cursor) -> Computed:
        is_settled = op == "fcmp" and cursor.peek() in ("true", "false")
        predicate = cursor.take() if is_settled else next(reversed(flags), "")
        values = [self.operands.typed(cursor)]
        kind = values[0].type
        if op in floats.CASTS:
            cursor.take()
            kind = self.types.read(cursor).leaves[0][1]
            term: Term | None = self._floats.cast(op, flags, values[0], kind)
        else:
            values += [self.operands.read(cursor, kind)] if op != "fneg" else []
            is_test, kind = op == "fcmp", self.types.integer(1) if op == "fcmp" else kind
            term = (
                self._floats.compare(predicate, flags, *values)
                if is_test
                else self._floats.compute(op, flags, values)
            )
        assert term
        return Computed(op, values, Value(kind, (term,)), {})

    def _memory(self, name: str, op: str, flags: Attributes, cursor: Cursor) -> Computed:
        align, volatile = int(cursor.after("align") or 1), "volatile" in flags
        if op == "store":
            value, address = self._observed(cursor), self._observed(cursor)
            self.store(value, address.term, align, volatile)
            return Computed(op, (), Value(VOID, ()), flags)
        if op == "va_arg":
            arguments = self._observed(cursor).term
            return Computed(op, (), self.next_argument(self.types.read(cursor), arguments), flags)
        kind = self.types.read(cursor)
        cursor.take()
        if op == "load":
            bounds = self.scope.unit.metadata(cursor.after("!range"))
            # Without `noundef` the byte may be anything, so long as its poison is not used.
            is_bool = self._is_bool(kind, bounds) and not volatile and cursor.after("!noundef")
            loaded = self.types.integer(1) if is_bool else kind
            value = self.load(name, loaded, self._observed(cursor).term, align, volatile)
            if loaded is not kind:
                value = Value(kind, (resize(value.term, 8),))
            return Computed(op, (), value, {"!range": bounds})
        count = const(1, self.xlen) if cursor.peek() == "align" else self._observed(cursor).term
        place = self.allocate(name, kind, count, align, once=self._block == 0)
        return Computed(op, (), Value(self.types.pointer, (place,)), flags)

    def _is_bool(self, kind: Type, bounds: list[str]) -> bool:
        """Whether a load may be one of a single bit, which tells the back end that the rest are zeros."""
        return self.REFINES and bounds == ["0", "2"] and kind is self.types.integer(8)

    def _aggregate(self, op: str, cursor: Cursor) -> Computed:
        whole = self.operands.typed(cursor)
        part = self.operands.typed(cursor) if op == "insertvalue" else None
        kind, start = whole.type, 0
        while cursor.peek().isdigit():
            index = int(cursor.take())
            cursor.accept(",")
            before = kind.members[:index] if kind.kind == "struct" else kind.members * index
            kind, start = kind.member(index)[1], start + sum(member.scalars for member in before)
        end, poison = start + kind.scalars, whole.poison_bits
        if part is None:
            return Computed(op, (), Value(kind, whole.terms[start:end], poison[start:end]), {})
        terms = whole.terms[:start] + part.terms + whole.terms[end:]
        return Computed(
            op, (), Value(whole.type, terms, poison[:start] + part.poison_bits + poison[end:]), {}
        )

    def _lanes(self, op: str, cursor: Cursor) -> Computed:
        first, second = self.operands.typed(cursor), self.operands.typed(cursor)
        if op == "extractelement":
            kind, term = first.type.members[0], operations.extract_lane(first.term, second.term, self.xlen)
        elif op == "insertelement":
            index = self.operands.typed(cursor).term
            kind, term = first.type, operations.insert_lane(first.term, second.term, index, self.xlen)
        else:
            indices = [
                lane.value if lane else None for lane in self.operands.lanes(cursor, self.types.read(cursor))
            ]
            kind = self.types.vector(len(indices), first.type.members[0]).leaves[0][1]
            term = operations.shuffle(
                first.term, (first if second.is_undefined else second).term, indices, self.xlen
            )
        return Computed(op, (first, second), Value(kind, (term,)), {})

    def _call(self, name: str, marker: str, cursor: Cursor) -> Computed:
        words = cursor.attributes()
        kind = self.types.read(cursor)
        named = self._named_parameters(cursor) if cursor.peek() == "(" else None
        token = cursor.peek()
        if token == "asm":
            return Computed("asm", (), self._assembly(name, kind, cursor)[0], {})
        is_intrinsic = token.startswith("@llvm.")
        if token.startswith("@llvm.lifetime."):
            self._note_lifetime(token, cursor)
        if is_intrinsic and is_hint(intrinsic_name(token)) and not token.startswith("@llvm.assume"):
            return Computed("hint", (), Value(VOID, ()), {})
        result = variables(name or self.temporary(), kind)
        callee = self.operands.read(cursor, self.types.pointer)
        values, attributes = self._arguments(cursor)
        if is_intrinsic:
            return self._intrinsic_call(name, intrinsic_name(token), kind, values, attributes, words)
        convention = calling_convention(words)
        around = self.scope.unit.attributes(cursor.tokens[cursor.place :])
        if token in self.scope.unit.entities and self.scope.unit.entities[token].is_function:
            declared = self.scope.signature(token)  # Its attributes hold for the call too.
            around = declared.attributes | around
            if declared.result.type == kind:
                words = declared.result.attributes | words
            for index, (parameter, value) in enumerate(zip(declared.parameters, values, strict=False)):
                if parameter.type == value.type:
                    attributes[index] = parameter.attributes | attributes[index]
        arguments: list[Passed] = []
        self.observe(callee, {})
        for value, given in zip(values, attributes, strict=True):
            self.observe(value, given)
            arguments += self.scope.passed(value, given, outgoing=True)
        self._returns_twice |= "returns_twice" in around
        tail: Literal["", "may", "must"] = (
            "must" if marker == "musttail" else "may" if marker == "tail" else ""
        )
        results = tuple(self.scope.passed(result, words, outgoing=False))
        layout = self.scope.result_layout(kind)
        self.effects.append(Call(results, callee.term, tuple(arguments), named, tail, layout, convention))
        return Computed("call", (), result, words)

    def _note_lifetime(self, token: str, cursor: Cursor) -> None:
        named = (self.operands.locals.get(each) for each in cursor.tokens[cursor.place : -1])
        if (value := next(filter(None, named), None)) and value.term.op == "slot":
            self._markers.setdefault(self._block, []).append(Marker(value.term.value, ".start" in token))

    def _named_parameters(self, cursor: Cursor) -> int:
        """From the parameter types that are written for a variadic callee."""
        listed, count = Cursor(cursor.group()), 0
        while listed.peek() not in ("...", ""):
            count += self.types.read(listed).scalars
            listed.accept(",")
        return count

    def _arguments(self, cursor: Cursor) -> tuple[list[Value], list[Attributes]]:
        values, attributes = [], []
        cursor.take()
        while not cursor.accept(")"):
            if cursor.peek() == "...":
                raise UnsupportedError("forwarding variadic arguments is not supported")
            if cursor.accept("metadata"):  # A string, or a tuple of one.
                token = cursor.take()
                text = token if '"' in token else self.scope.unit.metadata(token)[0]
                values.append(Value(VOID, ()))
                attributes.append({"metadata": [unquote_text(text)]})
                cursor.accept(",")
                continue
            kind = self.types.read(cursor)
            attributes.append(cursor.attributes())
            values.append(self.operands.read(cursor, kind))
            cursor.accept(",")
        return values, attributes

    def _intrinsic_call(
        self,
        name: str,
        op: str,
        kind: Type,
        values: list[Value],
        attributes: list[Attributes],
        words: Attributes,
    ) -> Computed:
        notes = [note for given in attributes for note in given.get("metadata", ())]
        values = [value for value in values if value.type is not VOID]
        operands = [term for value in values for term in value.terms]
        terms = () if is_hint(op) else pure_intrinsic(op, kind, operands, self.xlen)
        if terms is None:
            terms = self._floats.intrinsic(op, words, values, notes, kind)
        if op in ("read_register", "read_volatile_register", "write_register"):
            if (register := REGISTERS.get(notes[0], 32)) >= 32:
                raise InputError(f"'{notes[0]}' is no integer register")
            terms = variables(name, kind).terms
            effect = Intrinsic(op.replace("_volatile", ""), terms, (const(register, self.xlen), *operands))
            self.effects.append(effect)
        if terms is None:
            for value in values:
                self.observe(value, {})
            aligns = [int(given.get("align", "1")[0]) for given in attributes]
            terms = self.intrinsic(op, name or self.temporary(), operands, aligns)
        return Computed(op, values, Value(kind, terms), words)
