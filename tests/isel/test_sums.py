from random import Random

import pytest

from rvopt.isel.riscv.costs import Costs
from rvopt.isel.riscv.target import Options, parse_target
from rvopt.isel.strength import polynomials, sums
from rvopt.isel.strength.estimate import Estimator
from rvopt.rewrite.evaluate import Program
from rvopt.rewrite.rule import apply_meaning
from rvopt.rewrite.term import var

INPUTS = {name: var(name, 32) for name in "abcdxy"}


def cycles(march, *texts):
    """The estimated cost of the first term's best form, which must agree with it."""
    costs = Costs(parse_target(march, None), Options())
    roots = [apply_meaning(text, INPUTS, 32) for text in texts]
    forms = [form for term, form in sums(roots, costs) if term is roots[0]]
    assert len(set(Program([roots[0], *forms], list(INPUTS.values()))(*(3**n for n in range(14, 20))))) == 1
    return min((round(Estimator(costs).of(form) / 100) for form in forms), default=None)


@pytest.mark.parametrize(
    ("march", "text", "expected"),
    [
        ("rv32im", "a + b + 3 + c - a + d - 5 - c", 2),
        ("rv32im", "a * c + b * d + a * d + b * c", 5),
        ("rv32im", "(a + b) * (a + b) - (a - b) * (a - b)", 4),
        ("rv32im", "x * x * x * 3 + x * x * 5 + x * 7 + 9", 11),
        ("rv32im", "x * x * x * x * x * x * x * x", 9),
        ("rv32im", "a * 1234 + b + c * 1234 - d * 1234", 7),
        ("rv32im", "a * 1234 + b * 1235", 6),
        ("rv32im", "a * 77 + c + b * 308", 7),
        ("rv32i_zba", "(a << 9) + (b << 6) + (c << 3) + d", 3),
        ("rv32im", "~a + b + 1 + a", 0),
        ("rv32im", "a + b - c + d", None),
        ("rv32im", "(a + b) * (c + x) + y", None),
    ],
)
def test_the_normal_form(march, text, expected):
    assert cycles(march, text) == expected


def test_a_sum_that_another_root_needs_is_left_whole():
    assert cycles("rv32im", "(a + b + c) - a + d", "a + b + c") is None


@pytest.mark.parametrize("march", ["rv32im", "rv32i_zba"])
def test_every_form_that_is_built_is_proved(march, monkeypatch):
    verdicts, prove, random = [], polynomials.is_proved, Random(1)
    monkeypatch.setattr(
        polynomials, "is_proved", lambda *a, **k: verdicts.append(prove(*a, **k)) or verdicts[-1]
    )
    for _ in range(60):
        terms = list(INPUTS.values())[:3]
        for _ in range(10):
            x, y, number = terms[-1], random.choice(terms), random.choice([3, -8, 100, 1000, 1 << 31])
            terms.append(
                random.choice([x + y, x - y, y - x, x * number, x + number, x << 2, ~x, x * terms[0]])
            )
        sums(terms[-1:], Costs(parse_target(march, None), Options()))
    assert len(verdicts) > 30
    assert all(verdicts)
