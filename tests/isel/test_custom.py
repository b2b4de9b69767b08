"""A declared instruction is selected however the source spells its meaning."""

from dataclasses import replace

import pytest

import rvopt
from rvopt.isel.recognition import recognized
from rvopt.isel.riscv.table import read_custom
from rvopt.isel.riscv.target import parse_target
from rvopt.rewrite.term import Term, compare, postorder, select, var
from tests.support import tools

# By name: the format's keys, the semantics, and sources that must become just that instruction.
DECLARED = {
    "larger": (
        '"R", funct7 = 0',
        "ult(rs1, rs2) ? rs2 : rs1",
        ["x >= y ? x : y", "x ^ ((x ^ y) & -(x < y))"],
    ),
    "absdiff": ('"R", funct7 = 1', "ult(rs1, rs2) ? rs2 - rs1 : rs1 - rs2", ["umax(x, y) - umin(y, x)"]),
    "upper": ('"R", funct7 = 2', "high(wides(rs1) * wides(rs2))", ["mulhs(y, x)"]),
    "average": ('"R", funct7 = 3', "low(lshr(widez(rs1) + widez(rs2), 1))", ["(x & y) + ((x ^ y) >> 1)"]),
    "add16": (
        '"R", funct7 = 4',
        "concat(high(rs1) + high(rs2), low(rs1) + low(rs2))",
        [
            "((x + y) & 0xffff) | (((x >> 16) + (y >> 16)) << 16)",
            "((x & 0x7fff7fff) + (y & 0x7fff7fff)) ^ ((x ^ y) & 0x80008000)",
        ],
    ),
    "sad8": (
        '"R", funct7 = 5',
        " + ".join(f"abs((lshr(rs1, {n}) & 255) - (lshr(rs2, {n}) & 255))" for n in (0, 8, 16, 24)),
        [" + ".join(f"abs((y >> {n} & 255) - (x >> {n} & 255))" for n in (24, 0, 16, 8))],
    ),
    "mac": ('"R4", funct2 = 0', "rs1 * rs2 + rs3", ["x + z * y"]),
    "choose": ('"R4", funct2 = 0', "(rs1 & rs2) | (~rs1 & rs3)", ["z ^ (x & (y ^ z))"]),
    "from": ('"I"', "imm - rs1", ["~x - 50"]),
    "field": ('"I", signed = false', "lshr(rs1, imm & 31) & ((1 << lshr(imm, 7)) - 1)", ["x >> 3 & 0x3fff"]),
    "mix": ('"shift", funct7 = 0', "rs1 ^ lshr(rs1, imm)", ["(x >> 7) ^ x"]),
    "sigma": ('"unary", funct12 = 0', "rotr(rs1, 7) ^ lshr(rs1, 3)", ["x >> 3 ^ (x << 25 | x >> 7)"]),
}


def declare(folder, name):
    keys, semantics, _ = DECLARED[name]
    row = f'name = "{name}", format = {keys}, opcode = 0x0b, funct3 = 0, semantics = "{semantics}"'
    (folder / "isa.toml").write_text(f"instruction = [{{ {row} }}]")
    return folder / "isa.toml"


@pytest.mark.parametrize("name", DECLARED)
def test_any_spelling_is_selected_and_proved(tmp_path, name):
    settings = rvopt.Settings(march="rv32im", isa=[declare(tmp_path, name)], verify=True)
    for source in DECLARED[name][2]:
        (function,) = rvopt.compile_expression(f"u32 x, u32 y, u32 z: {source}", settings).functions
        assert [line.split()[0] for line in function.instructions] == [name, "ret"], source
        assert function.proof == "proved"


def test_agreeing_on_the_samples_is_not_enough(tmp_path):
    target = parse_target("rv32i")
    target = replace(target, custom=read_custom(declare(tmp_path, "larger"), target))
    x, y = var("x", 32), var("y", 32)
    larger = select(compare("ult", y, x, 32), x, y)
    almost = larger ^ compare("eq", x, 12345, 32)
    found = dict(recognized(postorder([almost]), target))
    assert list(found) == [larger]
    assert found[larger] in (Term("rv.larger", 32, (x, y)), Term("rv.larger", 32, (y, x)))


def test_an_instruction_that_borrows_an_encoding_runs(tmp_path):
    keys = 'name = "index4", format = "R", opcode = 0x33, funct3 = 4, funct7 = 0x10'
    (tmp_path / "isa.toml").write_text(f'instruction = [{{ {keys}, semantics = "rs1 * 4 + rs2" }}]')
    compiled = rvopt.compile_expression(
        "x + (y << 2)", rvopt.Settings(march="rv32i", isa=[tmp_path / "isa.toml"])
    )
    assert compiled.functions[0].instructions == ("index4 a0, a1, a0", "ret")
    assert tools.call(compiled.to_binary(), parse_target("rv32i_zba"), [[3, 10]])[0][0] == 43
