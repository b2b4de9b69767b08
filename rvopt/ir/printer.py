"""Writes a function as text, which `parser` reads back. docs/architecture.md has an example."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import fields
from typing import Any, assert_never

from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Passed, Store
from rvopt.ir.function import Branch, Edge, Function, Jump, Return, Switch, Terminator, Unreachable, edges
from rvopt.rewrite.term import Term, postorder

# The fields that are written as operands, or have a syntax of their own. The rest are written as NAME=VALUE.
_POSITIONAL = frozenset({
    "address", "arguments", "blocks", "callee", "cases", "condition", "default", "edge", "name", "operands",
    "otherwise", "parameters", "result", "results", "term", "then", "value", "values",
})  # fmt: skip


def print_function(function: Function) -> str:
    return "".join(f"{line}\n" for line in _Printer().function(function))


def _name(text: str) -> str:
    return text if re.fullmatch(r"[\w.%#]+", text, re.ASCII) else json.dumps(text)


def _variable(term: Term) -> str:
    """The reader's names start with `%`, which is not doubled. The compiler's own get `%.`."""
    return f"%{_name(term.name[1:])}" if re.match("%[^.]", term.name) else f"%.{_name(term.name)}"


def _type(term: Term) -> str:
    return f"{term.lanes}xi{term.width}" if term.lanes else f"i{term.width}"


def _settings(step: Any) -> list[str]:
    """The fields that differ from their defaults, as Python writes them."""
    found = []
    for field in fields(step):
        value = getattr(step, field.name)
        default = field.default_factory() if callable(field.default_factory) else field.default
        if field.name not in _POSITIONAL and value != default:
            found.append(f"{field.name}={sorted(value) if isinstance(value, frozenset) else value!r}")
    return found


def _braced(step: Any, brackets: str = "{}") -> str:
    return f" {brackets[0]}{', '.join(found)}{brackets[1]}" if (found := _settings(step)) else ""


class _Printer:
    """Terms belong to no block. Each gets a number, and a line before its first mention."""

    def __init__(self) -> None:
        self._numbers: dict[Term, int] = {}
        self._lines: list[str] = []

    def function(self, function: Function) -> list[str]:
        parameters = ", ".join(map(self._defined, function.parameters))
        self._lines.append(f"function @{_name(function.name)}({parameters}){_braced(function)}")
        for label, block in function.blocks.items():
            parameters = ", ".join(map(self._defined, block.parameters))
            self._lines.append(f"b{label}({parameters}):" if parameters else f"b{label}:")
            for effect in block.effects:
                self._number(effect.uses)
                self._lines.append(f"  {self._effect(effect)}{_braced(effect)}")
            end = block.terminator
            self._number([*end.uses, *(term for edge in edges(end) for term in edge.arguments)])
            self._lines.append(f"  {self._terminator(end)}{_braced(end)}")
        return self._lines

    def _number(self, roots: Iterable[Term]) -> None:
        for term in postorder(roots, self._numbers):
            if term.args or term.op not in ("const", "var", "symbol", "slot"):
                number = self._numbers[term] = len(self._numbers)
                operands = ", ".join(self._used(arg, term) for arg in term.args)
                given = {"value": term.value, "name": term.name}
                more = ", ".join(f"{key}={value!r}" for key, value in given.items() if value)
                line = f"  ${number}:{_type(term)} = {term.op} {operands}".rstrip()
                self._lines.append(f"{line} {{{more}}}" if more else line)

    def _used(self, value: Term | Passed, user: Term | None = None) -> str:
        """A leaf has its type written, unless it is a variable or has the type of its user."""
        if isinstance(value, Passed):
            return self._used(value.term) + _braced(value, "[]")
        if value in self._numbers:
            return f"${self._numbers[value]}"
        if value.op == "var":
            return _variable(value)
        number = value.signed_value if value.width > 1 else value.value
        text = {"const": str(number), "symbol": f"@{_name(value.name)}", "slot": f"&{value.value}"}[value.op]
        return text if user and _type(user) == _type(value) else f"{text}:{_type(value)}"

    def _defined(self, value: Term | Passed) -> str:
        if isinstance(value, Passed):
            return self._defined(value.term) + _braced(value, "[]")
        return f"{_variable(value)}:{_type(value)}"

    def _effect(self, effect: Effect) -> str:
        results: Iterable[Term | Passed] = effect.defs
        operands: Iterable[Term | Passed] = effect.uses
        opcode = type(effect).__name__.lower()
        match effect:
            case Load() | Store():
                pass
            case Call():
                results, operands = effect.results, (effect.callee, *effect.arguments)
            case Intrinsic():
                opcode += f" {effect.name}"
            case _:
                assert_never(effect)
        left = ", ".join(map(self._defined, results))
        return f"{left}{' = ' * bool(left)}{opcode} {', '.join(map(self._used, operands))}".rstrip()

    def _edge(self, edge: Edge) -> str:
        arguments = ", ".join(map(self._used, edge.arguments))
        return f"b{edge.target}({arguments})" if arguments else f"b{edge.target}"

    def _terminator(self, end: Terminator) -> str:
        match end:
            case Jump():
                return f"jump {self._edge(end.edge)}"
            case Branch():
                return (
                    f"branch {self._used(end.condition)}, {self._edge(end.then)}, {self._edge(end.otherwise)}"
                )
            case Switch():
                cases = "".join(f", {value} {self._edge(edge)}" for value, edge in end.cases)
                return f"switch {self._used(end.value)}, {self._edge(end.default)}{cases}"
            case Return():
                return f"return {', '.join(map(self._used, end.values))}".rstrip()
            case Unreachable():
                return "unreachable"
        assert_never(end)
