"""Allocation on compiled C: by the symbolic checker, and by running frames and Csmith's programs."""

import subprocess
from pathlib import Path

import pytest

from rvopt import pipeline
from rvopt.codegen.context import CodegenContext
from rvopt.emit import assemble
from rvopt.mir.frame import is_realigned
from rvopt.mir.validator import validate
from tests.support import tools
from tests.support.allocation_checker import check
from tests.support.native import SOURCES, Toolchain

CSMITH_PROGRAM = """
#define assert(condition)
static int printf(const char *format, ...) { return 0; }
#define main csmith_main
#include "random.c"
void show(const char *, unsigned long long);
void run(void) { csmith_main(); show("checksum", crc32_context); }
"""


@pytest.fixture
def checked(monkeypatch):
    """Puts every function that is compiled through the checker, and lists their names."""
    names = []

    def check_and_assemble(function, target, symbols):
        validate(function)
        if function.slot_offsets is not None and not is_realigned(function):
            check(function, target)
            names.append(function.name)
        return assemble(function, target, symbols)

    monkeypatch.setattr(pipeline, "assemble", check_and_assemble)
    monkeypatch.setattr(CodegenContext, "keeps_cut_points", property(lambda _: True, lambda *_: None))
    monkeypatch.setattr(CodegenContext, "shares_code", False)
    return names


@pytest.mark.parametrize(
    ("name", "march", "objective"),
    [
        ("frames", "rv32emc", "speed"),
        ("frames", "rv64imc", "size"),
        ("control", "rv32em", "speed"),
        ("loops", "rv32imc", "size"),
    ],
)
def test_program(tmp_path, checked, name, march, objective):
    toolchain, source = Toolchain(tmp_path, march), SOURCES / f"{name}.c"
    expected = toolchain.output(toolchain.clang(source, "-DREFERENCE"))
    assert toolchain.output(toolchain.rvopt(source, level=1, objective=objective)) == expected
    assert len(checked) > 3


@pytest.mark.parametrize(
    ("seed", "march", "front_end"),
    [(2, "rv32imc", "-O2"), (5, "rv32imc", "-O0"), (6, "rv64imc_zba_zbb_zbs", "-O2")],
)
def test_csmith(tmp_path, checked, seed, march, front_end):
    csmith = tools.tool("csmith")
    includes = Path(csmith).parents[1] / "include"
    headers = next(includes.glob("csmith*/csmith.h"), None) or tools.missing(
        "Csmith's headers are not installed"
    )
    command = [csmith, "--seed", str(seed), "--max-funcs", "2", "--no-argc", "-o", "random.c"]
    subprocess.run(command, cwd=tmp_path, check=True)  # It leaves a file in its working directory.
    source = tmp_path / "program.c"
    source.write_text(CSMITH_PROGRAM)
    toolchain = Toolchain(tmp_path, march)
    for header in ("assert", "math", "stdio", "string"):  # It calls nothing from them.
        (tmp_path / f"{header}.h").touch()
    toolchain.clang_flags += f"-I{headers.parent}", f"-I{tmp_path}", "-Wno-implicit-function-declaration"
    expected = toolchain.output(toolchain.clang(source))
    assert toolchain.output(toolchain.rvopt(source, front_end)) == expected
    assert "run" in checked
