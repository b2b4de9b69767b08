"""The printer, the parser and the validator."""

import pickle
import random

import pytest

from rvopt.codegen.context import CodegenContext
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.mir.parser import parse_function
from rvopt.mir.printer import print_function
from rvopt.mir.validator import validate
from rvopt.passes import MACHINE_PASSES
from rvopt.rewrite.errors import InputError
from tests.support.machine_functions import random_function

TARGET = parse_target("rv32imc")
COSTS = Costs(TARGET, Options())


def parse(text):
    return parse_function(text.replace(";", "\n"), TARGET)


@pytest.mark.parametrize("seed", range(12))
def test_the_text_holds_all_that_the_next_pass_needs(seed):
    function, context = (
        random_function(random.Random(seed), TARGET),
        CodegenContext(COSTS, keeps_cut_points=True),
    )
    for name, run in MACHINE_PASSES.items():
        text = print_function(function)
        parsed = parse_function(text, TARGET)
        assert print_function(parsed) == text
        parsed.next_register, parsed.next_label = function.next_register, function.next_label
        function = run(function, context)
        validate(function)
        assert print_function(run(parsed, context)) == print_function(function), name


def test_any_name_and_location_survive_every_pass():
    name = repr("a] -> 'b\" @\n\\")
    text = f"function {name} ilp32\nbb0:\n  %0:a0 = entry\n  %1 = xori %0 [1] @37\n"
    text += f"  tail %1:a0 [callee({name}, 'ilp32')] @40\n"
    function = parse_function(text, TARGET)
    assert print_function(function) == text
    for _, run in MACHINE_PASSES.items():
        function = run(function, CodegenContext(COSTS))
    assert [instr.location for instr in function.instructions()] == [37, 40]


def test_a_long_chain_of_blocks_passes_between_processes():
    function = parse(
        "".join(f"bb{n}:; %{n} = lui [1]; jump -> bb{n + 1};" for n in range(2000)) + "bb2000:; ret"
    )
    received = pickle.loads(pickle.dumps(function))
    assert print_function(received) == print_function(function) and received.blocks[0].instrs[0].is_simple


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bb0:; ret q0", "line 2: q0 is not a register"),
        ("bb0:; jump -> bb7", "line 2: there is no bb7"),
        ("bb0:; %0 = lui [1]", "needs a terminator"),
        ("bb0:; ret; ret", "line 3: expected a label"),
        ("bb0:; %0 = lui [open('x')]; ret", "line 2: expected a number"),
        ("function 'f' fast; bb0:; ret", "fast is not declared"),
    ],
)
def test_bad_text_is_refused_with_its_line(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bb0:; ret %0:a0", "used before it is defined"),
        ("bb0:; beq zero, zero -> bb1, bb2; bb1:; %0 = lui [1]; jump -> bb2; bb2:; ret %0:a0", "used before"),
        ("bb0:; %0 = lui [1]; %0 = lui [2]; ret", "defined twice"),
        ("bb0:; beq zero, zero -> bb1; bb1:; ret", "wrong number of successors"),
        ("bb0:; jump -> bb0", "may not lead to bb0"),
        ("bb0:; %0 = lui [1]; ret %0:v8", "v8 cannot hold %0"),
        ("bb0:; %0 = lw sp [frame('slot', 2)]; ret", "no such place"),
        ("stack usage(0); bb0:; ret a1:a0", "not the register that its constraint asks for"),
        (
            "convention c (a0) (a0) (s0) (ra, a0) 16 4 1; function 'f' c; bb0:; tail [callee('g')]",
            "must keep",
        ),
    ],
)
def test_the_validator_names_the_fault(text, cause):
    with pytest.raises(ValueError, match=cause):
        validate(parse(text))
