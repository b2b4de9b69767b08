"""The vector table against others' work: encodings against llvm-mc, and meanings against QEMU."""

import random
import re
import subprocess

import pytest

from rvopt.isel.riscv.op import REGISTER_NAMES, Op, VectorFields
from rvopt.isel.riscv.target import parse_target
from rvopt.isel.riscv.vector import forms
from rvopt.isel.riscv.vector.table import rows
from rvopt.isel.riscv.vector.unit import WIDTHS
from rvopt.isel.vector.crossing import LaneMeanings
from rvopt.isel.vector.rules import written_out
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.term import Term, const, mask, signed, var, variables
from tests.support import tools

LANES = 16
REGISTERS = {"a": 8, "b": 16, "c": 24}


def test_encodings_and_text_agree_with_llvm_mc():
    chance, ops = random.Random(0), []
    for name, form in forms.forms().items():
        for masked in {"": [False], "v0": [True], "v0.t": [False, True]}[form.mask_text]:
            groups = iter(chance.sample((8, 16, 24), 3))
            numbers = {
                "simm": chance.randrange(-16, 16),
                "uimm": chance.randrange(32),
                "vtype": chance.choice((0xD7, 0x0B, 0x45)),
            }
            own = [field for field in form.fields if field not in forms.SCALAR_FIELDS]
            fields = VectorFields(
                tuple(numbers[each] if each in numbers else next(groups) for each in own), masked
            )
            scalars = [chance.randrange(1, 32) for field in form.fields if field in forms.SCALAR_FIELDS]
            ops.append(Op(name, scalars.pop() if "rd" in form.fields else None, tuple(scalars), fields))
    ops += [
        Op("vxor.vi", None, (), VectorFields((8, 9, -1))),
        Op("vrsub.vx", None, (0,), VectorFields((8, 9), True)),
    ]
    texts = [forms.text(op, REGISTER_NAMES) for op in ops]
    assert texts[-2:] == ["vnot.v v8, v9", "vneg.v v8, v9, v0.t"]
    listing = tools.run("llvm-mc", "-triple=riscv64", "-mattr=+v", "-show-encoding", stdin="\n".join(texts))
    words = [
        int.from_bytes(bytes.fromhex(re.sub("0x|,", "", each)), "little")
        for each in re.findall(r"\[(0x.*)\]", listing)
    ]
    assert dict(zip(texts, map(forms.encode, ops), strict=True)) == dict(zip(texts, words, strict=True))
    assert list(map(forms.decode, words)) == ops


def test_an_operand_that_does_not_fit_is_not_encoded():
    with pytest.raises(ValueError, match="wrong operands"):
        forms.encode(Op("vadd.vi", None, (), VectorFields((8, 9, 16))))


class Case:
    """One form of one row at one SEW, on random lanes."""

    def __init__(self, row, suffix, sew, chance):
        self.row, self.sew, self.mnemonic, self.kind = row, sew, f"{row.name}.{suffix}", row.kind_of(suffix)
        self.width, *widths = row.widths(sew)
        self.widths = dict(zip(row.operands, widths, strict=True))
        self.inputs = {
            name: [self.number(width, chance) for _ in range(LANES)] for name, width in self.widths.items()
        }
        if row.key in ("vrgather", "vslideup", "vslidedown"):
            self.inputs["b"] = [chance.randrange(LANES) for _ in range(LANES)]
        if self.kind == "i":
            self.inputs["b"][0] = (
                self.inputs["b"][0] % 32 if row.unsigned else chance.randrange(-16, 16)
            ) & mask(sew)
        if self.kind != "v":
            self.inputs["b"] = self.inputs["b"][:1] * LANES

    def number(self, width, chance):
        top = 1 << width - 1
        return chance.choice(
            (0, 1, -1, top, top - 1, chance.getrandbits(width), chance.getrandbits(width // 2 + 1))
        ) & mask(width)

    def assembly(self):
        lines = [
            f"vsetivli zero, {LANES}, e{self.sew}, m{self.sew // 16 or 1}, ta, ma",
            f"csrwi vxrm, {self.row.rounding or 0}",
        ]
        for name, values in self.inputs.items():
            width = self.widths[name]
            bits = sum(value << at * width for at, value in enumerate(values)).to_bytes(
                LANES * width // 8, "little"
            )
            register = 0 if name == "c" and self.row.reads_v0 else REGISTERS[name]
            lines += [".data; .p2align 3; 1:", f".byte {', '.join(map(str, bits))}", ".text; la a1, 1b"]
            lines.append(f"{'vlm' if width == 1 else f'vle{width}'}.v v{register}, (a1)")
        form, second = forms.forms()[self.mnemonic], self.inputs.get("b", [0])[0]
        numbers = {"vd": 24, "vs2": 8, "vs1": 16, "uimm": second, "simm": signed(second, self.sew)}
        fields = VectorFields(
            tuple(numbers[each] for each in form.fields if each in numbers), self.row.reads_v0
        )
        op = Op(self.mnemonic, 12 if "rd" in form.fields else None, (11,) * ("rs1" in form.fields), fields)
        store = "sd a2" if op.result else f"{'vsm' if self.width == 1 else f'vse{self.width}'}.v v24"
        return "\n".join(
            [*lines, f"li a1, {second}", f".word {forms.encode(op)}", f"{store}, (s0)", "addi s0, s0, 128\n"]
        )

    def expected(self):
        """For each lane that the meaning settles."""
        row = self.row
        if row.meaning:
            operands = tuple(var(name, width) for name, width in self.widths.items())
            meaning = written_out(Term(f"rv.{row.key}", self.width, operands))
            return {
                at: evaluate(meaning, {each: self.inputs[each.name][at] for each in operands})
                for at in range(LANES)
            }
        lanes = {
            name: [const(each, self.widths[name]) for each in values] for name, values in self.inputs.items()
        }
        if row.key == "vmv_v":
            return dict(enumerate(self.inputs["b"]))
        given = {
            var(name, 1, LANES): values[:1] if name == "b" and self.kind != "v" else values
            for name, values in lanes.items()
        }
        term = Term(f"rv.{row.key}", self.width, tuple(given), lanes=LANES)
        return {
            at: evaluate(each, {})
            for at, each in enumerate(LaneMeanings(given).of(term))
            if not variables(each)
        }


@pytest.mark.parametrize("sew", WIDTHS)
def test_every_row_means_what_qemu_computes(sew, tmp_path):
    chance = random.Random(sew)
    usable = [
        row
        for row in rows().values()
        if set(row.widths(sew)) <= {1, *WIDTHS} and (sew, row.types) != (8, "s:e")
    ]
    cases = [
        Case(row, suffix, sew, chance) for row in usable for suffix in row.forms.split() for _ in range(3)
    ]
    size = 128 * len(cases)
    (tmp_path / "rows.s").write_text(
        f".option norelax; .bss; .p2align 3; out: .zero {size}\n.text; .globl _start; _start: la s0, out\n"
        + "".join(case.assembly() for case in cases)
        + f"li a0, 1; la a1, out; li a2, {size}; li a7, 64; ecall; li a0, 0; li a7, 93; ecall\n"
    )
    tools.link(tmp_path / "rows", 64, "-march=rv64iv", tmp_path / "rows.s")
    name, *arguments = tools.qemu(parse_target("rv64iv"), 256)
    output = subprocess.run(
        [tools.tool(name), *arguments, tmp_path / "rows"], capture_output=True, check=True
    ).stdout
    wrong = set()
    for index, case in enumerate(cases):
        bits, expected = int.from_bytes(output[128 * index :][:128], "little"), case.expected()
        assert expected
        if any(bits >> at * case.width & mask(case.width) != value for at, value in expected.items()):
            wrong.add((case.row.key, case.mnemonic))
    assert not wrong
