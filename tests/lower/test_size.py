"""Where data goes, merged accesses, short comparisons and halved sums; and the bytes that they save."""

import itertools
import re
from pathlib import Path

import pytest

from rvopt.lower.halving import halved
from rvopt.rewrite.term import apply, resize, var
from rvopt.verify.prove import prove
from tests.codegen.test_module import assembly, in_an_empty_folder, shared_cache  # noqa: F401
from tests.support import tools
from tests.support.in_process import cc, code_bytes, symbols
from tests.support.native import SOURCES, Toolchain

GLOBALS = """
int first = 1, second = 2, zero, other_zero, large[100];
__attribute__((weak)) int weak = 3;
__attribute__((section(".own"))) int placed = 4;
int sum(void) { return first + second + zero + other_zero + large[1] + weak + placed; }
"""
COMPARISON = "int memcmp(const void *, const void *, unsigned); int f(char *p) { return memcmp(p, %s); }"


@pytest.mark.parametrize(
    ("xlen", "extension", "shift", "rounding"),
    list(itertools.product((32, 64), ("zext", "sext"), ("lshr", "ashr"), (0, 1))),
)
def test_a_halved_sum_is_proved(xlen, extension, shift, rounding):
    x, y = (resize(var(name, xlen), 2 * xlen, extension) for name in "xy")
    total = x + y + 1 if rounding else x + y
    for count in range(1, xlen + 1):
        whole = apply(shift, total, count)
        # Where the whole value is rewritten, its low word follows.
        term = resize(whole, xlen) if halved(whole, xlen) is whole else whole
        assert (found := halved(term, xlen)) is not term
        assert prove(term, found).status == "proved", count
    beyond = resize(apply(shift, total, xlen + 1), xlen)
    assert halved(beyond, xlen) is beyond


@pytest.mark.parametrize(
    ("march", "flags"), [("rv32imc", "-Oz"), ("rv32imc", "-O2"), ("rv64imc", "-O2 -mno-strict-align")]
)
def test_merged_accesses_and_comparisons_run(tmp_path, march, flags):
    toolchain, source = Toolchain(tmp_path, march), SOURCES / "bytes.c"
    expected = toolchain.output(toolchain.clang(source, "-O0"))
    cc("--no-fallback", *toolchain.clang_flags, *flags.split(), "-c", source)
    assert toolchain.output("bytes.o") == expected


def test_a_short_comparison_is_inline_unless_builtins_are_off():
    assert "memcmp" not in assembly(COMPARISON % '"abc", 3', "-O2")
    for flag in "-fno-builtin", "-fno-builtin-memcmp", "-ffreestanding":
        assert "\tmemcmp" in assembly(COMPARISON % '"abc", 3', "-O2", flag)


def test_variables_that_are_used_together_share_a_base():
    Path("f.c").write_text(GLOBALS)
    cc("--no-fallback", "-march=rv32imc", "-Oz", "-fdata-sections", "-g", "-c", "f.c")
    sections = {name: section for name, (section, _) in symbols("f.o").items()}
    assert sections["first"] == sections["second"] != sections["zero"] == sections["other_zero"]
    assert sections["zero"].startswith(".bss")
    assert [sections[name] for name in ("large", "weak", "placed")] == [".bss.large", ".data.weak", ".own"]
    tools.run("ld.lld", "-e", "sum", "f.o", "-o", "program")
    printed = tools.run("gdb-multiarch", "-batch", "-nx", "program", "-ex", "p first", "-ex", "p second")
    assert printed.split()[2::3] == ["1", "2"]


@pytest.mark.parametrize("flags", ["-c", "-flto -r -nostdlib -fuse-ld=lld"])
def test_merging_of_variables_can_be_declined(flags):
    Path("f.c").write_text(GLOBALS)
    words = "-march=rv32imc", "-Oz", "-fdata-sections", "-mno-global-merge", *flags.split()
    assert cc("--no-fallback", *words, "f.c", "-o", "f.o") == ""
    assert symbols("f.o")["second"][0] == ".data.second"


def test_small_data():
    Path("f.c").write_text(GLOBALS + "const int limit = 40;")
    cc("--no-fallback", "-march=rv32imc", "-Oz", "-msmall-data-limit=8", "-c", "f.c")
    sections = [symbols("f.o")[name][0] for name in ("first", "zero", "large", "placed", "limit")]
    assert sections == [".sdata", ".sbss", ".bss", ".own", ".rodata"]


def test_the_linker_merges_strings_but_no_arrays():
    Path("a.c").write_text('const char array[] = "own words"; const char *a(void) { return "a shared end"; }')
    Path("b.c").write_text('const char *b(int x) { return x ? "a shared end" : "own words\\0and more"; }')
    cc("--no-fallback", "-march=rv32imc", "-Oz", "-c", "a.c", "b.c")
    tools.run("ld.lld", "-e", "a", "a.o", "b.o", "-o", "program")
    found = re.findall(b"a shared end|own words\0and more|own words", Path("program").read_bytes())
    assert sorted(found) == [b"a shared end", b"own words", b"own words\0and more"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("aligned_bytes", ""),
        ("loose_word", "-mno-strict-align"),
        ("many_globals", ""),
        ("port_block", ""),
        ("repeat_label", ""),
        ("save_restore", "-march=rv32imc_zcmp"),
        ("save_restore", "-msave-restore"),
        ("signed_average", ""),
    ],
)
def test_no_larger_than_clang(name, flags):
    source = Path(__file__).with_name("size") / f"{name}.c"
    words = "--target=riscv32-unknown-elf", "-march=rv32imc", "-Oz", *flags.split(), "-c", source
    cc("--no-fallback", *words, "-o", "own.o")
    tools.run("clang", *words, "-o", "clang.o")
    assert len(code_bytes("own.o")) <= len(code_bytes("clang.o"))
