"""The register allocator, frames and block layout, under the symbolic checker."""

import random
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rvopt import passes
from rvopt.codegen.context import CodegenContext
from rvopt.codegen.regalloc.min_cut import SINK, SOURCE, source_side
from rvopt.codegen.regalloc.prespill import prespill
from rvopt.emit import assemble
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.mir.instruction import NOTES, OPPOSITE
from rvopt.mir.parser import parse_function
from rvopt.mir.validator import validate
from rvopt.rewrite.errors import UnsupportedError
from tests.support.allocation_checker import check
from tests.support.machine_functions import random_function

RV32, RV32E = parse_target("rv32imc"), parse_target("rv32e")
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
THRIFTY = "convention thrifty (a0, a1) (a0) (s0, s1, a2, a3) (ra, a0, a1, t1) 16 4 1"


def finish(function, target=RV32, objective="speed", cut_points=True, until="align-targets"):
    context = CodegenContext(Costs(target, Options(objective)), cut_points)
    return passes.generate_code(function, context, "constant-hoisting", until)


def checked(function, target=RV32, objective="speed"):
    validate(function)
    finished = finish(function, target, objective)
    validate(finished)
    check(finished, target)
    return finished


def parse(*lines, head="function 'f'", target=RV32):
    """Its parameters are %0 to %3, and `;` also ends a line."""
    text = ";".join((head, "bb0:", "%0:a0, %1:a1, %2:a2, %3:a3 = entry", *lines))
    return parse_function(text.replace(";", "\n"), target)


def code_of(function):
    """The instructions in the order of memory, each with its block and the block that it names."""
    return [
        (block, instr, target)
        for block, following in function.with_following()
        for instr, target in (*((each, None) for each in block.instrs), *block.closing(following))
        if instr.name not in NOTES
    ]


def names(function):
    """The mnemonics, with `b` for a branch."""
    return ["b" if instr.name in OPPOSITE else instr.name for _, instr, _ in code_of(function)]


def loop_of(function):
    """The mnemonics from the target of the last backward branch to that branch."""
    code = code_of(function)
    backward = (
        at for at, (b, instr, to) in enumerate(code) if instr.name in OPPOSITE and to.label <= b.label
    )
    end = max(backward)
    start = next(at for at, (block, _, _) in enumerate(code) if block.label >= code[end][2].label)
    return names(function)[start : end + 1]


@pytest.mark.parametrize("objective", ["speed", "size"])
@pytest.mark.parametrize("march", ["rv32im", "rv32ec", "rv64imc"])
@settings(SEEDED, max_examples=35)
@given(blocks=st.integers(1, 10), steps=st.sampled_from((2, 6, 15, 50)), seed=st.integers(0, 1 << 32))
def test_random_functions_pass_the_checker(march, objective, blocks, steps, seed):
    target = parse_target(march)
    function = random_function(random.Random(f"{march} {objective} {seed}"), target, blocks, steps)
    plain, with_cut_points = (
        finish(function.copy(), target, objective, each, "regalloc") for each in (False, True)
    )
    checked(function, target, objective)
    assert [each[1] for each in code_of(plain)] == [each[1] for each in code_of(with_cut_points)]


def test_the_checker_rejects_faults():
    """Code that is not dead, with a register changed or an instruction dropped."""
    caught = planted = 0
    for seed in range(12):
        function = checked(random_function(random.Random(seed), RV32, 3, 12))
        for block in function.blocks:
            right = block.instrs
            for at, instr in enumerate(right):
                if instr.defs and instr.name != "call":
                    for fault in ((), (replace(instr, defs=(instr.defs[0] % 20 + 10,)),)):
                        block.instrs = [*right[:at], *fault, *right[at + 1 :]]
                        planted += 1
                        try:
                            check(function, RV32)
                        except AssertionError:
                            caught += 1
            block.instrs = right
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
    function = parse("%4 = add %0, %1; %5 = sltu %0, %2; %6 = sub %5, %2; ret %4:a0, %6:a1")
    assert "mv" not in names(checked(function))


@pytest.mark.parametrize(("flag", "moves"), [("", 0), ("!ordered", 1)])
def test_loads_change_places_unless_volatile(flag, moves):
    function = parse(f"%4 = lw %0 [0] {flag}; %5 = lw %0 [4] {flag}; ret %4:a0, %5:a1")
    assert names(checked(function)).count("mv") == moves


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%4 = select %0, %1, %0, %1 ['blt']; %5 = xori %4 [1]", "b mv xori ret"),
        ("%4 = select %0, %1, %1, %0 ['blt']; %5 = xori %4 [1]", "b mv xori ret"),
        ("%4 = sub zero, %0; %5 = select %0, zero, %4, %0 ['blt']", "b sub ret"),
        ("%4 = add %0, %1; %6 = sub %0, %1; %5 = select %0, %1, %4, %6 ['blt']", "b add ret sub ret"),
    ],
)
def test_a_select_needs_no_more_than_one_move(text, expected):
    assert names(checked(parse(text, "ret %5:a0"))) == expected.split()


def test_selects_that_share_an_arm_share_its_move():
    function = parse("%4 = select %1, %2, %1, %0 ['blt']; %5 = select %3, zero, %1, %4 ['beq']; ret %5:a0")
    assert names(checked(function)).count("mv") == 1


def test_a_loop_is_rotated_and_has_no_move():
    function = parse(
        "jump -> bb1(%0, zero)",
        "bb1(%4, %5) frequency=10:; beq %4, %1 -> bb3 0.1, bb2 0.9",
        "bb2 frequency=9:; %6 = addi %4 [4]; %7 = lw %4 [0]; %8 = add %5, %7; jump -> bb1(%6, %8)",
        "bb3:; ret %5:a0",
    )
    assert loop_of(checked(function)) == ["lw", "addi", "add", "b"]


def test_a_test_of_the_old_value_costs_no_move():
    function = parse(
        "jump -> bb1(%0)",
        "bb1(%4) frequency=10:; sw %1, %4 [0]; %5 = addi %4 [-1]; bne %4, zero -> bb1(%5) 0.9, bb2 0.1",
        "bb2:; ret %5:a0",
    )
    assert loop_of(checked(function)) == ["addi", "sw", "b"]


def loads(values):
    return ";".join(f"%{value} = lw %0 [{4 * value}]" for value in values)


def stores(values):
    return ";".join(f"sw %0, %{value} [{4 * value}]" for value in values)


def crowded_loop(calls):
    """Forty values are live through a loop that uses none of them, and may make a rare call."""
    return parse(
        f"{loads(range(10, 50))}; jump -> bb1(%0)",
        "bb1(%4) frequency=50:; %5 = lb %4 [0]; beq %5, %0 -> bb2 0.001, bb3 0.999",
        "bb2 frequency=0.05:;" + "call [callee('g')];" * calls + "sw %5, zero [0]; jump -> bb3",
        "bb3 frequency=50:; bne %5, %1 -> bb1(%5) 0.98, bb4 0.02",
        f"bb4:; {stores(range(10, 50))}; ret",
    )


@pytest.mark.parametrize("calls", [0, 1])
def test_spills_stay_out_of_a_loop(calls):
    assert "lb b b" in " ".join(names(checked(crowded_loop(calls))))


def test_values_that_outlast_very_many_blocks_wait_in_memory(monkeypatch):
    monkeypatch.setitem(prespill.__globals__, "_MOST_LIVE", 4)
    monkeypatch.setitem(prespill.__globals__, "_FREE", 1)
    for seed in range(15):
        checked(random_function(random.Random(seed), RV32))
    assert names(checked(crowded_loop(0))).count("lw") > 75


def test_constants_are_rematerialized_and_not_spilled():
    constants = (f"%{value} = addi zero [{value}]" for value in range(10, 50))
    assert "lw" not in names(checked(parse(*constants, stores(range(10, 50)), "ret", target=RV32E), RV32E))


def test_an_early_return_makes_no_frame():
    function = parse(
        "beq %0, zero -> bb2(%0), bb1",
        "bb1 frequency=0.5:; %4:a0 = call %0:a0 [callee('g')]; %5 = add %4, %1; jump -> bb2(%5)",
        "bb2(%6):; ret %6:a0",
    )
    code = names(checked(function))
    assert code[0] == "b" and "mv" not in code


@pytest.mark.parametrize(("convention", "saves"), [("ilp32", 3), ("thrifty", 1)])
def test_a_call_that_clobbers_fewer_registers_saves_spills(convention, saves):
    call = f"%4:a0 = call %0:a0 [callee('g', '{convention}')]"
    function = parse(call, "%5 = add %4, %2; %6 = add %5, %3; ret %6:a0", head=f"{THRIFTY}; function 'f'")
    assert names(checked(function)).count("sw") == saves


def test_a_function_saves_what_its_convention_keeps_and_its_callee_does_not():
    text = f"{THRIFTY}\nfunction 'f' thrifty\nbb0:\nentry\ncall [callee('g')]\nret"
    saved = [
        instr.uses[1] for _, instr, _ in code_of(checked(parse_function(text, RV32))) if instr.name == "sw"
    ]
    assert saved == [1, 12, 13]


def test_a_callee_may_ask_for_a_more_aligned_stack():
    head = THRIFTY.replace(" 16 ", " 64 ") + "; function 'f'"
    code = code_of(finish(parse("call [callee('g', 'thrifty')]; ret", head=head)))
    assert any(instr.name == "andi" and instr.immediate == -64 for _, instr, _ in code)


def test_tied_and_early_clobber_operands_and_several_results():
    function = finish(
        parse(
            "%4, %5 = pair %0:early, %1:early; %6 = update %4, %2:tied; %7 = add %6, %2",
            "%8, %9:a1 = text %5, %7:a0 !ordered !clobbers(a2, a3); sw %8, %9 [0]; ret %3:a0",
        )
    )
    validate(function)
    found = {instr.name: instr for _, instr, _ in code_of(function)}
    assert len({*found["pair"].defs, *found["pair"].uses}) == 4
    assert found["update"].defs[0] == found["update"].uses[1] != found["add"].uses[1]
    assert (found["text"].defs[1], found["text"].uses[1]) == (11, 10)
    assert code_of(function)[-2][1].uses != (13,)


def test_arguments_in_a_cycle_need_no_spare_register():
    """RV32E's nine temporaries all hold a value, and all change places."""
    first, taken, rotated = (
        ", ".join(f"%{value}" for value in values)
        for values in (range(10, 19), range(20, 29), (*range(21, 29), 20))
    )
    function = parse(
        f"{loads(range(10, 19))}; jump -> bb1({first})",
        f"bb1({taken}) frequency=10:; bne %20, %21 -> bb1({rotated}) 0.9, bb2 0.1",
        "bb2:; ret %20:a0",
        target=RV32E,
    )
    assert {"xor"} <= set(names(checked(function, RV32E))) <= {"lw", "xor", "mv", "b", "jump", "ret"}


def test_slots_are_shared_unless_a_call_returns_twice():
    def frame(head):
        parts = (
            f"{loads(each)}; call [callee('setjmp')]; {stores(each)}"
            for each in (range(10, 30), range(30, 50))
        )
        return checked(parse(*parts, "ret", head=head, target=RV32E), RV32E).stack.size

    assert frame("function 'f'") < 100 < 150 < frame("function 'f'; attributes ('returns-twice',)")


def test_for_size_registers_are_chosen_to_compress():
    function = parse("%4 = slli %1 [3]; %5 = xor %2, %4; %6 = sub %5, %0; %7 = and %6, %0; ret %7:a0")
    assert len(assemble(checked(function, objective="size"), RV32, {}).data) == 10


def test_for_size_tails_are_merged():
    arms = (
        f"bb{n}:; %{n} = addi %1 [{n}]; call %{n}:a0 [callee('g')]; call [callee('h')]; ret" for n in (7, 8)
    )
    assert names(checked(parse("beq %0, zero -> bb7, bb8", *arms), objective="size")).count("call") == 2


def test_the_most_used_slots_are_nearest():
    uses = (f"sw sp, %0 [frame('slot', {index})]" for index in (0, 1, 1))
    function = parse(*uses, "ret", head="function 'f'; slots (slot(1000, 4), slot(4, 4))")
    large, small, bottom = checked(function).slot_offsets
    assert bottom == small < large


def test_a_frame_over_the_limit_is_refused():
    function = parse(
        "%4 = addi sp [frame('slot')]; ret %4:a0", head=f"function 'f'; slots (slot({1 << 31}, 4),)"
    )
    with pytest.raises(UnsupportedError, match="2 GiB"):
        finish(function)
