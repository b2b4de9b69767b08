"""Each pass on the files in `passes/<its name>/`. RVOPT_UPDATE_EXPECTED=1 rewrites the expected output.

A file's first line is a comment with the target and the objective.
"""

import os
from pathlib import Path

import pytest

from rvopt.codegen.context import CodegenContext
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.mir.parser import parse_function
from rvopt.mir.printer import print_function
from rvopt.mir.validator import validate
from rvopt.passes import MACHINE_PASSES

CASES = sorted(Path(__file__).with_name("passes").glob("*/*.mir"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.stem}")
def test_pass(case):
    text, expected = case.read_text(), case.with_suffix(".expected")
    _, march, objective = text.partition("\n")[0].split()
    target = parse_target(march)
    function = parse_function(text, target)
    validate(function)
    before = print_function(function)
    function = MACHINE_PASSES[case.parent.name](function, CodegenContext(Costs(target, Options(objective))))
    validate(function)
    if os.environ.get("RVOPT_UPDATE_EXPECTED"):
        expected.write_text(print_function(function))
    assert print_function(function) == expected.read_text() != before


def test_each_pass_has_a_case():
    assert {case.parent.name for case in CASES} == set(MACHINE_PASSES)
