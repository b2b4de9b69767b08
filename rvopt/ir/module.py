"""A translation unit: functions, data and the symbols that name them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from rvopt.ir.assembly import names_in
from rvopt.ir.function import Function
from rvopt.isel.riscv.pool import pooled_value
from rvopt.isel.riscv.target import Target


@dataclass(frozen=True)
class Comdat:
    """Sections that the linker keeps or drops together."""

    name: str
    deduplicates: bool = True  # Only one group of this name is kept.


@dataclass(frozen=True)
class Symbol:
    name: str
    kind: Literal["function", "object"]
    defined: bool = True
    # A private symbol is left out of the symbol table where it can be.
    binding: Literal["global", "weak", "common", "local", "private"] = "global"
    visibility: Literal["default", "hidden", "protected"] = "default"
    preemptible: bool = False  # Another shared object may supply it.
    section: str = ""
    align: int = 1
    comdat: Comdat | None = None
    retained: bool = False  # The linker must keep it, even if nothing refers to it.
    binds_locally: bool = False  # A shared object exports it, yet its own code must use this definition.
    tls: Literal["", "dynamic", "initial-exec", "local-exec"] = ""  # The model that the IR allows.
    unnamed_address: bool = False  # It may have the address of another with the same contents.
    is_small: bool = False  # It is in small data, which the linker may reach from GP.
    text: bytes = b""  # The contents of a short private constant.
    anchor: tuple[str, int] | None = None  # The merged variable of which it is a part, and its offset.
    # The source's requests that are met after code generation, such as "bss-section" and "dontcall-error".
    attributes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Address:
    """`size` bytes that the linker fills with `symbol + addend - base`."""

    symbol: str
    addend: int
    size: int
    base: str = ""


Contents = tuple[bytes | int | Address, ...]  # An integer is a run of that many zero bytes.


@dataclass(frozen=True)
class Data:
    name: str
    contents: Contents
    constant: bool = False

    @property
    def size(self) -> int:
        return size_of(self.contents)

    @property
    def short_text(self) -> bytes:
        """Its bytes, if they are few and hold no address."""
        plain = [part for part in self.contents if not isinstance(part, Address)]
        return b"".join(map(bytes, plain)) if self.size <= 16 and len(plain) == len(self.contents) else b""

    @property
    def is_zero(self) -> bool:
        return all_zero(self.contents)


def size_of(contents: Contents) -> int:
    return sum(p.size if isinstance(p, Address) else p if isinstance(p, int) else len(p) for p in contents)


def all_zero(contents: Contents) -> bool:
    return all(isinstance(p, int) or (isinstance(p, bytes) and not p.strip(b"\0")) for p in contents)


@dataclass(frozen=True)
class Alias:
    name: str
    target: str
    offset: int = 0
    size: int = 0  # 0 for the rest of the target.


@dataclass(frozen=True)
class Module:
    source_name: str
    symbols: dict[str, Symbol]  # Everything defined or referred to.
    # Each body is built on demand, so that it is built in the process that compiles it.
    functions: dict[str, Callable[[], Function]]
    data: tuple[Data, ...] = ()
    aliases: tuple[Alias, ...] = field(default_factory=tuple)
    assembly: str = ""  # At file scope.
    debug_nodes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # Each definition's `!dbg`.


def is_final(symbol: Symbol) -> bool:
    """Whether each use of the symbol is sure to reach the definition that rvopt makes."""
    # Finished code is checked against these, and clang may then compile the function instead.
    if any(name.startswith(("probe-stack", "dontcall")) for name in symbol.attributes):
        return False
    is_shared = symbol.comdat and symbol.comdat.deduplicates
    return (
        symbol.defined
        and symbol.binding not in ("weak", "common")
        and not symbol.preemptible
        and not is_shared
    )


def is_internal(symbol: Symbol) -> bool:
    """Whether not even a linker's --wrap or --defsym can put another definition in its place."""
    return symbol.binding in ("local", "private") and is_final(symbol)


def mentioned_outside_functions(module: Module) -> set[str]:
    """The symbols whose addresses are in its variables, that have an alias, or that its assembly may name."""
    addresses = (part for data in module.data for part in data.contents if isinstance(part, Address))
    named = {name for address in addresses for name in (address.symbol, address.base)}
    return named.union((alias.target for alias in module.aliases), names_in(module.assembly))


def tls_model(symbol: Symbol | None, target: Target) -> str:
    """Empty unless the symbol is thread-local. Code that is not position-independent is an executable's."""
    if not symbol or not symbol.tls or target.code_model == "pic":
        return symbol.tls if symbol else ""
    return "initial-exec" if symbol.preemptible and symbol.tls != "local-exec" else "local-exec"


def needs_got(name: str, symbols: Mapping[str, Symbol], target: Target) -> bool:
    """Whether auipc may not reach the symbol: in another shared object, or weak, absent and so at 0."""
    symbol = symbols.get(name)
    if symbol is None:
        return (
            target.code_model == "pic" and pooled_value(name) is None
        )  # A routine of the C library's or libgcc's.
    return (symbol.binding == "weak" and not symbol.defined) or (
        target.code_model == "pic" and symbol.preemptible
    )
