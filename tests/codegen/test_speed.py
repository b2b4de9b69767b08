"""Code for real cores: invariants out of loops, stalls, taken branches, alignment and profiles."""

import re
from pathlib import Path

import pytest

from rvopt.cli import main
from rvopt.compare.frequencies import TRIPS, Step, estimate
from rvopt.frontend.clang.cores import chosen_core
from tests.codegen.test_module import assembly, body, in_an_empty_folder, shared_cache  # noqa: F401
from tests.support import tools
from tests.support.in_process import cc, code_bytes
from tests.support.native import SOURCES, Toolchain

LOOP = """
typedef unsigned word;
void f(word *out, word *in, word n, word base, word left, word right, word other) {
    %s for (unsigned i = 0; i < n; i++) { unsigned x = in[i]; out[i] = %s; }
}"""
LIST = """
struct node { struct node *next; int *value; };
int g(int);
int f(struct node *p, int n) { for (n = g(n); p; p = p->next) n = n * 33 + *p->value; return n; }
"""


def innermost_loop(source, capsys):
    """The mnemonics of the blocks that run most often, before the loop is laid out or repeated."""
    Path("f.c").write_text(source)
    tools.tool("clang")
    assert main(["compile", "f.c", "--march", "rv32im", "-O1", "-j1", "--print-after", "dead-code"]) == 0
    blocks = re.findall(
        r"(?m)^bb.*?(?:frequency=([\d.]+))?(?: cut-point)?:\n((?:  .*\n)*)", capsys.readouterr().err
    )
    hottest = max(float(frequency or 1) for frequency, _ in blocks)
    text = "".join(code for frequency, code in blocks if float(frequency or 1) > hottest / 3)
    return re.findall(r"(?m)^  (?:%.* = )?([\w.]+)", text)


@pytest.mark.parametrize(
    ("outer", "expression", "operators", "count"),
    [
        ("", "base + i + (x ? left : right)", "add sub", 1),
        ("", "(base ^ x) ^ (x > 5 ? left : right)", "xor", 1),
        ("", "(base | x) | (x > 5 ? left : right)", "or", 1),
        ("", "(base & x) & (x > 5 ? left : right)", "and", 1),
        ("", "base * x * (x > 5 ? left : right)", "mul", 1),
        ("", "(x > 5 ? left : right) << base", "sll", 0),
        ("", "base - x - (x > 5 ? left : x & 1 ? right : other)", "add sub", 1),
        (
            "for (unsigned j = 0; j < other; j++)",
            "base + x + j * j + (x > 5 ? left : right)",
            "add sub mul",
            1,
        ),
    ],
)
def test_invariant_parts_leave_the_loop(outer, expression, operators, count, capsys):
    names = innermost_loop(LOOP % (outer, expression), capsys)
    assert "sw" in names
    assert sum(map(names.count, operators.split())) == count


def test_a_load_and_its_use_are_parted_only_where_that_saves_a_stall():
    source = "int f(int *p, int *q) { return (*p ^ 5) + (*q ^ 9); }"
    assert re.search(r"lw\t.*\n\tlw", assembly(source, "-O2", "-mtune=cv32e40p"))
    assert not re.search(r"lw\t.*\n\tlw", assembly(source, "-O2", "-mtune=ibex"))


def test_a_short_loop_is_repeated_where_taken_branches_cost():
    assert body(assembly(LIST, "-O2"), "f").count("\tlw\t") > body(
        assembly(LIST, "-O2", "-mtune=rocket"), "f"
    ).count("\tlw\t")


@pytest.mark.parametrize("linker", ["ld.lld", "gnu-ld"])
def test_no_loop_starts_across_two_words_after_linking(linker):
    functions = (
        f"void f{count}(volatile int *p, int n) {{ g(); {'p[1] = n;' * count} do p[99] = 0; while (p[98]); }}"
        for count in range(4)
    )
    Path("f.c").write_text("void g(void);\n" + "\n".join(functions))
    Path("g.c").write_text("void g(void) {}")
    cc("-march=rv32imc", "-O2", "-c", "f.c", "g.c")
    tools.run(linker, "-melf32lriscv", "-ef0", "f.o", "g.o", "-o", "program")
    listing = tools.run("llvm-objdump", "-d", "program")
    heads = [int(each, 16) for each in re.findall(r"bnez.*0x(\w+)", listing)]
    assert len(heads) == 4
    assert all(head % 4 == 0 for head in heads)


def test_assembly_text_keeps_the_long_forms_that_align_a_loop():
    source = "void f(volatile int *p, int n) { p[1] = n; do p[99] = 0; while (p[98]); }"
    assert ".insn\t4" in assembly(source, "-O2", "-mno-relax")
    cc("-march=rv32imc", "-mno-relax", "-c", "f.s", "-o", "text.o")
    cc("-march=rv32imc", "-O2", "-c", "f.c")
    assert code_bytes("text.o") == code_bytes("f.o")


def test_the_case_that_a_switch_expects_is_tested_first():
    cases = "".join(f"case {value}: h{value}(); break;" for value in range(8))
    source = "void f(int x) { switch (%s) { " + cases + " } }"
    declared = "".join(f"void h{value}(void);" for value in range(8))
    assert re.search(r"\tb\w+", body(assembly(declared + source % "x", "-O2"), "f"))[0] in (
        "\tbltu",
        "\tbgeu",
    )
    expecting = body(assembly(declared + source % "__builtin_expect(x, 6)", "-O2"), "f")
    assert re.search(r"\tb\w+", expecting)[0].startswith(("\tbeq", "\tbne"))


def test_a_value_that_a_branch_has_found_is_not_made_again():
    text = assembly("int g(void); int h(void); int f(void) { if (g()) return h() + 1; return 0; }", "-O2")
    assert "li\ta0, 0" not in text


@pytest.mark.parametrize(
    ("words", "rest", "core"),
    [
        ("-mtune=Ibex -O2", "-O2", "ibex"),
        ("-mcpu=cv32e40p", "-march=rv32imc_zicsr_zifencei", "cv32e40p"),
        ("-mcpu=ibex -march=rv32e -mtune=rocket", "-march=rv32e -mtune=rocket", "rocket"),
        ("-mcpu=sifive-e20", "-mcpu=sifive-e20", None),
    ],
)
def test_the_command_line_chooses_a_core(words, rest, core):
    assert chosen_core(words.split()) == (rest.split(), core)


@pytest.mark.parametrize("core", ["ibex", "cv32e40p"])
def test_tuned_code_runs(tmp_path, core):
    toolchain, source = Toolchain(tmp_path, "rv32imc"), SOURCES / "loops.c"
    expected = toolchain.output(toolchain.clang(source, "-DREFERENCE"))
    assert toolchain.output(toolchain.rvopt(source, tune=core)) == expected


@pytest.mark.parametrize("copies", [1, 2, 4])
def test_an_unrolled_loop_is_estimated_to_do_the_same_work(copies):
    work = [Step("lw", True, None, True), Step("sw", True, None, True)] * copies
    steps = dict(
        enumerate(
            [Step("", False, None, True), *work, Step("", False, 1, True), Step("", False, None, False)]
        )
    )
    runs, taken = estimate(steps)
    assert sum(runs[at] for at, step in steps.items() if step.work == "lw") == pytest.approx(TRIPS, rel=1e-3)
    assert taken[len(work) + 1] == pytest.approx(TRIPS / copies - 1, rel=1e-3)


def test_compare_and_check_take_c_flags():
    Path("f.h").write_text("#if !__STDC_HOSTED__\ntypedef int word;\n#endif\n")
    Path("f.c").write_text("word f(word x) { return x + 1; }")
    flags = "-ffreestanding", "-std=c11", "-include", "f.h"
    cc("-march=rv32im", "-O2", *flags, "-c", "f.c")
    assert main(["check", "f.c", *flags, "f.o", "-j1"]) == 0
    assert main(["compare", *flags, "f.c", "-j1"]) == 0
