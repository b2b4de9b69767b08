"""Polynomials as a query in Z3's integer arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from itertools import permutations

from rvopt.rewrite.term import mask
from rvopt.verify.algebra import Algebra, Atom
from rvopt.verify.conditions import Interval
from rvopt.verify.polynomial import Coefficients, Monomial, Polynomial
from rvopt.verify.solver import Query

# Uninterpreted, so that equal operands give equal results.
_FUNCTIONS = {"quotient": 2, "and": 2, "power": 1, "clz": 1, "ctz": 1}
_MOST_COMPARED = 8


def _number(value: int) -> str:
    digits = f"{Decimal(abs(value)):f}"  # `str` refuses an integer of over 4300 digits.
    return digits if value >= 0 else f"(- {digits})"


def _between(least: int, name: str, most: int) -> str:
    return f"(assert (<= {_number(least)} {name} {_number(most)}))"


def _conjunction_facts(result: str, x: str, y: str, bits: int) -> list[str]:
    """Exact in the top bit, which is often a sign. Of the other bits, only bounds."""
    low = mask(bits - 1)
    a, b, c = (f"(- {each} (ite (> {each} {low}) {low + 1} 0))" for each in (x, y, result))
    top = f"(= (> {result} {low}) (and (> {x} {low}) (> {y} {low})))"
    return [top, f"(<= {c} {a})", f"(<= {c} {b})", f"(<= (- (+ {a} {b}) {c}) {low})"]


class _Writer:
    def __init__(self, algebra: Algebra, linear: bool) -> None:
        self.algebra = algebra
        self.linear = linear
        self.has_products = False
        self.lines = [f"(declare-fun f_{f} ({'Int ' * arity}) Int)" for f, arity in _FUNCTIONS.items()]
        self._products: dict[Monomial, str] = {}
        self._quotients: list[tuple[str, str, str]] = []

    def _is_test(self, number: int) -> bool:
        return self.algebra.atoms[number].is_bit

    def _product(self, factors: Monomial) -> str:
        if len(factors) < 2:
            return f"a{factors[0]}" if factors else "1"
        if factors not in self._products:
            name = self._products[factors] = f"p{len(self._products)}"
            least, most = self.algebra.interval(factors)
            self.lines += [f"(declare-const {name} Int)", _between(least, name, most)]
            self.has_products = True
            if not self.linear:
                self.lines.append(f"(assert (= {name} (* {' '.join(f'a{each}' for each in factors)})))")
        return self._products[factors]

    def expression(self, terms: Coefficients) -> str:
        parts = []
        for monomial, coefficient in terms.items():
            tests = [f"b{number}" for number in monomial if self._is_test(number)]
            product = self._product(tuple(number for number in monomial if not self._is_test(number)))
            if tests:
                product = f"(ite (and {' '.join(tests)}) {product} 0)"
            parts.append(f"(* {_number(coefficient)} {product})")
        return f"(+ 0 {' '.join(parts)})"

    def define(self, number: int, atom: Atom) -> None:
        name, args = f"a{number}", [self.expression(arg.terms) for arg in atom.args]
        if atom.kind in ("natural", "zero"):
            test = f"({'>=' if atom.kind == 'natural' else '='} {args[0]} 0)"
            self.lines.append(f"(declare-const b{number} Bool) (assert (= b{number} {test}))")
            return
        self.lines += [f"(declare-const {name} Int)", _between(atom.least, name, atom.most)]
        if atom.is_bit:
            self.lines.append(f"(define-fun b{number} () Bool (>= {name} 1))")
        facts = [f"(= {name} (f_{atom.kind} {' '.join(args)}))"] if atom.kind in _FUNCTIONS else []
        match atom.kind:
            case "floor":
                facts.append(f"(<= 0 (- {args[0]} (* {atom.args[1].least} {name})) {atom.args[1].least - 1})")
            case "named":
                facts.append(f"(= {name} {args[0]})")
            case "and":
                facts += _conjunction_facts(
                    name, args[0], args[1], max(arg.most for arg in atom.args).bit_length()
                )
            case "power":
                facts.append(f"(= (= {name} 1) (= {args[0]} 0))")
            case "quotient":
                facts += self._quotient_facts(number, atom, *args)
        self.lines += [f"(assert {fact})" for fact in facts]

    def add_monotony(self) -> None:
        """What orders products and quotients, in linear terms. Z3 is slow to find these for itself."""
        products = [
            (name, *(f"a{n}" for n in each)) for each, name in self._products.items() if len(each) == 2
        ]
        if len(products) + len(self._quotients) > _MOST_COMPARED:
            return
        facts = []
        for p, a, b in products:
            facts.append(f"(= (= {p} 0) (or (= {a} 0) (= {b} 0)))")
            facts.append(f"(= (> {p} 0) (or (and (> {a} 0) (> {b} 0)) (and (< {a} 0) (< {b} 0))))")
            for x, y in (a, b), (b, a):
                facts.append(f"(=> (= (abs {x}) 1) (= (abs {p}) (abs {y})))")
                facts.append(f"(=> (>= (abs {x}) 2) (>= (abs {p}) (* 2 (abs {y}))))")
        for (p, a, b), (q, *factors) in permutations(products, 2):
            for c, d in factors, factors[::-1]:
                facts.append(
                    f"(=> (and (<= (abs {a}) (abs {c})) (<= (abs {b}) (abs {d}))) (<= (abs {p}) (abs {q})))"
                )
        for (p, a, b), (q, c, d) in permutations(self._quotients, 2):
            facts.append(f"(=> (and (<= {a} {c}) (<= 1 {d} {b})) (<= {p} {q}))")
        self.lines += [f"(assert {fact})" for fact in facts]

    def _quotient_facts(self, number: int, atom: Atom, x: str, y: str) -> list[str]:
        q = f"a{number}"
        self._quotients.append((q, x, y))
        product = self.expression({(*each, number): c for each, c in atom.args[1].terms.items()})
        return [
            f"(<= 0 {product} {x})",
            f"(<= {q} {x})",
            f"(= (= {q} 0) (or (= {y} 0) (< {x} {y})))",
            f"(ite (or (= {y} 0) (= {q} 0)) (= {product} 0) (and (>= {product} {y}) (>= {product} {q})))",
            f"(or (= {y} 0) (< (- {x} {product}) {y}))",
            f"(=> (= {y} 1) (= {q} {x}))",
            f"(=> (>= {y} 2) (<= (* 2 {q}) {x}))",
            f"(=> (= {q} 1) (= {product} {y}))",
            f"(=> (>= {q} 2) (>= {product} (* 2 {y})))",
        ]


def integer_query(
    algebra: Algebra,
    constraints: Sequence[tuple[Polynomial, Interval]],
    wanted: Sequence[Polynomial],
    linear: bool,
) -> tuple[Query, bool]:
    """Satisfiable if each polynomial can lie in its interval; and whether any atoms are multiplied.

    A `linear` query knows only a product's bounds, and how it compares with others.
    """
    needed = {number for e in [*(e for e, _ in constraints), *wanted] for each in e.terms for number in each}
    for number in reversed(range(len(algebra.atoms))):
        if number in needed:
            needed.update(n for arg in algebra.atoms[number].args for each in arg.terms for n in each)
    writer = _Writer(algebra, linear)
    for number in sorted(needed):
        writer.define(number, algebra.atoms[number])
    for e, (least, most) in constraints:
        writer.lines.append(_between(least, writer.expression(e.terms), most))
    for index, e in enumerate(wanted):
        writer.lines.append(
            f"(declare-const x{index} Int) (assert (= x{index} {writer.expression(e.terms)}))"
        )
    if linear:
        writer.add_monotony()
    names = tuple(f"x{index}" for index in range(len(wanted)))
    return Query("integers", "\n".join(writer.lines), names), writer.has_products
