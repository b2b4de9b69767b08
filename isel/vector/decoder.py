"""Vector instructions as read from bytes: their fields, their rows, and what they do to one lane."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from rvopt.isel.riscv.op import VectorFields
from rvopt.isel.riscv.vector import forms
from rvopt.isel.riscv.vector.table import Row, rows
from rvopt.isel.vector.rules import meaning
from rvopt.rewrite.evaluate import fold
from rvopt.rewrite.operators import to_primitives
from rvopt.rewrite.term import Term, transform

SIZE = 4


class VectorInstruction(NamedTuple):
    name: str
    fields: Mapping[str, int]  # By the specification's names. An immediate is `simm` or `uimm`.
    is_masked: bool  # It reads v0.
    rows: Sequence[Row]  # One for each rounding mode that has a meaning; none for an access or a setting.


@cache
def _rows_of(name: str) -> list[Row]:
    stem, _, suffix = name.partition(".")
    return [row for row in rows().values() if row.name == stem and suffix in row.forms.split()]


def decode(data: bytes, offset: int) -> VectorInstruction | None:
    if not 0 <= offset <= len(data) - SIZE:
        return None
    op = forms.decode(int.from_bytes(data[offset : offset + SIZE], "little"))
    if op is None:
        return None
    assert isinstance(op.immediate, VectorFields)
    fields = {name.strip("()"): value for name, value in forms.field_values(op)}
    return VectorInstruction(op.name, fields, op.immediate.masked, _rows_of(op.name))


@cache
def lane_meaning(row: Row, sew: int) -> tuple[tuple[Term, ...], Term]:
    """Variables for the row's operands, and one lane of its result as primitives."""
    instance = meaning(row, sew)
    return instance.right.args, transform(to_primitives(instance.left), fold, {})
