"""After saturation and lowering, an e-class has one value on any input, which is within its facts."""

from functools import cache
from random import Random

import pytest

from rvopt.isel.meaning import meaning_of
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.isel.riscv.vector.unit import Unit
from rvopt.isel.rulebook import Rulebook, legalizer, machine_rules
from rvopt.isel.vector import rules as lanes
from rvopt.rewrite import egglog_text, library
from rvopt.rewrite.egraph import EGraph, Problem, SaturationLimits
from rvopt.rewrite.evaluate import Program, fold
from rvopt.rewrite.facts import Analysis, Facts
from rvopt.rewrite.match import Formula
from rvopt.rewrite.rule import is_constant_variable
from rvopt.rewrite.term import (
    Term,
    apply,
    compare,
    const,
    mask,
    postorder,
    resize,
    select,
    transform,
    var,
    variables,
)
from tests.support.random_programs import edgy
from tests.support.terms import holds, random_term

COMMON = ["add", "sub", "and", "or", "xor", "shl", "lshr", "ashr", "eq", "ult", "slt"]
RARE = ["mul", "udiv", "urem", "sdiv", "srem", "mulhu", "umin", "umax", "smin", "smax", "abs", "rotl", "clz"]
OPERATORS = COMMON * 3 + RARE + ["ctz", "popcount", "bswap", "uaddo", "usubsat"]
BUDGETS = (
    SaturationLimits(0, 0, 0),
    SaturationLimits(2, 150, 50, 1),
    SaturationLimits(4, 200, 100, 1, 1),
    SaturationLimits(5, 400, 200),
)
INPUTS = 12


def random_leaf(chance, width):
    """Values for a variable, and facts that hold of them, their bits and bounds often out of step."""
    kept, base = chance.choice((1, 7, 0xFF, edgy(chance, width), -1)), chance.choice((0, edgy(chance, width)))
    values = [(edgy(chance, width) & kept) + base & mask(width) for _ in range(INPUTS)]
    values = values[:1] * INPUTS if chance.random() < 0.1 else values
    facts = Facts.exactly(values[0], width)
    for value in values:
        facts = facts.either(Facts.exactly(value, width))
    unknown = Facts.unknown(width)
    return values, Facts(
        *(chance.choice((each, each, none)) for each, none in zip(facts, unknown, strict=True))
    )


@cache
def rules_at(xlen):
    rules = [*(rule for name in library.ALGEBRA for rule in library.builtin(name)), *machine_rules()]
    instances = (rule.at(xlen) for rule in rules)
    return [each for each in instances if each and each.can_apply and is_on_words(each.left, xlen)]


def is_on_words(term, xlen):
    return all(part.width == xlen and not part.op.startswith("rv.") for part in postorder([term]))


def likely_match(chance, leaves, analysis, xlen):
    """A random rule's left side, if possible with operands that meet its condition."""
    rule = chance.choice(rules_at(xlen))
    condition = Formula(rule.given)
    operands = [*leaves, *(leaf & edgy(chance, xlen) for leaf in leaves), compare("ult", *leaves[:2], xlen)]
    for _ in range(40):
        bound = {
            each: const(chance.choice((edgy(chance, xlen), chance.randrange(xlen + 1))), xlen)
            if is_constant_variable(each)
            else chance.choice(operands)
            for each in variables(rule.left)
        }
        term = transform(rule.left, fold, bound)
        if condition(bound, analysis.of, 0)[0]:
            break
    return term


def scalar_problem(chance, target):
    xlen = target.xlen
    leaves = {var(name, xlen): random_leaf(chance, xlen) for name in "abc"}
    widths = chance.choice(((xlen,), (xlen,), (8, 16, 32, xlen), (32, 64)))
    terms = [random_term(chance, leaves, chance.randint(2, 5), widths, OPERATORS, xlen) for _ in range(2)]
    words = [
        word for term in terms for word in legalizer(target).split(term, chance.choice(("zext", "sext")))
    ]
    analysis = Analysis({leaf: facts for leaf, (_, facts) in leaves.items()})
    roots = [*words, apply(chance.choice(("test", "address")), words[0])]
    roots += [likely_match(chance, list(leaves), analysis, xlen) for _ in range(4)]
    return Problem(roots, analysis), {leaf: values for leaf, (values, _) in leaves.items()}


def lane_problem(chance):
    width = chance.choice((16, 32))
    leaves = [var("a", width), var("b", width // 2), var("c", width // 2)]
    pool = [resize(leaf, width, chance.choice(("zext", "sext"))) for leaf in leaves]

    def operand():
        return const(edgy(chance, width), width) if chance.random() < 0.3 else chance.choice(pool[-4:])

    for _ in range(chance.randint(2, 5)):
        op, first = chance.choice([*COMMON, "mul", "umin", "smax"]), chance.choice(pool[-3:])
        is_test = op in ("eq", "ult", "slt")
        pool.append(
            select(compare(op, first, operand()), operand(), operand())
            if is_test
            else apply(op, first, operand())
        )
    inputs = {leaf: [edgy(chance, leaf.width) for _ in range(INPUTS)] for leaf in leaves}
    return Problem([pool[-1], resize(pool[-2], width // 2)], lanes.LaneAnalysis()), inputs


def check(snapshot, inputs, meaning):
    """Returns how many nodes it has compared with the first of their class."""
    history, first = snapshot.history, dict(snapshot.leaves)
    members = [(owner, term) for term, owner in history.class_of.items()]
    pending = [(owner, node) for owner, nodes in enumerate(history.nodes) for node in nodes]
    while pending:
        waiting = []
        for owner, node in pending:
            if all(child in first for child in node.children):
                term = Term(node.op, node.width, tuple(first[child] for child in node.children))
                members.append((owner, term))
                first.setdefault(owner, term)
            else:
                waiting.append((owner, node))
        assert len(waiting) < len(pending), "a class has no finite term"
        pending = waiting
    members = [*first.items(), *members]
    program = Program([meaning(term) for _, term in members], list(inputs))
    for numbers in zip(*inputs.values(), strict=True):
        values = {}
        for (owner, term), value in zip(members, program(*numbers), strict=True):
            assert values.setdefault(owner, value) == value, f"{term} is not {first[owner]} at {numbers}"
        for owner, facts in history.facts.items():
            assert holds(facts, values[owner], first[owner].width), (
                f"{first[owner]} breaks {facts} at {numbers}"
            )
    return len(members) - len(first) - len(history.class_of)


def check_scalars(march, seeds):
    target, compared = parse_target(march), 0
    egraph = EGraph(Rulebook(target, Options(objective="size")), record=True)
    for seed in seeds:
        chance, done = Random(f"{march} {seed}"), {}
        problem, inputs = scalar_problem(chance, target)
        snapshot = egraph.saturate(problem, chance.choice(BUDGETS))
        compared += check(snapshot, inputs, lambda term, done=done: meaning_of(term, target, done))
    return compared


def check_lanes(seeds):
    egraph, compared = EGraph(lanes.LaneRulebook(Unit.of(parse_target("rv64imv"))), record=True), 0
    for seed in seeds:
        chance = Random(seed)
        problem, inputs = lane_problem(chance)
        compared += check(egraph.saturate(problem, chance.choice(BUDGETS)), inputs, lanes.written_out)
    return compared


@pytest.mark.parametrize("march", ["rv32im", "rv64im_zba_zbb_zbs_zbkb_zicond"])
def test_each_class_has_one_value_within_its_facts(march):
    assert check_scalars(march, range(50)) > 2000


def test_each_class_of_lanes_has_one_value_within_its_facts():
    assert check_lanes(range(30)) > 500


def test_a_constant_taken_from_its_known_ones_is_caught(monkeypatch):
    commands = egglog_text.width_commands
    right, wrong = "(const32 (^ least_e0 (bigint 2147483648)))", "(const32 (from-string given_ones))"

    def changed(width):
        return [each.replace(right, wrong) if "given_ones" in each else each for each in commands(width)]

    monkeypatch.setattr(egglog_text, "width_commands", changed)
    with pytest.raises((AssertionError, RuntimeError), match=r"is not|breaks|equals"):
        check_scalars("rv32im", range(50))
