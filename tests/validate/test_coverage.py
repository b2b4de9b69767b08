"""`--verify` proves what the compiler emits for systems code, and a build says how its proofs ended."""

from __future__ import annotations

import json
import re
from pathlib import Path

import pytest

import rvopt
from rvopt.cli import main
from rvopt.emit import llvm_assembler
from rvopt.errors import InputError
from tests.commands.test_cc import in_an_empty_folder  # noqa: F401
from tests.support.in_process import cc

PROGRAMS = Path(__file__).parent / "programs"


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("atomics", "-march=rv64gc -O2"),
        ("atomics", "-march=rv32imc -Os"),
        ("assembly", "-march=rv64gc -O2"),
        ("assembly", "-march=rv32gc -Oz -mno-relax -fPIC"),
        ("conventions", "-march=rv32imac_zcmp -Oz -fstack-protector-strong -fcommon"),
        ("conventions", "-march=rv32imafc -Os -msave-restore -g -mcmodel=medany"),
        ("conventions", "-march=rv32ec -mabi=ilp32e -O2 -mno-strict-align"),
        ("conventions", "-march=rv64gc -O2 -fPIC"),
        ("conventions", "-march=rv64gc -mabi=lp64 -O0"),
        ("secrets", "-march=rv32imc -O2 --constant-time"),
        ("secrets", "-march=rv64gc -Os --constant-time"),
    ],
)
def test_every_function_is_proved(name, flags):
    said = cc("--verify", "-w", *flags.split(), "-c", PROGRAMS / f"{name}.c")
    assert re.fullmatch(r"rvopt: proved (\d\d) of \1 functions \(.*\); 0 undecided\n", said)


def test_a_build_ends_with_one_line_also_from_the_cache():
    Path("a.c").write_text("int a(int x) { return x + 1; } void g(void); void b(void) { g(); g(); }")
    Path("b.c").write_text("void g(void *); void c(int n) { g(__builtin_alloca(n)); }")
    for _ in range(2):
        assert cc("--verify", "-O2", "-march=rv32im", "-c", "a.c", "b.c", status=3).splitlines() == [
            "b.c: in function 'c': warning: undecided: it uses alloca",
            "rvopt: proved 2 of 3 functions (1 whole, 1 by passes); 1 undecided",
        ]


def test_shared_routines_and_merged_functions_have_proofs(capsys):
    text = "declare void @use(i32)\n"
    for name in "ab":
        text += f"define internal void @{name}(i32 %x) unnamed_addr minsize {{\n"
        text += "call void @use(i32 %x)\ncall void @use(i32 %x)\nret void\n}\n"
    for number in range(8):
        text += f"define i32 @f{number}(i32 %x, i32 %y, i32 %z) minsize {{\ncall void @a(i32 {number})\n"
        text += "call void @b(i32 %x)\ncall void @use(i32 %y)\nret i32 %z\n}\n"
    Path("f.ll").write_text(text)
    words = [
        "compile",
        "f.ll",
        "-j1",
        "--march",
        "rv32imc",
        "--objective",
        "size",
        "--verify",
        "--emit",
        "json",
    ]
    assert main(words) == 0
    output, said = capsys.readouterr()
    assert said == "rvopt: proved 10 of 10 functions (0 whole, 10 by passes); 0 undecided\n"
    functions = json.loads(output)["functions"]
    assert len(functions) > 9
    assert [each["proof"]["status"] for each in functions] == ["proved"] * len(functions)
    assert functions[0]["merged"] == [{"name": "b", "proof": {"status": "proved", "method": "passes"}}]


def test_without_an_assembler_the_text_is_written_and_is_undecided(monkeypatch):
    def find_clang():
        raise InputError("clang was not found")

    monkeypatch.setattr(llvm_assembler, "find_clang", find_clang)
    ir = 'define void @f() {\ncall void asm sideeffect "wfi", ""()\nret void\n}'
    text = rvopt.compile_ir(ir, rvopt.Settings(verify=True)).to_assembly()
    assert re.search("undecided: there is no object to read back.*clang was not found", text)
