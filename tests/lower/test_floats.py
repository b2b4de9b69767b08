"""Floating point under each ABI, run beside clang's code."""

import pytest

import rvopt
from tests.support.native import SOURCES, Toolchain

ABIS = [
    ("rv32imc", "ilp32"),
    ("rv32emc", "ilp32e"),
    ("rv32imfc", "ilp32f"),
    ("rv32imfdc", "ilp32"),
    ("rv32imfdc", "ilp32f"),
    ("rv32imfdc", "ilp32d"),
    ("rv32im_zfinx", "ilp32"),
    ("rv64imfdc", "lp64"),
    ("rv64imf", "lp64f"),
    ("rv64imfdc", "lp64d"),
]
EXACT = "-fno-math-errno", "-ffp-contract=off"


@pytest.mark.parametrize(
    ("march", "mabi", "front_end", "settings"),
    [
        ("rv32imc", "ilp32", "-Oz", {"level": 1, "objective": "size"}),
        ("rv32imfc", "ilp32f", "-O2", {"level": 1, "code_model": "medany"}),
        ("rv32imfdc", "ilp32d", "-O2", {"level": 2}),
        ("rv32imfdc", "ilp32f", "-O1", {"level": 0, "code_model": "pic"}),
        ("rv64imfdc", "lp64d", "-O2", {"level": 2, "code_model": "medany"}),
        ("rv64imfdc", "lp64d", "-O0", {"level": 0}),
        ("rv64im_zdinx", "lp64", "-O2", {"level": 1}),
    ],
)
def test_operations_agree_with_clang(tmp_path, march, mabi, front_end, settings):
    toolchain, source = Toolchain(tmp_path, march, mabi), SOURCES / "floats.c"
    expected = toolchain.output(toolchain.clang(source, "-DREFERENCE", *EXACT))
    assert len(expected) == 13
    assert toolchain.output(toolchain.rvopt(source, " ".join([front_end, *EXACT]), **settings)) == expected


@pytest.mark.parametrize(("march", "mabi"), ABIS)
def test_calls_to_and_from_clangs_code(tmp_path, march, mabi):
    toolchain, source = Toolchain(tmp_path, march, mabi), SOURCES / "float_calls.c"
    callee = tmp_path / "callee.c"
    callee.write_text('#define CALLEE\n#include "float_calls.c"\n')
    theirs = [toolchain.clang(each, *EXACT) for each in (source, callee)]
    ours = [toolchain.rvopt(each, " ".join(["-O1", *EXACT]), level=1) for each in (source, callee)]
    expected = toolchain.output(*theirs)
    assert len(expected) == 11
    assert toolchain.output(ours[0], theirs[1]) == toolchain.output(theirs[0], ours[1]) == expected


@pytest.mark.parametrize("march", ["rv32imfc", "rv64imfdc", "rv32im_zfinx"])
def test_strict_code_sees_the_rounding_mode_and_raises_its_flags(tmp_path, march):
    toolchain, source = Toolchain(tmp_path, march), SOURCES / "strict.c"
    expected = toolchain.output(toolchain.clang(source))
    assert len(set(expected)) > 15
    assert toolchain.output(toolchain.rvopt(source)) == expected


def instructions(body, march="rv64gc", kind="double", **settings):
    text = f"define {kind} @f({kind} %x, {kind} %y, {kind} %z) {{\n{body}\nret {kind} %r\n}}"
    (function,) = rvopt.compile_ir(text, rvopt.Settings(march=march, **settings)).functions
    return [each.split()[0] if "__" not in each else each.split()[1] for each in function.instructions[:-1]]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%p = fmul double %x, %y\n%r = fadd double %p, %z", ["fmul.d", "fadd.d"]),
        ("%p = fmul contract double %x, %y\n%r = fadd double %p, %z", ["fmul.d", "fadd.d"]),
        ("%p = fmul contract double %x, %y\n%r = fsub contract double %p, %z", ["fmsub.d"]),
        ("%p = fmul fast double %x, %y\n%r = fsub fast double %z, %p", ["fnmsub.d"]),
        (
            "%n = fneg double %y\n%r = call double @llvm.fmuladd.f64(double %x, double %n, double %z)",
            ["fnmsub.d"],
        ),
        ("%r = fmul double %x, 2.0", ["fadd.d"]),
        ("%r = fadd double %x, 0.0", ["fmv.d.x", "fadd.d"]),
    ],
)
def test_only_flags_allow_other_results(body, expected):
    assert instructions(body) == expected


def test_half_is_computed_as_float():
    names = instructions("%r = fadd half %x, %y", kind="half")
    steps = [name for name in names if name.startswith(("__", "fadd"))]
    assert steps[:3] == ["__extendhfsf2", "__extendhfsf2", "fadd.s"]


def test_constant_time_code_has_no_floating_point():
    with pytest.raises(rvopt.InputError, match="floating point is not supported in constant-time code"):
        instructions("%r = fadd double %x, %y", constant_time=True)
