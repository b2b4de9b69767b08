"""How each vector instruction is encoded and written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from rvopt.isel.riscv.op import Op, VectorFields
from rvopt.isel.riscv.vector.table import Row, rows
from rvopt.rewrite.term import mask, signed

_OP_V, _LOAD, _STORE, _SYSTEM = 0x57, 0x07, 0x27, 0x73
_UNMASKED = 1 << 25
_FUNCT3 = {"iv": 0, "mv": 2, "ii": 3, "ix": 4, "mx": 6}
_WIDTH_CODES = {8: 0, 16: 5, 32: 6, 64: 7}
_LOAD_CYCLES = 2
# The lowest bit and the size of each field. Any other name among a form's fields is written as it is.
_FIELDS = {
    **dict.fromkeys(("vd", "vs3", "rd"), (7, 5)),
    **dict.fromkeys(("vs1", "rs1", "(rs1)", "simm", "uimm"), (15, 5)),
    **dict.fromkeys(("vs2", "rs2"), (20, 5)),
    "vtype": (20, 8),
}
SCALAR_FIELDS = ("rd", "rs1", "(rs1)", "rs2")
_ALIASES = {("vxor.vi", "-1"): "vnot.v", ("vrsub.vx", "zero"): "vneg.v"}
_GROUPINGS = ("m1", "m2", "m4", "m8", "reserved", "mf8", "mf4", "mf2")


@dataclass(frozen=True)
class Form:
    bits: int  # With zeros in its fields.
    syntax: tuple[str, ...]
    mask_text: str = "v0.t"  # Empty where there is no mask bit.
    latency: int = 1

    @property
    def fields(self) -> list[str]:
        return [field for field in self.syntax if field in _FIELDS]


def _forms_of(row: Row) -> Iterator[tuple[str, Form]]:
    for suffix in row.forms.split():
        kind = row.kind_of(suffix)
        second = {"v": "vs1", "x": "rs1", "i": "uimm" if row.unsigned else "simm"}[kind]
        sources = [field for name, field in (("a", "vs2"), ("b", second)) if name in row.operands]
        if row.reads_result and row.meaning:  # A multiply-add.
            sources.reverse()
        bits = row.funct6 << 26 | (row.vs1 or 0) << 15 | _FUNCT3[row.group + kind] << 12 | _OP_V
        syntax = "rd" if row.types[0] == "x" else "vd", *sources
        if row.name == "vmv" or suffix == "mm":
            yield f"{row.name}.{suffix}", Form(bits | _UNMASKED, syntax, "")
        else:
            yield f"{row.name}.{suffix}", Form(bits, syntax, "v0" if row.reads_v0 else "v0.t", row.latency)


@cache
def forms() -> dict[str, Form]:
    """By mnemonic."""
    found = {name: form for row in rows().values() for name, form in _forms_of(row)}
    for width, code in _WIDTH_CODES.items():
        found[f"vle{width}.v"] = Form(code << 12 | _LOAD, ("vd", "(rs1)"), latency=_LOAD_CYCLES)
        found[f"vse{width}.v"] = Form(code << 12 | _STORE, ("vs3", "(rs1)"))
        strided = 2 << 26 | code << 12 | _LOAD
        found[f"vlse{width}.v"] = Form(strided, ("vd", "(rs1)", "rs2"), latency=_LOAD_CYCLES)
    for count in (1, 2, 4, 8):
        bits = 0b100111 << 26 | _UNMASKED | count - 1 << 15 | _FUNCT3["ii"] << 12 | _OP_V
        found[f"vmv{count}r.v"] = Form(bits, ("vd", "vs2"), "")
    return found | {
        "vlm.v": Form(_UNMASKED | 0b01011 << 20 | _LOAD, ("vd", "(rs1)"), "", _LOAD_CYCLES),
        "vsm.v": Form(_UNMASKED | 0b01011 << 20 | _STORE, ("vs3", "(rs1)"), ""),
        "vsetvli": Form(7 << 12 | _OP_V, ("zero", "rs1", "vtype"), ""),
        "vsetivli": Form(3 << 30 | 7 << 12 | _OP_V, ("zero", "uimm", "vtype"), ""),
        "csrwi": Form(0x00A << 20 | 5 << 12 | _SYSTEM, ("vxrm", "uimm"), ""),
    }


def vtype(sew: int, ratio: int, keeps_tail: bool, keeps_masked: bool) -> int:
    """`ratio` is SEW over LMUL."""
    grouping = sew.bit_length() - ratio.bit_length() & 7
    return (not keeps_masked) << 7 | (not keeps_tail) << 6 | sew.bit_length() - 4 << 3 | grouping


def field_values(op: Op) -> list[tuple[str, int]]:
    assert isinstance(op.immediate, VectorFields)
    scalars = iter(op.sources if op.result is None else (op.result, *op.sources))
    numbers = iter(op.immediate.numbers)
    return [
        (field, next(scalars if field in SCALAR_FIELDS else numbers)) for field in forms()[op.name].fields
    ]


def encode(op: Op) -> int:
    """Operands that do not fit are a fault of rvopt's, and raise ValueError."""
    assert isinstance(op.immediate, VectorFields)
    form = forms()[op.name]
    word = form.bits | _UNMASKED * bool(form.mask_text and not op.immediate.masked)
    for field, value in field_values(op):
        low, size = _FIELDS[field]
        word |= (value & mask(size)) << low
    if decode(word) != op:
        raise ValueError(f"wrong operands in {op}")
    return word


@cache
def _by_fixed_bits() -> dict[int, dict[int, str]]:
    """For each mask of fixed bits, the mnemonic by their values."""
    found: dict[int, dict[int, str]] = {}
    for name, form in forms().items():
        free = sum(mask(_FIELDS[field][1]) << _FIELDS[field][0] for field in form.fields)
        found.setdefault(~free & ~(_UNMASKED * (form.mask_text == "v0.t")), {})[form.bits] = name
    return found


def decode(word: int) -> Op | None:
    name = next(filter(None, (names.get(word & fixed) for fixed, names in _by_fixed_bits().items())), None)
    if name is None:
        return None
    form = forms()[name]
    values = {field: word >> _FIELDS[field][0] & mask(_FIELDS[field][1]) for field in form.fields}
    result = values.pop("rd", None)
    sources = tuple(value for field, value in values.items() if field in SCALAR_FIELDS)
    numbers = (
        signed(n, 5) if field == "simm" else n for field, n in values.items() if field not in SCALAR_FIELDS
    )
    return Op(name, result, sources, VectorFields(tuple(numbers), bool(form.mask_text and ~word & _UNMASKED)))


def text(op: Op, register_names: tuple[str, ...]) -> str:
    assert isinstance(op.immediate, VectorFields)
    form, values = forms()[op.name], dict(field_values(op))

    def written(field: str) -> str:
        if (value := values.get(field)) is None:
            return field
        if field == "vtype":
            policies = f"t{'ua'[value >> 6 & 1]}, m{'ua'[value >> 7]}"
            return f"e{8 << (value >> 3 & 7)}, {_GROUPINGS[value & 7]}, {policies}"
        if field in SCALAR_FIELDS:
            return field.replace(field.strip("()"), register_names[value])
        return f"v{value}" if field.startswith("v") else str(value)

    name, operands = op.name, [written(field) for field in form.syntax]
    if (name, operands[-1]) in _ALIASES:
        name = _ALIASES[name, operands.pop()]
    return f"{name} {', '.join(operands + [form.mask_text] * op.immediate.masked)}"
