"""From listings to bytes and files, and from bytes back to instructions."""

from rvopt.emit.assembler import assemble
from rvopt.emit.assembly import write_assembly
from rvopt.emit.code import Code, Placed, Reference, cost
from rvopt.emit.elf import write_object
from rvopt.emit.raw import write_hex, write_raw
from rvopt.emit.syntax import instruction_texts

__all__ = [
    "Code",
    "Placed",
    "Reference",
    "assemble",
    "cost",
    "instruction_texts",
    "write_assembly",
    "write_hex",
    "write_object",
    "write_raw",
]
