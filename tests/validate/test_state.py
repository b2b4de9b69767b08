"""What a path's facts show without a solver."""

from rvopt.validate.simulation.state import evident, literals, propagated
from rvopt.verify.canonical.logic import all_of, invert
from rvopt.verify.canonical.value import variable


def known(*bits):
    return {atom: literal for bit in bits for atom, literal in literals(bit)}


def test_a_formula_that_shares_its_parts_is_read_once():
    bit, facts = variable("x", 1), []
    facts.append(bit)
    for _ in range(100):
        one, other = variable("y", 1), variable("z", 1)
        bit = invert(all_of([invert(all_of([bit, one])), invert(all_of([bit, other]))]))
        facts += one, invert(other)
    assert evident(bit, known(*facts)) is True
    assert evident(bit, known(*facts[1:])) is None


def test_the_last_open_part_of_a_false_conjunction_is_false():
    x, y, z = (variable(name, 1) for name in "xyz")
    never = invert(all_of([x, invert(y), z]))
    assert propagated(y, known(never, x, z)) is True
    assert propagated(y, known(never, x)) is None
