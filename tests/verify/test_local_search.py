"""Local search meets conditions that samples miss, and refutes nothing that holds."""

from rvopt.rewrite.term import apply, compare, var
from rvopt.verify.goal import Goal
from rvopt.verify.local_search import LocalSearch

x, y, z = (var(name, 32) for name in "xyz")
GIVEN = compare("eq", x * 12 + y, 0x12345678) & compare("eq", apply("lshr", z, 8), y) & compare("slt", z, x)


def test_it_solves_equations_and_orders():
    verdict = LocalSearch(Goal(x, y, GIVEN)).run(400)
    assert verdict.status == "refuted"
    assert verdict.values[z] >> 8 == verdict.values[y]


def test_it_leaves_a_true_claim_undecided():
    assert LocalSearch(Goal(y & 3, y.like(0), GIVEN)).run(400).status == "undecided"
