"""Machine code as the prover takes it: bytes, and what the linker will add to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# No symbol of a user's holds a null.
GOT = "\0got."  # Before a name: the word that holds its address.
TLS_OFFSET = "\0tp."  # Before a name: the word that holds its distance from TP.
TLS_INDEX = "\0tls."  # Before a name: the argument for which __tls_get_addr gives its address.
CODE = "\0code"
SECTION = "\0section "  # Before its number.
Runs = Sequence[tuple[int, bytes]]  # Bytes at offsets from a symbol.


class Fixup(NamedTuple):
    """An immediate that the linker writes. The addend of `pc_lo` is the offset of its auipc."""

    kind: Literal["hi", "lo", "pc_hi", "pc_lo", "tp_hi", "tp_lo", "jump", "other"]
    symbol: str
    addend: int = 0


class TableEntry(NamedTuple):
    """Four bytes of a jump table: the address of an offset in the code, less that of any `base`."""

    destination: int
    base: tuple[str, int] | None


@dataclass(frozen=True)
class Image:
    data: bytes  # All the code's sections. They lie at the symbol CODE.
    entry: int
    fixups: Mapping[int, Fixup]
    constants: Mapping[str, Runs]  # What may not be written, by symbol.
    # Where the source's symbols lie in others. One that is absent is itself.
    placed: Mapping[str, tuple[str, int]]
    aligns: Mapping[str, int]
    tables: Mapping[tuple[str, int], TableEntry]  # By the symbol and the offset at which each lies.
    lost: frozenset[str] = frozenset()  # The source's symbols whose place cannot be told.
    extents: Mapping[str, int] = field(default_factory=dict)  # How many bytes can be read at each symbol.
    defined: frozenset[str] = frozenset()  # A routine of one of these names is not the library's.
    end: int = 0  # Of the function.
    functions: Mapping[str, range] = field(default_factory=dict)  # Where each piece of code with a name lies.
    # The offsets across which the linker may change distances: where it relaxes, and between sections.
    shifting: Sequence[int] = ()

    def place(self, name: str) -> tuple[str, int]:
        return self.placed.get(name, (name, 0))


def fixups_of(relocation: str, offset: int, symbol: str, addend: int) -> dict[int, Fixup]:
    """What a relocation against a symbol means, by its name in the psABI less R_RISCV_."""
    match relocation:
        case "hi20":
            return {offset: Fixup("hi", symbol, addend)}
        case "lo12_i" | "lo12_s":
            return {offset: Fixup("lo", symbol, addend)}
        case "tprel_hi20":
            return {offset: Fixup("tp_hi", symbol, addend)}
        case "tprel_lo12_i" | "tprel_lo12_s":
            return {offset: Fixup("tp_lo", symbol, addend)}
        case "pcrel_hi20":
            return {offset: Fixup("pc_hi", symbol, addend)}
        case "got_hi20":
            return {offset: Fixup("pc_hi", GOT + symbol, addend)}
        case "tls_got_hi20":
            return {offset: Fixup("pc_hi", TLS_OFFSET + symbol, addend)}
        case "tls_gd_hi20":
            return {offset: Fixup("pc_hi", TLS_INDEX + symbol, addend)}
        case "call" | "call_plt":
            return {offset: Fixup("pc_hi", symbol, addend), offset + 4: Fixup("pc_lo", "", offset)}
        case "branch" | "jal" | "rvc_branch" | "rvc_jump":
            return {offset: Fixup("jump", symbol, addend)}
    return {offset: Fixup("other", "")}
