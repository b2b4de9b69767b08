"""Private conventions: who gets one, and what its callers and its proof make of it."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import rvopt
from rvopt import pipeline
from rvopt.codegen.module import conventions
from rvopt.validate import compiled
from tests.codegen.test_module import assembly, body, in_an_empty_folder, shared_cache  # noqa: F401
from tests.support.in_process import cc
from tests.validate.test_verify import proofs

BUSY = """
int g(int);
%s __attribute__((noinline)) int busy(int w, int x, int y, int z) { return ((g(0) ^ w) * x ^ y) * z; }
"""
IN_A_LOOP = "int top(int n) { int x = g(1); while (n--) x += busy(n, x, n * n, x >> 1); return x; }"
IR = """
declare i32 @g()
define internal fastcc i32 @busy(i32 %w, i32 %x, i32 %y, i32 %z) {
  %r = call i32 @g()
  %a = xor i32 %r, %w
  %b = mul i32 %a, %x
  %c = xor i32 %b, %y
  %d = mul i32 %c, %z
  ret i32 %d
}
define i32 @top(i32 %w, i32 %x, i32 %y, i32 %z) {
  %first = call fastcc i32 @busy(i32 %w, i32 %x, i32 %y, i32 %z)
  %second = call fastcc i32 @busy(i32 %first, i32 %w, i32 %x, i32 %y)
  %sum = add i32 %second, %z
  ret i32 %sum
}
"""
LEAKS = [
    "@pointer = global ptr @busy",
    "@other = alias i32 (), ptr @busy",
    "define ptr @leak() { ret ptr @busy }",
    'define void @leak() { call void asm sideeffect "call busy", "~{ra}"()\nret void }',
]


def saves_s2(text, name):
    return bool(re.search(r"\tsw\ts2,", body(text, name).partition("call")[0]))


def is_private(text):
    return "s2" in body(text, "busy") and not saves_s2(text, "busy")


def test_the_saves_of_a_hot_callee_move_to_its_caller():
    text = assembly(BUSY % "static" + IN_A_LOOP, "-O2")
    assert is_private(text)
    assert saves_s2(text, "top")


@pytest.mark.parametrize(
    ("kind", "more", "flag"),
    [
        ("", "", "-O2"),
        ("static __attribute__((used))", "", "-O2"),
        ("static", "", "-O1"),
        ("static", 'asm("entry: tail busy");', "-O2"),
        ("static", "int last(int x, int y) { return busy(x, y, y, x); }", "-O2"),
    ],
)
def test_what_keeps_the_standard_convention(kind, more, flag):
    assert not is_private(assembly(BUSY % kind + IN_A_LOOP + more, flag))


def test_a_rare_callee_keeps_its_own_saves():
    rare = (
        "int top(int n, int m) { return __builtin_expect(n == 7, 0) ? busy(m, m * m, g(m), g(1)) + 1 : 0; }"
    )
    assert not is_private(assembly(BUSY % "static" + rare, "-O2"))


@pytest.mark.parametrize("leak", LEAKS)
def test_a_function_whose_address_is_taken_keeps_it(leak):
    assert is_private(rvopt.compile_ir(IR, rvopt.Settings(march="rv32im")).to_assembly())
    assert not is_private(rvopt.compile_ir(IR + leak, rvopt.Settings(march="rv32im")).to_assembly())


def test_a_caller_that_clang_compiles_finds_the_standard_convention():
    refused = """
        typedef float pair __attribute__((vector_size(8)));
        void other(pair *p, int x) { *p *= *p; g(busy(x, x, 1, 2) + 1); }
    """
    Path("f.c").write_text(BUSY % "static" + IN_A_LOOP + refused)
    assert "compiles this function instead" in cc("-march=rv32imc", "-O2", "-S", "f.c")
    assert not is_private(Path("f.s").read_text())


def test_a_cached_callee_follows_its_callers(monkeypatch):
    assert is_private(assembly(BUSY % "static" + IN_A_LOOP, "-O2"))
    assert not is_private(
        assembly(BUSY % "static" + IN_A_LOOP + "int t(int x) { return busy(x, 1, 2, x); }", "-O2")
    )


def statuses(ir, march="rv32im"):
    return {name: proof["status"] for name, proof in proofs(ir, march=march, level=2).items()}


@pytest.mark.parametrize("march", ["rv32im", "rv32em"])
def test_both_sides_are_proved(march):
    assert statuses(IR, march) == {"busy": "proved", "top": "proved"}


def test_a_caller_that_was_not_told_is_not_proved(monkeypatch):
    own = pipeline.with_agreement
    monkeypatch.setenv("RVOPT_CACHE", "")
    monkeypatch.setattr(compiled, "random_trials", lambda *_: None)
    monkeypatch.setattr(pipeline, "with_agreement", lambda x, told: own(x, told._replace(clobbers={})))
    assert statuses(IR)["top"] == "undecided"


@pytest.mark.parametrize("leak", LEAKS)
def test_nor_is_a_private_function_that_others_can_reach(monkeypatch, leak):
    def faulty(summaries, module):
        blind = {name: each._replace(standard=[]) for name, each in summaries.items()}
        return conventions.private_functions(blind, replace(module, data=(), aliases=()))

    monkeypatch.setattr(pipeline, "private_functions", faulty)
    assert statuses(IR + leak)["busy"] == "undecided"


@pytest.mark.parametrize("march", ["rv32imc", "rv64imc", "rv32imc_zcmp"])
def test_a_routine_or_a_push_makes_its_frame_rightly(march):
    source = """
        int g(int *);
        static __attribute__((noinline)) int busy(int w) { int a = w; return g(&a) + 1; }
        int top(int n, int k, int m, int q) { int x = 0; while (n--) x += busy(n) * k ^ m ^ q * x; return x; }
    """
    text = assembly(
        source, f"-march={march}", f"--target=riscv{march[2:4]}", "-O2", "-msave-restore", "--verify"
    )
    assert text.count("# proved") == 2


def test_with_two_saved_registers_there_is_no_other_convention():
    settings = rvopt.Settings(march="rv64em", mabi="lp64e")
    first, cached = (rvopt.compile_ir(IR, settings).to_assembly() for _ in range(2))
    assert first == cached
