"""From listings to bytes and files, and from bytes back to instructions."""

from rvopt.isel.emit.assembler import assemble, needs_got, size
from rvopt.isel.emit.assembly import write_assembly
from rvopt.isel.emit.code import Code, Placed, Reference, cost, pool_symbol, pooled_bytes, pooled_value
from rvopt.isel.emit.elf import write_object
from rvopt.isel.emit.encoding import Decoded, decode
from rvopt.isel.emit.raw import write_hex, write_raw
from rvopt.isel.emit.sections import Layout
from rvopt.isel.emit.syntax import instruction_texts

__all__ = [
    "Code",
    "Decoded",
    "Layout",
    "Placed",
    "Reference",
    "assemble",
    "cost",
    "decode",
    "instruction_texts",
    "needs_got",
    "pool_symbol",
    "pooled_bytes",
    "pooled_value",
    "size",
    "write_assembly",
    "write_hex",
    "write_object",
    "write_raw",
]
