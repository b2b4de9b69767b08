"""The evaluator of floating-point operators, against NumPy and against Z3's theory."""

import random

import numpy as np
import pytest

from rvopt.rewrite.evaluate import evaluate
from rvopt.rewrite.floats import OPERATORS, TYPES, operate
from rvopt.rewrite.ieee import canonical_nan, infinity
from rvopt.rewrite.term import compare, const, mask, var
from rvopt.verify.bits import bit_query
from rvopt.verify.prove import prove
from rvopt.verify.solver import solve


def pattern(kind, chance):
    if not kind.precision:
        return chance.getrandbits(chance.randint(1, kind.bits)) * chance.choice((1, -1)) & mask(kind.bits)
    one, unit = infinity(kind) >> 1 & infinity(kind), 1 << kind.precision - 1
    near_one = one + chance.randint(-3, 14) * unit + (chance.getrandbits(4) << kind.precision - 5)
    edges = (0, 1, unit, infinity(kind) - 1, infinity(kind), infinity(kind) + 1, canonical_nan(kind))
    size = chance.choice((chance.choice(edges), near_one, near_one, chance.getrandbits(kind.bits - 1)))
    return size | chance.getrandbits(1) << kind.bits - 1


@pytest.mark.parametrize("bits", [32, 64])
def test_arithmetic_is_numpys(bits):
    chance, kind = random.Random(bits), TYPES[f"f{bits}"]
    functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "sqrt": np.sqrt}
    for action, function in functions.items():
        operands = [[pattern(kind, chance) for _ in range(300)] for _ in range(function.nin)]
        with np.errstate(all="ignore"):
            results = function(*(np.array(each, f"u{bits // 8}").view(f"f{bits // 8}") for each in operands))
        expected = np.where(np.isnan(results), canonical_nan(kind), results.view(f"u{bits // 8}")).tolist()
        terms = (
            operate(f"f{bits}.{action}", *(const(x, bits) for x in each))
            for each in zip(*operands, strict=True)
        )
        assert [evaluate(term, {}) for term in terms] == expected


def test_each_operator_is_the_same_to_the_evaluator_and_to_z3():
    chance = random.Random(0)
    for op, operator in OPERATORS.items():
        differs = const(0, 1)
        for _ in range(8):
            term = operate(
                op, *(const(pattern(kind, chance), kind.bits) for kind in operator.operands), least=64
            )
            differs |= compare("ne", term, evaluate(term, {}))
        assert solve(bit_query(differs, const(0, 1), const(1, 1), []), 10**8).status == "unsat", op


def test_signed_zeros_and_nans_refute_the_algebra_of_reals():
    x, zero, one = var("x", 32), const(0, 32), const(0x3F800000, 32)
    for wrong in operate("f32.add", x, zero), operate("f32.mul", x, one):
        assert prove(wrong, x).status == "refuted"
    assert prove(operate("f32.sub", zero, x), operate("f32.neg", x)).status == "refuted"
    assert prove(operate("f32.mul", x, const(0x40000000, 32)), operate("f32.add", x, x)).status == "proved"
