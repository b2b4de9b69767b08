"""Reads a function in the text that `printer` writes. A comment starts with `;`."""

from __future__ import annotations

import ast
import json
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any, TypeVar

from rvopt.ir import assembly
from rvopt.ir.effects import Call, Effect, Intrinsic, Load, Passed, Store, VectorEffect
from rvopt.ir.function import Block, Branch, Edge, Function, Jump, Return, Switch, Terminator, Unreachable
from rvopt.rewrite.errors import InputError
from rvopt.rewrite.term import Term, const

_STRING = r'"(?:[^"\\]|\\.)*"'
_NAME = rf"(?:{_STRING}|[\w.%#]+)"
_TYPE = r":(?:\d+x)?i\d+"
_SETTINGS = rf"(?:{_STRING}|'(?:[^'\\]|\\.)*'|[^\]}}'\"]|\](?=[,)\]}}]))*"
_TOKEN = re.compile(
    rf";.*|(?:%\.?|@){_NAME}(?:{_TYPE})?|[$&]?-?[\w.]+(?:{_TYPE})?|\{{{_SETTINGS}\}}|\[[^\]]*\]|\S"
)
Item = TypeVar("Item")


def parse_function(text: str) -> Function:
    parser = _FunctionParser()
    lines = [[token for token in _TOKEN.findall(line) if token[0] != ";"] for line in text.splitlines()]
    for token in (token for tokens in lines for token in tokens if token[0] == "%"):
        parser.declare(token)
    number = 0
    try:
        for number, tokens in enumerate(lines, 1):  # noqa: B007
            if tokens:
                parser.line(tokens)
        return parser.finish()
    except (ValueError, TypeError, LookupError, SyntaxError) as error:
        raise InputError(
            f"line {number}: cannot read {text.splitlines()[number - 1].strip()!r}: {error}"
        ) from error


def _split(token: str) -> tuple[str, tuple[int, int] | None]:
    """A token's text, and its width and lanes if it has a type."""
    found = re.fullmatch(r"(.*):(?:(\d+)x)?i(\d+)", token)
    return (found[1], (int(found[3]), int(found[2] or 0))) if found else (token, None)


def _name(text: str) -> str:
    return str(json.loads(text)) if text.startswith('"') else text


def _settings(text: str, owner: type) -> Mapping[str, Any]:
    return _parsed_settings(text, owner.__module__)


@lru_cache(maxsize=1024)
def _parsed_settings(text: str, module: str) -> Mapping[str, Any]:
    """NAME=VALUE pairs. A value is a literal, or a dataclass that the module knows."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Call):
            made = (vars(assembly) | vars(sys.modules[module]))[ast.unparse(node.func)]
            if not (isinstance(made, type) and is_dataclass(made)):
                raise TypeError(f"{ast.unparse(node.func)} is no dataclass")
            return made(**{str(each.arg): value(each.value) for each in node.keywords})
        if isinstance(node, ast.Tuple | ast.List):
            return (tuple if isinstance(node, ast.Tuple) else frozenset)(map(value, node.elts))
        return ast.literal_eval(node)

    call = ast.parse(f"f({text})", mode="eval").body
    assert isinstance(call, ast.Call)
    return {str(each.arg): value(each.value) for each in call.keywords}


class _FunctionParser:
    def __init__(self) -> None:
        self._terms: dict[str, Term] = {}
        self._tokens: list[str] = []  # The rest of the line, last first.
        self._header: dict[str, Any] = {}
        self._blocks: dict[int, Block] = {}
        self._label = 0
        self._parameters: tuple[Term, ...] = ()
        self._effects: list[Effect] | None = None  # None between blocks.

    def declare(self, token: str) -> None:
        text, kind = _split(token)
        if kind:
            name = _name(text[2:]) if text.startswith("%.") else f"%{_name(text[1:])}"
            self._terms[text] = Term("var", kind[0], name=name, lanes=kind[1])

    def finish(self) -> Function:
        if self._effects is not None:
            raise ValueError("the block has no terminator")
        return Function(**self._header, blocks=self._blocks)

    def line(self, tokens: list[str]) -> None:
        settings = tokens.pop()[1:-1] if tokens[-1].startswith("{") else ""
        self._tokens = tokens[::-1]
        if self._accept("function"):
            self._header = {"name": _name(self._tokens.pop()[1:]), "parameters": self._group(self._passed)}
            self._header |= _settings(settings, Function)
        elif self._effects is None:
            self._label, self._parameters = int(self._tokens.pop().removeprefix("b")), self._group(self._term)
            self._effects = []
            self._accept(":")
        elif tokens[0].startswith("$"):
            self._pure(_settings(settings, Term))
        elif terminator := self._terminator(settings):
            self._blocks[self._label] = Block(self._parameters, tuple(self._effects), terminator)
            self._effects = None
        else:
            self._effects.append(self._effect(self._list(self._passed) if "=" in tokens else (), settings))
        if self._tokens:
            raise ValueError(f"{self._tokens[-1]!r} is not expected")

    def _accept(self, token: str) -> bool:
        return self._tokens[-1:] == [token] and bool(self._tokens.pop())

    def _list(self, item: Callable[[], Item]) -> tuple[Item, ...]:
        items = [item()] if self._tokens else []
        while self._accept(","):
            items.append(item())
        return tuple(items)

    def _group(self, item: Callable[[], Item]) -> tuple[Item, ...]:
        """A list in parentheses, if there is one."""
        items = self._list(item) if self._accept("(") and self._tokens[-1] != ")" else ()
        self._accept(")")
        return items

    def _term(self, usual: tuple[int, int] | None = None) -> Term:
        text, kind = _split(self._tokens.pop())
        if text[0] in "%$":
            if text not in self._terms:
                raise ValueError(f"{text} is not defined")
            return self._terms[text]
        if not (kind := kind or usual):
            raise ValueError(f"{text} needs a type")
        if text[0] == "@":
            return Term("symbol", kind[0], name=_name(text[1:]))
        return Term("slot", kind[0], value=int(text[1:])) if text[0] == "&" else const(int(text, 0), *kind)

    def _passed(self) -> Passed:
        term, has_more = self._term(), self._tokens and self._tokens[-1].startswith("[")
        return Passed(term, **_settings(self._tokens.pop()[1:-1] if has_more else "", Passed))

    def _pure(self, settings: Mapping[str, Any]) -> None:
        name, kind = _split(self._tokens.pop())
        if not kind or not self._accept("="):
            raise ValueError("a term is defined as $NAME:TYPE = OPERATOR OPERANDS")
        op, args = self._tokens.pop(), self._list(lambda: self._term(kind))
        self._terms[name] = Term(op, kind[0], args, lanes=kind[1], **settings)

    def _effect(self, results: tuple[Passed, ...], settings: str) -> Effect:
        self._accept("=")
        opcode, defined = self._tokens.pop(), tuple(each.term for each in results)
        if opcode == "call":
            callee, *arguments = self._list(self._passed)
            return Call(results, callee.term, tuple(arguments), **_settings(settings, Call))
        intrinsics: list[type[Intrinsic]] = [
            Intrinsic,
            *Intrinsic.__subclasses__(),
            *VectorEffect.__subclasses__(),
        ]
        for intrinsic in intrinsics:
            if opcode == intrinsic.__name__.lower():
                name = self._tokens.pop()
                return intrinsic(name, defined, self._list(self._term), **_settings(settings, intrinsic))
        access: Callable[..., Effect] = {"load": Load, "store": Store}[opcode]
        return access(*defined, *self._list(self._term), **_settings(settings, Load))

    def _edge(self) -> Edge:
        self._accept(",")
        return Edge(int(self._tokens.pop().removeprefix("b")), self._group(self._term))

    def _terminator(self, settings: str) -> Terminator | None:
        if self._accept("jump"):
            return Jump(self._edge(), **_settings(settings, Jump))
        if self._accept("branch"):
            return Branch(self._term(), self._edge(), self._edge(), **_settings(settings, Branch))
        if self._accept("switch"):
            value, default = self._term(), self._edge()
            cases = self._list(lambda: (int(self._tokens.pop()), self._edge())) if self._accept(",") else ()
            return Switch(value, cases, default, **_settings(settings, Switch))
        if self._accept("return"):
            return Return(self._list(self._passed), **_settings(settings, Return))
        return Unreachable() if self._accept("unreachable") else None
