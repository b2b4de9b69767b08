"""Code for speed is proved, though its loops are copied and its arithmetic is rewritten. Faults are not."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pytest

from rvopt import passes
from rvopt.midend.loops import induction
from rvopt.mir.function import MachineFunction
from rvopt.rewrite.rule import parse_rules
from rvopt.rewrite.term import Term, var
from rvopt.validate.simulation import control, expansions
from tests.support import tools
from tests.validate.test_faults import after, is_proved, no_trials, with_wrong_immediate  # noqa: F401

PROGRAM = Path(__file__).parent / "programs/speed.c"
ABIS = {"rv32imc": "ilp32", "rv64gc": "lp64d"}


def is_function_proved(name, march="rv32imc"):
    target = f"--target=riscv{march[2:4]}", f"-march={march}", f"-mabi={ABIS[march]}"
    ir = tools.run("clang", *target, "-O2", f"-D{name}", "-S", "-emit-llvm", "-o-", PROGRAM)
    return is_proved(ir, march=march, level=2)


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("RVOPT_CACHE", "")


@pytest.fixture
def folded_away(monkeypatch):
    """For each function that is lifted, whether any edge was led to another copy."""
    found, own = [], control.folded

    def noted(nodes, *rest):
        found.append((result := own(nodes, *rest)) != nodes)
        return result

    monkeypatch.setattr(control, "folded", noted)
    return found


@pytest.mark.parametrize(
    ("name", "march"),
    [
        ("REPLICATED", "rv32imc"),
        ("TAILS", "rv64gc"),
        ("CLAMPS", "rv32imc"),
        ("QUOTIENT", "rv32imc"),
        ("DIVISIBLE", "rv32imc"),
        ("DIVISIBLE", "rv64gc"),
        ("ROTATIONS", "rv64gc"),
        ("CHOSEN_BASE", "rv32imc"),
        ("UNROLLED", "rv32imc"),
        ("UNROLLED", "rv64gc"),
        ("POPULATIONS", "rv32imc"),
        ("POPULATIONS", "rv64gc"),
        ("FLOOR", "rv64gc"),
        ("NEIGHBOURS", "rv32imc"),
    ],
)
def test_it_is_proved_but_not_with_a_fault(monkeypatch, name, march):
    assert is_function_proved(name, march)
    after(monkeypatch, passes.MACHINE_PASSES, "frame", with_wrong_immediate)
    assert not is_function_proved(name, march)


def test_copies_are_folded(folded_away):
    assert is_function_proved("REPLICATED")
    assert any(folded_away)


@pytest.mark.parametrize("copy", [0, -1])
@pytest.mark.parametrize("fault", ["operand", "condition", "ways"])
def test_a_fault_in_one_copy_is_not_folded_away(monkeypatch, copy, fault):
    def faulty(function):
        block = [each for each in function.blocks if each.origin is not None and each.branches][copy]
        if fault == "operand":
            block.instrs = [replace(x, immediate=1235) if x.immediate == 1234 else x for x in block.instrs]
        elif fault == "condition":
            block.terminator = replace(block.terminator, name="blt")
        else:
            block.successors.reverse()
        return function

    after(monkeypatch, passes.MACHINE_PASSES, "replicate-loops", faulty)
    assert not is_function_proved("REPLICATED")


def test_a_wrong_hint_of_copies_does_no_harm(monkeypatch):
    own = MachineFunction.branch_origins
    monkeypatch.setattr(MachineFunction, "branch_origins", lambda function: (0,) * len(own(function)))
    assert is_function_proved("TAILS")


@pytest.mark.parametrize("name", ["QUOTIENT", "DIVISIBLE", "POPULATIONS"])
def test_a_formula_with_a_wrong_constant_is_not_taken_for_its_operator(monkeypatch, name):
    def faulty(function):
        for block in function.blocks:
            block.instrs = [
                replace(x, immediate=x.immediate + 1) if x.name == "lui" else x for x in block.instrs
            ]
        return function

    after(monkeypatch, passes.MACHINE_PASSES, "frame", faulty)
    assert not is_function_proved(name)


def test_a_function_from_the_cache_keeps_its_hints(tmp_path, monkeypatch, folded_away):
    ir = """define ptr @f(ptr %p) {
    entry:
      br label %loop
    loop:
      %node = phi ptr [ %p, %entry ], [ %next, %loop ]
      %next = load ptr, ptr %node
      %is_last = icmp eq ptr %next, null
      br i1 %is_last, label %done, label %loop
    done:
      ret ptr %node
    }"""
    monkeypatch.setenv("RVOPT_CACHE", str(tmp_path))
    assert [is_proved(ir, level=2) for _ in range(2)] == [True, True]
    assert folded_away == [True, True]


@pytest.mark.parametrize("march", ABIS)
def test_an_unrolled_loop_that_goes_too_far_is_not_proved(monkeypatch, march):
    def longer(found):
        return found and replace(found, length=found.length + 64)

    own = passes.IR_PASSES["loop-unroll"]

    def unroll(*given):
        with monkeypatch.context() as patch:
            after(patch, induction.LoopView, "distance_to_exit", longer)
            return own(*given)

    monkeypatch.setitem(passes.IR_PASSES, "loop-unroll", unroll)
    assert not is_function_proved("UNROLLED", march)


def test_a_select_with_its_arms_exchanged_is_not_proved(monkeypatch):
    def faulty(function):
        next(
            each for each in function.blocks[1:] if each.branches and each.frequency > 1
        ).successors.reverse()
        return function

    after(monkeypatch, passes.MACHINE_PASSES, "frame", faulty)
    assert not is_function_proved("CLAMPS")


def test_a_wrong_rounding_rule_is_not_taken_on_trust(monkeypatch):
    (rule,) = parse_rules("expand wrong: f32.floor(x) => f32.from_i32(i32.ceil_f32(x))", "wrong.rules", {})
    monkeypatch.setattr(expansions, "machine_rules", lambda: [rule])
    assert expansions._by_rule.__wrapped__(Term("f32.floor", 32, (var("x", 32),))) is None


def test_a_library_routine_after_a_mask_is_no_population_count():
    ir = """declare void @g(i1)
    define void @f(i32 %x) {
      %half = lshr i32 %x, 1
      %odd = and i32 %half, 1431655765
      %pairs = sub i32 %x, %odd
      %a = lshr i32 %pairs, 2
      %b = xor i32 %a, %pairs
      %c = lshr i32 %b, 5
      %bits = add i32 %c, %b
      %number = bitcast i32 %bits to float
      %is_small = fcmp olt float %number, 1.0
      call void @g(i1 %is_small)
      ret void
    }"""
    assert is_proved(ir, march="rv32imc", level=2)


def test_a_step_that_only_the_unrolled_loop_has_does_not_count_its_laps(monkeypatch):
    ir = """define void @f(ptr %p, i32 %n, i32 %first, i32 %second) {
    entry:
      br label %loop
    loop:
      %i = phi i32 [ 0, %entry ], [ %next, %loop ]
      %a = phi i32 [ %first, %entry ], [ %sum, %loop ]
      %b = phi i32 [ %second, %entry ], [ %a, %loop ]
      %at = getelementptr inbounds i32, ptr %p, i32 %i
      store i32 %a, ptr %at
      %sum = add i32 %b, 268435456
      %next = add nsw i32 %i, 1
      %more = icmp slt i32 %next, %n
      br i1 %more, label %loop, label %done
    done:
      ret void
    }"""
    assert is_proved(ir, march="rv32imc", level=3)


def test_a_packed_volatile_load_may_be_split_though_its_variable_is_aligned():
    ir = """@v = global [2 x i32] zeroinitializer, align 4
    define i32 @f() {
      %x = load volatile i32, ptr @v, align 1
      ret i32 %x
    }"""
    assert is_proved(ir, march="rv32imc", level=2)
