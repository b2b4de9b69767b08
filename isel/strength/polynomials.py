"""A normal form for long sums and products, where saturation would drown in their orders.

A tree of ring operations becomes a polynomial over the terms below it, which collects like terms, and is
built again with common factors and coefficients taken out.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations
from math import gcd

from rvopt.isel.memo import is_proved
from rvopt.isel.riscv.costs import Costs
from rvopt.isel.strength.estimate import Estimator, estimator_for
from rvopt.isel.strength.magic import plus, shl
from rvopt.rewrite.term import Term, postorder, signed, substitute, transform, var

FEWEST_OPERATIONS = 3
MOST_PRODUCTS = 16  # Of monomials, in multiplying out one product.
MOST_DEGREE = 12
MOST_GROUPS = 10  # Distinct coefficients among which every pair is tried.

Monomial = tuple[int, ...]  # The numbers of its atoms, in order.
Polynomial = dict[Monomial, int]
Addend = tuple[int, Term]  # A coefficient, and what it multiplies.


def sums(roots: Sequence[Term], costs: Costs) -> list[tuple[Term, Term]]:
    """Terms below the roots, each with a proved form of it that should cost less."""
    found = []
    for tree in _trees(roots):
        term = tree[-1]
        if len(tree) < FEWEST_OPERATIONS or term.lanes or term.width != costs.target.xlen:
            continue
        polynomial, atoms = _expanded(tree)
        if term in atoms or (len(polynomial) > len(tree) and all(t.op in ("add", "sub") for t in tree)):
            continue
        names = [var(f"atom {index}", term.width) for index in range(len(atoms))]
        shape = substitute(term, dict(zip(atoms, names, strict=True)))
        builder = _SumBuilder(names, term.like(0), estimator_for(costs))
        form = builder.build(polynomial)
        chained = builder.chained(form)
        gains = builder.estimator.of(chained) < builder.estimator.of(builder.chained(shape))
        for each in dict.fromkeys((form, chained)) if gains else ():
            if is_proved(shape, each, effort=0.1):
                found.append((term, substitute(each, dict(zip(names, atoms, strict=True)))))
    return found


def _is_ring(term: Term) -> bool:
    if term.op in ("shl", "xor"):
        return term.args[1].is_const and (term.op == "shl" or term.args[1].signed_value == -1)
    return term.op in ("add", "sub", "mul")


def _trees(roots: Sequence[Term]) -> list[list[Term]]:
    """Ring operations, in postorder, grouped so that only the last of a group is used outside it."""
    tops: dict[Term, Term | None] = dict.fromkeys(roots)
    trees: dict[Term, list[Term]] = {}
    for term in reversed(postorder(roots)):
        top = (tops[term] or term) if _is_ring(term) else None
        if top:
            trees.setdefault(top, []).append(term)
        for arg in term.args:
            tops[arg] = top if tops.get(arg, top) is top else None
    return [tree[::-1] for tree in trees.values()]


def _expanded(tree: list[Term]) -> tuple[Polynomial, list[Term]]:
    atoms: dict[Term, int] = {}
    values: dict[Term, Polynomial] = {}

    def value(term: Term) -> Polynomial:
        if term.is_const:
            return {(): term.value}
        return values[term] if term in values else {(atoms.setdefault(term, len(atoms)),): 1}

    for term in tree:
        x, y = map(value, term.args)
        if term.op == "shl":
            y = {(): 1 << term.args[1].value % term.width}
        if term.op in ("add", "sub", "xor"):
            first, second = {"add": (1, 1), "sub": (1, -1), "xor": (-1, 1)}[term.op]
            parts = [(m, first * c) for m, c in x.items()] + [(m, second * c) for m, c in y.items()]
        elif _multiplies_out(x, y):
            parts = [(tuple(sorted(m + n)), c * d) for m, c in x.items() for n, d in y.items()]
        else:
            continue
        total: Polynomial = {}
        for monomial, coefficient in parts:
            total[monomial] = total.get(monomial, 0) + coefficient
        values[term] = {m: reduced for m, c in total.items() if (reduced := signed(c, term.width))}
    return value(tree[-1]), list(atoms)


def _multiplies_out(x: Polynomial, y: Polynomial) -> bool:
    degrees = [max(map(len, each), default=0) for each in (x, y)]
    return 0 in degrees or (len(x) * len(y) <= MOST_PRODUCTS and sum(degrees) <= MOST_DEGREE)


class _SumBuilder:
    def __init__(self, atoms: list[Term], zero: Term, estimator: Estimator) -> None:
        self.atoms, self.zero, self.estimator = atoms, zero, estimator

    def chained(self, term: Term) -> Term:
        def step(each: Term) -> Term:
            if each.op != "mul" or not each.args[1].is_const:
                return each
            return self.estimator.chain(each.args[0], each.args[1].signed_value) or each

        return transform(term, step, {})

    def build(self, polynomial: Polynomial) -> Term:
        """Each call within takes a factor off, so the degree bounds the depth."""
        rest = {monomial: c for monomial, c in polynomial.items() if monomial}
        # For each cofactor, scaled to its simplest, the sum that multiplies it.
        factors: dict[tuple[tuple[Monomial, int], ...], Polynomial] = {}
        while (atom := _common_atom(rest)) is not None:
            taken = {m: rest.pop(m) for m in sorted(rest) if atom in m}
            scale = gcd(*taken.values()) * (1 if next(iter(taken.values())) > 0 else -1)
            cofactor = tuple(
                (m[: m.index(atom)] + m[m.index(atom) + 1 :], c // scale) for m, c in taken.items()
            )
            factors.setdefault(tuple(sorted(cofactor)), {})[atom,] = scale
        addends = [(c, self._product(monomial)) for monomial, c in rest.items()]
        for cofactor, factor in factors.items():
            scale = gcd(*factor.values()) * (1 if max(factor.values()) > 0 else -1)
            addends.append(
                (scale, self.build({m: c // scale for m, c in factor.items()}) * self.build(dict(cofactor)))
            )
        if not addends:
            return self.zero.like(polynomial.get((), 0))
        forms = list(dict.fromkeys(self._linear(_grouped(addends))))
        best = min(forms, key=lambda form: self.estimator.of(self.chained(form))) if forms[1:] else forms[0]
        return plus(best, polynomial.get((), 0))

    def _product(self, monomial: Monomial) -> Term:
        """With even powers as squares."""
        counts = Counter(monomial)
        factors = [self.atoms[atom] for atom, count in counts.items() if count % 2]
        if half := tuple(atom for atom, count in counts.items() for _ in range(count // 2)):
            factors.append(self._product(half) * self._product(half))
        product = factors[0]
        for factor in factors[1:]:
            product *= factor
        return product

    def _linear(self, addends: list[Addend]) -> Iterator[Term]:
        yield _total(addends)
        if len(addends) > 1:
            yield _by_digits(addends)
        # c * x + d * y is (x + y * k) * c + y * (d - k * c). Do the most gainful of those while any gains.
        while 1 < len(addends) <= MOST_GROUPS:
            scaling = self.estimator.scaling
            gain, i, j, k = max(
                (
                    scaling(d)
                    - scaling(k)
                    - (scaling(d - k * c) + self.estimator.simple if d != k * c else 0),
                    i,
                    j,
                    k,
                )
                for (i, (c, _)), (j, (d, _)) in permutations(enumerate(addends), 2)
                for k in (d // c or 1, 1 if c * d > 0 else -1)
            )
            (c, x), (d, y) = addends[i], addends[j]
            if gain <= 0:
                return
            others = [addend for index, addend in enumerate(addends) if index not in (i, j)]
            addends = _grouped([*others, (c, _total([(1, x), (k, y)])), (d - k * c, y)])
            yield _total(addends)


def _common_atom(polynomial: Polynomial) -> int | None:
    """The atom in the most monomials, if taking it out saves a multiplication."""
    counts = Counter(atom for monomial in polynomial for atom in dict.fromkeys(monomial))
    return next((atom for atom, count in counts.most_common(1) if count > 1), None)


def _grouped(addends: list[Addend]) -> list[Addend]:
    """One addend for each magnitude of coefficient."""
    groups: dict[int, list[Addend]] = {}
    for coefficient, term in addends:
        if coefficient:
            groups.setdefault(abs(coefficient), []).append((1 if coefficient > 0 else -1, term))
    signs = {size: max(sign for sign, _ in group) for size, group in groups.items()}
    return [(size * signs[size], _total([(s * signs[size], t) for s, t in g])) for size, g in groups.items()]


def _times(term: Term, factor: int) -> Term:
    return shl(term, factor.bit_length() - 1) if factor > 0 and factor & factor - 1 == 0 else term * factor


def _total(addends: list[Addend]) -> Term:
    """Positive addends first, so that no negation is needed if there is one."""
    (first, term), *rest = sorted(addends, key=lambda addend: addend[0] < 0)
    total = -term if first == -1 else _times(term, first)
    for coefficient, term in rest:
        total = total + _times(term, coefficient) if coefficient > 0 else total - _times(term, -coefficient)
    return total


def _by_digits(addends: list[Addend]) -> Term:
    """Horner's rule in base two over all coefficients at once, so that they share their shifts."""
    columns: dict[int, list[Addend]] = {}
    for coefficient, term in addends:
        for place in range(term.width):
            if coefficient & 1:
                digit = 2 - (coefficient & 3)
                columns.setdefault(place, []).append((digit, term))
                coefficient -= digit
            coefficient >>= 1
            if not coefficient:
                break
    places = sorted(columns, reverse=True)
    total = _total(columns[places[0]])
    for above, place in pairwise(places):
        total = _total([(1 << above - place, total), *columns[place]])
    return shl(total, places[-1])
