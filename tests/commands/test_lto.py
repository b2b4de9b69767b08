"""`rvopt cc -flto`: whole programs, linked without a C library and run under QEMU."""

import re
from pathlib import Path

import pytest

from rvopt import pipeline
from tests.codegen.test_module import in_an_empty_folder, shared_cache  # noqa: F401
from tests.commands.test_cc import is_from_clang
from tests.emit.programs import contents, status
from tests.support import tools
from tests.support.in_process import cc, code_bytes, symbols

TARGET = ("--target=riscv32-unknown-elf", "-march=rv32imc", "-mabi=ilp32")
FILES = {
    "start.s": ".globl _start\n_start: call main\n li a7, 93\n ecall\n",
    "main.c": "int twice(int); volatile int seed = 21; int main(void) { return twice(seed); }",
    "twice.c": "int twice(int x) { return 2 * x; } int unused(int x) { return x + 1; }",
    "native.c": "int half(int); int twice(int x) { return half(4 * x); }",
    "half.c": "int half(int x) { return x / 2; }",
    "spare_with_a_long_name.c": '__attribute__((used)) const char spare[] = "spare member";',
}


@pytest.fixture(autouse=True)
def sources(in_an_empty_folder):  # noqa: F811
    for name, text in FILES.items():
        Path(name).write_text(text)


def compile_only(*words):
    return cc("--no-fallback", *TARGET, "-Oz", "-flto", "-c", *words)


def link(*words, linker="ld.lld", status=0, fallback=False):
    """The programs do not set gp."""
    flags = f"--ld-path={tools.tool(linker)}", "-nostdlib", "-Wl,--defsym=__global_pointer$=0"
    own = ["--no-fallback"] * (not fallback)
    return cc(*own, *TARGET, "-Oz", "-flto", *flags, "start.s", *words, "-o", "program", status=status)


@pytest.mark.parametrize("linker", ["ld.lld", "gnu-ld"])
def test_files_are_compiled_together_at_the_link(linker):
    assert compile_only("main.c", "twice.c") == ""
    assert Path("main.o").read_bytes().startswith(b"BC")
    assert link("main.o", "twice.o", linker=linker) == ""
    assert status(32) == 42
    assert not {"twice", "unused"} & symbols("program").keys()
    apart = code_bytes("program")
    link("main.c", "twice.c", linker=linker)
    assert code_bytes("program") == apart


def test_the_link_compiles_bitcode_however_it_is_named():
    tools.run("clang", *TARGET, "-Oz", "-flto", "-c", "main.c", "twice.c")
    Path("listed").write_text("main.o\ntwice.o\n")
    for words in ["main.o", "twice.o"], ["-Wl,@listed"]:
        link("-fno-lto", *words)
        assert status(32) == 42
        assert not is_from_clang("program")


@pytest.mark.parametrize(
    ("mode", "words", "linker"),
    [
        ("rc", "lib/libparts.a", "ld.lld"),
        ("rc", "-Llib -lparts", "gnu-ld"),
        ("rcT", "-L lib -l:libparts.a", "ld.lld"),
        ("rcT", "-Wl,--whole-archive lib/libparts.a -Wl,--no-whole-archive", "gnu-ld"),
    ],
)
def test_an_archive_may_mix_bitcode_and_native_code(mode, words, linker):
    compile_only("main.c", "half.c", "spare_with_a_long_name.c")
    tools.run("clang", *TARGET, "-O1", "-c", "native.c")
    Path("lib").mkdir()
    tools.run("llvm-ar", mode, "lib/libparts.a", "half.o", "native.o", "spare_with_a_long_name.o")
    link("main.o", *words.split(), linker=linker)
    assert status(32) == 42
    assert ("spare" in symbols("program")) == ("whole" in words)


@pytest.mark.parametrize("linker", ["ld.lld", "gnu-ld"])
def test_what_a_script_or_a_vector_table_needs_survives(linker):
    Path("vectors.s").write_text(
        '.section .vectors, "a"\n.globl vectors\nvectors: .word handler\n.word chosen\n'
    )
    Path("script.ld").write_text(
        "ENTRY(_start)\nchosen = by_script;\n"
        "SECTIONS { . = 0x10000; .text : { *(.text .text.*) }\n"
        "  .vectors ALIGN(0x1000) : { KEEP(*(.vectors)) } .kept : { KEEP(*(.kept)) } }\n"
    )
    Path("main.c").write_text(
        "extern int (*const vectors[])(int);\n"
        "int handler(int x) { return x + 1; } int by_script(int x) { return x * 2; }\n"
        '__attribute__((used, section(".kept"))) static const char version[] = "version 7";\n'
        "__attribute__((used)) int collected(void) { return 1; }\n"
        "int main(void) { return vectors[1](vectors[0](20)); }\n"
    )
    link("main.c", "vectors.s", "-T", "script.ld", "-Wl,--gc-sections", linker=linker)
    assert status(32) == 42
    assert contents("program", ".kept") == b"version 7\0"
    assert "collected" not in symbols("program")


def test_a_routine_that_only_the_back_end_calls_is_kept():
    Path("main.c").write_text("volatile int seed = 21, two = 2; int main(void) { return seed * two; }")
    Path("library.c").write_text(
        "unsigned __mulsi3(unsigned x, volatile unsigned y) { unsigned sum = 0;\n"
        "  for (; y; y >>= 1, x <<= 1) if (y & 1) sum += x;\n  return sum; }"
    )
    compile_only("-march=rv32ic", "main.c", "library.c")
    tools.run("llvm-ar", "rc", "library.a", "library.o")
    link("-march=rv32ic", "main.o", "library.a")
    assert status(32) == 42


def test_a_wrapped_function_keeps_the_standard_convention():
    Path("wrap.c").write_text(
        "int __real_twice(int); int __wrap_twice(int x) { return __real_twice(x) + 1; }"
    )
    link("main.c", "twice.c", "wrap.c", "-Wl,--wrap=twice")
    assert status(32) == 43


def test_options_that_act_at_the_link():
    said = compile_only("--verify", "-fstack-usage", "-mno-global-merge", "main.c", "twice.c")
    assert re.findall(r"(\S+) acts when it is given to the link", said) == [
        "--verify",
        "-fstack-usage",
        "-mno-global-merge",
    ]
    assert "proved" not in said
    said = link("--verify", "-fstack-usage", "-fstack-size-section", "main.o", "twice.o")
    assert re.fullmatch(r"rvopt: proved (\d) of \1 functions? .*; 0 undecided\n", said)
    assert status(32) == 42
    assert Path("program.su").read_text().endswith(":main\t0\tstatic\n")
    assert len(contents("program", ".stack_sizes")) == 5


def test_an_undecided_program_is_linked_and_says_so():
    Path("twice.c").write_text('__attribute__((naked)) int twice(int x) { asm("add a0, a0, a0; ret"); }')
    assert "; 1 undecided" in link("--verify", "main.c", "twice.c", status=3)
    assert status(32) == 42


def test_file_scope_assembly_may_name_a_function():
    Path("twice.c").write_text(
        '__attribute__((used)) int doubled(int x) { return 2 * x; }\nasm(".globl twice\\ntwice: j doubled");'
    )
    link("main.c", "twice.c")
    assert status(32) == 42


def test_debug_information_has_each_file():
    Path("twice.c").write_text("volatile int two = 2; int twice(int x) { return two * x; }")
    link("main.c", "twice.c")
    plain = code_bytes("program")
    link("-g", "main.c", "twice.c")
    assert code_bytes("program") == plain
    tools.run("llvm-dwarfdump", "--verify", "program")
    printed = tools.run("llvm-dwarfdump", "program")
    assert all(each in printed for each in ("main.c", "twice.c", "DW_TAG_inlined_subroutine"))


def test_a_second_link_comes_from_the_cache(monkeypatch):
    link("main.c", "twice.c")
    with monkeypatch.context() as patch:
        patch.delattr(pipeline, "compile_modules")
        link("main.c", "twice.c")
    Path("twice.c").write_text("int twice(int x) { return 3 * x; }")
    link("main.c", "twice.c")
    assert status(32) == 63


def test_each_function_keeps_its_own_objective():
    for name, level in ("small", "-Oz"), ("fast", "-O2"), ("plain", "-O0"):
        Path(f"{name}.c").write_text(
            f"__attribute__((noinline)) unsigned {name}(unsigned x) {{ return x / 7; }}"
        )
        compile_only(level, f"{name}.c")
    Path("main.c").write_text(
        "unsigned small(unsigned), fast(unsigned), plain(unsigned); volatile unsigned seed = 98;\n"
        "int main(void) { return small(seed) + fast(seed) + plain(seed); }"
    )
    link("main.c", "small.o", "fast.o", "plain.o")
    assert status(32) == 42
    small, fast = (
        tools.run("llvm-objdump", f"--disassemble-symbols={n}", "program") for n in ("small", "fast")
    )
    assert ("divu" in small, "divu" in fast) == (True, False)


@pytest.mark.parametrize(
    ("mark", "flags"), [('__attribute__((annotate("constant_time")))', []), ("", ["--constant-time"])]
)
def test_constant_time_code_is_compiled_at_once(mark, flags):
    Path("twice.c").write_text(f"{mark} int twice(int x) {{ return x + x; }}")
    compile_only(*flags, "twice.c")
    assert Path("twice.o").read_bytes().startswith(b"\x7fELF")
    link("main.c", "twice.o")
    assert status(32) == 42


def test_thin_lto_is_an_announced_fallback():
    tools.run("clang", *TARGET, "-Oz", "-flto=thin", "-c", "twice.c")
    assert "twice.o: bitcode for ThinLTO" in link("main.c", "twice.o", status=2)
    assert "the linker has LLVM compile the program instead" in link("main.c", "twice.o", fallback=True)
    assert status(32) == 42


def test_one_function_falls_back():
    Path("twice.c").write_text(
        "volatile float __attribute__((vector_size(8))) lanes; int calls, other;\n"
        "__attribute__((noinline)) int twice(int x) {\n"
        "  lanes = lanes * lanes; return x * ++calls * (other += 2); }"
    )
    flags = "-march=rv32imfc", "main.c", "twice.c"
    assert "in function 'twice': floating-point vectors" in link(*flags, status=2)
    assert "clang compiles this function instead" in link(*flags, fallback=True)
    assert status(32) == 42


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("main.o", "undefined symbol: twice"),
        ("main.o twice.o native.o", "duplicate symbol: twice"),
        ("main.o cut.o", "cut.o"),
        ("main.o cut.a", "cut.a"),
    ],
)
def test_link_errors_exit_2_and_write_nothing(files, message, capfd):
    compile_only("main.c", "twice.c", "native.c")
    Path("cut.o").write_bytes(Path("twice.o").read_bytes()[:100])
    tools.run("llvm-ar", "rc", "whole.a", "twice.o")
    Path("cut.a").write_bytes(Path("whole.a").read_bytes()[:400])
    assert message in link(*files.split(), status=2) + capfd.readouterr().err
    assert not Path("program").exists()
