"""Reads one instruction that is no phi and no terminator: its value, and the effects that it adds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rvopt.frontend.llvm import floats, operations
from rvopt.frontend.llvm.assembly import REGISTERS, AssemblyReader
from rvopt.frontend.llvm.atomics import read_atomic
from rvopt.frontend.llvm.builder import EffectBuilder, is_hint, variables
from rvopt.frontend.llvm.floats import FloatReader
from rvopt.frontend.llvm.intrinsics import intrinsic_name, pure_intrinsic
from rvopt.frontend.llvm.lifetimes import Marker
from rvopt.frontend.llvm.signature import Scope, calling_convention
from rvopt.frontend.llvm.tokens import Attributes, Cursor, unquote_text
from rvopt.frontend.llvm.types import VOID, Type
from rvopt.frontend.llvm.values import Value
from rvopt.ir.effects import Call, Intrinsic, Passed
from rvopt.rewrite.errors import InputError, UnsupportedError
from rvopt.rewrite.term import Term, compare, const, resize, select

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


def require_supported(op: str) -> None:
    if op in _REFUSALS:
        raise UnsupportedError(f"{_REFUSALS[op]} not supported")


class InstructionReader(EffectBuilder):
    REFINES = True  # Whether what makes a value poison may be forgotten.

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._block = 0
        self._returns_twice = False
        self._floats = FloatReader(self)
        self._markers: dict[int, list[Marker]] = {}

    def observe(self, value: Value, attributes: Attributes) -> None:
        """The value is about to affect the world, or to be passed with these attributes."""

    def _observed(self, cursor: Cursor) -> Value:
        value = self.operands.typed(cursor)
        self.observe(value, {})
        return value

    def _instruction(self, name: str, cursor: Cursor) -> Computed:
        op = cursor.take()
        require_supported(op)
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
