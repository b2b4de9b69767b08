"""A function's blocks, with their phis and terminators."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from rvopt.frontend.llvm.builder import variables
from rvopt.frontend.llvm.instructions import Computed, InstructionReader, require_supported
from rvopt.frontend.llvm.lifetimes import lifetimes
from rvopt.frontend.llvm.limits import check
from rvopt.frontend.llvm.signature import Scope, calling_convention
from rvopt.frontend.llvm.tokens import Cursor
from rvopt.frontend.llvm.types import VOID, Type
from rvopt.frontend.llvm.unit import NAME
from rvopt.frontend.llvm.values import Value
from rvopt.ir.cfg import reverse_postorder
from rvopt.ir.effects import Passed, located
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
from rvopt.rewrite.errors import InputError
from rvopt.rewrite.term import Term

_LABEL = re.compile(rf"({NAME}):")
_PHI = re.compile(rf"%{NAME} = phi ")
_LOCATION = re.compile(r", !dbg !(\d+)(?:, ![-\w.]+ !\d+)*$")
_DECLARATION = re.compile(rf"    #dbg_declare\(ptr (%{NAME}), !(\d+), !DIExpression\((.*)\), !(\d+)\)")


class _Phi(NamedTuple):
    value: Value
    cursor: Cursor
    places: dict[int, int]  # Where the operand for each predecessor starts.


class Body(InstructionReader):
    def __init__(self, scope: Scope, token: str) -> None:
        super().__init__(scope)
        self._token = token
        self._labels: dict[str, int] = {}
        self._lines: list[list[str]] = [[]]
        self._phis: dict[int, list[_Phi]] = {}
        self._line = ""
        self._declarations: list[re.Match[str]] = []

    @property
    def line(self) -> str:
        """The text of the instruction in hand."""
        return self._line

    def finish(self, computed: Computed) -> Value:
        """The value of an instruction. This, the next two and `observe` are where poison may be tracked."""
        return computed.result._replace(poison=()) if computed.result.poison else computed.result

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

    def _terminator(self, cursor: Cursor) -> Terminator:
        op = cursor.peek(2) if cursor.peek(1) == "=" else cursor.take()
        require_supported(op)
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
            return Branch(
                term, edges[targets[0]], edges[targets[1]], next(iter(self._shares(cursor, 2)), None)
            )
        if op == "switch":
            cursor.place += 3
            cases = []
            for target in targets[1:]:
                cases.append((self.operands.typed(cursor).term.value, edges[target]))
                cursor.place += 2
            shares = zip((value for value, _ in cases), self._shares(cursor, len(targets))[1:], strict=False)
            return Switch(term, tuple(cases), edges[targets[0]], tuple(shares))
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

    def _shares(self, cursor: Cursor, count: int) -> list[float]:
        """Of a terminator's targets, if it has weights."""
        profile = self.scope.unit.metadata(cursor.after("!prof"))
        if profile[:1] != ['!"branch_weights"']:
            return []
        weights = [(int(weight) & 0xFFFFFFFF) + 0.5 for weight in profile[-count:]]
        total = sum(weights)
        return [weight / total for weight in weights]
