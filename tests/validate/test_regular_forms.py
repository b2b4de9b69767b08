"""What the checker rewrites before a simulation keeps its value."""

from __future__ import annotations

from random import Random

import pytest

from rvopt.ir.effects import Passed
from rvopt.ir.function import Block, Function, Return
from rvopt.ir.parser import parse_function
from rvopt.isel.strength.counting import populations
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.term import apply, mask, postorder, resize, select, var
from rvopt.validate.simulation.if_conversion import if_converted
from rvopt.validate.simulation.located import Located
from rvopt.validate.simulation.multiples import with_multiples
from rvopt.validate.simulation.narrowing import narrowed
from rvopt.validate.simulation.populations import with_populations
from tests.verify.test_canonical import number

x, y = var("x", 64), var("y", 64)


def rewritten(change, term):
    function = Function("f", (Passed(x), Passed(y)), {0: Block((), (), Return((Passed(term),)))})
    return change(Located(function)).function.blocks[0].terminator.values[0].term


def are_alike(one, other, random):
    program = Program([one, other], [x, y])
    trials = ([number(random, 64) & mask(64) for _ in range(2)] for _ in range(20))
    return all(len(set(program(*each))) == 1 for each in trials)


def word_arithmetic(random):
    made = [x, y]
    for _ in range(8):
        a, b, count = random.choice(made[-3:]), random.choice(made), random.choice([1, 2, 5, 31, 32, 33])
        ways = [a + b, a - b, a ^ b, a * number(random, 64), a << count, a + (a << count), a & mask(count)]
        ways += (apply(op, a << 32, count) for op in ("ashr", "lshr"))
        ways += apply("signext", a, count), resize(resize(a, 32), 64, random.choice(["sext", "zext"]))
        made.append(random.choice(ways))
    return made[-1]


@pytest.mark.parametrize("change", [narrowed, with_multiples])
def test_random_sums_and_shifts_keep_their_values(change):
    random = Random(0)
    terms = [word_arithmetic(random) for _ in range(400)]
    pairs = [(each, rewritten(change, each)) for each in terms]
    assert all(are_alike(*each, random) for each in pairs)
    assert sum(one is not other for one, other in pairs) > 100


def test_shifts_and_sums_of_one_term_become_a_product():
    rotated = x << 5 | apply("lshr", x, 59)
    assert rewritten(with_multiples, rotated + y + (rotated << 2)) in (rotated * 5 + y, y + rotated * 5)


@pytest.mark.parametrize("bits", [32, 64])
def test_each_formula_for_a_population_count_is_found(bits):
    for formula in populations(x & mask(bits), bits):
        found = rewritten(with_populations, y - formula * 4)
        assert any(each.op == "popcount" for each in postorder([found]))
        assert are_alike(found, y - formula * 4, Random(0))


def test_a_count_that_is_wrong_for_one_operand_is_left_alone():
    pairs = x - (apply("lshr", x, 1) & mask(64) // 3)
    pairs = select(x ^ 0x123456789ABCDEF, pairs, 0)
    nibbles = (pairs & mask(64) // 5) + (apply("lshr", pairs, 2) & mask(64) // 5)
    count = apply("lshr", (nibbles + apply("lshr", nibbles, 4) & mask(64) // 17) * (mask(64) // 255), 56)
    assert rewritten(with_populations, count) is count


BRANCHES = """function @f(%a:i32, %b:i32, %p:i32)
b0:
  branch %a, b1, b4(%b)
b1:
  branch %b, b2(%a), b2(7:i32)
b2(%c:i32):
  EFFECT
  $0:i32 = add %c, 1
  jump b4($0)
b4(%d:i32):
  return %d
"""


def test_nested_branches_with_no_effect_become_selects():
    function = parse_function(BRANCHES.replace("EFFECT", ""))
    a, b, _ = (each.term for each in function.parameters)
    edge = if_converted(function)[0]
    assert (edge.target, edge.arguments) == (4, (select(a, select(b, a, 7) + 1, b),))


def test_a_branch_round_an_effect_stays():
    function = parse_function(BRANCHES.replace("EFFECT", "store %p, %c {size=4, align=4}"))
    assert list(if_converted(function)) == [1]
