"""The passes before the e-graph: terms to words, known bits, demanded bits."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rvopt.ir.effects import Passed
from rvopt.ir.function import Block, Branch, Edge, Function, Jump, Return
from rvopt.isel.rulebook import require
from rvopt.midend.known_bits import simplify
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.legalize import Legalizer
from rvopt.rewrite.term import apply, compare, const, postorder, resize, signed, var
from tests.support.terms import random_term, random_values

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=120)
seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("xlen", [32, 64])
@seeded
@given(seed=seeds)
def test_words_compute_what_the_term_does(xlen, seed):
    chance, leaves = Random(seed), [var(name, xlen) for name in "abc"]
    term = random_term(chance, leaves, 5, (1, 8, 16, 32, 64, 128), widest_division=xlen)
    extension = chance.choice(("zext", "sext"))
    words = Legalizer(xlen, require).split(term, extension)
    assert all(part.width == xlen for part in postorder(words))
    program = Program([resize(term, xlen * len(words), extension), *words], leaves)
    for _ in range(12):
        whole, *parts = program(*random_values(chance, leaves))
        assert whole == sum(part << xlen * index for index, part in enumerate(parts))


def test_a_rule_at_an_odd_width_is_proved_before_it_is_used():
    asked = []
    narrow = resize(var("x", 32), 24)
    Legalizer(32, asked.append).split(narrow * narrow + resize(resize(narrow, 8) - 1, 24))
    assert sorted(instance.name for instance in asked) == ["widen-add", "widen-mul"]


@pytest.mark.parametrize("xlen", [32, 64])
@seeded
@given(seed=seeds)
def test_facts_hold_and_simplifying_keeps_the_demanded_bits(xlen, seed):
    chance, leaves = Random(seed), [var("a", xlen), var("b", xlen)]
    known = {leaves[0]: Facts.extended(xlen, 8, "zext")}
    operators = ["add", "sub", "mul", "and", "and", "or", "xor", "shl", "lshr", "ashr", "ult", "smin", "urem"]
    term = random_term(chance, leaves, 7, (8, 16, 32, xlen), operators)
    (word,) = Legalizer(xlen, require).split(term)
    result = resize(word, chance.choice((1, 8, 16, 32)))
    function, _ = simplify(Function("f", (), {0: Block((), (), Return((Passed(result),)))}), known)
    parts, analysis = postorder([word]), Analysis(known)
    program = Program([result, function.blocks[0].terminator.values[0].term, *parts], leaves)
    for _ in range(12):
        a, b = random_values(chance, leaves)
        before, after, *values = program(a & 255, b)
        assert before == after
        for part, value in zip(parts, values, strict=True):
            zeros, ones, least, most = analysis.of(part)
            assert (value & zeros, value & ones) == (0, ones)
            assert least <= signed(value, xlen) <= most


def test_an_extension_is_known_around_a_loop_and_made_once():
    start, limit, index = var("start", 64), var("limit", 64), var("index", 64)
    following = apply("signext", index + 4, 32)
    again = Branch(compare("slt", apply("signext", index, 32), limit, 64), Edge(1, (following,)), Edge(2))
    blocks = {
        0: Block((), (), Jump(Edge(1, (start & ~3,)))),
        1: Block((index,), (), again),
        2: Block((), (), Return((Passed(index & 3),))),
    }
    function, known = simplify(Function("f", (), blocks), {start: Facts.extended(64, 32, "sext")})
    assert (known[index].least, known[index].zeros) == (-(1 << 31), 3)
    assert function.blocks[1].terminator.condition is compare("slt", index, limit, 64)
    assert function.blocks[2].terminator.values[0].term is const(0, 64)
