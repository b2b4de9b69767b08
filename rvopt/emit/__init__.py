"""Encodes functions, and writes a module as an ELF object, assembly text or raw bytes.

In: each function's instructions, with registers allocated and blocks in order, and the module's symbols and
data. Out: the file. `sections` places and names everything once, so that assembly and objects agree.
"""

from rvopt.emit.assembler import assemble
from rvopt.emit.assembly import Extras, write_assembly
from rvopt.emit.code import Code, Placed, Reference, cost
from rvopt.emit.elf import write_object
from rvopt.emit.raw import write_hex, write_raw
from rvopt.emit.syntax import instruction_texts

__all__ = [
    "Code",
    "Extras",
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
