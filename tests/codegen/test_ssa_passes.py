"""The passes that follow selection: instruction order, hoisting and sharing."""

import random

import pytest

from rvopt.codegen.cse import share
from rvopt.codegen.licm import hoist
from rvopt.codegen.schedule import schedule
from rvopt.ir.analyses import Shape
from rvopt.ir.function import Block, Branch, Edge, Function, Jump, Return
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.op import A0, ZERO, Op
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.mir.function import CallOp, Condition, Fork, Goto, Leave, MachineBlock, MachineFunction
from rvopt.mir.operands import gotos, pressures, reads, writes
from rvopt.rewrite.term import var

COSTS = Costs(parse_target("rv32im"), Options())
P = 64  # The function's parameter.


def machine(*blocks):
    return MachineFunction("f", ((A0, P),), dict(enumerate(blocks)))


def leaving(value, *steps):
    return MachineBlock((), steps, Leave(((A0, value),)))


def ordered(*steps):
    return schedule(machine(leaving(writes(steps[-1])[0], *steps)), COSTS).blocks[0]


def shape_of(function):
    def skeleton(block):
        ways = [Edge(goto.target) for goto in gotos(block.exit)]
        return Block((), (), Branch(var("c", 32), *ways) if ways[1:] else Jump(*ways) if ways else Return())

    return Shape(Function("f", (), {label: skeleton(block) for label, block in function.blocks.items()}))


@pytest.mark.parametrize("seed", range(30))
def test_an_order_respects_values_and_memory(seed):
    chance, steps, values = random.Random(seed), [], [P]
    for number in range(100, 140):
        x, y = chance.choices(values, k=2)
        choices = [Op("add", number, (x, y)), Op("mul", number, (x, y)), Op("lw", number, (x,), 0)] * 3
        choices += [Op("sw", None, (x, y), number), Op("lw", number, (x,), 0, volatile=True)]
        steps.append(chance.choice([*choices, CallOp("g", ((A0, x),), ((A0, number),))]))
        values += writes(steps[-1])
    steps.append(Op("add", 200, (values[-1], P)))
    place = {step: index for index, step in enumerate(ordered(*steps).steps)}
    assert sorted(place, key=steps.index) == steps

    def effect(step):
        return 2 if isinstance(step, CallOp) or step.volatile or step.name == "sw" else int(step.name == "lw")

    for index, step in enumerate(steps):
        for earlier in steps[:index]:
            if set(writes(earlier)) & set(reads(step)) or effect(earlier) + effect(step) > 2:
                assert place[earlier] < place[step]


def test_a_long_sum_of_loads_needs_few_registers():
    loads = [Op("lw", 100 + n, (P,), 4 * n) for n in range(60)]
    sums = [Op("add", 200 + n, (100 + n, 199 + n if n else P)) for n in range(60)]
    assert pressures(ordered(*loads, *sums), set())[0] <= 12


def test_a_load_is_kept_from_its_use():
    block = ordered(
        Op("lw", 70, (P,), 0), Op("addi", 71, (70,), 1), Op("slli", 72, (P,), 2), Op("or", 73, (71, 72))
    )
    assert [step.name for step in block.steps] == ["lw", "slli", "addi", "or"]


def test_two_values_are_combined_before_a_call():
    loads = Op("lw", 70, (P,), 0), Op("lw", 71, (P,), 4)
    assert pressures(ordered(*loads, CallOp("g"), Op("mul", 72, (70, 71))), set())[1] == 1


def looping(count):
    steps = []
    for n in range(count):
        steps += Op("addi", 100 + n, (ZERO,), n + 1), Op("mul", 200 + n, (100 + n, 199 + n if n else 65))
    last = 199 + count
    again = Fork(Condition("bne", last, P), Goto(1, (last,)), Goto(2))
    function = machine(
        MachineBlock((), (), Goto(1, (P,))), MachineBlock((65,), tuple(steps), again), leaving(last)
    )
    return hoist(function, shape_of(function), COSTS)


def test_constants_leave_a_loop_while_there_are_registers():
    assert [step.immediate for step in looping(3).blocks[0].steps] == [1, 2, 3]
    assert 20 <= len(looping(40).blocks[0].steps) <= 25


@pytest.mark.parametrize(("between", "makes"), [((), 1), ((CallOp("g"),), 2)])
def test_a_constant_is_shared_unless_a_call_intervenes(between, makes):
    first = (Op("lui", 70, (), 5), Op("sw", None, (P, 70), 0), *between)
    function = machine(
        MachineBlock((), first, Goto(1)), leaving(72, Op("lui", 71, (), 5), Op("add", 72, (P, 71)))
    )
    steps = [
        step for block in share(function, shape_of(function), COSTS).blocks.values() for step in block.steps
    ]
    assert sum(isinstance(step, Op) and step.name == "lui" for step in steps) == makes
    assert steps[-1].sources == (P, 69 + makes)
