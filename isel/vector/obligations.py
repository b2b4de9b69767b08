"""What `rvopt verify-rules` must prove of vector selection."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from rvopt.isel.riscv.vector.unit import WIDTHS, Unit
from rvopt.isel.vector.crossing import count_claims
from rvopt.isel.vector.plain import plain
from rvopt.isel.vector.plans import Crossing
from rvopt.isel.vector.rules import (
    algebra,
    borrowed_instance,
    lane_rules,
    own_instances,
    row_rules,
    written_out,
)
from rvopt.rewrite.claim import Claim, Statement, claim_of
from rvopt.rewrite.lanes import by_lanes, vector_of
from rvopt.rewrite.rule import Instance, Rule
from rvopt.rewrite.term import Term, apply, const, postorder, resize, transform, var, variables

_LANES, _COUNTED_LANES = 6, 16
_UNITS = (Unit(32, 128, 64, True), Unit(64, 128, 64, True))


def _claims(instances: Iterable[Instance | None]) -> list[Claim]:
    def claim(instance: Instance) -> Claim:
        widths = sorted({term.width for term in postorder([instance.left])})
        written = replace(instance, right=written_out(instance.right))
        return claim_of(written, f"lanes of {' and '.join(map(str, widths))} bits")

    return [claim(instance) for instance in dict.fromkeys(instances) if instance]


def _own_claims(rule: Rule) -> list[Claim]:
    return _claims(own_instances(rule))


def borrowed_claims(rule: Rule) -> list[Claim]:
    """For the forms of a scalar rule that only lanes use: those with masks."""
    found = ((borrowed_instance(rule, width), width) for width in (1, *WIDTHS) if rule in algebra())
    return _claims(instance for instance, width in found if width == 1 or instance != rule.at(width))


def _cast_claims() -> list[Claim]:
    def one_lane(term: Term) -> Term:
        return Term(term.op, term.width, term.args, term.value, term.name)

    pairs = [(old, new) for old in (1, *WIDTHS) for new in (1, *WIDTHS) if old != new]
    casts = dict.fromkeys(
        resize(var("x", old, 2), new, kind) for old, new in pairs for kind in ("zext", "sext")
    )
    return [
        Claim(
            transform(cast, one_lane, {}),
            transform(plain(cast), one_lane, {}),
            const(1, 1),
            f"{cast.width} bits",
        )
        for cast in casts
    ]


def _shuffle(*indices: int) -> Callable[[Term, Term, Term, Term], Term]:
    order = vector_of([const(index, 32) for index in indices])
    return lambda a, b, x, i: Term("shuffle", a.width, (a, b, order), lanes=len(indices))


def _reduction(op: str) -> Callable[[Term, Term, Term, Term], Term]:
    return lambda a, b, x, i: Term("reduce", a.width, (a,), name=op)


def _insert(a: Term, x: Term, index: Term) -> Term:
    return Term("insert", a.width, (a, x, index), lanes=a.lanes)


# Each takes two vectors, a scalar and an index.
_SHAPES: dict[str, Callable[[Term, Term, Term, Term], Term]] = {
    "splat": lambda a, b, x, i: Term("splat", x.width, (x,), lanes=a.lanes),
    "from-scalars": lambda a, b, x, i: vector_of([x, x.like(1), var("y", x.width), x]),
    "constant": lambda a, b, x, i: vector_of([x.like(value) for value in (3, 1, 4, 1, 5, 8)]),
    "counting": lambda a, b, x, i: vector_of([x.like(value) for value in (9, 7, 5, 3)]),
    "extract": lambda a, b, x, i: Term("extract", a.width, (a, i.like(3))),
    "extract-anywhere": lambda a, b, x, i: Term("extract", a.width, (a, i)),
    "insert-first": lambda a, b, x, i: _insert(a, x, i.like(0)),
    "insert": lambda a, b, x, i: _insert(a, x, i.like(2)),
    "insert-anywhere": lambda a, b, x, i: _insert(a, x, i),
    "broadcast": _shuffle(2, 2, 2, 2),
    "reverse": _shuffle(5, 4, 3, 2, 1, 0),
    "rotate": _shuffle(2, 3, 4, 5, 0, 1),
    "concatenate": _shuffle(*range(12)),
    "interleave": _shuffle(0, 6, 1, 7, 2, 8),
    "deinterleave": _shuffle(1, 3, 5),
    "permute": _shuffle(7, 0, 3, 11, 3, 6),
    "to-integer": lambda a, b, x, i: Term("bitcast", a.width * a.lanes, (a,)),
    "from-integer": lambda a, b, x, i: Term(
        "bitcast", a.width, (var("n", a.width * a.lanes),), lanes=a.lanes
    ),
    "count": lambda a, b, x, i: apply("popcount", Term("bitcast", a.lanes, (var("m", 1, a.lanes),))),
    "to-bits": lambda a, b, x, i: Term("bitcast", 1, (a,), lanes=a.width * a.lanes),
    **{
        f"reduce-{op}": _reduction(op)
        for op in ("add", "mul", "and", "or", "xor", "umin", "umax", "smin", "smax")
    },
}


def _crossings(shape: str) -> Iterator[Crossing]:
    for unit in _UNITS:
        for width in (1, *WIDTHS):
            a, b = (var(name, width, _LANES) for name in "ab")
            source = _SHAPES[shape](a, b, var("x", width), var("i", unit.xlen))
            sizes = tuple(min(unit.vlen, source.lanes - start) for start in range(0, source.lanes, unit.vlen))
            yield Crossing(
                source, tuple((each, (_LANES,)) for each in variables(source) if each.lanes), sizes, unit
            )


def _crossing_claims(shape: str) -> list[Claim]:
    """The lanes of each, side by side."""
    found = []
    for crossing in _crossings(shape):
        lanes = crossing.claims()
        whole = Term("bitcast", sum(each.left.width for each in lanes))
        left, right = (
            by_lanes(whole, [[getattr(each, side) for each in lanes]])[0] for side in ("left", "right")
        )
        found.append(replace(lanes[0], left=left, right=right))
    return list(dict.fromkeys(found))


def vector_statements() -> list[Statement]:
    own = [*lane_rules(), *row_rules().values()]
    return [
        *(
            Statement(rule.name, rule.file, rule.line * (rule in lane_rules()), partial(_own_claims, rule))
            for rule in own
        ),
        Statement("count-readings", "isel/vector/crossing.py", 0, partial(count_claims, _COUNTED_LANES)),
        Statement("casts-by-steps", "isel/vector/plain.py", 0, _cast_claims),
        *(Statement(name, "isel/vector/plans.py", 0, partial(_crossing_claims, name)) for name in _SHAPES),
    ]
