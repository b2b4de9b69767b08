"""The e-graph: its folding, its budget, what terms reach in it, and extraction."""

from itertools import product
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rvopt
from rvopt.frontend.expression import parse_expression
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.isel.rulebook import Rulebook
from rvopt.rewrite.egraph import EGraph, Problem, SaturationLimits
from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.extract import Node, extract, total_cost
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.operators import ARITY
from rvopt.rewrite.term import Term, const, var
from rvopt.verify.prove import prove
from tests.support.random_programs import edgy

FOLDED = sorted(ARITY.keys() - {"zext", "sext", "trunc", "concat", "high", "address", "test"})


class NoFacts(Analysis):
    """Leaves all folding to egglog."""

    def of(self, term):
        return super().of(term) if term.is_const else Facts.unknown(term.width)


@pytest.mark.parametrize("width", [8, 32, 64])
def test_egglog_the_evaluator_and_z3_fold_alike(width):
    chance = Random(width)
    terms = [
        Term(op, width, tuple(const(edgy(chance, width), width) for _ in range(ARITY[op])))
        for op in FOLDED
        for _ in range(25)
    ]
    snapshot = EGraph(lambda op, width: ()).saturate(Problem(terms, NoFacts({})), SaturationLimits(0, 0, 0))
    for term in terms:
        assert snapshot.leaves[snapshot.class_of[term]].value == evaluate(term, {}), term
    for term in terms[::25]:
        x = var("x", width)
        general = term.with_args([x, *term.args[1:]])
        given = Term("eq", 1, (x, term.args[0]))
        assert prove(general, const(evaluate(term, {}), width), given).status == "proved", term


def term_of(text):
    return parse_expression(text, 32).blocks[0].terminator.values[0].term


@pytest.fixture(scope="module")
def egraph():
    return EGraph(Rulebook(parse_target("rv32im_zbb"), Options()))


@pytest.mark.parametrize(
    ("start", "goal"),
    [
        ("(x + 3) * 0 + (y + 1)", "1 + y"),
        ("a * c + d * a + c * b + b * d", "(a + b) * (c + d)"),
        ("(x & y) + (y | x) - y", "x"),
        ("x << 3 | lshr(x, 29)", "rotr(x, 29)"),
        ("(x == 0) & (y == 0)", "(x | y) == 0"),
        ("ult(y, x) ? x - y : y - x", "umax(x, y) - umin(x, y)"),
        ("(x << 8 | y & 255) & 15", "y & 15"),
    ],
)
def test_a_term_reaches_its_simpler_form(egraph, start, goal):
    terms = [term_of(start), term_of(goal)]
    snapshot = egraph.saturate(Problem(terms, Analysis({})), SaturationLimits(6, 2000, 300))
    assert snapshot.class_of[terms[0]] == snapshot.class_of[terms[1]]


def test_a_long_sum_stays_near_its_budget(egraph):
    total = term_of(" + ".join(f"x{index} * y{index % 3}" for index in range(40)))
    snapshot = egraph.saturate(Problem([total], Analysis({})), SaturationLimits(30, 1500, 800))
    assert snapshot.ending.startswith("stopped by the budget")
    assert snapshot.node_count < 4000


def test_a_graph_does_not_depend_on_those_before_it(egraph):
    problem = Problem([term_of("(x * 12 + y ^ 5) - (x < y ? x & 0xff00 : y + x)")], Analysis({}))
    fresh = EGraph(Rulebook(parse_target("rv32im_zbb"), Options())).saturate(
        problem, SaturationLimits(4, 500, 100)
    )
    egraph.saturate(
        Problem([term_of("clz(x) * 12 + umin(y, 0xff00)")], Analysis({})), SaturationLimits(4, 500, 100)
    )
    assert egraph.saturate(problem, SaturationLimits(4, 500, 100)) == fresh


def test_a_long_chain_is_cut_into_pieces_that_keep_their_facts():
    chain = "(" * 400 + "x" + "".join(f" + y{index % 5} ^ {index}) & 1023" for index in range(400))
    (function,) = rvopt.compile_expression(f"({chain}) >> 10", rvopt.Settings(level=1)).functions
    assert function.instructions == ("li a0, 0", "ret")


def cheapest_by_trying_all(graph, root):
    def cost(choice):
        done, path = set(), []

        def visit(owner):
            if owner in path:
                return False
            path.append(owner)
            fine = owner in done or all(visit(child) for child in choice[owner].children)
            done.add(path.pop())
            return fine

        return sum(choice[owner].cost for owner in done) if visit(root) else float("inf")

    return min(map(cost, product(*graph)))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(seed=st.integers(0, 2**32))
def test_extraction_is_acyclic_and_near_the_optimum(seed):
    chance, graph = Random(seed), [[Node(0, ())]]
    for owner in range(1, 7):
        operands = [chance.choices(range(limit), k=chance.randint(1, 2)) for limit in (owner, 7, 7)]
        graph.append([Node(chance.choice((1, 1, 3)), tuple(each)) for each in operands if owner not in each])
    choice = extract(graph, [6], effort=12)
    fixed = [[choice.get(owner, nodes[0])] for owner, nodes in enumerate(graph)]
    assert total_cost(choice) == cheapest_by_trying_all(fixed, 6)
    assert total_cost(choice) <= cheapest_by_trying_all(graph, 6) + 1


def test_extraction_counts_shared_work_once():
    shared, alone = Node(1, (1,)), Node(3, (0,))
    graph = [[Node(0, ())], [Node(3, (0,))], [alone, shared], [alone, shared], [Node(0, (2, 3))]]
    assert total_cost(extract(graph, [4], effort=12)) == 5
