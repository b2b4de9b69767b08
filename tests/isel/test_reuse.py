"""What selection remembers never changes its answers: not by order, by renaming, or by the store."""

import random

import pytest

from rvopt.isel import memo, rulebook, selector
from rvopt.isel.meaning import meaning_of
from rvopt.isel.region import Region, Root
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.facts import Facts
from rvopt.rewrite.term import apply, compare, const, mask, var

TARGET, SIZE = parse_target("rv32imc"), Options("size")
X, Y, BYTE = (var(name, 32) for name in ("x", "y", "byte"))
KNOWN = {BYTE: Facts.extended(32, 8, "zext")}


def random_function(seed):
    generator = random.Random(seed)

    def term(depth):
        if not depth:
            return generator.choice([X, Y, BYTE])
        op = generator.choice(["add", "add", "sub", "and", "xor", "shl", "lshr", "eq", "ult", "slt"])
        numbers = [1, 4, 15] if op in ("shl", "lshr") else [0, 1, -1, 16, 48, 60, 255, 5000]
        second = generator.choice([term(0), const(generator.choice(numbers), 32)])
        return apply(op, term(depth - 1), second)

    def root():
        use = generator.choice(["value", "value", "address", "test"])
        return Root(term(generator.choice([0, 1, 1, 1, 2, 4])), use)

    return [Region(tuple(dict.fromkeys(root() for _ in range(3)))) for _ in range(4)]


def select(regions, known=KNOWN, options=SIZE):
    return [each.terms for each in selector.select(regions, known, TARGET, options)]


@pytest.fixture
def restart(monkeypatch):
    def as_a_new_process(cache):
        monkeypatch.setenv("RVOPT_CACHE", str(cache))
        monkeypatch.setattr(memo, "_remembered", {})
        selector._selector.cache_clear()

    yield as_a_new_process
    selector._selector.cache_clear()


def test_answers_are_right_and_depend_on_neither_order_nor_store(restart, tmp_path, monkeypatch):
    functions = [random_function(seed) for seed in range(16)]
    restart("")
    expected = [select(each) for each in functions]
    for regions, answers in zip(functions, expected, strict=True):
        for region, terms in zip(regions, answers, strict=True):
            for root, term in zip(region.roots, terms, strict=True):
                for x, y in (0, 0), (16, 48), (mask(32), 5000), (0x80000000, 1):
                    values = {X: x, Y: y, BYTE: x & 255}
                    assert evaluate(meaning_of(term, TARGET), values) == evaluate(root.as_used, values)
    restart(tmp_path)
    assert [select(each) for each in functions[::-1]] == expected[::-1]
    restart(tmp_path)
    monkeypatch.setattr(rulebook, "_Index", None)  # The store has the rules now.
    assert [select(each) for each in functions[::2]] == expected[::2]
    monkeypatch.undo()
    assert [select(each, options=Options("size", explain=True)) for each in functions] == expected


def test_regions_share_an_answer_only_if_their_facts_agree():
    regions = [
        Region((Root(compare("ult", each + 1 & 0x1FF, 300, 32) + Y),)) for each in (X, BYTE, var("z", 32))
    ]
    unknown, byte, renamed = (Costs(TARGET, SIZE).total(terms) for terms in select(regions))
    assert byte < unknown == renamed


def test_a_long_instruction_is_not_taken_where_a_neighbour_makes_it_short():
    ((first, second),) = select([Region((Root(X + 60), Root(X + 48)))])
    assert first in second.args or second in first.args
