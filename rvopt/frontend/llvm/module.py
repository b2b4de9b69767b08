"""A unit's symbols, data and functions."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rvopt.frontend.llvm import known
from rvopt.frontend.llvm.body import Body
from rvopt.frontend.llvm.data import as_address, read_contents
from rvopt.frontend.llvm.head import Head
from rvopt.frontend.llvm.poison import ExactBody
from rvopt.frontend.llvm.signature import Scope
from rvopt.frontend.llvm.tokens import unquote_text
from rvopt.frontend.llvm.unit import Unit
from rvopt.ir.function import Function
from rvopt.ir.module import Address, Alias, Comdat, Data, Module, Symbol
from rvopt.rewrite.errors import InputError, UnsupportedError

_INITIALIZER_SECTIONS = {"@llvm.global_ctors": ".init_array", "@llvm.global_dtors": ".fini_array"}
_LAST_PRIORITY = 65535
# LLVM's attributes with their values, as `Function.attributes` has them.
_REQUESTS = {
    ("frame-pointer", "all"): "frame-pointer",
    ("frame-pointer", "non-leaf"): "frame-pointer-if-calls frame-pointer-reserved",
    ("frame-pointer", "non-leaf-no-reserve"): "frame-pointer-if-calls",
    ("frame-pointer", "reserved"): "frame-pointer-reserved",
    ("disable-tail-calls", "true"): "no-tail-calls",
    ("no-jump-tables", "true"): "no-jump-tables",
    ("interrupt", "machine"): "machine-interrupt",
    ("interrupt", "supervisor"): "supervisor-interrupt",
    **{(name, ""): name for name in ("naked", "optnone", "ssp", "sspstrong", "sspreq")},
}
_UNSUPPORTED_WORDS = (" x float>", " x double>", "<vscale ", "landingpad")


def read(
    unit: Unit,
    xlen: int,
    only: Sequence[str] = (),
    exact: bool = False,
    refused: dict[str, str] | None = None,
) -> Module:
    """The module or, given `only`, those functions with the static functions and data that they need.

    With `exact`, bodies say where they are poison or undefined: see `rvopt.frontend.llvm.poison`. No code is
    made from those, so requests to the code generator are not checked.

    Given `refused`, a function with such a request that rvopt cannot meet is noted there, with its error.
    """
    heads = {token: Head(unit, token) for token in unit.entities}
    names = symbol_names(heads, unit.name)
    scope = Scope(unit, xlen, names)
    kept, mentioned = _choose(unit, heads, names, only)
    symbols: dict[str, Symbol] = {}
    functions, data, aliases = {}, [], []
    for token, head in heads.items():
        name = names[token]
        try:
            if token in kept and token.startswith("@llvm."):
                known.require("special variable", token[1:])
            if token in _INITIALIZER_SECTIONS and token in kept:
                for symbol, table in _initializer_tables(scope, head, {names[t]: heads[t] for t in kept}):
                    symbols[symbol.name] = symbol
                    data.append(table)
            if token not in mentioned or head.is_for_llvm:
                continue
            if "ifunc" in head.words and token in kept:
                raise UnsupportedError("indirect functions (ifunc) are not supported")
            if not exact and "ifunc" not in head.words:
                try:
                    head.require_known(token in kept, scope.is_foreign)
                except UnsupportedError as error:
                    if refused is None or token not in kept or not head.entity.body:
                        raise
                    refused[name] = f"{unit.name}: in function '{name}': {error}"
            symbols[name] = head.symbol(name, defined=token in kept)
            if token not in kept:
                continue
            if head.entity.is_function:
                functions[name] = LazyBody(ExactBody if exact else Body, scope, head)
            elif "alias" in head.words:
                aliases.append(_alias(scope, head, name))
            else:
                kind, contents = read_contents(scope.operands(), head.cursor)
                symbols[name] = replace(symbols[name], align=int(head.cursor.after("align") or kind.align))
                data.append(Data(name, contents, "constant" in head.words))
                if head.words >= {"constant", "private"} and "externally_initialized" not in head.words:
                    symbols[name] = replace(symbols[name], text=data[-1].short_text)
        except InputError as error:
            what = f"function '{name}'" if head.entity.body else f"'{name}'"
            raise type(error)(f"{unit.name}: in {what}: {error}") from error
    try:
        if not exact:
            unit.require_known(scope.is_foreign)
    except InputError as error:
        raise type(error)(f"{unit.name}: {error}") from error
    for used in kept & {"@llvm.used", "@llvm.compiler.used"}:
        for token in unit.entities[used].references():
            # As in LLVM, a hidden declaration that is used makes the linker fetch its definition.
            is_retained = used == "@llvm.used" if token in kept else "hidden" in heads[token].words
            if is_retained and names[token] in symbols:
                symbols[names[token]] = replace(symbols[names[token]], retained=True)
    aliases = _resolve(aliases)
    for alias in aliases:
        symbols[alias.name] = replace(symbols[alias.name], kind=symbols[alias.target].kind)
    nodes = {names[token]: heads[token].debug_nodes for token in kept} if unit.debug_units else {}
    # LTO lists the names that the text must not define. An empty list ends that before the module's own code.
    assembly = unit.assembly + ".lto_discard\n" * (".lto_discard" in unit.assembly)
    return Module(unit.name, symbols, dict(functions), tuple(data), tuple(aliases), assembly, nodes)


@dataclass(frozen=True)
class LazyBody:
    """Builds a function when called."""

    builder: type[Body]
    scope: Scope
    head: Head

    def __call__(self) -> Function:
        function = self.builder(self.scope, self.head.token).build()
        given = self.head.attributes.items()
        wanted = {word for each in given for word in _REQUESTS.get(each, "").split()}
        wanted.update(name for name, value in given if name == "constant-time" and value != "false")
        unit = self.scope.unit
        wanted.update({"forced-atomics"}.intersection(unit.own_features(self.head.token) or ()))
        if unit.guard_offset is not None and wanted & {"ssp", "sspstrong", "sspreq"}:
            wanted.add(f"stack-guard-offset={unit.guard_offset}")
        if "naked" in wanted:
            wanted = {word for word in wanted if not word.startswith(("frame-pointer", "ssp"))}
        return replace(function, attributes=function.attributes | wanted)

    @property
    def references(self) -> list[str]:
        """The names of the symbols that it mentions."""
        return [self.scope.names[token] for token in self.head.entity.references()]

    @property
    def size(self) -> int:
        return len(self.head.entity.body)

    @property
    def may_be_refused(self) -> bool:
        """A quick guess from its text, without reading it."""
        entity = self.head.entity
        text = "\n".join([entity.header, *entity.body])
        return any(word in text for word in _UNSUPPORTED_WORDS)


def heads(module: Module) -> dict[str, Head]:
    """Of each function that was read from IR."""
    return {name: body.head for name, body in module.functions.items() if isinstance(body, LazyBody)}


def symbol_names(heads: dict[str, Head], file: str) -> dict[str, str]:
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
    unit: Unit, heads: dict[str, Head], names: dict[str, str], only: Sequence[str]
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


def _alias(scope: Scope, head: Head, name: str) -> Alias:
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


def _initializer_tables(scope: Scope, head: Head, defined: dict[str, Head]) -> list[tuple[Symbol, Data]]:
    """Constructors or destructors: a table of addresses for each priority and comdat.

    An entry with a key runs only if the linker keeps this file's definition of the key.
    """
    terms = scope.operands().typed(head.cursor).terms
    tables: dict[tuple[str, Comdat | None], list[Address]] = {}
    for priority, function, key in zip(terms[::3], terms[1::3], terms[2::3], strict=True):
        owner = None if key.is_const else defined.get(as_address(key, scope.xlen).symbol)
        if not function.is_const and (owner or key.is_const):
            suffix = "" if priority.value == _LAST_PRIORITY else f".{priority.value:05}"
            place = _INITIALIZER_SECTIONS[head.token] + suffix, owner.comdat if owner else None
            tables.setdefault(place, []).append(as_address(function, scope.xlen))
    found = []
    for (section, comdat), addresses in tables.items():
        name = f"llvm{section}" + (f".{comdat.name}" if comdat else "")
        symbol = Symbol(
            name, "object", binding="private", section=section, align=scope.xlen // 8, comdat=comdat
        )
        found.append((symbol, Data(name, tuple(addresses))))
    return found
