"""Every instruction is selected for its own meaning, and some whole outputs are pinned.

RVOPT_UPDATE_EXPECTED=1 rewrites the assembly in tests/isel/expected. Read the difference first.
"""

import os
from pathlib import Path

import pytest

import rvopt
from rvopt.cli import main
from rvopt.isel.region import Region, Root
from rvopt.isel.riscv.table import all_instructions
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.isel.selector import select
from rvopt.rewrite.term import const, postorder, var

EXPECTED = Path(__file__).with_name("expected")
IMMEDIATES = {"lui": 0x12345, "addi": -1234, "addiw": -1234}  # The others take 13.
ROWS = [
    row for xlen in (32, 64) for row in all_instructions(xlen).values() if row.kind in ("compute", "branch")
]


@pytest.mark.parametrize("xlen", [32, 64])
def test_each_row_is_selected_for_its_own_meaning(xlen):
    missed = {}
    for row in (each for each in ROWS if each.xlen == xlen):
        target = parse_target("_".join([f"rv{xlen}i", *row.extensions[:1]]))
        operands = [
            const(IMMEDIATES.get(row.name, 13), xlen) if name == "imm" else var(name, xlen)
            for name in row.operands
        ]
        root = Root(row.meaning(*operands), "test" if row.kind == "branch" else "value")
        (selection,) = select([Region((root,))], {}, target, Options(level=1))
        chosen = [term.op for term in postorder(selection.terms) if term.args]
        if chosen != [f"rv.{row.name}"]:
            missed[row.name] = selection.terms
    assert not missed


@pytest.mark.parametrize(
    ("march", "expression", "cycles", "branches"),
    [
        ("rv32im", "u32 x: x % 400 == 0", 9, 0),
        ("rv32im", "u32 x: (x + 1900) % 400 ? 365 : 366", 11, 0),
        ("rv32im", "u32 x, u32 n: (lshr(0x7fffffff, n) & x) == 0", 3, 0),
        ("rv32im", "u32 x: x & 1 ? x >> 1 ^ 0xedb88320 : x >> 1", 7, 0),
        ("rv32im", "u32 x: (x & 0x7ffffff8) == 8", 4, 0),
        ("rv32im", "i32 x, i32 y, i32 z, i32 c: smin((c & 1 ? 0 : x) + y, 42)", 7, 1),
        ("rv64im", "u64 x: (x & 0x7ff0000000000000) < 0x4130000000000000", 3, 0),
        ("rv64im", "u32 x, u32 y: x * y ^ x * y >> 16", 5, 0),
        ("rv64im", "u32 x, u32 c: c & 64 ? x << 3 : x", 4, 0),
        ("rv64im", "u32 x: popcount(x) < 2", 3, 0),
    ],
)
def test_an_expression_costs_no_more_than_is_known_to_do(march, expression, cycles, branches):
    (function,) = rvopt.compile_expression(expression, rvopt.Settings(march=march, jobs=1)).functions
    assert function.cost <= cycles
    assert sum(line.startswith("b") for line in function.instructions) == branches


@pytest.mark.parametrize("source", sorted(EXPECTED.glob("*.ll")), ids=lambda path: path.stem)
def test_expected_assembly(source, tmp_path):
    """Each line `; NAME: FLAGS` at the top of a source stands for the file SOURCE.NAME.s."""
    runs = [line[2:].split(": ") for line in source.read_text().split("\n\n")[0].splitlines()]
    assert runs
    for name, flags in runs:
        expected = source.with_suffix(f".{name}.s")
        output = expected if os.environ.get("RVOPT_UPDATE_EXPECTED") else tmp_path / expected.name
        assert main(["compile", str(source), "-j1", *flags.split(), "-o", str(output)]) == 0
        assert output.read_text() == expected.read_text()
