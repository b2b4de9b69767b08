"""Inline and file-scope assembly, from C to a run under QEMU."""

import json
from pathlib import Path

import pytest

from tests.emit.programs import TARGETS, cc, contents, link, rvopt, status
from tests.support import tools

PROGRAM = Path(__file__).with_name("inline_assembly.c")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("xlen", [32, 64])
def test_constraints_modifiers_and_directives(xlen, level):
    flags = ["--no-fallback", *TARGETS[xlen], level, "-ffunction-sections", PROGRAM]
    cc(*flags, "-c", "-o", "f.o")
    link("ld.lld", xlen, "f.o")
    assert status(xlen) == 0
    cc(*flags, "-S", "-o", "f.s")
    tools.run("gnu-as", *TARGETS[xlen][:2], "f.s", "-o", "f.o")
    link("gnu-ld", xlen, "f.o")
    assert status(xlen) == 0


@pytest.mark.parametrize("command", [["cc", "-O2"], ["cc", "-g"], ["compile"]])
def test_errors_name_the_file_and_line(command):
    Path("f.h").write_text('\nstatic inline void g(void) { asm("nop\\n wrong"); }\n')
    Path("f.c").write_text('#include "f.h"\nvoid f(void) { g(); }\nasm("nop\\n"\n"worse a0");\n')
    done = rvopt(*command, "-c", "f.c")
    assert done.returncode == 2
    assert "f.h:2: in assembly `wrong`: unrecognized instruction" in done.stderr
    assert "f.c:4: in assembly `worse a0`: unrecognized instruction" in done.stderr
    assert not Path("f.o").exists()


def test_warnings_follow_the_options():
    Path("f.c").write_text('\nvoid f(void) { asm(".warning \\"careful\\""); }')
    assert "f.c:2: warning: in assembly" in cc("-c", "f.c")
    assert "f.c:2: warning: in assembly" in rvopt("compile", "-c", "f.c").stderr
    assert cc("-w", "-c", "f.c") == ""
    for flag in "-Werror", "-Wa,--fatal-warnings":
        assert rvopt("cc", flag, "-c", "f.c").returncode == 2


def test_included_files_are_found_and_never_stale():
    Path("folder").mkdir()
    Path("f.c").write_text('asm(".data\\n.include \\"x.s\\"");')
    for number in 1, 2:
        Path("folder/x.s").write_text(f".byte {number}")
        cc("--no-fallback", "-Wa,-Ifolder", "-c", "f.c")
        assert contents("f.o", ".data") == bytes([number])


def test_the_text_may_use_every_extension_of_its_function():
    Path("f.c").write_text(
        'void f(void) { asm("th.sync\\n cbo.zero (a0)"); }\n'
        '__attribute__((target("arch=+zicond,+xtheadba")))\n'
        'void g(void) { asm("czero.eqz a0, a0, a0\\n th.addsl a0, a0, a0, 1"); }'
    )
    for more in [], ["-save-temps"]:
        cc("--no-fallback", "-march=rv64gc_zicboz_xtheadsync", *more, "-c", "f.c")
        listing = tools.run("llvm-objdump", "-d", "--mattr=+zicond,+xtheadba,+xtheadsync", "f.o")
        assert all(name in listing for name in ("th.sync", "cbo.zero", "czero.eqz", "th.addsl"))


def test_json_raw_bytes_and_proofs():
    Path("f.c").write_text('int f(int x) { asm("neg %0, %0" : "+r"(x)); return x; }')
    done = rvopt("compile", "f.c", "--verify", "--emit", "json")
    (function,) = json.loads(done.stdout)["functions"]
    assert function["instructions"] == ["neg a0, a0", "ret"]
    assert (done.returncode, function["proof"]) == (0, {"status": "proved", "method": "whole"})
    done = rvopt("compile", "f.c", "--emit", "hex")
    assert (done.returncode, "raw bytes cannot hold" in done.stderr) == (2, True)


def test_blank_assembly_needs_no_assembler(monkeypatch):
    Path("f.ll").write_text('define void @f() {\n call void asm sideeffect "", ""()\n ret void\n}')
    monkeypatch.setenv("RVOPT_CLANG", "none")
    assert rvopt("compile", "-c", "f.ll").returncode == 0
    Path("f.ll").write_text('module asm "nop"')
    assert "needs clang's assembler" in rvopt("compile", "-c", "f.ll").stderr
