"""Machine terms as plain operators."""

from __future__ import annotations

from collections.abc import Mapping

from rvopt.isel.riscv.instruction import ImmediateField, Instruction
from rvopt.isel.riscv.table import instructions
from rvopt.isel.riscv.target import Target
from rvopt.rewrite import floats
from rvopt.rewrite.term import Term, apply, mask, select, signed, transform

_ROUTINES = {"mul": "mul", "udiv": "udiv", "sdiv": "div", "urem": "umod", "srem": "mod"}
OFFSET = ImmediateField(12, signed=True)
# Besides the table's rows: an address mode, a short branch around a move, and a load of a constant.
PSEUDO_OPERANDS = {"at": 2, "pick": 3, "pooled": 1}
# A branch around a floating-point move, and the ways between a double and its words on RV32.
FLOAT_PSEUDOS = {"float.pick": floats.SELECT} | {f"float.{op}": f"f64.{op}" for op in ("low", "high", "pair")}


def routines(xlen: int) -> dict[str, str]:
    """The operator that each of libgcc's routines computes."""
    return {f"__{name}{'s' if xlen == 32 else 'd'}i3": op for op, name in _ROUTINES.items()}


def in_field(immediate: Term, field: ImmediateField) -> Term:
    """An immediate operand keeps only the bits that its field holds."""
    if immediate.is_const:
        return immediate.like(
            signed(immediate.value, field.bits) if field.signed else immediate.value & mask(field.bits)
        )
    return apply("signext", immediate, field.bits) if field.signed else immediate & mask(field.bits)


def write_out(term: Term, rows: Mapping[str, Instruction], done: dict[Term, Term]) -> Term:
    def step(each: Term) -> Term:
        if not each.op.startswith("rv."):
            return each
        name, args = each.op[3:], each.args
        if name in rows:
            row = rows[name]
            pairs = zip(row.operands, args, strict=True)
            return row.meaning(
                *(in_field(arg, row.immediate) if row.immediate and at == "imm" else arg for at, arg in pairs)
            )
        if name == "at":
            return args[0] + in_field(args[1], OFFSET)
        if name in FLOAT_PSEUDOS:
            return Term(FLOAT_PSEUDOS[name], each.width, args)
        if name == "pick":
            return select(*args)
        return args[0] if name == "pooled" else apply(routines(each.width)[name], *args)

    return transform(term, step, done)


def meaning_of(term: Term, target: Target, done: dict[Term, Term] | None = None) -> Term:
    """The term with its instructions written out. `done` is a memo to share between calls."""
    return write_out(term, instructions(target), {} if done is None else done)
