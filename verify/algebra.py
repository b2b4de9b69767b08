"""Exact integer arithmetic in a normal form: polynomials over atoms such as `floor(e / m)`.

Equal atoms are made once, so that two ways to compute a number often give one polynomial.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd
from typing import Literal

from rvopt.verify.polynomial import (
    Coefficients,
    Key,
    Monomial,
    Polynomial,
    accumulate,
    bounded,
    constant,
    product_interval,
)

# floor(e, m); natural(e) is e >= 0 and zero(e) is e == 0, as 1 or 0; quotient(x, y) of naturals is 0 where
# y is; and(x, y) of naturals; named(e) is e. Of the others only the bounds are known.
Kind = Literal["input", "floor", "natural", "zero", "quotient", "and", "named", "power", "clz", "ctz"]

_MOST_MONOMIALS = 600
_MOST_DEGREE = 12
_MOST_COFACTORS = 3
_MOST_FACTORS = 5


@dataclass(frozen=True, slots=True)
class Atom:
    kind: Kind
    args: tuple[Polynomial, ...]
    least: int
    most: int

    @property
    def is_bit(self) -> bool:
        return self.least == 0 and self.most == 1


class Algebra:
    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self._numbers: dict[tuple[object, ...], int] = {}
        self._intervals: dict[Monomial, tuple[int, int]] = {(): (1, 1)}
        self._floors: dict[tuple[Key, int], Polynomial] = {}
        self._remembered: dict[Key, tuple[int, int]] = {}

    def atom(self, kind: Kind, args: tuple[Polynomial, ...], least: int, most: int) -> Polynomial:
        if least >= most:
            return constant(least)
        key = (kind, *(arg.key for arg in args)) if args else (len(self.atoms),)
        number = self._numbers.setdefault(key, len(self.atoms))
        if number == len(self.atoms):
            self.atoms.append(Atom(kind, args, least, most))
        known = self.atoms[number]
        return bounded({(number,): 1}, max(least, known.least), min(most, known.most))

    def interval(self, monomial: Monomial) -> tuple[int, int]:
        if monomial not in self._intervals:
            least = most = 1
            for number in monomial:
                least, most = product_interval(least, most, self.atoms[number].least, self.atoms[number].most)
            self._intervals[monomial] = least, most
        return self._intervals[monomial]

    def polynomial(self, terms: Coefficients) -> Polynomial:
        least = most = 0
        for monomial, coefficient in terms.items():
            low, high = self.interval(monomial)
            least += coefficient * (low if coefficient > 0 else high)
            most += coefficient * (high if coefficient > 0 else low)
        result = bounded(terms, least, most)
        if len(terms) > 1 and not result.is_constant:
            offset, sign = terms.get((), 0), 1 if result.leading > 0 else -1
            if known := self._remembered.get(_shape(terms, sign)):
                return result.within(*sorted(offset + sign * bound for bound in known))
        return result

    def tightened(self, e: Polynomial) -> Polynomial:
        """Sums add their operands' intervals, which is too much where monomials cancel."""
        return self.polynomial(e.terms).within(e.least, e.most)

    def _sharpened(self, e: Polynomial) -> Polynomial:
        """Bounds that see how a floor follows its operand, as where a rough quotient leaves a small rest.

        `scale * e` is `rest` plus a number from `least` to `most`.
        """
        rest, scale, least, most = e, 1, 0, 0
        for _ in range(_MOST_FACTORS if 1 < len(e.terms) <= _MOST_DEGREE else 0):
            floors = [each for each in rest.terms if len(each) == 1 and self.atoms[each[0]].kind == "floor"]
            if not floors:
                break
            newest = max(floors)
            (operand, divisor), c = self.atoms[newest[0]].args, rest.terms[newest]
            m = divisor.least
            others = self.polynomial({each: k for each, k in rest.terms.items() if each != newest})
            rest, scale = self.tightened(others * m + operand * c), scale * m
            least, most = least * m - max(c, 0) * (m - 1), most * m - min(c, 0) * (m - 1)
            e = e.within(-(-(rest.least + least) // scale), (rest.most + most) // scale)
        return e

    def remember(self, e: Polynomial) -> Polynomial:
        """Keeps the interval, for when the same polynomial turns up as a part of another."""
        if len(e.terms) > 1:
            offset, sign = e.terms.get((), 0), 1 if e.leading > 0 else -1
            least, most = sorted(sign * (bound - offset) for bound in (e.least, e.most))
            shape = _shape(e.terms, sign)
            old = self._remembered.get(shape, (least, most))
            self._remembered[shape] = max(least, old[0]), min(most, old[1])
        return e

    def named(self, e: Polynomial) -> Polynomial:
        return self.atom("named", (e,), e.least, e.most)

    def _as_bit(self, e: Polynomial) -> Polynomial:
        """A factor with two values, in terms of atoms that are bits: a product with those is still linear."""
        if e.most > e.least + 1 or all(self.atoms[number].is_bit for each in e.terms for number in each):
            return e
        return self.named(e - e.least) + e.least if e.leading > 0 else e.most - self.named(e.most - e)

    def multiply(self, x: Polynomial, y: Polynomial) -> Polynomial:
        if x.is_constant or y.is_constant:
            return y * x.least if x.is_constant else x * y.least
        x, y = self._as_bit(x), self._as_bit(y)
        degree = max(map(len, x.terms)) + max(map(len, y.terms))
        if len(x.terms) * len(y.terms) > _MOST_MONOMIALS or degree > _MOST_DEGREE:
            x, y = self.named(x), self.named(y)
        terms: Coefficients = {}
        for first, a in x.terms.items():
            for second, b in y.terms.items():
                fresh = [number for number in second if number not in first or not self.atoms[number].is_bit]
                accumulate(terms, tuple(sorted((*first, *fresh))), a * b)
        return self.polynomial(terms).within(*product_interval(x.least, x.most, y.least, y.most))

    def choose(self, bit: Polynomial, then: Polynomial, otherwise: Polynomial) -> Polynomial:
        if bit.is_constant:
            return then if bit.least else otherwise
        chosen = otherwise + self.multiply(bit, then - otherwise)
        return chosen.within(min(then.least, otherwise.least), max(then.most, otherwise.most))

    def residue(self, e: Polynomial, modulus: int) -> Polynomial:
        """A polynomial congruent to `e`, with the smallest coefficients."""
        half = (modulus - 1) // 2
        terms = {m: r for m, each in e.terms.items() if (r := (each + half) % modulus - half)}
        return e if terms == e.terms else self.polynomial(terms)

    def modulo(self, e: Polynomial, modulus: int, least: int = 0) -> Polynomial:
        """The number congruent to `e` among the `modulus` that start at `least`."""
        if e.least < least or e.most >= least + modulus:
            e = self._sharpened(e)
        if least <= e.least and e.most < least + modulus:
            return self.remember(e)
        reduced = self.tightened(e - self.floor(e - least, modulus) * modulus)
        return self.remember(reduced.within(least, least + modulus - 1))

    def floor(self, e: Polynomial, m: int, depth: int = 0) -> Polynomial:
        """`e / m` rounded down, for a positive `m`."""
        if m == 1:
            return e
        e = self.tightened(e)
        least, most = e.least // m, e.most // m
        if least == most:
            return constant(least)
        # floor((m * whole + rest) / m) = whole + floor(rest / m)
        for half in 0, (m - 1) // 2:
            rests = {each: (c + half) % m - half if each else c % m for each, c in e.terms.items()}
            rest = self.polynomial({each: c for each, c in rests.items() if c})
            wholes = {each: (c - rests[each]) // m for each, c in e.terms.items() if c != rests[each]}
            if rest.least // m == rest.most // m:
                return (self.polynomial(wholes) + rest.least // m).within(least, most)
        whole = self.polynomial(wholes)
        rest = rest.within(e.least - m * whole.most, e.most - m * whole.least)
        key = rest.key, m
        if key not in self._floors:
            self._floors[key] = self._floor_of_rest(rest, m, depth + 1)
        return (whole + self._floors[key]).within(least, most)

    def _floor_of_rest(self, e: Polynomial, m: int, depth: int) -> Polynomial:
        least, most = e.least // m, e.most // m
        if least == most:
            return constant(least)
        if e.leading < 0 and all(2 * c != m for each, c in e.terms.items() if each):
            return -self.floor(m - 1 - e, m, depth - 1)
        # floor((a * p + r) / (a * b)) = floor((p + floor(r / a)) / b), used where floor(r / a) goes away.
        factors = sorted({gcd(c, m) for each, c in e.terms.items() if each} - {1}, reverse=True)
        for a in factors[: max(_MOST_FACTORS - 2 * depth, 0)]:
            r = self.polynomial({each: c for each, c in e.terms.items() if c % a})
            p = self.polynomial({each: c // a for each, c in e.terms.items() if not c % a})
            inner = self.floor(r, a, depth)
            total = p + inner
            if not any(each in total.terms for each in inner.terms if each and each not in r.terms):
                return self.floor(total.within(e.least // a, e.most // a), m // a, depth)
        # The same identity the other way, to make two floors one.
        floors = [each for each in e.terms if len(each) == 1 and self.atoms[each[0]].kind == "floor"]
        if len(floors) == 1 and e.terms[floors[0]] == 1 and len(e.terms) == 1 + (() in e.terms):
            r, divisor = self.atoms[floors[0][0]].args
            return self.floor(r + e.terms.get((), 0) * divisor.least, m * divisor.least, depth)
        if most == least + 1:
            return self.natural(e - most * m) + least
        return self.atom("floor", (e, constant(m)), least, most)

    def natural(self, e: Polynomial) -> Polynomial:
        """1 where `e` is not negative, else 0."""
        e = self.tightened(e)
        if e.least >= 0 or e.most < 0:
            return constant(int(e.least >= 0))
        if e.leading < 0:
            return 1 - self.natural(-1 - e)
        if e.least == -1 and e.most == 0:
            return e + 1
        for bit, cases in self._cofactors(e):
            if all(case.least >= 0 or case.most < 0 for case in cases):
                return self.choose(bit, *(constant(int(case.least >= 0)) for case in cases))
        if (common := gcd(*(c for each, c in e.terms.items() if each))) > 1:
            terms = {each: c // common for each, c in e.terms.items() if c // common}
            return self.natural(bounded(terms, e.least // common, e.most // common))
        if len(e.terms) == 1 + (() in e.terms) and len(only := max(e.terms)) == 1:
            atom = self.atoms[only[0]]
            if atom.kind == "floor":
                return self.natural(atom.args[0] + e.terms.get((), 0) * atom.args[1].least)
        return self.atom("natural", (e,), 0, 1)

    def zero(self, e: Polynomial) -> Polynomial:
        """1 where `e` is zero, else 0."""
        e = self.tightened(e)
        if e.least > 0 or e.most < 0 or e.is_constant:
            return constant(int(e.least == e.most == 0))
        if e.least == 0 or e.most == 0:
            return self.natural(e if e.most == 0 else -e)
        return self.atom("zero", (e if e.leading > 0 else -e,), 0, 1)

    def _cofactors(self, e: Polynomial) -> list[tuple[Polynomial, list[Polynomial]]]:
        """The newest bits in `e`, each with what `e` is where that bit is 1 and where it is 0."""
        bits = sorted({number for each in e.terms for number in each if self.atoms[number].is_bit})
        found = []
        for bit in bits[-_MOST_COFACTORS:]:
            when_set: Coefficients = {}
            for each, c in e.terms.items():
                accumulate(when_set, tuple(number for number in each if number != bit), c)
            when_clear = {each: c for each, c in e.terms.items() if bit not in each}
            cases = [self.polynomial(when_set), self.polynomial(when_clear)]
            found.append((Polynomial({(bit,): 1}, 0, 1), cases))
        return found

    def quotient(self, x: Polynomial, y: Polynomial) -> Polynomial:
        """`x / y` rounded down, for naturals; 0 where `y` is 0."""
        if y.is_constant:
            return self.floor(x, y.least) if y.least > 0 else constant(0)
        return self.atom(
            "quotient", (x, y), x.least // y.most if y.least > 0 else 0, x.most // max(y.least, 1)
        )


def _shape(terms: Coefficients, sign: int) -> Key:
    return tuple(sorted((monomial, sign * c) for monomial, c in terms.items() if monomial))
