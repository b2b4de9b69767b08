"""Terms as integers. A term of w bits becomes a polynomial that is congruent to it modulo 2^w.

Sums and products are never reduced, so the ring laws hold by the normal form alone. The unsigned or the
signed value is taken only where an operator needs it.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from rvopt.rewrite.term import Term, mask, postorder, signed
from rvopt.verify.algebra import Algebra
from rvopt.verify.conditions import Interval
from rvopt.verify.polynomial import Polynomial, constant

_MOST_BOOLEAN_MONOMIALS = 16


class Integers:
    """`assumed` bounds terms' values. With `bitwise`, each input is a sum of its bits, which lets the
    normal form follow fields that are added side by side."""

    def __init__(
        self,
        inputs: Sequence[Term],
        assumed: Mapping[Term, Interval],
        signed_inputs: Container[Term],
        bitwise: bool,
    ) -> None:
        self.algebra = Algebra()
        self.bounds: list[tuple[Polynomial, Interval]] = []  # What was assumed, for the solver.
        self._assumed, self._signed_inputs, self._bitwise = assumed, signed_inputs, bitwise
        self._values: dict[Term, Polynomial] = {}
        self._reduced: dict[tuple[Term, int], Polynomial] = {}
        self._ones: dict[Term, int] = {}
        for term in inputs:
            self.value(term)

    def _input(self, term: Term) -> Polynomial:
        start = -(1 << term.width - 1) if term in self._signed_inputs and term.width > 1 else 0
        least, most = self._assumed.get(term, (start, start + mask(term.width)))
        if not self._bitwise:
            return self.algebra.atom("input", (), least, most)
        places = range(term.width if least < 0 else most.bit_length())
        return sum((self.algebra.atom("input", (), 0, 1) * (1 << at) for at in places), constant(0))

    def value(self, term: Term) -> Polynomial:
        if term not in self._values:
            for each in postorder([term], self._values):
                self._record(each, self._translate(each))
        return self._values[term]

    def unsigned(self, term: Term) -> Polynomial:
        return self._from(term, 0)

    def signed(self, term: Term) -> Polynomial:
        return self._from(term, -(1 << term.width - 1))

    def ones(self, term: Term) -> int:
        """The bits that may be set."""
        self.value(term)
        return self._ones[term]

    def is_zero(self, term: Term) -> Polynomial:
        if term.op == "xor":
            return self._divisible(self.value(term.args[0]) - self.value(term.args[1]), term.width)
        return self._divisible(self.value(term), term.width)

    def equal(self, x: Term, y: Term) -> Polynomial:
        return self._divisible(self.value(x) - self.value(y), x.width)

    def _divisible(self, e: Polynomial, width: int) -> Polynomial:
        modulus = 1 << width
        for each in e, self.algebra.residue(e, modulus):
            each = self.algebra.tightened(each)
            if -modulus < each.least and each.most < modulus:
                return self.algebra.zero(each)
        return self.algebra.zero(self.algebra.modulo(each if each.leading > 0 else -each, modulus))

    def _from(self, term: Term, least: int) -> Polynomial:
        if (term, least) not in self._reduced:
            self._reduced[term, least] = self.algebra.modulo(self.value(term), 1 << term.width, least)
        return self._reduced[term, least]

    def _record(self, term: Term, value: Polynomial) -> None:
        if term in self._assumed:
            least, most = self._assumed[term]
            value = self.algebra.modulo(value, 1 << term.width, -(1 << term.width - 1) if least < 0 else 0)
            self.bounds.append((value, (least, most)))
            value = value.within(least, most)
        self._values[term] = value
        ones = mask(term.width)
        if value.is_constant:
            ones &= value.least
        else:
            together = 0
            for coefficient in value.terms.values():
                together |= coefficient
            ones &= -(together & -together) & (mask(value.most.bit_length()) if value.least >= 0 else -1)
            ones &= self._ones_by_form(term)
        self._ones[term] = ones

    def _ones_by_form(self, term: Term) -> int:
        ones = [self._ones[arg] for arg in term.args]
        match term.op:
            case "and":
                return ones[0] & ones[1]
            case "or" | "xor" | "select":
                return ones[-2] | ones[-1]
            case "zext" | "trunc":
                return ones[0]
            case "shl" | "lshr" if term.args[1].is_const:
                count = term.args[1].value % term.width
                return ones[0] << count if term.op == "shl" else ones[0] >> count
        return -1

    def _translate(self, term: Term) -> Polynomial:
        algebra, width = self.algebra, term.width
        if term.is_const:
            return constant(term.signed_value if width > 1 else term.value)
        if not term.args:
            return self._input(term)
        x, y = term.args[0], term.args[-1]
        match term.op:
            case "add":
                return self.value(x) + self.value(y)
            case "sub":
                return self.value(x) - self.value(y)
            case "mul":
                return self._small(algebra.multiply(self.value(x), self.value(y)), width)
            case "and" | "or" | "xor":
                return self._logic(term.op, x, y)
            case "shl":
                return self._small(algebra.multiply(self.value(x), self._power(y)), width)
            case "lshr":
                return algebra.quotient(self.unsigned(x), self._power(y))
            case "ashr":
                return self._shift_signed(self.signed(x), self._power(y))
            case "udiv" | "urem":
                return self._divide(term.op, self.unsigned(x), self.unsigned(y))
            case "sdiv" | "srem":
                return self._divide(term.op, self.signed(x), self.signed(y))
            case "eq":
                return self.is_zero(x) if y is y.like(0) else self.equal(x, y)
            case "ult":
                return self._below(x, y)
            case "slt":
                return 1 - algebra.natural(self.signed(x) - self.signed(y))
            case "select":
                return algebra.choose(self.is_zero(x), self.value(y), self.value(term.args[1]))
            case "zext":
                return self.unsigned(x)
            case "sext":
                return self.signed(x)
            case "trunc":
                return self.value(x)
            case "concat":
                return self.value(x) * (1 << y.width) + self.unsigned(y)
            case "clz" | "ctz":
                return self._count_zeros(term.op == "clz", self.unsigned(x), width)
            case "popcount":
                return sum(self._fields(x, 1), constant(0))
            case "bswap" | "bitreverse":
                unit = 8 if term.op == "bswap" else 1
                fields = self._fields(x, unit)[::-1]
                return sum((field * (1 << at * unit) for at, field in enumerate(fields)), constant(0))
        raise ValueError(f"{term.op} is not a primitive")

    def _below(self, x: Term, y: Term) -> Polynomial:
        """A carry, as in `a + b < a`, becomes floors, which do not depend on the order of the sum."""
        algebra, modulus = self.algebra, 1 << x.width
        difference = self.unsigned(x) - self.unsigned(y)
        first, second = (algebra.residue(self.value(each), modulus).terms for each in (x, y))
        if any(monomial and second.get(monomial) == c for monomial, c in first.items()):
            return -algebra.floor(difference, modulus)
        return 1 - algebra.natural(difference)

    def _small(self, e: Polynomial, width: int) -> Polynomial:
        """Keeps a chain of products from growing without end."""
        if max(-e.least, e.most).bit_length() <= 2 * width:
            return e
        e = self.algebra.residue(e, 1 << width)
        return e if max(-e.least, e.most).bit_length() <= 16 * width else self.algebra.modulo(e, 1 << width)

    def _fields(self, term: Term, unit: int) -> list[Polynomial]:
        value = self.value(term)
        return [self._field(value, at, unit) for at in range(0, term.width, unit)]

    def _field(self, e: Polynomial, low: int, bits: int) -> Polynomial:
        floor = self.algebra.floor
        field = floor(e, 1 << low) - floor(e, 1 << low + bits) * (1 << bits)
        return self.algebra.remember(self.algebra.tightened(field).within(0, mask(bits)))

    def _power(self, count: Term) -> Polynomial:
        """Two to the power of a shift count."""
        width = count.width
        n = self.algebra.modulo(self.unsigned(count) if width & width - 1 else self.value(count), width)
        if n.most == n.least + 1:
            return (n - n.least + 1) * (1 << n.least)
        return self.algebra.atom("power", (n,), 1 << n.least, 1 << n.most)

    def _count_zeros(self, leading: bool, x: Polynomial, width: int) -> Polynomial:
        if leading:  # The atom is the count for a width of 0, so that it means the same at every width.
            return self.algebra.atom("clz", (x,), -x.most.bit_length(), -x.least.bit_length()) + width
        offset = x.terms.get((), 0)
        lowest = offset & -offset or 1 << width
        if all(not c % (2 * lowest) for monomial, c in x.terms.items() if monomial):
            return constant(min(lowest.bit_length() - 1, width))
        trailing = self.algebra.atom("ctz", (x,), 0, x.most.bit_length() - 1)
        return self.algebra.choose(self.algebra.zero(x), constant(width), trailing)

    def _shift_signed(self, x: Polynomial, power: Polynomial) -> Polynomial:
        algebra = self.algebra
        if power.is_constant:
            return algebra.floor(x, power.least)
        natural = algebra.natural(x)
        shifted = algebra.quotient(algebra.choose(natural, x, -1 - x).within(0, max(x.most, ~x.least)), power)
        return algebra.choose(natural, shifted, -1 - shifted)

    def _magnitude(self, x: Polynomial) -> Polynomial:
        if x.least >= 0:
            return x
        return self.algebra.choose(self.algebra.natural(x), x, -x).within(0, max(x.most, -x.least))

    def _divide(self, op: str, x: Polynomial, y: Polynomial) -> Polynomial:
        algebra = self.algebra
        divisor = self._magnitude(y)
        natural = algebra.natural(x)
        if divisor.is_constant and divisor.least:
            quotient = algebra.floor(x + (1 - natural) * (divisor.least - 1), divisor.least)
            quotient = quotient.within(min(-(-x.least // divisor.least), 0), max(x.most // divisor.least, 0))
        else:
            quotient = algebra.quotient(self._magnitude(x), divisor)
            quotient = algebra.choose(natural, quotient, -quotient)
        quotient = algebra.choose(algebra.natural(y), quotient, -quotient)
        if op in ("udiv", "sdiv"):
            return quotient - algebra.zero(y)
        remainder = (x - algebra.multiply(quotient, y)).within(min(x.least, 0), max(x.most, 0))
        return remainder.within(1 - divisor.most, divisor.most - 1) if divisor.least else remainder

    def _logic(self, op: str, x: Term, y: Term) -> Polynomial:
        """Bit logic on integers, in endless two's complement, agrees with that on words modulo 2^w."""
        a, b, both = self._conjunction(x, y)
        result = both if op == "and" else self.algebra.tightened(a + b - both * (1 if op == "or" else 2))
        if op == "and" and max(a.least, b.least) >= 0:
            return result.within(0, min(each.most for each in (a, b) if each.least >= 0))
        bits = max(max(each.most, ~each.least) for each in (a, b)).bit_length()
        return result.within(0 if min(a.least, b.least) >= 0 else -1 << bits, mask(bits))

    def _conjunction(self, x: Term, y: Term) -> tuple[Polynomial, Polynomial, Polynomial]:
        """Integers congruent to the two terms, and exactly their `and`."""
        algebra, width = self.algebra, x.width
        a, b = self.value(x), self.value(y)
        if a.is_constant or b.is_constant:
            a, b = (b, a) if a.is_constant else (a, b)
            pattern = signed(b.least, width) if width > 1 else b.least & 1
            return a, constant(pattern), self._masked(a, pattern)
        if not self._ones[x] & self._ones[y]:
            return self.unsigned(x), self.unsigned(y), constant(0)
        if a.is_bit and b.is_bit and len(a.terms) * len(b.terms) > _MOST_BOOLEAN_MONOMIALS:
            return a, b, algebra.atom("and", tuple(sorted((a, b), key=lambda each: each.key)), 0, 1)
        for first, second in (a, b), (b, a):
            if first.most == first.least + 1:
                cases = (self._masked(second, pattern) for pattern in (first.most, first.least))
                return first, second, algebra.choose(first - first.least, *cases)
        return (
            self.unsigned(x),
            self.unsigned(y),
            self._both(a, b, (self._ones[x] & self._ones[y]).bit_length()),
        )

    def _both(self, a: Polynomial, b: Polynomial, bits: int) -> Polynomial:
        """The `and` of the low bits. Since x & ~y = x - (x & y), one atom serves all four combinations."""
        algebra, modulus = self.algebra, 1 << bits
        flips = [algebra.residue(each, modulus).leading < 0 for each in (a, b)]
        a, b = algebra.modulo(a, modulus), algebra.modulo(b, modulus)
        p, q = (mask(bits) - each if flip else each for each, flip in zip((a, b), flips, strict=True))
        ordered = tuple(sorted((p, q), key=lambda each: each.key))
        both = p if p.terms == q.terms else algebra.atom("and", ordered, 0, min(p.most, q.most))
        both = q - both if flips[0] else both
        return (a - both if flips[1] else both).within(0, min(a.most, b.most))

    def _masked(self, e: Polynomial, pattern: int) -> Polynomial:
        if pattern < 0:
            return e - self._masked(e, ~pattern)
        total = constant(0)
        while pattern:
            lowest = pattern & -pattern
            run = pattern & ~(pattern + lowest)
            total += self._field(e, lowest.bit_length() - 1, run.bit_count()) * lowest
            pattern ^= run
        return total
