"""`rvopt cc` in real builds, run under QEMU with Debian's RISC-V C library."""

import re
import shlex
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import tools

EXAMPLES = tools.ROOT / "examples"
RVOPT = [sys.executable, "-m", "rvopt"]
LIBRARY = Path("/usr/riscv64-linux-gnu")
FLOATING = """
volatile float __attribute__((vector_size(8))) lanes = {14, 2};
int main(void) { return (lanes / 2)[0]; }
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    tools.tool("clang")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_on_linux():
    if not (LIBRARY / "lib" / "libc.a").exists():
        tools.missing("libc6-dev-riscv64-cross is not installed")
    tools.tool("riscv64-linux-gnu-ld")
    emulator = [tools.tool("qemu-riscv64"), "-L", LIBRARY]
    return lambda *words, **options: subprocess.run(
        [*emulator, *words], capture_output=True, text=True, **options
    )


def cc(*words, **options):
    return subprocess.run([*RVOPT, "cc", *words], capture_output=True, text=True, **options)


def is_from_clang(name):
    with open(name, "rb") as file:
        comment = ELFFile(file).get_section_by_name(".comment")
        return comment is not None and b"clang" in comment.data()


def test_the_makefile_example_builds_with_both_linkers(run_on_linux):
    shutil.copytree(EXAMPLES / "wordcount", ".", dirs_exist_ok=True)
    text = "It was the best of times, it was the worst of times;\nit was an age, IT was. " + "a b c d e f g h"
    for flags in [], [f"LDFLAGS=--ld-path={tools.tool('ld.lld')}"]:
        tools.run("make", f"CC={shlex.join(RVOPT)} cc --no-fallback", *flags)
        assert run_on_linux("wordcount", input=text).stdout == "4 it\n4 was\n2 of\n"
        refused = run_on_linux("wordcount", input="x" * 70)
        assert (refused.returncode, refused.stderr) == (1, "a word is longer than 63 letters\n")
        Path("wordcount").unlink()
    assert Path("main.d").read_text().startswith("main.o: main.c table.h")
    assert not is_from_clang("main.o")
    with open("table.o", "rb") as file:
        assert ELFFile(file).get_section_by_name(".text.table_add")


def test_the_rust_example(run_on_linux):
    tools.tool("rustc")
    shutil.copytree(EXAMPLES / "rust", ".", dirs_exist_ok=True)
    tools.run("make", f"RVOPT={shlex.join(RVOPT)}")
    words = ["", "x", "superoptimizer", "z" * 999]
    assert run_on_linux("checksum", *words).stdout == "".join(
        f"{zlib.adler32(w.encode()):08x} {w}\n" for w in words
    )


def test_one_command_compiles_assembles_and_links(run_on_linux):
    Path('a "$b".c').write_text(
        "int seven(void); static int k; __attribute__((constructor)) static void set(void) { k = 6; }\n"
        "int main(void) { return seven() * k; }\n"
    )
    Path("seven.S").write_text(".globl seven\nseven: li a0, SEVEN\n ret\n")
    done = cc("--no-fallback", "-DSEVEN=7", 'a "$b".c', "seven.S", "-static")
    assert (done.returncode, done.stderr) == (0, "")
    assert run_on_linux("a.out").returncode == 42


@pytest.mark.parametrize("linker", ["riscv64-linux-gnu-ld", "ld.lld"])
def test_the_linker_keeps_what_is_retained(run_on_linux, linker):
    Path("f.c").write_text(
        '__attribute__((used, retain)) static const char kept[] = "version 7";\n'
        '__attribute__((used)) static const char other[] = "version 8";\n'
        "int main(void) { return 0; }\n"
    )
    done = cc("--no-fallback", "f.c", "-Wl,--gc-sections", f"--ld-path={tools.tool(linker)}")
    assert done.returncode == 0
    assert b"version 7" in Path("a.out").read_bytes()
    assert b"version 8" not in Path("a.out").read_bytes()


def test_a_file_that_rvopt_cannot_compile_goes_to_clang(run_on_linux):
    done = cc("-c", "-x", "c", "-", "-o", "f.o", input=FLOATING)
    assert done.returncode == 0
    assert re.search("in function 'main': .*floating-point.*; clang compiles this file", done.stderr)
    assert is_from_clang("f.o")
    assert cc("f.o").returncode == 0
    assert run_on_linux("a.out").returncode == 7


@pytest.mark.parametrize("flag", ["--no-fallback", "--constant-time", "--verify"])
def test_fallback_can_be_an_error(flag):
    Path("f.c").write_text(FLOATING)
    done = cc(flag, "-c", "f.c")
    assert done.returncode == 2
    assert re.search("f.c: in function 'main': .*floating-point", done.stderr)
    assert not Path("f.o").exists()


def test_preprocessing_assembly_and_bare_metal_objects():
    Path("f.c").write_text("int f(int x) { return x * __riscv_xlen; }\n")
    assert "x * 64" in cc("-E", "f.c").stdout
    assert cc("-march=RV32IMC", "-Os", "-S", "f.c").returncode == 0
    assert "slli a0, a0, 5" in " ".join(Path("f.s").read_text().split())
    assert cc("-march=rv32imc", "-O2", "-c", "f.c").returncode == 0
    with open("f.o", "rb") as file:
        assert ELFFile(file).elfclass == 32


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-c broken.c", "broken.c:1:9: error"),
        ("-c none.c", "no such file"),
        ("-c good.c --no-such-flag", "--no-such-flag"),
        ("-c good.c --target=x86_64-linux-gnu", "not for x86_64"),
    ],
)
def test_errors_exit_2_and_write_nothing(words, message):
    Path("broken.c").write_text("int x = ;")
    Path("good.c").write_text("int x;")
    done = cc(*words.split())
    assert done.returncode == 2
    assert message in done.stderr
    assert not list(Path().glob("*.o"))
