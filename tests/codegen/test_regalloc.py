"""The register allocator, frames and block layout, on machine functions."""

import random
from dataclasses import replace
from importlib import import_module

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rvopt.codegen.regalloc import finish
from rvopt.codegen.regalloc.min_cut import SINK, SOURCE, source_side
from rvopt.emit import assemble
from rvopt.ir.function import Slot
from rvopt.isel.riscv.op import A0, SP, ZERO, FrameAddress, Op
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.mir import function as m
from rvopt.mir.function import CallOp, Condition, Fork, Goto, Leave, MachineBlock, Pick
from rvopt.rewrite.errors import UnsupportedError
from tests.support.allocation_checker import check
from tests.support.machine_functions import random_function

RV32 = parse_target("rv32imc")
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def function_of(parameters, *blocks, **more):
    return m.MachineFunction("f", tuple(enumerate(parameters, A0)), dict(enumerate(blocks)), **more)


def block(*steps, takes=(), runs=1.0):
    return MachineBlock(takes, steps[:-1], steps[-1], runs)


def returns(*values):
    return Leave(tuple(enumerate(values, A0)))


def checked(function, target=RV32, objective="speed"):
    listing = finish(function, target, Options(objective), landmarks=True)
    check(function, listing, target)
    return listing


def names(lines):
    """The mnemonics, with `b` for a branch and `j` for a jump."""
    code = [line for line in lines if isinstance(line, Op | m.BranchTo)]
    return [line.name if isinstance(line, Op) else "b" if line.condition else "j" for line in code]


def loop_of(listing):
    """The lines from the target of the last backward branch to that branch."""
    place = {line.number: at for at, line in enumerate(listing.lines) if isinstance(line, m.Label)}
    branches = [(at, line) for at, line in enumerate(listing.lines) if isinstance(line, m.BranchTo)]
    end, branch = [(at, line) for at, line in branches if line.condition and place[line.label] < at][-1]
    return listing.lines[place[branch.label] : end + 1]


@pytest.mark.parametrize("objective", ["speed", "size"])
@pytest.mark.parametrize("march", ["rv32im", "rv32ec", "rv64imc"])
@settings(SEEDED, max_examples=35)
@given(blocks=st.integers(1, 10), steps=st.sampled_from((2, 6, 15, 50)), seed=st.integers(0, 1 << 32))
def test_random_functions_pass_the_checker(march, objective, blocks, steps, seed):
    target = parse_target(march)
    function = random_function(random.Random(f"{march} {objective} {seed}"), target, blocks, steps)
    with_landmarks = checked(function, target, objective)
    plain = finish(function, target, Options(objective))
    assert plain == replace(
        with_landmarks,
        lines=tuple(
            x for x in with_landmarks.lines if getattr(x, "number", None) not in with_landmarks.landmarks
        ),
        landmarks={},
        frame=None,
    )


def test_the_checker_rejects_faults():
    """Code that is not dead, with a register changed, an instruction dropped or a note dropped."""
    caught = planted = 0
    for seed in range(12):
        chance = random.Random(seed)
        function = random_function(chance, RV32, 3, 12)
        listing = checked(function)
        for at, line in enumerate(listing.lines):
            if isinstance(line, Op) and line.result and line.name != "jalr":
                for fault in ((), (replace(line, result=line.result % 20 + 10),)):
                    lines = (*listing.lines[:at], *fault, *listing.lines[at + 1 :])
                    planted += 1
                    try:
                        check(function, replace(listing, lines=lines), RV32)
                    except AssertionError:
                        caught += 1
    # The rest are in operands of branches that go to the same code either way, or beyond a trap.
    assert planted > 100 and caught > 0.9 * planted


@settings(SEEDED, max_examples=100)
@given(
    st.lists(
        st.tuples(st.sampled_from((0, 2, 3, 4, 5, 6)), st.integers(1, 6), st.integers(1, 9)), max_size=14
    )
)
def test_the_cut_is_the_least(links):
    def cost(side):
        return sum(weight for start, end, weight in links if side[start] and not side[end])

    side = source_side(7, links)
    assert side[SOURCE] and not side[SINK]
    assert cost(side) == min(cost([True, False, *(bits >> i & 1 for i in range(5))]) for bits in range(32))


def test_a_result_waits_until_its_register_is_free():
    low, high = Op("add", 70, (64, 65)), Op("sltu", 71, (64, 66))
    function = function_of((64, 65, 66), block(low, high, Op("sub", 72, (71, 66)), returns(70, 72)))
    assert "mv" not in names(checked(function).lines)


def test_loads_change_places_unless_volatile():
    def moves(volatile):
        loads = (Op("lw", 70 + word, (64,), 4 * word, volatile) for word in range(2))
        return names(checked(function_of((64,), block(*loads, returns(70, 71)))).lines).count("mv")

    assert (moves(False), moves(True)) == (0, 1)


@pytest.mark.parametrize("arms", [(64, 65), (65, 64)])
def test_a_pick_is_a_branch_and_a_move(arms):
    pick = Pick(Condition("blt", 64, 65), ((70, *arms),))
    function = function_of((64, 65), block(pick, Op("xori", 71, (70,), 1), returns(71)))
    assert names(checked(function).lines) == ["b", "mv", "xori", "jalr"]


def test_an_arm_is_computed_in_place_of_the_move():
    steps = Op("sub", 70, (ZERO, 64)), Pick(Condition("blt", 64, ZERO), ((71, 70, 64),))
    assert names(checked(function_of((64,), block(*steps, returns(71)))).lines) == ["b", "sub", "jalr"]


def test_both_arms_return_where_that_saves_a_move():
    arms = Op("add", 70, (64, 65)), Op("sub", 71, (64, 65))
    function = function_of(
        (64, 65), block(*arms, Pick(Condition("blt", 64, 65), ((72, 70, 71),)), returns(72))
    )
    assert sorted(names(checked(function).lines)) == ["add", "b", "jalr", "jalr", "sub"]


def test_a_loop_is_rotated_and_has_no_move():
    function = function_of(
        (64, 65),
        block(Goto(1, (64, ZERO))),
        block(Fork(Condition("beq", 70, 65), Goto(3), Goto(2), 0.1), takes=(70, 71), runs=10),
        block(
            Op("addi", 72, (70,), 4),
            Op("lw", 73, (70,), 0),
            Op("add", 74, (71, 73)),
            Goto(1, (72, 74)),
            runs=9,
        ),
        block(returns(71)),
    )
    assert names(loop_of(checked(function))) == ["lw", "addi", "add", "b"]


def test_a_test_of_the_old_value_costs_no_move():
    steps = Op("sw", None, (65, 70), 0), Op("addi", 71, (70,), -1)
    function = function_of(
        (64, 65),
        block(Goto(1, (64,))),
        block(*steps, Fork(Condition("bne", 70, ZERO), Goto(1, (71,)), Goto(2), 0.9), takes=(70,), runs=10),
        block(returns(71)),
    )
    assert names(loop_of(checked(function))) == ["addi", "sw", "b"]


def test_picks_that_share_an_arm_share_its_move():
    inner = Pick(Condition("blt", 65, 66), ((70, 65, 64),))
    outer = Pick(Condition("beq", 67, ZERO), ((71, 65, 70),))
    function = function_of((64, 65, 66, 67), block(inner, outer, returns(71)))
    assert names(checked(function).lines).count("mv") == 1


def crowded_loop(calls):
    """Forty values are live through a loop that uses none of them, and may make a rare call."""
    values = range(100, 140)
    return function_of(
        (64, 65),
        block(*(Op("lw", value, (64,), 4 * value) for value in values), Goto(1, (64,))),
        block(
            Op("lw", 71, (70,), 0),
            Fork(Condition("beq", 71, 64), Goto(2), Goto(3), 0.001),
            takes=(70,),
            runs=50,
        ),
        block(*[CallOp("g")] * calls, Op("sw", None, (71, ZERO), 0), Goto(3), runs=0.05),
        block(Fork(Condition("bne", 71, 65), Goto(1, (71,)), Goto(4), 0.98), runs=50),
        block(*(Op("sw", None, (64, value), 4 * value) for value in values), returns()),
    )


@pytest.mark.parametrize("calls", [0, 1])
def test_spills_stay_out_of_a_loop(calls):
    listing = checked(crowded_loop(calls))
    start = next(
        at
        for at, line in enumerate(listing.lines)
        if getattr(line, "immediate", None) == 0 and line.name == "lw" and line.sources != (SP,)
    )
    assert names(listing.lines[start:])[:3] == ["lw", "b", "b"]


def test_values_that_outlast_very_many_blocks_wait_in_memory(monkeypatch):
    monkeypatch.setattr(import_module("rvopt.codegen.regalloc.prespill"), "_MOST_LIVE", 4)
    monkeypatch.setattr(import_module("rvopt.codegen.regalloc.prespill"), "_FREE", 1)
    for seed in range(15):
        checked(random_function(random.Random(seed), RV32))
    assert names(checked(crowded_loop(0)).lines).count("lw") > 75


def test_constants_are_made_again_and_not_spilled():
    constants = [Op("addi", value, (ZERO,), value) for value in range(100, 140)]
    stores = [Op("sw", None, (64, value), 4 * value) for value in range(100, 140)]
    assert "lw" not in names(
        checked(function_of((64,), block(*constants, *stores, returns())), parse_target("rv32e")).lines
    )


def test_an_early_return_makes_no_frame():
    function = function_of(
        (64, 65),
        block(Fork(Condition("beq", 64, ZERO), Goto(2, (64,)), Goto(1))),
        block(CallOp("g", ((A0, 64),), ((A0, 70),)), Op("add", 71, (70, 65)), Goto(2, (71,)), runs=0.5),
        block(returns(72), takes=(72,)),
    )
    listing = checked(function)
    assert names(listing.lines)[0] == "b" and "mv" not in names(listing.lines)


def test_arguments_in_a_cycle_need_no_spare_register():
    """RV32E's nine temporaries all hold a value, and all change places."""
    values, rotated = tuple(range(70, 79)), (*range(71, 79), 70)
    function = function_of(
        (64,),
        block(
            *(Op("lw", value + 10, (64,), value) for value in values), Goto(1, tuple(v + 10 for v in values))
        ),
        block(Fork(Condition("bne", 70, 71), Goto(1, rotated), Goto(2), 0.9), takes=values, runs=10),
        block(returns(70)),
    )
    assert (
        {"xor"}
        <= set(names(checked(function, parse_target("rv32e")).lines))
        <= {"lw", "xor", "mv", "b", "j", "jalr"}
    )


def test_slots_are_shared_unless_a_call_returns_twice():
    def frame(attributes):
        steps = []
        for first in (100, 200):
            values = range(first, first + 20)
            steps += [*(Op("lw", value, (64,), value) for value in values), CallOp("setjmp")]
            steps += [Op("sw", None, (64, value), value) for value in values]
        function = function_of((64,), block(*steps, returns()), attributes=frozenset(attributes))
        return -checked(function, parse_target("rv32e")).frame[-1]

    assert frame(()) < 100 < 150 < frame({"returns-twice"})


def test_for_size_registers_are_chosen_to_compress():
    steps = (
        Op("slli", 70, (65,), 3),
        Op("xor", 71, (66, 70)),
        Op("sub", 72, (71, 64)),
        Op("and", 73, (72, 64)),
    )
    listing = checked(function_of((64, 65, 66), block(*steps, returns(73))), objective="size")
    assert len(assemble(listing, RV32, {}).data) == 10


def test_for_size_tails_are_merged():
    def arm(first):
        return block(Op("addi", first, (65,), first), CallOp("g", ((A0, first),)), CallOp("h"), returns())

    function = function_of(
        (64, 65), block(Fork(Condition("beq", 64, ZERO), Goto(1), Goto(2))), arm(70), arm(71)
    )
    assert names(checked(function, objective="size").lines).count("call") == 2


def test_the_most_used_slots_are_nearest():
    stores = [Op("sw", None, (SP, 64), FrameAddress("slot", index)) for index in (0, 1, 1)]
    function = function_of((64,), block(*stores, returns()), slots=(Slot(1000, 4), Slot(4, 4)))
    large, small, bottom = checked(function).frame
    assert bottom == small < large


def test_a_frame_over_the_limit_is_refused():
    address = Op("addi", 70, (SP,), FrameAddress("slot"))
    with pytest.raises(UnsupportedError, match="2 GiB"):
        finish(function_of((), block(address, returns(70)), slots=(Slot(1 << 31, 4),)), RV32, Options())
