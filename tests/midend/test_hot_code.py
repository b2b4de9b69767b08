"""Loop nests in one e-graph, carried loads, peeling, and what dominating branches establish."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import rvopt
from rvopt.midend.loops import carried_loads
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.facts import Analysis
from rvopt.rewrite.implications import Assumptions
from rvopt.rewrite.term import compare, const, var
from tests.codegen.test_module import assembly, body, in_an_empty_folder, shared_cache  # noqa: F401
from tests.support import tools
from tests.support.native import SOURCES, Toolchain
from tests.validate.test_faults import no_trials, outcome  # noqa: F401

LOOP = "typedef unsigned u; u f(u *p, u *t, u a, u b, u c) { u x = *p; %s return x; }"
WINDOW = "void f(unsigned *p, int n) { for (int i = 0; i < n; i++) %s = p[i] + p[i + 1] + p[i + 2]; }"


@pytest.mark.parametrize(
    ("march", "front_end", "level"),
    [("rv32imc", "-O2", 2), ("rv32im", "-O1", 3), ("rv64imc_zba_zbb", "-O1", 2)],
)
def test_it_runs(tmp_path, march, front_end, level):
    toolchain, source = Toolchain(tmp_path, march), SOURCES / "hot.c"
    expected = toolchain.output(toolchain.clang(source, "-O0"))
    assert toolchain.output(toolchain.rvopt(source, front_end, level=level)) == expected


def one_trip(source):
    """The mnemonics of the last loop. On this core it is not repeated."""
    text = body(assembly(source, "-O2", "-mtune=rocket", "-fno-unroll-loops"), "f")
    loops = [found[2] for found in re.finditer(r"(?s)(?=(\.L\w+):\n(.*?), \1\n)", text)]
    return re.findall(r"(?m)^\t([a-z]+)", min(loops, key=len))


@pytest.mark.parametrize(
    ("loop", "work"),
    [
        ("while (x & 1) x = t[x + a];", "slli add lw andi"),
        ("while (x & 1) x = t[(x + a) * b + c];", "mul add lw andi"),
        ("while (x + a != b) x = *(unsigned *)x;", "lw"),
        ("while ((x ^ a) != b) x = *(unsigned *)x;", "lw"),
        ("do for (x += p[c]; x & 1; ) x = t[x + a * c]; while (--c);", "slli add lw andi"),
    ],
)
def test_only_what_varies_stays_in_the_loop(loop, work):
    assert one_trip(LOOP % loop)[:-1] == work.split()


@pytest.mark.parametrize(("place", "loads"), [("p[i]", 1), ("p[i + 3]", 0), ("((char *)p)[n]", 3)])
def test_an_iteration_loads_only_what_no_register_holds(place, loads):
    assert one_trip(WINDOW % place).count("lw") == loads


def window_ir(place):
    flags = "--target=riscv32", "-march=rv32im", "-O1", "-xc", "-S", "-emit-llvm"
    return tools.run("clang", *flags, "-", "-o", "-", stdin=WINDOW % place)


def test_carried_loads_are_proved():
    assert outcome(window_ir("p[i]"), level=2) == "passes"


@pytest.mark.parametrize("place", ["((char *)p)[4 * i + 7]", "((char *)p)[n]"])
def test_a_value_that_is_carried_past_a_store_to_it_is_not(monkeypatch, place):
    assert outcome(window_ir(place), level=2) == "passes"
    monkeypatch.setenv("RVOPT_CACHE", "")
    monkeypatch.setattr(carried_loads._Held, "is_written_by", lambda *_: False)
    assert outcome(window_ir(place), level=2).startswith("undecided")


def test_nor_is_one_that_starts_from_another_place(monkeypatch):
    monkeypatch.setenv("RVOPT_CACHE", "")

    def shifted(item, **changes):
        return replace(item, **{key: x - 4 if key == "address" else x for key, x in changes.items()})

    monkeypatch.setattr(carried_loads, "replace", shifted)
    assert outcome(window_ir("p[i]"), level=2).startswith("undecided")


def test_a_branch_above_decides_a_maximum():
    ir = """define i32 @f(i32 %x, ptr %p) {
      %is = icmp sgt i32 %x, 0
      br i1 %is, label %then, label %else
    then:
      %q = call i32 @llvm.smax.i32(i32 %x, i32 1)
      store volatile i32 %q, ptr %p
      ret i32 0
    else:
      ret i32 1
    }"""
    text = rvopt.compile_ir(ir, rvopt.Settings(march="rv32im")).to_assembly()
    assert "\tsw\ta0, 0(a1)" in text
    assert len(re.findall(r"\tb\w+\t", text)) == 1
    assert outcome(ir, level=2) == "passes"


def test_a_state_that_is_always_in_a_table_is_not_checked():
    cases = "".join(
        f"case {at}: state = g({at}) ? {(at * 3 + 1) % 7} : {(at + 2) % 7}; break;" for at in range(6)
    )
    source = (
        "int g(int); void f(void) { int state = 0; while (g(9)) switch (state) { %s case 6: state = 0; } }"
    )
    text = assembly(source % cases, "-O2")
    assert "\tjr\t" in text
    assert not re.search(r"\tb(lt|ge)u\t", text)


X, Y = var("x", 8), var("y", 8)
TESTS = st.builds(
    lambda op, left, right: compare(op, left, right, 8),
    st.sampled_from(["eq", "ne", "slt", "sle", "ult", "ule", "sgt", "ugt"]),
    st.sampled_from([X, Y, X + 5, X & 12]),
    st.sampled_from([X, Y, *(const(each, 8) for each in (0, 1, 4, 9, 127, 128, 255))]),
)


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(st.lists(TESTS, min_size=1, max_size=4), TESTS, st.integers(-9, 9), st.integers(-130, 130))
def test_what_is_derived_from_the_way_taken_holds(tests, question, x, y):
    values, assumed = {X: x & 255, Y: y & 255}, Assumptions(Analysis({}))
    for test in tests:
        assumed = assumed.assuming(test, bool(evaluate(test, values)))
    assert evaluate(assumed.of(X).assumption(X) & assumed.of(Y).assumption(Y), values)
    assert assumed.truth(question) in (None, bool(evaluate(question, values)))
    assert assumed.truth(tests[-1]) == bool(evaluate(tests[-1], values))
