"""Cuts the pure integer expressions out of a function's canonical IR, and shrinks them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rvopt.frontend.llvm.unit import NAME

MOST_OPERATIONS = 16
MOST_INPUTS = 6  # All arrive in registers, so that the calling convention plays no part.

_VALUE = re.compile(rf"%{NAME}")
_OPERAND = rf"(?:%{NAME}|-?\d+|true|false)"
_FLAGS = r"(?: (?:nsw|nuw|exact|disjoint|nneg|samesign))*"
_NOISE = re.compile(r", ![\w.]+ !\d+| #\d+$|^(?:must|no)?tail | noundef| range\([^)]*\)")
_BINARY = re.compile(
    rf"(add|sub|mul|and|or|xor|shl|[la]shr|[us]div|[us]rem|icmp){_FLAGS}"
    rf"(?: [a-z]{{2,3}})? (i\d+) {_OPERAND}, {_OPERAND}"
)
_INTRINSICS = r"fsh[lr]|bswap|bitreverse|ctpop|ct[lt]z|abs|[us]m(?:in|ax)|[us](?:add|sub|shl)\.sat|[us]cmp"
_OTHERS = re.compile(
    rf"(?:[zs]ext|trunc){_FLAGS} i\d+ {_OPERAND} to (i\d+)"
    rf"|select i1 {_OPERAND}, (i\d+) {_OPERAND}, i\d+ {_OPERAND}"
    rf"|call (i\d+) @llvm\.(?:{_INTRINSICS})(?:\.i\d+)+\((?:(?:, )?i\d+ {_OPERAND})+\)"
)


@dataclass(frozen=True)
class Operation:
    text: str
    type: str
    operands: dict[str, str]  # Each value that it reads, and that value's type.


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
        return _VALUE.sub(lambda found: names[found[0]], text) + "\n}\n"

    def function(self, name: str) -> str:
        return self.template.replace("@NAME", f"@{name}", 1)

    @property
    def declarations(self) -> list[str]:
        calls = (re.fullmatch(r"call (.*)\((.*)\)", each.text) for each in self.operations.values())
        types = [(call[1], re.findall(r"(?:^|, )(i\d+) ", call[2])) for call in calls if call]
        return [f"declare {callee}({', '.join(parameters)})\n" for callee, parameters in types]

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


def _operation(text: str) -> Operation | None:
    text = _NOISE.sub("", _NOISE.sub("", text))
    if found := _BINARY.fullmatch(text):
        return Operation(
            text, "i1" if found[1] == "icmp" else found[2], dict.fromkeys(_VALUE.findall(text), found[2])
        )
    if found := _OTHERS.fullmatch(text):
        operands = {value: kind for kind, value in re.findall(rf"(i\d+) (%{NAME})", text)}
        return Operation(text, next(filter(None, found.groups())), operands)
    return None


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


def expressions(body: Sequence[str]) -> list[Expression]:
    """Expressions that cover each block's pure operations: one for each value that leaves them, and more
    where those are too large."""
    blocks: list[dict[str, Operation]] = [{}]
    escaping: set[str] = set()
    for line in body:
        assigned = re.fullmatch(rf"  (%{NAME}) = (.*)", line)
        if assigned and (operation := _operation(assigned[2])):
            blocks[-1][assigned[1]] = operation
        elif line.startswith(" "):
            escaping.update(_VALUE.findall(line))
        else:
            blocks.append({})
    found = []
    for operations in blocks:
        covered: set[str] = set()
        for root in reversed(operations):
            if (root in escaping or root not in covered) and (expression := _cut(root, operations)):
                found.append(expression)
                covered.update(expression.operations)
    return found
