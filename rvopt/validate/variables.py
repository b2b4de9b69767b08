"""Reads back a module's variables and aliases from its object."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS

from rvopt.emit.sections import output_names
from rvopt.ir.module import Address, Data, Module, size_of
from rvopt.validate.objects import ObjectFile, ObjectSymbol, Relocation

_NOT_LOADED = "__llvm_cov"  # Only tools on the host read these sections.


class _Place(NamedTuple):
    section: int
    offset: int

    def plus(self, offset: int) -> _Place:
        return _Place(self.section, self.offset + offset)


_Sum = Counter[str | int]  # The coefficients of symbols, by name; of sections, by number; and of 1, as "".


def data_faults(file: ObjectFile, module: Module, variables: Sequence[Data], is_pic: bool) -> list[str]:
    """How the object differs from the source. `variables` are as they were read, before any were merged."""
    return list(_Reader(file, module, variables, is_pic).faults())


class _Reader:
    def __init__(self, file: ObjectFile, module: Module, variables: Sequence[Data], is_pic: bool) -> None:
        self._is_pic = is_pic
        self._file, self._module, self._spelled = file, module, output_names(module)
        self._variables = {each.name: each for each in variables}
        self._aliases = {each.name: each for each in module.aliases}
        self._symbols = {each.name: each for each in file.all_symbols}
        found = ((name, file.symbols.get(self._spelled(name))) for name in module.symbols)
        self._places = {name: _Place(each.section, each.offset) for name, each in found if each}
        self._relocations: dict[int, dict[int, list[Relocation]]] = {index: {} for index in file.sections}
        for index, section in file.sections.items():
            for each in section.relocations:
                self._relocations[index].setdefault(each.offset, []).append(each)
        self._offsets = {index: sorted(each) for index, each in self._relocations.items()}

    def faults(self) -> Iterator[str]:
        for name in self._aliases:
            root, offset = self._root(name)
            start = self._places[name].plus(-offset) if name in self._places else None
            if start and self._places.setdefault(root, start) != start:
                yield f"'{name}' does not lie where '{root}' has it"
        for name, symbol in self._module.symbols.items():
            is_wanted = name in self._variables or name in self._aliases or name in self._module.functions
            if (is_wanted or name in self._places) and symbol.defined and (fault := self._symbol_fault(name)):
                yield f"'{name}' {fault}"
        waiting = dict(self._variables)
        for data in self._variables.values():
            self._look_for(data)
        # A private variable may have no symbol. The first relocation that must point to it places it.
        while ready := [(each, place) for each in waiting.values() if (place := self._place(each.name))]:
            for data, place in ready:
                del waiting[data.name]
                if fault := self._variable_fault(data, place):
                    yield f"'{data.name}' {fault}"
        yield from (f"'{name}' is not in its section" for name in waiting if self._is_sought(name))
        placed = (
            (place, each.size, name) for name, each in self._variables.items() if (place := self._place(name))
        )
        for (place, size, name), (following, _, other) in pairwise(sorted(x for x in placed if x[1])):
            if place.plus(size) > following:
                yield f"'{name}' overlaps '{other}'"

    def _root(self, name: str) -> tuple[str, int]:
        offset = 0
        while alias := self._aliases.get(name):
            name, offset = alias.target, offset + alias.offset
        return name, offset

    def _place(self, name: str) -> _Place | None:
        root, offset = self._root(name)
        return self._places[root].plus(offset) if root in self._places else None

    def _is_sought(self, name: str) -> bool:
        """Whether a program may find it by its section alone, as it finds constructors."""
        section = self._module.symbols[name].section
        return bool(section) and not section.startswith(_NOT_LOADED)

    def _look_for(self, data: Data) -> None:
        symbol = self._module.symbols[data.name]
        if self._place(data.name) or not self._is_sought(data.name):
            return
        taken = set(self._places.values())
        for index, section in self._file.sections.items():
            for offset in range(0, section.size + 1, symbol.align) if section.name == symbol.section else ():
                if (place := _Place(index, offset)) not in taken and not self._variable_fault(data, place):
                    self._places[data.name] = place
                    return

    def _symbol_fault(self, name: str) -> str:
        symbol, found = self._module.symbols[name], self._symbols.get(self._spelled(name))
        if not found or found.name not in self._file.defined:
            return "" if not found and symbol.binding == "private" else "is not defined"
        if (found.is_weak, found.is_local) != (
            symbol.binding == "weak",
            symbol.binding in ("local", "private"),
        ):
            return "has another binding"
        if symbol.binding == "common":  # Its value is its alignment.
            is_right = found.size >= self._variables[name].size and not found.offset % symbol.align
            return "" if is_right and not found.section else "has another size or alignment"
        if name in self._variables and found.size != self._variables[name].size:
            return "has another size"
        if name not in self._places:
            return "" if symbol.section.startswith(_NOT_LOADED) else "is not loaded"
        is_alias = name in self._aliases and name not in self._variables
        return "" if is_alias or self._is_aligned(self._places[name], symbol.align) else "is misaligned"

    def _is_aligned(self, place: _Place, align: int) -> bool:
        section = self._file.sections[place.section]
        # Where it relaxes code, the linker finishes the padding.
        return (not place.offset % align or bool(section.shifting)) and max(section.align, 1) >= align

    def _variable_fault(self, data: Data, place: _Place) -> str:
        symbol, section = self._module.symbols[data.name], self._file.sections[place.section]
        if not 0 <= place.offset <= section.size - data.size:
            return "runs past the end of its section"
        if not self._is_aligned(place, symbol.align):
            return "is misaligned"
        if symbol.section not in ("", section.name) or bool(section.flags & SH_FLAGS.SHF_TLS) != bool(
            symbol.tls
        ):
            return "is in another section"
        # The loader writes addresses, and a section that the source names may hold anything else too.
        is_placed = symbol.section or symbol.tls or any(key.endswith("-section") for key in symbol.attributes)
        may_be_written = is_placed or (self._is_pic and any(isinstance(x, Address) for x in data.contents))
        if section.is_writable == data.constant and not (data.constant and may_be_written):
            return "can be written" if data.constant else "cannot be written"
        start, offsets = place.offset, self._offsets[place.section]
        for part in data.contents:
            end = start + size_of((part,))
            found = section.data[start:end]  # Empty where the section holds only zeros.
            if bisect_left(offsets, start + isinstance(part, Address)) != bisect_left(offsets, end):
                return "has a relocation that the source does not"
            if isinstance(part, Address):
                if not self._holds(part, found, _Place(place.section, start)):
                    return f"does not have the address of '{part.symbol}'"
            elif found.rstrip(b"\0") != (b"" if isinstance(part, int) else part.rstrip(b"\0")):
                return "has other bytes"
            start = end
        return ""

    def _holds(self, address: Address, contents: bytes, place: _Place) -> bool:
        bits, relocations = 8 * address.size, self._relocations[place.section].get(place.offset, [])
        by_name = not address.base  # Another definition may take the place of one that is not local.
        found: _Sum = Counter({"": int.from_bytes(contents, "little")})
        for _, kind, symbol, addend in relocations:
            value = self._value(symbol, by_name)
            value[""] += addend
            if kind == str(bits):
                found = value
            elif kind == f"{bits}_pcrel":
                found = value
                found.subtract({place.section: 1, "": place.offset})
            elif kind in (f"add{bits}", f"sub{bits}"):
                (found.update if kind[0] == "a" else found.subtract)(value)
            else:
                return False
        found[""] -= address.addend
        if address.base:
            found.update(self._address_of(address.base, by_name))
        root, offset = self._root(address.symbol)
        homes = [key for key, times in found.items() if isinstance(key, int) and times]
        if homes and root not in self._places and self._module.symbols[root].binding == "private":
            self._places[root] = _Place(homes[0], found[""] - offset)
        found.subtract(self._address_of(address.symbol, by_name))
        found[""] %= 1 << bits
        return not any(found.values())

    def _value(self, symbol: ObjectSymbol, by_name: bool) -> _Sum:
        if symbol.section not in self._file.sections or symbol.is_weak or (by_name and not symbol.is_local):
            return Counter({symbol.name: 1})
        return Counter({symbol.section: 1, "": symbol.offset})

    def _address_of(self, name: str, by_name: bool) -> _Sum:
        if found := self._symbols.get(self._spelled(name)):
            return self._value(found, by_name)
        place = self._place(name)
        return Counter({place.section: 1, "": place.offset} if place else {self._spelled(name): 1})
