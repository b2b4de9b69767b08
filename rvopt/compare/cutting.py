"""Cuts the pure integer expressions out of a function, and shrinks them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from rvopt.frontend.llvm.body import Body
from rvopt.frontend.llvm.builder import variables
from rvopt.frontend.llvm.module import LazyBody
from rvopt.frontend.llvm.operations import CASTS
from rvopt.frontend.llvm.tokens import Cursor
from rvopt.frontend.llvm.types import Type
from rvopt.frontend.llvm.unit import NAME
from rvopt.frontend.llvm.values import Operands, Value
from rvopt.rewrite.errors import UnsupportedError

MOST_OPERATIONS = 16
MOST_INPUTS = 6  # All arrive in registers, so that the calling convention plays no part.


@dataclass(frozen=True)
class Operation:
    text: str
    type: str
    operands: dict[str, str]  # Each value that it reads, and that value's type.
    declaration: str  # Of the intrinsic that it calls, if any.


@dataclass(frozen=True)
class Expression:
    """Operations by the value that each defines, operands first. The last is the result."""

    operations: dict[str, Operation]

    @cached_property
    def inputs(self) -> dict[str, str]:
        read = (pair for each in self.operations.values() for pair in each.operands.items())
        return {value: kind for value, kind in read if value not in self.operations}

    @cached_property
    def template(self) -> str:
        """A function named `@NAME`. Its values are renamed, so equal expressions have equal text."""
        names = {value: f"%{'xyzuvw'[number]}" for number, value in enumerate(self.inputs)}
        names |= {value: f"%t{number}" for number, value in enumerate(self.operations, 1)}
        body = [f"{value} = {each.text}" for value, each in self.operations.items()]
        root = next(reversed(self.operations))
        kind = self.operations[root].type
        parameters = ", ".join(f"{each} {_extension(each)}{value}" for value, each in self.inputs.items())
        text = "\n  ".join(
            [f"define {_extension(kind)}{kind} @NAME({parameters}) {{", *body, f"ret {kind} {root}"]
        )
        return re.sub(f"%{NAME}", lambda found: names[found[0]], text) + "\n}\n"

    def function(self, name: str) -> str:
        return self.template.replace("@NAME", f"@{name}", 1)

    def smaller(self) -> Iterator[Expression]:
        """Each part of it, and the whole with each part made an input."""
        *parts, root = self.operations
        for part in parts:
            rest = {value: each for value, each in self.operations.items() if value != part}
            yield from filter(None, (_cut(part, self.operations), _cut(root, rest)))


def _extension(kind: str) -> str:
    """As clang passes C's unsigned types; it sign-extends every 32-bit one."""
    bits = int(kind[1:])
    return "zeroext " if bits < 32 else "signext " if bits == 32 else ""


class _NamedOperands(Operands):
    """Reads each local value as a variable, so that an instruction can be read by itself."""

    def read(self, cursor: Cursor, kind: Type, depth: int = 0) -> Value:
        is_local = cursor.peek().startswith("%")
        return variables(cursor.take(), kind) if is_local else super().read(cursor, kind, depth)


class _OperationReader(Body):
    """Reads the pure integer instructions, even of a function that has unsupported ones."""

    def __init__(self, body: LazyBody) -> None:
        super().__init__(body.scope, body.head.token)
        self.operands = _NamedOperands(self.types, body.scope.names, body.scope.unit.taken_labels)
        self._split(body.head.entity.body)
        self.blocks = [list(map(Cursor, lines)) for lines in self._lines]

    def operation(self, cursor: Cursor) -> Operation | None:
        name = cursor.take()
        try:
            if not cursor.accept("="):
                return None
            op, operands, result, flags = self._instruction(name, cursor)
        except UnsupportedError:
            return None
        if not operands or any(each.type.kind != "int" or each.poison for each in (*operands, result)):
            return None
        if not result.term.args or any(each.term.op not in ("var", "const") for each in operands):
            return None
        kind, types = f"i{result.type.bits}", [f"i{each.type.bits}" for each in operands]
        words = [each.term.name or str(each.term.signed_value) for each in operands]
        typed = ", ".join(map(" ".join, zip(types, words, strict=True)))
        read = {word: each for word, each in zip(words, types, strict=True) if word.startswith("%")}
        if callee := next((token for token in cursor.tokens if token.startswith("@llvm.")), None):
            declaration = f"declare {kind} {callee}({', '.join(types)})\n"
            return Operation(f"call {kind} {callee}({typed})", kind, read, declaration)
        rest = (
            f"{typed} to {kind}"
            if op in CASTS
            else typed
            if op == "select"
            else f"{types[0]} {', '.join(words)}"
        )
        return Operation(" ".join([op, *flags, rest]), kind, read, "")


def _cut(root: str, operations: dict[str, Operation]) -> Expression | None:
    """The operations nearest the root, as many as the limits allow."""
    kept, inputs = [root], list(operations[root].operands)
    for value in inputs:  # It grows, so this goes breadth first.
        if value in operations and len(kept) < MOST_OPERATIONS:
            more = [each for each in operations[value].operands if each not in inputs]
            if len(inputs) + len(more) - len(kept) <= MOST_INPUTS:
                kept.append(value)
                inputs += more
    order: dict[str, Operation] = {}
    pending = [root]
    while pending:
        waiting = [each for each in operations[pending[-1]].operands if each in kept and each not in order]
        if waiting and waiting[0] in pending:
            return None  # Unreachable code may be circular.
        if waiting:
            pending.append(waiting[0])
        else:
            value = pending.pop()
            order[value] = operations[value]
    expression = Expression(order)
    return expression if expression.inputs else None


def expressions(body: LazyBody) -> list[Expression]:
    """Expressions that cover each block's pure operations: one for each value that leaves them, and more
    where those are too large."""
    reader, escaping = _OperationReader(body), set()
    blocks: list[dict[str, Operation]] = [{} for _ in reader.blocks]
    for operations, lines in zip(blocks, reader.blocks, strict=True):
        for line in lines:
            if operation := reader.operation(line):
                operations[line.tokens[0]] = operation
            else:
                escaping.update(line.tokens)
    found = []
    for operations in blocks:
        covered: set[str] = set()
        for root in reversed(operations):
            if (root in escaping or root not in covered) and (expression := _cut(root, operations)):
                found.append(expression)
                covered.update(expression.operations)
    return found
