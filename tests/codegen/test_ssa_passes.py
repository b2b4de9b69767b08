"""Properties of scheduling and machine LICM that one expected file cannot show."""

import random

import pytest

from rvopt.codegen.context import CodegenContext
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.mir.instruction import STORE
from rvopt.mir.liveness import max_pressure
from rvopt.mir.parser import parse_function
from rvopt.passes import MACHINE_PASSES

TARGET = parse_target("rv32im")


def parse(*lines):
    return parse_function("\n".join(("bb0:", "%0:a0 = entry", *lines)), TARGET)


def after(name, function):
    return MACHINE_PASSES[name](function, CodegenContext(Costs(TARGET, Options())))


@pytest.mark.parametrize("seed", range(30))
def test_a_schedule_respects_values_and_memory(seed):
    chance, lines, values = random.Random(seed), [], [0]
    for n in range(1, 40):
        x, y = chance.choices(values, k=2)
        choices = [f"%{n} = add %{x}, %{y}", f"%{n} = mul %{x}, %{y}", f"%{n} = lw %{x} [0]"] * 3
        choices += (
            f"sw %{x}, %{y} [{n}]",
            f"%{n} = lw %{x} [0] !ordered",
            f"%{n}:a0 = call %{x}:a0 [callee('g')]",
        )
        lines.append(chance.choice(choices))
        values += [n] * ("=" in lines[-1])
    function = parse(*lines, f"ret %{values[-1]}:a0")
    instrs = function.blocks[0].instrs.copy()
    place = {instr: index for index, instr in enumerate(after("schedule", function).blocks[0].instrs)}
    assert sorted(place, key=instrs.index) == instrs
    for index, instr in enumerate(instrs):
        for earlier in instrs[:index]:
            conflict = min(earlier.ordering, STORE) + min(instr.ordering, STORE) > STORE
            if conflict or set(earlier.defs) & set(instr.uses):
                assert place[earlier] < place[instr]


def test_a_long_sum_of_loads_needs_few_registers():
    loads = (f"%{100 + n} = lw %0 [{4 * n}]" for n in range(60))
    sums = (f"%{n + 1} = add %{100 + n}, %{n}" for n in range(60))
    assert max_pressure(after("schedule", parse(*loads, *sums, "ret %60:a0")).blocks[0].code, set())[0] <= 12


def test_constants_leave_a_loop_while_there_are_registers():
    body = (f"%{100 + n} = addi zero [{n}]\n%{n + 1} = mul %{100 + n}, %{n}" for n in range(1, 41))
    loop = "jump -> bb1(%0)", "bb1(%1) frequency=16:", *body, "bne %41, %0 -> bb1(%41), bb2"
    assert 20 <= len(after("machine-licm", parse(*loop, "bb2:", "ret %41:a0")).blocks[0].instrs) - 1 <= 25
