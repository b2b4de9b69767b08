"""Writes bare bytes that run at any address: the functions in order, then the data that they refer to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rvopt.emit.code import Code, Placed
from rvopt.emit.elf import nops
from rvopt.emit.sections import Definition, Image
from rvopt.ir.module import Address, Module
from rvopt.isel.riscv.encoding import encode
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Target
from rvopt.rewrite.errors import InputError
from rvopt.rewrite.term import mask, signed
from rvopt.settings import SectionOptions

MOST_BYTES = 1 << 28


def write_raw(module: Module, codes: Sequence[Code], target: Target) -> bytes:
    return b"".join(_Linker(module, codes, target).pieces())


def write_hex(module: Module, codes: Sequence[Code], target: Target) -> str:
    """The bytes of `write_raw` in memory's order, with a line for each instruction."""
    return "".join(f"{piece.hex()}\n" for piece in _Linker(module, codes, target).pieces() if piece)


class _Linker:
    def __init__(self, module: Module, codes: Sequence[Code], target: Target) -> None:
        if module.assembly.strip() or any(code.has_assembly for code in codes):
            raise InputError(
                f"{module.source_name}: raw bytes cannot hold the source's assembly text: "
                "use --emit obj or --emit asm, and link"
            )
        self.source_name, self.table = module.source_name, instructions(target)
        codes = [replace(code, best_alignment=2) for code in codes]  # One follows another.
        self.image = image = Image(module, codes, target, SectionOptions())
        self.aliases = {alias.name: alias for _, alias in image.aliases}
        known = image.definitions | {each.symbol.name: each for each in image.commons}
        self.order = [known[image.name(code.name)] for code in codes]
        self.addresses: dict[str, int] = {}
        listed = {each.symbol.name for each in self.order}
        end = 0
        for definition in self.order:  # It grows as data is reached.
            start = self.addresses[definition.symbol.name] = end + -end % definition.symbol.align
            end = start + definition.size
            if isinstance(code := definition.body, Code):
                self.addresses |= {image.name(label, code): start + at for label, at in code.labels.items()}
            for name in self._uses(definition):
                name = self.aliases[name].target if name in self.aliases else name
                if name in known and name not in listed:
                    listed.add(name)
                    self.order.append(known[name])
        if end > MOST_BYTES:
            raise InputError(f"{self.source_name}: {end} bytes of raw output, and the limit is {MOST_BYTES}")

    def _uses(self, definition: Definition) -> list[str]:
        body = definition.body
        if isinstance(body, Code):
            return [self.image.name(name, body) for name in (*body.symbols, *body.tables)]
        return [name for part in body if isinstance(part, Address) for name in (part.symbol, part.base)]

    def _address(self, name: str, user: str, relative: bool) -> int:
        alias = self.aliases.get(name)
        address = self.addresses.get(alias.target if alias else name)
        if address is None or not relative:
            cause = "which is not defined here" if address is None else "by its absolute address"
            raise InputError(
                f"{self.source_name}: '{user}' refers to '{name}', {cause}, and raw bytes cannot hold a "
                "relocation: use --emit obj or --emit asm, and link"
            )
        return address + (alias.offset if alias else 0)

    def pieces(self) -> list[bytes]:
        pieces, end = [], 0
        for definition in self.order:
            name, body = definition.symbol.name, definition.body
            gap, end = self.addresses[name] - end, self.addresses[name] + definition.size
            if isinstance(body, Code):
                pieces += [nops(gap), *self._function(body, self.addresses[name])]
                continue
            pieces.append(bytes(gap))
            for part in body:
                if isinstance(part, Address):
                    value = self._address(part.symbol, name, relative=bool(part.base)) + part.addend
                    value -= self._address(part.base, name, relative=True)
                    part = (value & mask(8 * part.size)).to_bytes(part.size, "little")
                pieces.append(bytes(part))
        return pieces

    def _function(self, code: Code, start: int) -> list[bytes]:
        pieces = []
        low = None  # What an auipc leaves for the next instruction to add.
        for placed in code.instructions:
            reference = placed.reference
            if low is not None:
                pieces.append(self._with_immediate(placed, low))
                low = None
            elif reference and reference.relaxable and reference.kind != "align":
                name = self.image.name(reference.symbol, code)
                address = self._address(name, code.name, reference.kind in ("call_plt", "pcrel_hi20"))
                distance = address + reference.addend - start - placed.offset
                low = signed(distance, 12)
                pieces.append(self._with_immediate(placed, distance - low >> 12 & mask(20)))
            else:
                pieces.append(code.data[placed.offset : placed.offset + placed.size])
        return pieces

    def _with_immediate(self, placed: Placed, immediate: int) -> bytes:
        return encode(self.table[placed.op.name], replace(placed.op, immediate=immediate)).to_bytes(
            4, "little"
        )
