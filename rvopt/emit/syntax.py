"""Instructions as text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from rvopt.emit.code import BRANCH_KINDS, Code, Placed
from rvopt.emit.inline_assembly import statement_text
from rvopt.emit.sections import local_name
from rvopt.isel.riscv import zcmp
from rvopt.isel.riscv.instruction import FORMATS, Instruction
from rvopt.isel.riscv.op import RA, REGISTER_NAMES, ZERO, Op, Register, VectorFields
from rvopt.isel.riscv.pool import pooled_value
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.vector import forms
from rvopt.rewrite.term import mask, signed

# For each instruction: the operands that an alias fixes, and the alias.
ALIASES: dict[str, tuple[tuple[dict[str, str], str], ...]] = {
    "addi": (
        ({"rd": "zero", "rs1": "zero", "imm": "0"}, "nop"),
        ({"rs1": "zero"}, "li {rd}, {imm}"),
        ({"imm": "0"}, "mv {rd}, {rs1}"),
    ),
    "addiw": (({"imm": "0"}, "sext.w {rd}, {rs1}"),),
    "add.uw": (({"rs2": "zero"}, "zext.w {rd}, {rs1}"),),
    "xori": (({"imm": "-1"}, "not {rd}, {rs1}"),),
    "sub": (({"rs1": "zero"}, "neg {rd}, {rs2}"),),
    "subw": (({"rs1": "zero"}, "negw {rd}, {rs2}"),),
    "sltiu": (({"imm": "1"}, "seqz {rd}, {rs1}"),),
    "sltu": (({"rs1": "zero"}, "snez {rd}, {rs2}"),),
    "slt": (({"rs2": "zero"}, "sltz {rd}, {rs1}"), ({"rs1": "zero"}, "sgtz {rd}, {rs2}")),
    "beq": (({"rs2": "zero"}, "beqz {rs1}, {imm}"),),
    "bne": (({"rs2": "zero"}, "bnez {rs1}, {imm}"),),
    "blt": (({"rs2": "zero"}, "bltz {rs1}, {imm}"), ({"rs1": "zero"}, "bgtz {rs2}, {imm}")),
    "bge": (({"rs2": "zero"}, "bgez {rs1}, {imm}"), ({"rs1": "zero"}, "blez {rs2}, {imm}")),
    "jal": (({"rd": "zero"}, "j {imm}"),),
    "jalr": (
        ({"rd": "zero", "rs1": "ra", "imm": "0"}, "ret"),
        ({"rd": "zero", "imm": "0"}, "jr {rs1}"),
        ({"rd": "ra", "imm": "0"}, "jalr {rs1}"),
    ),
}
# Other formats list their registers, then their immediate.
OPERAND_ORDER = {
    "load": "{rd}, {imm}({rs1})",
    "store": "{rs2}, {imm}({rs1})",
    "jump-register": "{rd}, {imm}({rs1})",
    "atomic": "{rd}, {rs2}, ({rs1})",
    "load-reserved": "{rd}, ({rs1})",
}
MODIFIERS = {
    "hi20": "%hi",
    "lo12_i": "%lo",
    "lo12_s": "%lo",
    "pcrel_hi20": "%pcrel_hi",
    "got_hi20": "%got_pcrel_hi",
    "pcrel_lo12_i": "%pcrel_lo",
    "tprel_hi20": "%tprel_hi",
    "tprel_add": "%tprel_add",
    "tprel_lo12_i": "%tprel_lo",
    "tprel_lo12_s": "%tprel_lo",
    "tls_got_hi20": "%tls_ie_pcrel_hi",
    "tls_gd_hi20": "%tls_gd_pcrel_hi",
}
_BYTE_TEXT = [chr(n) if 32 <= n < 127 and chr(n) not in '"\\' else f"\\{n:03o}" for n in range(256)]
_BYTE_TEXT[ord("\n")] = "\\n"
_ORDERINGS = ("", ".rl", ".aq", ".aqrl")
_ROUNDING_MODES = ("rne", "rtz", "rdn", "rup", "rmm")
_SIGN_ALIASES = {"fsgnj": "fmv", "fsgnjn": "fneg", "fsgnjx": "fabs"}  # With one register twice.
_FENCE_ALIASES = {0x833: "fence.tso", 0x010: "pause"}


def _operands(instruction: Instruction, op: Op) -> dict[str, str]:
    registers: tuple[Register, ...] = op.sources if op.result is None else (op.result, *op.sources)
    names = FORMATS[instruction.format].registers
    operands = {name: REGISTER_NAMES[register] for name, register in zip(names, registers, strict=True)}
    if isinstance(op.immediate, int):
        operands["imm"] = hex(op.immediate) if op.name == "lui" and op.immediate > 9 else str(op.immediate)
    return operands


def op_text(instruction: Instruction, op: Op, immediate: str | None = None) -> str:
    """With the usual aliases. `immediate` stands in for the number."""
    operands = _operands(instruction, op) | ({} if immediate is None else {"imm": immediate})
    if not (immediate or "").startswith("%"):
        for fixed, alias in ALIASES.get(op.name, ()):
            if fixed.items() <= operands.items():
                return alias.format_map(operands)
    name, order = op.name, OPERAND_ORDER.get(instruction.format)
    stem, _, suffix = name.rpartition(".")
    if instruction.format == "fence":
        return _fence_text(int(operands["imm"]))
    if instruction.format in ("atomic", "load-reserved"):
        name += _ORDERINGS[int(operands["imm"])]
    elif instruction.kind == "float" and suffix in _ROUNDING_MODES:
        name, operands["mode"] = stem, suffix
    elif instruction.kind == "float" and stem in _SIGN_ALIASES and operands["rs1"] == operands["rs2"]:
        name, order = f"{_SIGN_ALIASES[stem]}.{suffix}", "{rd}, {rs1}"
    return f"{name} {order.format_map(operands) if order else ', '.join(operands.values())}".rstrip()


def _fence_text(fields: int) -> str:
    def accesses(bits: int) -> str:
        return "".join(letter for place, letter in enumerate("iorw") if bits >> 3 - place & 1) or "0"

    return _FENCE_ALIASES.get(fields) or f"fence {accesses(fields >> 4)}, {accesses(fields)}"


def insn_directive(instruction: Instruction, op: Op, word: int) -> str:
    """The instruction by its fields, for an assembler that does not know its name."""
    form = FORMATS[instruction.format]
    fields = [f"{instruction.fixed('opcode'):#04x}"]
    if instruction.format == "U":
        return f".insn u {', '.join([*fields, *_operands(instruction, op).values()])}"
    fields.append(str(instruction.fixed("funct3")))
    registers = list(_operands(instruction, replace(op, immediate=None)).values())
    if "rs2" in form.registers:
        kind, last = ("r4", "funct2") if "rs3" in form.registers else ("r", "funct7")
        return f".insn {kind} {', '.join([*fields, str(instruction.fixed(last)), *registers])}"
    return f".insn i {', '.join([*fields, *registers, str(signed(word >> 20 & mask(12), 12))])}"


def string_literal(text: str | bytes) -> str:
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return '"' + "".join(_BYTE_TEXT[byte] for byte in data) + '"'


def plus(name: str, addend: int) -> str:
    return f"{name}{addend:+}" if addend else name


def statements(
    code: Code, name: Callable[[str | int], str], numbers: Iterator[int] | None = None
) -> Iterator[tuple[Placed, str]]:
    """A line for each instruction, but one for the two that make a call.

    `name` spells symbols and labels. Each copy of an assembly statement takes one of the `numbers`.
    """
    numbers = numbers or count()
    table = instructions(code.target)
    remaining = iter(code.instructions)
    for placed in remaining:
        op, reference = placed.op, placed.reference
        if placed.statement:
            yield placed, statement_text(placed.statement, name, next(numbers))
            continue
        if op.name in zcmp.NAMES:
            yield placed, zcmp.text(op)
            continue
        if reference is None or reference.kind == "align":
            is_vector = isinstance(op.immediate, VectorFields)
            yield placed, forms.text(op, REGISTER_NAMES) if is_vector else op_text(table[op.name], op)
            continue
        where = plus(name(reference.symbol), reference.addend)
        if reference.kind == "call_plt":
            link = next(remaining).op.result or ZERO
            yield placed, {RA: "call", ZERO: "tail"}.get(link, f"call {REGISTER_NAMES[link]},") + f" {where}"
        else:
            immediate = where if reference.kind in BRANCH_KINDS else f"{MODIFIERS[reference.kind]}({where})"
            yield placed, op_text(table[op.name], op, immediate)


def used_labels(code: Code) -> dict[int, list[int]]:
    """The labels that something refers to, by offset."""
    used = {each.reference.symbol for each in code.instructions if each.reference}
    used.update(label for labels in code.tables.values() for label in labels)
    found: dict[int, list[int]] = {}
    for label, offset in code.labels.items():
        if label in used:
            found.setdefault(offset, []).append(label)
    return found


def instruction_texts(code: Code) -> list[str]:
    """For reports: one line an instruction, with any label in front, and custom instructions by name."""

    def name(symbol: str | int) -> str:
        if isinstance(symbol, int):
            return f".L{local_name(symbol)}"
        value = pooled_value(symbol)
        return symbol if value is None else f"={value:#x}"

    labels = used_labels(code)
    return [
        "".join(f"{name(label)}: " for label in labels.get(placed.offset, ())) + text
        for placed, text in statements(code, name)
    ]
