"""Known bits and ranges, and the constants that follow from them."""

from itertools import product

import pytest

import rvopt
from rvopt.isel.riscv.target import parse_target
from rvopt.isel.vector.rules import LaneAnalysis
from rvopt.rewrite.egraph import EGraph, Problem, SaturationLimits
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.term import apply, compare, const, mask, resize, var
from tests.support import tools
from tests.support.terms import holds

DEAD_ARM_C = """
void complain(void);
int f(int n, unsigned short size) {
  int x = n & 7;
  if (size < 0) { complain(); x = n; }
  return x < 100;
}
"""
DEAD_ARM_IR = """
declare void @use()
define i32 @f(i32 %n, i16 %v) {
entry:
  %low = and i32 %n, 7
  %w = zext i16 %v to i32
  %never = icmp slt i32 %w, 0
  br i1 %never, label %dead, label %out
dead:
  call void @use()
  br label %out
out:
  %x = phi i32 [ %low, %entry ], [ %n, %dead ]
  %c = icmp slt i32 %x, 100
  %z = zext i1 %c to i32
  ret i32 %z
}
"""


@pytest.mark.parametrize(("xlen", "level"), [(32, 0), (32, 2), (64, 1)])
def test_a_comparison_that_a_dead_arm_hid_is_true(xlen, level):
    ir = f'target triple = "riscv{xlen}"\n{DEAD_ARM_IR}'
    (function,) = rvopt.compile_ir(ir, rvopt.Settings(level=level)).functions
    assert function.instructions == ("li a0, 1", "ret")


def test_the_same_from_unoptimized_c(tmp_path):
    tools.tool("clang")
    (tmp_path / "f.c").write_text(DEAD_ARM_C)
    compiled = rvopt.compile_file(tmp_path / "f.c", rvopt.Settings(march="rv32im", level=0))
    results = tools.call(compiled.to_binary(), parse_target("rv32im"), [(n, 5) for n in (0, 7, 100, -1)])
    assert [low for low, _ in results] == [1] * 4


def test_a_constant_in_the_graph_is_its_bounds_where_its_bits_lag():
    term = compare("slt", var("x", 32) & 7, 100, 32)
    analysis = Analysis({})
    assert analysis.of(term) == Facts(mask(32) - 1, 0, 1, 1)
    snapshot = EGraph(lambda op, width: ()).saturate(Problem([term], analysis), SaturationLimits(0, 0, 0))
    assert snapshot.leaves[snapshot.class_of[term]] is const(1, 32)


@pytest.mark.parametrize("op", ["shl", "lshr", "ashr"])
def test_a_constant_operand_is_its_bounds_where_its_bits_lag(op):
    x = var("x", 32)
    term = apply(op, x & 0xF0 | 0x30, compare("slt", x & 7, 100, 32))
    for value in (0, 0xFF):
        assert holds(Analysis({}).of(term), evaluate(term, {x: value}), 32)


@pytest.mark.parametrize(("extension", "narrow", "wide"), [*product(("zext", "sext"), (1, 8, 16), (32, 64))])
def test_lane_facts_hold_of_any_extension(extension, narrow, wide):
    x = var("x", narrow)
    term = resize(x, wide, extension)
    for value in (0, 1, mask(narrow), mask(narrow - 1), 1 << narrow - 1):
        assert holds(LaneAnalysis().of(term), evaluate(term, {x: value}), wide)


def test_two_constants_in_one_class_stop_the_compile():
    one, two = const(1, 32), const(2, 32)
    with pytest.raises(RuntimeError, match="1 equals 2"):
        EGraph(lambda op, width: ()).saturate(
            Problem([one], Analysis({}), [(one, two)]), SaturationLimits(0, 0, 0)
        )
