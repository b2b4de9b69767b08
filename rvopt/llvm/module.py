"""A unit's symbols, data and functions."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rewrite.errors import InputError, UnsupportedError
from rewrite.function import Function
from rewrite.module import Address, Alias, Data, Module, Symbol
from rvopt.llvm.body import Body
from rvopt.llvm.data import as_address, read_contents
from rvopt.llvm.poison import ExactBody
from rvopt.llvm.signature import Scope
from rvopt.llvm.tokens import Cursor, unquote_text
from rvopt.llvm.unit import Entity, Unit

_BINDINGS: dict[str, Literal["weak", "common", "local", "private"]] = {
    "private": "private", "internal": "local", "common": "common", "weak": "weak", "weak_odr": "weak",
    "linkonce": "weak", "linkonce_odr": "weak", "extern_weak": "weak",
}  # fmt: skip
_ELSEWHERE = {"declare", "external", "extern_weak", "available_externally"}
_CALLED_LISTS = {"@llvm.global_ctors": ".init_array", "@llvm.global_dtors": ".fini_array"}
_LAST_PRIORITY = 65535
_SIGNS_OF_REFUSAL = (" float ", " double ", " fp128 ", " asm ", "atomic", "cmpxchg", " fence ", "landingpad")


def read(unit: Unit, xlen: int, only: Sequence[str] = (), exact: bool = False) -> Module:
    """The module or, given `only`, those functions with the static functions and data that they need.

    With `exact`, bodies say where they are poison or undefined: see `rvopt.llvm.poison`.
    """
    heads = {token: _Head(entity, token) for token, entity in unit.entities.items()}
    names = _symbol_names(heads, unit.name)
    scope = Scope(
        unit, xlen, {token: name for token, name in names.items() if not heads[token].is_thread_local}
    )
    kept, mentioned = _choose(unit, heads, names, only)
    symbols: dict[str, Symbol] = {}
    functions, data, aliases = {}, [], []
    for token, head in heads.items():
        name = names[token]
        try:
            if token in _CALLED_LISTS and token in kept:
                for symbol, table in _called_lists(scope, head):
                    symbols[symbol.name] = symbol
                    data.append(table)
            if token not in mentioned or head.is_for_llvm:
                continue
            symbols[name] = head.symbol(name, defined=token in kept)
            if token not in kept:
                continue
            if head.is_thread_local:
                raise UnsupportedError("thread-local data is not supported")
            if head.entity.is_function:
                functions[name] = LazyBody(ExactBody if exact else Body, scope, token)
            elif "alias" in head.words:
                aliases.append(_alias(scope, head, name))
            elif "ifunc" in head.words:
                raise UnsupportedError("indirect functions (ifunc) are not supported")
            else:
                kind, contents = read_contents(scope.operands(), head.cursor)
                symbols[name] = replace(symbols[name], align=int(head.cursor.after("align") or kind.align))
                data.append(Data(name, contents, "constant" in head.words))
        except InputError as error:
            raise type(error)(f"{unit.name}: in '{name}': {error}") from error
    for token in unit.entities["@llvm.used"].references() if "@llvm.used" in unit.entities else ():
        if token in kept and names[token] in symbols:
            symbols[names[token]] = replace(symbols[names[token]], retained=True)
    aliases = _resolve(aliases)
    for alias in aliases:
        symbols[alias.name] = replace(symbols[alias.name], kind=symbols[alias.target].kind)
    return Module(unit.name, symbols, dict(functions), tuple(data), tuple(aliases))


@dataclass(frozen=True)
class LazyBody:
    """Builds a function when called."""

    builder: type[Body]
    scope: Scope
    token: str

    def __call__(self) -> Function:
        return self.builder(self.scope, self.token).build()

    @property
    def size(self) -> int:
        return len(self.scope.unit.entities[self.token].body)

    @property
    def may_be_refused(self) -> bool:
        """A quick guess."""
        entity = self.scope.unit.entities[self.token]
        text = "\n".join([entity.header, *entity.body])
        return any(word in text for word in _SIGNS_OF_REFUSAL)


class _Head:
    """An entity's keywords, with a cursor that stands after them or, for a function, after its parameters."""

    def __init__(self, entity: Entity, token: str) -> None:
        self.entity, self.token = entity, token
        self.cursor = Cursor(entity.header)
        if entity.is_function:
            self.cursor.place = self.cursor.tokens.index(token) + 1
            self.words = set(self.cursor.tokens[: self.cursor.place])
            self.cursor.group()
        else:
            self.cursor.place = 2
            self.words = set(self.cursor.attributes())
        self.is_defined = not self.words & _ELSEWHERE
        self.is_local = bool(self.words & {"private", "internal"})
        self.is_thread_local = "thread_local" in self.words
        self.is_for_llvm = token.startswith("@llvm.") or self.cursor.after("section") == '"llvm.metadata"'

    def symbol(self, name: str, defined: bool) -> Symbol:
        kind: Literal["function", "object"] = "function" if self.entity.is_function else "object"
        visibility: Literal["default", "hidden", "protected"] = (
            "hidden" if "hidden" in self.words else "protected" if "protected" in self.words else "default"
        )
        preemptible = visibility == "default" and not self.is_local and "dso_local" not in self.words
        if not defined:
            return Symbol(
                name,
                kind,
                False,
                "weak" if "extern_weak" in self.words else "global",
                visibility,
                preemptible,
            )
        binding = next((_BINDINGS[word] for word in _BINDINGS if word in self.words), None)
        section = unquote_text(self.cursor.after("section") or '""')
        align = int(self.cursor.after("align") or 1)
        return Symbol(
            name, kind, True, binding or "global", visibility, preemptible, section, align, self._comdat(name)
        )

    def _comdat(self, name: str) -> str:
        tokens = self.cursor.tokens
        if "comdat" not in tokens:
            return ""
        place = tokens.index("comdat")
        return unquote_text(tokens[place + 2]) if tokens[place + 1] == "(" else name


def _symbol_names(heads: dict[str, _Head], file: str) -> dict[str, str]:
    """A leading byte 1 only tells LLVM not to decorate a name, and numbered globals have none."""
    names: dict[str, str] = {}
    owners: dict[str, str] = {}
    for token in sorted(heads, key=lambda each: (heads[each].is_local, not heads[each].is_defined)):
        name = f"__unnamed_{token[1:]}" if token[1:].isdigit() else unquote_text(token).removeprefix("\x01")
        while heads[token].is_local and (name in owners or not name):
            name += "_"
        if not name or (name in owners and heads[token].is_defined):
            raise InputError(f"{file}: {token} has no symbol name of its own")
        names[token] = name
        owners.setdefault(name, token)
    for token, name in names.items():
        if owners[name] != token:  # A declaration of something that goes by another token too.
            heads[token].is_for_llvm = heads[owners[name]].is_defined
    return names


def _choose(
    unit: Unit, heads: dict[str, _Head], names: dict[str, str], only: Sequence[str]
) -> tuple[set[str], set[str]]:
    """The tokens to define, and those that need a symbol."""
    pending = [token for token, head in heads.items() if head.is_defined]
    if only:
        functions = {names[token]: token for token in pending if heads[token].entity.is_function}
        for name in only:
            if name not in functions:
                close = difflib.get_close_matches(name, functions, 1)
                hint = f"; did you mean '{close[0]}'?" if close else ""
                raise InputError(f"{unit.name}: no function named '{name}' is defined{hint}")
        pending = [functions[name] for name in only]
    kept, mentioned = set(pending), set()
    while pending:
        head = heads[pending.pop()]
        for token in head.entity.references():
            mentioned.add(token)
            if (
                token not in kept
                and heads[token].is_defined
                and (heads[token].is_local or "alias" in head.words)
            ):
                kept.add(token)
                pending.append(token)
    return kept, mentioned


def _alias(scope: Scope, head: _Head, name: str) -> Alias:
    cursor = head.cursor
    while cursor.peek() != ",":
        cursor.group()
    cursor.take()
    cursor.accept("ptr")
    address = as_address(scope.operands().read(cursor, scope.types.pointer).term, scope.xlen)
    return Alias(name, address.symbol, address.addend)


def _resolve(aliases: list[Alias]) -> list[Alias]:
    """Each alias straight to a function or variable. LLVM has refused cycles."""
    by_name = {alias.name: alias for alias in aliases}
    for name, alias in by_name.items():
        while alias.target in by_name:
            step = by_name[alias.target]
            alias = by_name[name] = Alias(name, step.target, alias.offset + step.offset)
    return list(by_name.values())


def _called_lists(scope: Scope, head: _Head) -> list[tuple[Symbol, Data]]:
    """Constructors or destructors: a table of addresses for each priority."""
    terms = scope.operands().typed(head.cursor).terms
    tables: dict[str, list[Address]] = {}
    for priority, function in zip(terms[::3], terms[1::3], strict=True):
        if not function.is_const:
            suffix = "" if priority.value == _LAST_PRIORITY else f".{priority.value:05}"
            tables.setdefault(_CALLED_LISTS[head.token] + suffix, []).append(as_address(function, scope.xlen))
    return [
        (
            Symbol(f"llvm{section}", "object", binding="private", section=section, align=scope.xlen // 8),
            Data(f"llvm{section}", tuple(addresses)),
        )
        for section, addresses in tables.items()
    ]
