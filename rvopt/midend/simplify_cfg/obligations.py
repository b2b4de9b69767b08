"""What must be proved of the local steps of constant propagation, which are code and not rules."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations, product

from rvopt.midend.simplify_cfg.constant_propagation import simplify_step
from rvopt.rewrite.claim import Claim
from rvopt.rewrite.term import Term, compare, const, resize, select, var

_WIDTHS = (1, 8, 32, 64)


def _shapes() -> Iterator[Term]:
    """Every combination of the operators and constants that a step looks at."""
    bit = var("b", 1)
    for width, condition in product((1, 32), (bit, bit ^ 1, var("c", 8), const(0, 1), const(1, 1))):
        x, y = var("x", width), var("y", width)
        arms = dict.fromkeys([x, y, x.like(0), x.like(1), x.like(-1), select(bit, x, y)])
        yield from (select(condition, *pair) for pair in product(arms, repeat=2))
    for extension, (narrow, wide) in product(("zext", "sext"), permutations(_WIDTHS, 2)):
        if narrow < wide:
            extended = resize(var("x", narrow), wide, extension)
            yield from (resize(extended, width) for width in _WIDTHS if width < wide)
            yield from (compare("eq", extended, value) for value in (0, 1))
    yield from (bit ^ first ^ second for first, second in product((0, 1), repeat=2))


def step_claims() -> list[Claim]:
    steps = ((term, simplify_step(term)) for term in _shapes())
    return [Claim(old, new, const(1, 1), f"{old.width} bits") for old, new in steps if new is not old]
