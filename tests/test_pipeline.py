"""The pass list: each IR pass on its files in tests/passes, `--print-after`, and the module stage.

RVOPT_UPDATE_EXPECTED=1 rewrites the expected output. A case's first line may set march and Options' fields.
"""

import ast
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import rvopt
from rvopt import passes
from rvopt.codegen.context import CodegenContext
from rvopt.emit import assemble, instruction_texts
from rvopt.ir.module import Symbol
from rvopt.ir.parser import parse_function
from rvopt.ir.printer import print_function
from rvopt.ir.validator import validate
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.midend.context import Context
from rvopt.mir import parser as mir_parser
from rvopt.mir import printer as mir_printer
from tests.support import tools
from tests.support.native import SOURCES

CASES = sorted(Path(__file__).with_name("passes").glob("*/*.ir"))


def test_every_pass_has_a_case():
    assert {case.parent.name for case in CASES} == set(passes.IR_PASSES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.stem}")
def test_pass(case):
    text = case.read_text()
    given = {key: ast.literal_eval(value) for key, value in re.findall(r"(\w+)=(\S+)", text.splitlines()[0])}
    function, earlier = parse_function(text), given.pop("after", "").split(",")
    validate(function)
    target = replace(parse_target(given.pop("march", "rv32im")), code_model=given.pop("code_model", "medlow"))
    symbols = {name: Symbol(name, "object", tls="dynamic") for name in given.pop("thread_local", "").split()}
    symbols |= {name: Symbol(name, "function", defined=False) for name in given.pop("library", "").split()}
    symbols |= {name: Symbol(name, "object", anchor=("all", at)) for name, at in given.pop("merged", ())}
    context = Context(function, symbols, target, Options(**given))
    for name in filter(None, [*earlier, case.parent.name]):
        before, function = function, passes.IR_PASSES[name](function, context)
    assert function != before
    function = replace(function, slots=tuple(context.slots))
    validate(function)
    tools.assert_as_expected(print_function(function), case.with_suffix(".expected"))


def rvopt_compile(*words):
    return subprocess.run([sys.executable, "-m", "rvopt", "compile", *words], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "march"), [("control", "rv32ic"), ("memory", "rv64imc"), ("loops", "rv32im")]
)
def test_what_is_printed_after_each_pass_is_valid_and_reads_back(name, march):
    tools.tool("clang")
    done = rvopt_compile(SOURCES / f"{name}.c", "--march", march, "-O1", "--print-after", "all")
    assert done.returncode == 0, done.stderr[-500:]
    dumps = re.findall(r"^; after (\S+)\n(.*?\n)\n", done.stderr, re.M | re.S)
    assert {name for name, _ in dumps} == set(passes.PASS_NAMES)
    for text in {text for _, text in dumps}:
        if text.startswith("function @"):
            assert print_function(parse_function(text)) == text
        else:
            assert mir_printer.print_function(mir_parser.parse_function(text, parse_target(march))) == text


def test_one_pass_is_printed_and_the_code_is_the_same():
    done = rvopt_compile("-e", "u8 x: x + 1", "--print-after", "legalize-types")
    assert re.findall("^; after (.*)", done.stderr, re.M) == ["legalize-types"]
    assert done.stdout == rvopt_compile("-e", "u8 x: x + 1").stdout
    done = rvopt_compile("-e", "x", "--print-after", "gvn")
    assert (done.returncode, "no pass 'gvn': use all, read, mem2reg" in done.stderr) == (2, True)


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_module_stage_sees_every_function_and_decides_what_is_assembled(monkeypatch, jobs):
    def exchange(module):
        functions = module.functions
        module.functions = [
            replace(other, name=each.name) for each, other in zip(functions, functions[::-1], strict=True)
        ]

    monkeypatch.setitem(passes.MODULE_PASSES, "exchange", exchange)
    ir = "define i32 @one() {\n ret i32 1\n}\ndefine i32 @two() {\n ret i32 2\n}"
    functions = rvopt.compile_ir(ir, rvopt.Settings(jobs=jobs)).functions
    assert [(each.name, each.instructions[0]) for each in functions] == [
        ("one", "li a0, 2"),
        ("two", "li a0, 1"),
    ]
    with pytest.raises(rvopt.RefutedError):
        rvopt.compile_ir(ir, rvopt.Settings(jobs=jobs, verify=True))


def test_a_function_and_its_call_each_follow_their_own_convention():
    function = parse_function(
        "function @f(%x:i32) {convention='fast'}\nb0:\n"
        "%y:i32 = call @g:i32, %x {convention='cold'}\nreturn %y"
    )
    context = Context(function, {}, target := parse_target("rv32i"), Options())
    standard = context.conventions["c"]
    context.conventions["fast"] = replace(standard, name="fast", arguments=(12,), results=(13,))
    context.conventions["cold"] = replace(standard, name="cold", arguments=(14,), results=(15,))
    for run in passes.IR_PASSES.values():
        function = run(function, context)
    machine = passes.select_instructions(function, context).function
    code = assemble(passes.generate_code(machine, CodegenContext(context.costs)), target, {})
    moves = [text for text in instruction_texts(code) if text.startswith(("mv", "call"))]
    assert moves == ["mv a4, a2", "call g", "mv a3, a5"]
