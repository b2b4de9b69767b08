"""Promotion and tidying keep what a function does, and reach the shapes that they are for."""

import random

import pytest

from rvopt import Settings
from rvopt.frontend.source import from_ir
from rvopt.ir.cfg import Dominators, successors
from rvopt.ir.effects import Call, Intrinsic, Load, Passed, Store
from rvopt.ir.function import Block, Branch, Edge, Function, Jump, Return, Slot, Switch, edges, operands
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.midend.context import Context
from rvopt.midend.mem2reg import promote_slots
from rvopt.midend.simplify_cfg import simplify_cfg
from rvopt.rewrite.term import apply, compare, const, resize, slot, symbol, var, variables
from tests.support import tools
from tests.support.interpreter import interpret


def tidy(function):
    return simplify_cfg(function, Context(function, {}, parse_target("rv32im"), Options()))


def random_function(rng):
    """As clang -O0 would write it: only slots carry values between blocks."""
    parameters = [var("a", 32), var("b", 32)]
    size, pure, loops = rng.randint(2, 10), rng.random() < 0.5, rng.random() < 0.4
    names = (f"v{number}" for number in range(10_000))

    def place(length):
        offset = rng.randrange(0, 9 - length, length) if rng.random() < 0.3 else 0
        base = slot(rng.randrange(3), 32)
        return base + offset if offset else base

    def value(effects, depth=2):
        kind = rng.randrange(5 if depth else 3)
        if kind < 2:
            return rng.choice([*parameters, const(rng.randrange(3), 32), const(0, 32)])
        if kind == 2:
            length = rng.choice([4, 4, 4, 2, 1])
            effects.append(Load(var(next(names), 8 * length), place(length), length, 1))
            return resize(effects[-1].result, 32)
        return apply(
            rng.choice(["add", "xor", "sub", "mul", "and"]), value(effects, depth - 1), value(effects, 0)
        )

    def effect(effects):
        kind, length = rng.randrange(0, 8 if pure else 12), rng.choice([4, 4, 4, 2, 1])
        if kind < 6:
            return Store(place(length), resize(value(effects), 8 * length), length, 1)
        if kind == 6:
            return Intrinsic(
                "memset", (), (place(length), resize(value(effects), 8), const(length, 32)), (1,)
            )
        if kind < 9:
            source = place(8) if kind == 7 else const(0x100, 32)
            return Intrinsic("memmove", (), (place(8), source, const(rng.randint(1, 8), 32)), (1, 1))
        if kind == 9:
            return Store(const(0x200, 32), value(effects), 4, 4)
        if kind == 10:  # A computed address keeps its slot in memory.
            return Store(place(8) + (value(effects) & 4), value(effects), 4, 4)
        return Call((), symbol("f", 32), (Passed(value(effects)),))

    blocks = {}
    for label in range(size):
        effects = []
        for _ in range(rng.randrange(3)):
            effects.append(effect(effects))
        first = 1 if loops and rng.random() < 0.4 else label + 1
        ways = [Edge(rng.randint(first, min(size - 1, label + 3))) for _ in range(3) if label < size - 1]
        kind, term = rng.randrange(8) if ways else 0, value(effects)
        if kind == 0:
            terminator = Return((Passed(term),))
        elif kind < 3:
            terminator = Jump(ways[0])
        elif kind < 7:
            terminator = Branch(compare(rng.choice(["ult", "ne"]), term, value(effects)), *ways[:2])
        else:
            terminator = Switch(term, ((0, ways[0]), (2, ways[1])), ways[2])
        blocks[label] = Block((), tuple(effects), terminator)
    return Function("f", tuple(map(Passed, parameters)), blocks, (Slot(8, 4),) * 3)


def assert_well_formed(function):
    dominators = Dominators(successors(function))
    assert set(dominators.order) == set(function.blocks)
    assert not dominators.predecessors[function.entry]
    homes = {each.term: function.entry for each in function.parameters}
    for label in dominators.order:
        block = function.blocks[label]
        for term in (*block.parameters, *(each for effect in block.effects for each in effect.defs)):
            assert term not in homes
            homes[term] = label
        assert all(dominators.dominates(homes[term], label) for term in variables(*operands(block)))
        for edge in edges(block.terminator):
            assert [t.width for t in edge.arguments] == [
                t.width for t in function.blocks[edge.target].parameters
            ]


def test_random_functions_keep_their_results_and_effects():
    for seed in range(500):
        rng = random.Random(seed)
        function = random_function(rng)
        tidied = tidy(promote_slots(function)[0])
        assert_well_formed(tidied)
        for _ in range(4):
            arguments = [rng.choice([0, 1, 2, rng.getrandbits(32)]) for _ in range(2)]
            if expected := interpret(function, arguments, most_blocks=25):
                assert interpret(tidied, arguments) == expected, seed


def unoptimized(code):
    flags = ["--target=riscv32-unknown-elf", "-O0", "-S", "-emit-llvm", "-o", "-", "-x", "c", "-"]
    module = from_ir(tools.run("clang", *flags, stdin=code), "test.c", Settings()).module
    function, unwritten = promote_slots(module.functions["f"]())
    assert not unwritten
    return tidy(function)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("int f(int x, int y) { int a = 12, b = 11; return a * b; }", lambda x, y: 132),
        ("int f(int x, int y) { if (x > 2 && y > 1 || !x) return x + y; return 7; }",
         lambda x, y: x + y if (x > 2 and y > 1) or not x else 7),
        ("int f(int x, int y) { switch (x) { case 1: y += 2; case 3: return y; } return 9; }",
         lambda x, y: {1: y + 2, 3: y}.get(x, 9)),
        ("int f(int x, int y) { int *p = &x, **q = &p; **q += y; return x; }", lambda x, y: x + y),
        ("int f(int x, int y) { struct { short a; int b; } s = {0}, t; s.a = x; t = s;"
         " return t.a + t.b + y; }",
         lambda x, y: x + y),
        ("int f(int x, int y) { union { int i; char c[4]; } u; u.i = x; u.c[1] = y; return u.i; }",
         lambda x, y: x + 256 * y),
        ("int f(int x, int y) { struct { unsigned a : 3, b : 4; } s; s.a = x; s.b = y; return s.a * s.b; }",
         lambda x, y: x * y),
    ],
)  # fmt: skip
def test_pure_unoptimized_c_becomes_one_block_without_effects(code, expected):
    function = unoptimized(code)
    assert [block.effects for block in function.blocks.values()] == [()]
    for x in range(5):
        for y in range(4):
            assert interpret(function, [x, y]) == ([expected(x, y)], [])


@pytest.mark.parametrize(
    "code",
    [
        "int f(int *p) { return p ? *p : 0; }",
        "void f(int *p, int x) { if (x) *p = x; }",
        "int f(int x, int y) { return y ? x / y : 0; }",
    ],
)
def test_loads_stores_and_divisions_stay_guarded(code):
    entry = next(iter(unoptimized(code).blocks.values()))
    assert isinstance(entry.terminator, Branch)
    assert not entry.effects


def test_a_wide_division_under_two_guards_stays_under_both():
    code = "long long f(long long x, long long y, int p, int q) { return (p ? x / y : 0) + (q ? x / y : 1); }"
    assert sum(isinstance(block.terminator, Branch) for block in unoptimized(code).blocks.values()) == 2
    assert len(unoptimized(code.replace("return", "return x / y < 0 ? 0 :")).blocks) == 1


def test_a_volatile_or_escaping_variable_stays_in_memory():
    code = "void g(int *); int f(int x) { volatile int v = x; int e, r = x; g(&e); return v + e + r; }"
    assert len(unoptimized(code).slots) == 2


def test_a_loop_condition_of_two_parts_branches_twice():
    function = unoptimized("int f(int *p, int n) { int i = 0; while (i < n && p[i]) i++; return i; }")
    assert sum(isinstance(block.terminator, Branch) for block in function.blocks.values()) == 2
    assert [term.width for block in function.blocks.values() for term in block.parameters] == [32]


def test_dear_arms_in_a_loop_are_not_speculated():
    code = "int f(int x, int n) { while (n--) x = x & 1 ? (x * n + 1 ^ n) >> 3 : x / 2; return x; }"
    assert sum(isinstance(block.terminator, Branch) for block in unoptimized(code).blocks.values()) == 2


def test_thousands_of_diamonds_need_no_recursion():
    function = unoptimized("int f(int x, int y) {" + "if (x > y) x -= y;" * 1500 + "return x; }")
    assert len(function.blocks) == 1
    assert interpret(function, [2000, 1]) == ([500], [])
