"""Decides the section and the name of everything in a module, for assembly and objects alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from rvopt.emit.code import Code
from rvopt.ir.module import Address, Alias, Comdat, Contents, Data, Module, Symbol, all_zero, size_of
from rvopt.isel.riscv.pool import POOL_ENTRY_BYTES, pooled_bytes
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import InputError
from rvopt.settings import SectionOptions

# What assemblers and linkers take a section's name to say: (flags, type).
_CONVENTIONS = {
    ".text": ("ax", "progbits"),
    ".data": ("aw", "progbits"),
    ".sdata": ("aw", "progbits"),
    ".bss": ("aw", "nobits"),
    ".sbss": ("aw", "nobits"),
    ".tdata": ("awT", "progbits"),
    ".tbss": ("awT", "nobits"),
    ".note": ("a", "note"),
    **{f".{name}": ("aw", name) for name in ("init_array", "fini_array", "preinit_array")},
}
# Only tools on the host read these, so they take no room in the program.
_NOT_LOADED = ("__llvm_covmap", "__llvm_covfun", "__llvm_covdata", "__llvm_covnames")
# The attribute by which `#pragma clang section` replaces each section.
_PRAGMAS = {
    ".bss": "bss-section",
    ".data": "data-section",
    ".rodata": "rodata-section",
    ".data.rel.ro": "relro-section",
}


@dataclass(frozen=True)
class Definition:
    symbol: Symbol
    body: Code | Contents

    @property
    def size(self) -> int:
        return len(self.body.data) if isinstance(self.body, Code) else size_of(self.body)


@dataclass
class Section:
    name: str
    flags: str  # As in assembly: a, w, x, T (thread-local), R (retained), M (may be merged), S (strings).
    type: str
    group: Comdat | None
    definitions: list[Definition] = field(default_factory=list)

    @property
    def entry_size(self) -> int:
        return 1 if "S" in self.flags else POOL_ENTRY_BYTES * ("M" in self.flags)

    @property
    def fixed_frames(self) -> list[Code]:
        """Its functions whose frames have a size that is known."""
        bodies = (each.body for each in self.definitions)
        return [body for body in bodies if isinstance(body, Code) and not body.stack.dynamic]


def _unused_prefix(prefix: str, names: Sequence[str]) -> str:
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    return prefix


def output_names(module: Module) -> Callable[[str], str]:
    """Gives a symbol's name in the output: that of a private one starts with `.L`."""
    private = {name for name, symbol in module.symbols.items() if symbol.binding == "private"}
    prefix = _unused_prefix(".L", [name for name in module.symbols if name not in private])
    return lambda name: prefix + name if name in private else name


class Image:
    """Every symbol here has its name in the output. Other text defines the `foreign` functions."""

    def __init__(
        self,
        module: Module,
        codes: Sequence[Code],
        target: Target,
        layout: SectionOptions,
        foreign: Iterable[str] = (),
    ) -> None:
        self._module, self._target, self.layout = module, target, layout
        self._output_name = output_names(module)
        self._foreign = set(map(self.name, foreign))
        self._label_prefix = _unused_prefix(".LB", [self.name(name) for name in module.symbols])
        self._numbers = {code.name: number for number, code in enumerate(codes)}
        self._sections: dict[tuple[str, Comdat | None], Section] = {}
        self.commons: list[Definition] = []

        for code in codes:
            self._add_function(code)
        for data in module.data:
            self._add_data(data)
        used = [name for code in codes for name in code.symbols]
        for name in dict.fromkeys(used):
            if contents := pooled_bytes(name):
                entry = Symbol(self.name(name), "object", binding="private", align=POOL_ENTRY_BYTES)
                place = (".rodata.cst8", "aM") if len(contents) == POOL_ENTRY_BYTES else (".rodata", "a")
                self._place(*place, entry, (contents,))
        self.sections = list(self._sections.values())
        self.definitions = {
            each.symbol.name: each for section in self.sections for each in section.definitions
        }
        self.aliases = [(self._symbol(each.name), self._resolve(each)) for each in module.aliases]
        self._local_aliases: dict[str, str] = {}
        for name in dict.fromkeys(used):
            if target.code_model == "pic" and (symbol := self._symbol(name)).binds_locally and not symbol.tls:
                local = self._local_aliases[name] = f"{self._label_prefix}_local{len(self._local_aliases)}"
                self.aliases.append(
                    (Symbol(local, symbol.kind, binding="private"), self._resolve(Alias(local, name)))
                )

        parts = [part for data in module.data for part in data.contents if isinstance(part, Address)]
        used += [name for part in parts for name in (part.symbol, part.base) if name]
        used += [name for name, symbol in module.symbols.items() if symbol.retained and not symbol.defined]
        defined = {*self.definitions, *self._foreign, *(each.symbol.name for each in self.commons)}
        defined.update(symbol.name for symbol, _ in self.aliases)
        self.undefined = [
            self._external(name) for name in dict.fromkeys(used) if self.name(name) not in defined
        ]

    def name(self, symbol: str | int, code: Code | None = None) -> str:
        """The name in the output of a symbol, or of a label or a jump table of `code`."""
        if code is not None and (isinstance(symbol, int) or symbol in code.tables):
            local = (
                local_name(symbol) if isinstance(symbol, int) else f"table{list(code.tables).index(symbol)}"
            )
            return self.label(code, local)
        assert isinstance(symbol, str)
        if contents := pooled_bytes(symbol):
            return f"{self._label_prefix}_{contents[::-1].hex()}"
        return self._output_name(symbol)

    def referent(self, symbol: str | int, code: Code) -> str:
        """The name by which an instruction refers to it."""
        return (isinstance(symbol, str) and self._local_aliases.get(symbol)) or self.name(symbol, code)

    def label(self, code: Code, local: str) -> str:
        return f"{self._label_prefix}{self._numbers[code.name]}_{local}"

    def _symbol(self, name: str) -> Symbol:
        return replace(self._module.symbols.get(name) or Symbol(name, "function"), name=self.name(name))

    def _external(self, name: str) -> Symbol:
        symbol = self._symbol(name)
        if symbol.binding in ("local", "private"):
            raise InputError(
                f"{self._module.source_name}: '{name}' is used, but is local and not in the output"
            )
        return replace(
            symbol, binding="weak" if symbol.binding == "weak" and not symbol.defined else "global"
        )

    def _resolve(self, alias: Alias) -> Alias:
        """The alias in terms of a definition, through any others."""
        others = {each.name: each for each in self._module.aliases}
        while alias.target in others:
            inner = others.pop(alias.target)
            alias = replace(alias, target=inner.target, offset=alias.offset + inner.offset)
        if (name := self.name(alias.target)) not in self.definitions and name not in self._foreign:
            raise InputError(
                f"{self._module.source_name}: the alias '{alias.name}' is for '{alias.target}', "
                "which is not in the output"
            )
        return replace(alias, name=self.name(alias.name), target=self.name(alias.target))

    def _add_function(self, code: Code) -> None:
        symbol = self._symbol(code.name)
        symbol = replace(
            symbol, align=max(symbol.align, code.best_alignment, instruction_alignment(self._target))
        )
        suffix = f".{symbol.name}" if self.layout.function_sections or _needs_own_section(symbol) else ""
        chosen = symbol.section or symbol.attributes.get("implicit-section-name")
        self._place(chosen or ".text" + suffix, "ax", symbol, code)
        for table, labels in code.tables.items():
            name = self.name(table, code)
            base = "" if self._target.code_model == "medlow" else name
            entries = tuple(Address(self.name(label, code), 0, 4, base) for label in labels)
            table_symbol = Symbol(name, "object", binding="private", align=4, comdat=symbol.comdat)
            self._place(".rodata" + suffix, "a", table_symbol, entries)

    def _add_data(self, data: Data) -> None:
        symbol = self._symbol(data.name)
        contents = tuple(
            replace(part, symbol=self.name(part.symbol), base=part.base and self.name(part.base))
            if isinstance(part, Address)
            else part
            for part in data.contents
        )
        if symbol.binding == "common":
            self.commons.append(Definition(symbol, contents))
            return
        if symbol.tls:
            name, flags = ".tbss" if self.layout.zeros_in_bss and all_zero(contents) else ".tdata", "awT"
        elif not data.constant:
            name, flags = ".bss" if self.layout.zeros_in_bss and all_zero(contents) else ".data", "aw"
        elif self._target.code_model == "pic" and any(
            isinstance(p, Address) and not p.base for p in contents
        ):
            name, flags = ".data.rel.ro", "aw"  # The loader writes the addresses.
        else:
            name, flags = ".rodata", "a"
        suffix = f".{symbol.name}" if self.layout.data_sections or _needs_own_section(symbol) else ""
        chosen = symbol.section or symbol.attributes.get(_PRAGMAS.get(name, ""))
        kind = "nobits" if name in (".bss", ".tbss") and not symbol.section else "progbits"
        if not chosen and _is_string(data, symbol):
            name, suffix, flags = ".rodata.str1.1", "", "aMS"
        elif symbol.is_small:
            name = f".s{name[1:]}"
        self._place(chosen or name + suffix, flags, symbol, contents, kind)

    def _place(
        self, name: str, flags: str, symbol: Symbol, body: Code | Contents, kind: str = "progbits"
    ) -> None:
        flags = "" if name in _NOT_LOADED else flags
        usual_flags, kind = _CONVENTIONS.get(".".join(name.split(".")[:2]), ("", kind))
        section = self._sections.setdefault((name, symbol.comdat), Section(name, flags, kind, symbol.comdat))
        if kind != "nobits":
            section.type = kind
        elif isinstance(body, Code) or not all_zero(body):
            raise InputError(
                f"{self._module.source_name}: '{symbol.name}' is in {name}, which holds only zeros"
            )
        flags += "R" * symbol.retained
        merged = "".join(flag for flag in "MS" if flag in flags and flag in section.flags)
        section.flags = (
            "".join(flag for flag in "awxTR" if flag in section.flags + flags + usual_flags) + merged
        )
        section.definitions.append(Definition(symbol, body))


def symbol_type(symbol: Symbol) -> str:
    return "tls_object" if symbol.tls else symbol.kind


def local_name(label: int) -> str:
    return str(label) if label >= 0 else f"x{-label}"


def instruction_alignment(target: Target) -> int:
    return 2 if target.has("zca") else 4


def _needs_own_section(symbol: Symbol) -> bool:
    """Whether the linker must be able to keep or discard it by itself."""
    return bool(symbol.comdat) or symbol.retained


def _is_string(data: Data, symbol: Symbol) -> bool:
    """Whether the linker may merge it with an equal one, or with the end of another."""
    if not data.constant or not symbol.unnamed_address or symbol.binding != "private" or symbol.align > 1:
        return False
    if _needs_own_section(symbol) or not all(isinstance(part, bytes) or part == 1 for part in data.contents):
        return False
    text = b"".join(bytes(part) for part in data.contents if not isinstance(part, Address))
    return bool(text) and text.find(0) == len(text) - 1
