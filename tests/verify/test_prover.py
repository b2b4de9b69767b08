"""Equality of canonical values, given facts."""

import pytest

from rvopt.rewrite.term import apply, compare, const, resize, select, var
from rvopt.verify.canonical import value as values
from rvopt.verify.canonical.prover import Prover
from rvopt.verify.canonical.terms import is_set
from rvopt.verify.goal import Budget
from tests.verify.test_canonical import canonical

x, y, z = (var(name, 32) for name in "xyz")


def made(*terms):
    values.forget()
    return canonical(terms, {each: values.variable(each.name, 32) for each in (x, y, z)}, 64)


@pytest.mark.parametrize(
    ("fact", "is_enough"),
    [
        (compare("slt", const(0, 32), x), True),
        (compare("ult", x, 1 << 31), True),
        (compare("slt", const(-2, 32), x), False),
        (compare("ult", x, (1 << 31) + 1), False),
        (compare("ult", const(5, 32), x), False),
        (compare("slt", x, 5), False),
    ],
)
def test_extensions_are_alike_only_where_a_fact_shows_the_sign(fact, is_enough):
    tests = (compare("eq", apply("urem", resize(y, 64), resize(x, 64, each)), 9) for each in ("sext", "zext"))
    one, other, fact = map(is_set, made(*tests, fact))
    assert Prover(Budget(0)).seem_equal(one, other, [fact]) == is_enough


def test_a_choice_is_made_by_an_equation_that_follows_from_two_others():
    chosen = select(compare("eq", y, 0), z, apply("udiv", z, y))
    one, other, *facts = made(chosen, z, compare("eq", x, y), compare("eq", x, 0))
    assert Prover(Budget(0)).equal(one, other, list(map(is_set, facts)))
    assert not Prover(Budget(10**6)).equal(one, other, [is_set(facts[0])])


def test_an_old_fact_about_the_claim_is_not_crowded_out_by_later_ones():
    later = [compare("ne", x + y, each) for each in range(20)]
    claim, weaker, *facts = map(
        is_set, made(compare("ult", x * 4, 400), compare("ult", x * 4, 396), compare("ult", x, 100), *later)
    )
    assert Prover(Budget(10**6)).seems(claim, facts)
    assert not Prover(Budget(10**6)).seems(weaker, facts)
