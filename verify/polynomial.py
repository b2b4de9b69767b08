"""Integer polynomials over numbered atoms, each with an interval that holds its value."""

from __future__ import annotations

from dataclasses import dataclass

Monomial = tuple[int, ...]  # Atoms, sorted. The empty one carries the constant.
Coefficients = dict[Monomial, int]  # None is zero.
Key = tuple[tuple[Monomial, int], ...]


@dataclass(slots=True)
class Polynomial:
    terms: Coefficients
    least: int
    most: int

    @property
    def key(self) -> Key:
        return tuple(sorted(self.terms.items()))

    @property
    def is_constant(self) -> bool:
        return self.least == self.most

    @property
    def is_bit(self) -> bool:
        return self.least >= 0 and self.most <= 1

    @property
    def leading(self) -> int:
        """A coefficient by which to choose between a polynomial and its negation."""
        return self.terms[max(self.terms)] if self.terms else 0

    def within(self, least: int, most: int) -> Polynomial:
        """The same, where the caller knows these bounds too."""
        return bounded(self.terms, max(least, self.least), min(most, self.most))

    def __add__(self, other: Polynomial | int) -> Polynomial:
        other = constant(other) if isinstance(other, int) else other
        terms = dict(self.terms)
        for monomial, coefficient in other.terms.items():
            accumulate(terms, monomial, coefficient)
        return bounded(terms, self.least + other.least, self.most + other.most)

    def __mul__(self, factor: int) -> Polynomial:
        least, most = sorted((self.least * factor, self.most * factor))
        return bounded({monomial: each * factor for monomial, each in self.terms.items()}, least, most)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __rsub__(self, other: int) -> Polynomial:
        return -self + other


def constant(value: int) -> Polynomial:
    return Polynomial({(): value} if value else {}, value, value)


def bounded(terms: Coefficients, least: int, most: int) -> Polynomial:
    if len(terms) == (() in terms):
        return constant(terms.get((), 0))
    # An empty interval follows only from assumptions that cannot hold, and then any value will do.
    return constant(least) if least >= most else Polynomial(terms, least, most)


def accumulate(terms: Coefficients, monomial: Monomial, coefficient: int) -> None:
    if total := terms.get(monomial, 0) + coefficient:
        terms[monomial] = total
    else:
        terms.pop(monomial, None)


def product_interval(a: int, b: int, c: int, d: int) -> tuple[int, int]:
    corners = a * c, a * d, b * c, b * d
    return min(corners), max(corners)
